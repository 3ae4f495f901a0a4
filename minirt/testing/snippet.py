"""Writes the Python that reproduces a failure."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.device import CPU
from minirt.dispatch.registry import Kernel
from minirt.testing.case import Case

MOST_ELEMENTS = 400  # more would fill the screen


def is_literal(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return all(map(is_literal, attribute))
    return type(attribute) in (int, float, bool, str, bytes, type(None))


def can_be_written_out(case: Case) -> bool:
    node = case.node
    small = sum(value.size for value in node.reads()) <= MOST_ELEMENTS
    return small and not node.epilogue and not node.scales and all(map(is_literal, node.op.attributes.values()))


def array_source(array: np.ndarray) -> str:
    """`str` gives the fewest digits that tell a number from its neighbours in its own type."""
    bfloat = array.dtype.name == "bfloat16"
    numbers = ", ".join(map(str, (array.astype(np.float32) if bfloat else array).flat))
    return f"np.array([{numbers}], {'bfloat16' if bfloat else f'np.{array.dtype.name}'}).reshape({array.shape})"


def script(kernel: Kernel, arguments: Sequence[str]) -> str:
    device = [] if kernel.device == CPU else [f"device={kernel.device!r}"]
    head = ", ".join([repr(kernel.op), f"label={kernel.label!r}", *device])
    call = "check_kernel(\n" + "".join(f"    {line},\n" for line in (head, *arguments)) + ")"
    imports = {
        r"\bnp\.": "import numpy as np",
        r", bfloat16\)": "from ml_dtypes import bfloat16",
        r"\b(inf|nan)\b": "from numpy import inf, nan",
        "": "from minirt.testing import check_kernel",
    }
    return "\n".join([*(line for need, line in imports.items() if re.search(need, call)), "", call])


def written_out(kernel: Kernel, case: Case) -> str:
    node = case.node
    arrays = "".join(f"        {array_source(case.data(value)) if value else None},\n" for value in node.inputs)
    attributes = [f"attributes={node.op.attributes}"] if node.op.attributes else []
    return script(kernel, [f"inputs=[\n{arrays}    ]", *attributes])


def by_seed(kernel: Kernel, seed: int) -> str:
    return script(kernel, [f"seed={seed}, cases=1"])
