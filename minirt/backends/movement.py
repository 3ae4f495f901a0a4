"""Ops that only move data, as copies between views. Where the planner has lined the views up, nothing is left."""

from collections.abc import Callable

from minirt.core.immutable import replace
from minirt.core.strides import Strides, reshaped_strides
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Concat, Reshape, Viewing


def one_side_fits(node: Node, value: Value, strides: Strides) -> bool:
    """A Reshape that cannot view its input as the output views its output as the input."""
    is_reshaped = isinstance(node.op, Reshape) and value is node.y
    return not is_reshaped or reshaped_strides(value.shape, strides, node.x.shape) is not None


def register_copies(device: str, copy: Callable[[Workbench, View, View], None]) -> None:
    def copy_view(node: Node[Viewing], bench: Workbench) -> None:
        x = bench.view(node.x)
        y = bench.view(node.y)
        if found := node.op.view(x.shape, x.strides):
            copy(bench, replace(x, shape=y.shape, strides=found[1], offset=x.offset + found[0]), y)
        else:
            copy(bench, x, y.reshape(x.shape))

    def concat(node: Node[Concat], bench: Workbench) -> None:
        axis = node.op.axis
        start = 0
        for part in map(bench.view, node.reads()):
            copy(bench, part, bench.view(node.y).narrow(axis, start, part.shape[axis]))
            start += part.shape[axis]

    for op in ("Reshape", "Transpose", "Slice", "Expand", "Concat"):
        declared = built_in(op).device(device).label("copy").only_copies().strides(one_side_fits)
        declared.register(concat if op == "Concat" else copy_view)
