"""What the CPU's integer kernels share: which nodes they take, and how they read bytes."""

from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import epilogue_refusal
from minirt.backends.quantized import (
    BYTES,
    centred_filter,
    operand_refusal,
    per_tensor,
    result_refusal,
)
from minirt.core.dtypes import INT32
from minirt.dispatch.registry import BuiltIn, built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node


def integer_layer(op: str) -> BuiltIn:
    """A kernel that ends in the epilogue of integer_epilogue.pxd."""
    declared = built_in(op).label("integer").dtype(*BYTES).quantized().fuses()
    return declared.unless(lambda node: operand_refusal(node, 0)).unless(output_refusal)


def output_refusal(node: Node) -> str | None:
    assert node.scales
    if node.y.dtype == INT32:
        units = all(each and np.all(np.equal(each.scale, 1)) for each in (*node.scales.inputs[:2], node.scales.output))
        is_bare = not (
            node.epilogue or node.optional_input(2) or (node.scales.output and node.scales.output.zero_point)
        )
        return None if units and is_bare else "gives int32 only as the bare sums"
    return result_refusal(node, epilogue_refusal)


def zero_point_of(node: Node, bench: Workbench) -> int | View:
    """That of x. A node that gets one at run time has no other."""
    assert node.scales
    return bench.view(node.input(len(node.inputs) - 1)) if node.scales.shifted else per_tensor(node)[1]


def largest_sum(node: Node) -> int:
    """A bound on the sums of a convolution with constant weights, and on their parts, for any input and zero point."""
    units = centred_filter(node)
    axes = tuple(range(units.ndim - 1))
    # The positive weights meet one end of the range, and the negative ones the other.
    both, surplus = np.abs(units).sum(axes, np.int32), np.abs(units.sum(axes, np.int32))
    return 255 * int((both + surplus).max(initial=0)) // 2


def unsigned_reading(dtype: np.dtype, zero_point: Any) -> tuple[int, Any]:
    """The `Bytes` of integer_elementwise.pyx: the bits to flip to make a byte unsigned, and its zero point then."""
    flip = 128 if dtype.kind == "i" else 0
    return flip, zero_point + flip
