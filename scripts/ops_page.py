"""Writes docs/ops.md from the registry and the op definitions. Run it with `make docs`."""

import dataclasses
import inspect
from collections.abc import Sequence
from pathlib import Path

from minirt.core.dtypes import ALL_TYPES, FLOATS
from minirt.dispatch.backend import kinds
from minirt.dispatch.registry import REFERENCE, Kernel, all_kernels
from minirt.opdefs.base import OPS, Op

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"

OWN_COLUMN = (*FLOATS, "int8", "uint8")
OTHER_TYPES = tuple(dtype for dtype in ALL_TYPES if dtype not in OWN_COLUMN)

INTRODUCTION = """\
# Ops and kernels

<!-- Written by scripts/ops_page.py. To change it, change the code and run `make docs`. -->

These op names are minirt's own, the same for every file format. They are what `kernels={...}` and `minirt.kernel`
take, and what `model.explain()` shows. [onnx.md](onnx.md) and [tflite.md](tflite.md) list the ops of each format.

In the tables of kernels, a column is the dtype of an op's first input, and a cell holds the labels of the kernels that
declare it. `ref` means that only the NumPy reference does, which is slow; every op has one on the CPU. "Quantized" is
for nodes whose integers have a scale and a zero point. A kernel may still refuse a node for its shape, its attributes
or its other inputs. `minirt kernels` lists the same registry. On the CPU, float16 and bfloat16 take the kernels
of float32.
"""

DEFINITIONS = """\
## Inputs and attributes

A Python kernel is called as `f(*inputs, **attributes)`. Inputs in brackets are optional, and `*` marks any number of
them. Windowed ops get channels last, filters as `[*window, in / groups, out]`, and a stride, a dilation and a
(before, after) padding for each spatial axis.
"""


def table(rows: Sequence[Sequence[str]]) -> str:
    headings, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([headings, "|---" * len(rows[0]) + "|", *body]) + "\n"


def first_input_types(kernel: Kernel) -> Sequence[str]:
    return kernel.dtypes.get(0, OPS[kernel.op].dtypes)


def labels(kernels: Sequence[Kernel]) -> str:
    return ", ".join(kernel.label for kernel in kernels if kernel.label != REFERENCE) or ("ref" if kernels else "")


def other_types_cell(kernels: Sequence[Kernel]) -> str:
    """The wider integers and bool share a column, so it names the dtypes too, unless all have the same kernels."""
    groups: dict[str, list[str]] = {}
    for dtype in OTHER_TYPES:
        groups.setdefault(labels([k for k in kernels if dtype in first_input_types(k)]), []).append(dtype)
    if len(groups) == 1:
        return next(iter(groups))
    wide_integers = ", ".join(dtype for dtype in OTHER_TYPES if dtype != "bool")
    cell = "; ".join(f"{label} ({', '.join(dtypes)})" for label, dtypes in groups.items() if label)
    return cell.replace(wide_integers, "integers")


def kernels_section(device: str) -> str:
    by_op: dict[str, list[Kernel]] = {}
    for kernel in all_kernels(device):
        by_op.setdefault(kernel.op, []).append(kernel)
    columns = [dtype for dtype in OWN_COLUMN if device != "cpu" or not dtype.endswith("float16")]
    rows = [["op", *columns, "wider integers, bool", "quantized"]]
    for op, kernels in by_op.items():
        plain = [kernel for kernel in kernels if kernel.quantized is not True]
        quantized = [kernel for kernel in kernels if kernel.quantized is not False and kernel.label != REFERENCE]
        cells = [labels([kernel for kernel in plain if dtype in first_input_types(kernel)]) for dtype in columns]
        rows.append([op, *cells, other_types_cell(plain), labels(quantized)])
    return f"## Kernels on `{device}`\n\n{table(rows)}"


def input_text(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return f"`*{parameter.name}`"
    return f"`{parameter.name}`" if parameter.default is parameter.empty else f"[`{parameter.name}`]"


def attribute_text(field: dataclasses.Field) -> str:
    return f"`{field.name}`" if field.default is dataclasses.MISSING else f"`{field.name}={field.default!r}`"


def definition_row(op: type[Op]) -> list[str]:
    _, *inputs = inspect.signature(op.reference).parameters.values()
    attributes = ", ".join(map(attribute_text, dataclasses.fields(op)))
    return [op.name, ", ".join(map(input_text, inputs)), attributes, " ".join((op.__doc__ or "").split())]


def page() -> str:
    definitions = [["op", "inputs", "attributes", "meaning"], *(definition_row(OPS[name]) for name in sorted(OPS))]
    return "\n".join([INTRODUCTION, *map(kernels_section, kinds()), DEFINITIONS, table(definitions)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
