"""Two fusions that save launches, which set the pace of a small batch. Both merge a node into a 1x1 convolution."""

import math
from collections.abc import Iterator

from minirt.backends.cuda.fused_ops import GatedConv, Interleave
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Stage, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, both_orders, rewrite
from minirt.opdefs.conv import Conv
from minirt.opdefs.elementwise import Mul
from minirt.opdefs.movement import Concat, Reshape, Transpose


def is_pointwise(node: Node) -> bool:
    return isinstance(node.op, Conv) and math.prod(node.input(1).shape[:-2]) == 1 and not (node.scales or node.pin)


def fuse_gates(graph: Graph, has_kernel: HasKernel) -> Graph:
    """The product that ends a squeeze-and-excite block happens as the next layer loads its input."""

    def fuse(node: Node, around: Neighbourhood) -> Iterator[Node]:
        product = around.plain_producer(node.x, Mul) if is_pointwise(node) else None
        for x, gate in both_orders(product) if product else ():
            if x.shape == node.x.shape and gate.shape == (x.shape[0], *(1,) * (x.ndim - 2), x.shape[-1]):
                inputs = (x, node.input(1), node.optional_input(2), gate)
                fused = replace(
                    node, op=GatedConv(**node.op.attributes), inputs=inputs, absorbed=("Mul", *node.absorbed)
                )
                if has_kernel(fused):
                    yield fused

    return rewrite(graph, fuse, has_kernel)


def before_reshapes(value: Value, around: Neighbourhood) -> Value:
    while reshape := around.plain_producer(value, Reshape):
        value = reshape.x
    return value


def shuffled_halves(node: Node, around: Neighbourhood) -> list[Value]:
    """If the node ends a channel shuffle: two tensors joined, seen as [2, channels], transposed and flattened."""
    swap = around.plain_producer(before_reshapes(node.x, around), Transpose) if isinstance(node.op, Reshape) else None
    join = around.plain_producer(before_reshapes(swap.x, around), Concat) if swap else None
    if not swap or not join or join.y.shape != node.y.shape or join.op.axis != join.y.ndim - 1:
        return []
    rank, channels = swap.x.ndim, join.x.shape[-1]
    is_shuffle = swap.op.perm == (*range(rank - 2), rank - 1, rank - 2) and swap.x.shape[-2:] == (2, channels)
    return join.reads() if is_shuffle and channels > 1 and [x.shape[-1] for x in join.reads()] == [channels] * 2 else []


def fuse_shuffles(graph: Graph, has_kernel: HasKernel) -> Graph:
    """The layer that makes one half stores both."""

    def fuse(node: Node, around: Neighbourhood) -> Iterator[Node]:
        halves = shuffled_halves(node, around)
        for index in (1, 0) if halves else ():
            layer = around.producer(halves[index])
            if layer and is_pointwise(layer) and not any(isinstance(s.op, Interleave) for s in layer.epilogue):
                stage = Stage(Interleave(), halves[1 - index], operand_first=index == 1)
                fused = replace(layer, outputs=node.outputs, epilogue=(*layer.epilogue, stage))
                if has_kernel(fused):
                    yield fused

    return rewrite(graph, fuse, has_kernel)
