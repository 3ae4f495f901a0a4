"""How each ONNX op is spelt in minirt's ops. A file for each family, which ends with its table.

`minirt.formats.onnx.binding` explains how to read a converter's signature.
"""

from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters import (
    convolution,
    dynamic_quantized,
    einsum,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    sampling,
    signal,
    sources,
)

FAMILIES = (
    convolution,
    dynamic_quantized,
    einsum,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantized,
    recurrent,
    reduction,
    sampling,
    signal,
    sources,
)

# (domain, op type): its converters, the newest first.
CONVERTERS: dict[tuple[str, str], list[Converter]] = {}
for _row in sorted((row for family in FAMILIES for row in family.TABLE), key=lambda row: -row.since):
    CONVERTERS.setdefault((_row.domain, _row.op_type), []).append(_row)


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    return next((row for row in CONVERTERS.get((domain, op_type), ()) if row.since <= opset), None)
