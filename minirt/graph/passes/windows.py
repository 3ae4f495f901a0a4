"""Simplify windowed ops: zero padding becomes the window's own, and a pool over everything becomes a reduction."""

from collections.abc import Iterator

from minirt.core.immutable import replace
from minirt.graph.ir import Node
from minirt.graph.passes.rewrite import Neighbourhood
from minirt.opdefs.conv import Conv, DepthwiseConv
from minirt.opdefs.movement import Pad
from minirt.opdefs.pool import AvgPool, MaxPool
from minirt.opdefs.reduce import ReduceMax, ReduceMean


def simpler_windows(node: Node, around: Neighbourhood) -> Iterator[Node]:
    if simpler := absorb_padding(node, around) or global_pool(node):
        yield simpler


def absorb_padding(node: Node, around: Neighbourhood) -> Node | None:
    """Not for MaxPool, where an explicit zero can win and the window's own padding cannot."""
    op = node.op
    if not isinstance(op, Conv | DepthwiseConv | AvgPool) or not (source := around.plain_producer(node.x, Pad)):
        return None
    if node.scales and node.scales.shifted:
        return None
    pad = source.op
    quantization = node.scales and node.scales.inputs[0]
    zero = quantization.zero_point if quantization else 0
    if pad.mode != "constant" or pad.value != zero or any(pad.padding[0] + pad.padding[-1]) or source.x.size == 0:
        return None
    if isinstance(op, AvgPool):
        if op.ceil_mode or (any(map(any, op.padding)) and not op.count_padding):
            return None
        op = replace(op, count_padding=True)
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.padding, pad.padding[1:-1], strict=True))
    inputs = (source.x, *node.inputs[1:])
    return replace(node, op=replace(op, padding=padding), inputs=inputs, absorbed=(*node.absorbed, "Pad"))


def global_pool(node: Node) -> Node | None:
    op = node.op
    if not isinstance(op, MaxPool | AvgPool):
        return None
    if op.window != node.x.shape[1:-1] or any(map(any, op.padding)) or op.geometry.span != op.window:
        return None
    reduction = ReduceMax if isinstance(op, MaxPool) else ReduceMean
    return replace(node, op=reduction(tuple(range(1, node.x.ndim - 1))), absorbed=(*node.absorbed, op.name))
