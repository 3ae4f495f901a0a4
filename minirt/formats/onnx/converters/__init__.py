"""How each ONNX op is spelt in minirt's ops. A file for each family, which ends with its table.

`minirt.formats.converter` explains how to read a converter's signature. The ops of the domain com.microsoft are those
that onnxruntime's optimizer and quantizer write.
"""

import importlib
import os

from minirt.formats.converter import Converter

FAMILIES = [name.removesuffix(".py") for name in os.listdir(__path__[0]) if name.endswith(".py") and name[0].isalpha()]

# An op's type, after its domain if it has one: its converters, the newest first.
CONVERTERS: dict[str, list[Converter]] = {}
for _family in FAMILIES:
    for _row in sorted(importlib.import_module(f"{__name__}.{_family}").TABLE, key=lambda row: -row.since):
        CONVERTERS.setdefault(_row.op_type, []).append(_row)


def find_converter(full_type: str, opset: int) -> Converter | None:
    return next((row for row in CONVERTERS.get(full_type, ()) if row.since <= opset), None)
