"""Ops that only move data. Where the planner has lined the views up, no launch is left."""

import math

from minirt.backends.cuda.declarations import on_cuda
from minirt.backends.cuda.launch import launch
from minirt.backends.cuda.loops import check_range, copy, reshaped
from minirt.backends.cuda.views import as_bits, five_axes, in_vectors, vector_width
from minirt.core.immutable import replace
from minirt.core.strides import Strides, reshaped_strides
from minirt.dispatch.registry import any_strides, dense_only
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Concat, Gather, Reshape, Viewing


def one_side_fits(node: Node, value: Value, strides: Strides) -> bool:
    """A Reshape that cannot view its input as the output views its output as the input."""
    is_reshaped = isinstance(node.op, Reshape) and value is node.y
    return not is_reshaped or reshaped_strides(value.shape, strides, node.x.shape) is not None


def copy_view(node: Node[Viewing], bench: Workbench) -> None:
    x, y = bench.view(node.x), bench.view(node.y)
    if found := node.op.view(x.shape, x.strides):
        copy(bench, replace(x, shape=y.shape, strides=found[1], offset=x.offset + found[0]), y)
    else:
        copy(bench, x, y.reshape(x.shape))


for name in ("Reshape", "Transpose", "Slice", "Expand"):
    on_cuda(name, "copy").only_copies().strides(one_side_fits).register(copy_view)


@on_cuda("Concat", "copy").only_copies().strides(any_strides).register
def concat(node: Node[Concat], bench: Workbench) -> None:
    axis, start = node.op.axis, 0
    for part in map(bench.view, node.reads()):
        copy(bench, part, bench.view(node.y).narrow(axis, start, part.shape[axis]))
        start += part.shape[axis]


def gather_strides(node: Node[Gather], value: Value, strides: Strides) -> bool:
    if value is node.input(1):  # even if it is x as well
        return dense_only(node, value, strides)
    return value is node.x or reshaped_strides(value.shape, strides, around_axis(node, value)) is not None


def around_axis(node: Node[Gather], value: Value) -> tuple[int, int, int]:
    axis = node.op.axis
    return math.prod(value.shape[:axis]), value.shape[axis], math.prod(value.shape[axis + 1 :])


@on_cuda("Gather", "copy").strides(gather_strides).register
def gather(node: Node[Gather], bench: Workbench) -> None:
    indices = node.input(1)
    x, y = (five_axes(as_bits(reshaped(bench, bench.view(v), around_axis(node, v)))) for v in (node.x, node.y))
    length, lanes = x.shape[-2], vector_width(x, y)
    failure = f"indices holds an entry that is out of range for an axis of size {length}"
    check_range(bench, indices, -length, length - 1, failure)
    fields = {"domain": in_vectors(y.shape, lanes), "x": x, "indices": bench.view(indices), "y": y, "length": length}
    launch(bench, "gather", (x.dtype, indices.dtype, lanes), fields)
