"""Two fusions that save launches, which set the pace of a small batch. Both merge a node into a 1x1 convolution.

The ops that they make stay out of OPS, so no file and no user can name them.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from minirt.core.dtypes import TensorType
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Stage, Value
from minirt.graph.passes.rewrite import Neighbourhood, both_orders
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv
from minirt.opdefs.elementwise import Mul
from minirt.opdefs.movement import Concat, Reshape, Transpose


class GatedConv(Conv, abstract=True):
    """A Conv of `x * gate`, where the gate has a factor for each image and channel."""

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None, gate: object = None) -> TensorType:
        return super().infer(x, w, bias)

    def reference(
        self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None, gate: ArrayLike = 1
    ) -> np.ndarray:
        return super().reference(np.multiply(x, gate), w, bias)


GatedConv.name = Conv.name  # it takes the same kernels


class Interleave(Op, abstract=True):
    """The channels of `a` and `b` in turns. As the last stage of an epilogue, it doubles the node's channels."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType((*a.shape[:-1], 2 * a.shape[-1]), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.stack([a, b], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])


def is_pointwise(node: Node) -> bool:
    return isinstance(node.op, Conv) and math.prod(node.input(1).shape[:-2]) == 1 and not (node.scales or node.pin)


def fused_gates(node: Node, around: Neighbourhood) -> Iterator[Node]:
    """The product that ends a squeeze-and-excite block happens as the next layer loads its input."""
    for x, gate in both_orders(around.plain_producer(node.x, Mul)) if is_pointwise(node) else ():
        if x.shape == node.x.shape and gate.shape == (x.shape[0], *(1,) * (x.ndim - 2), x.shape[-1]):
            inputs = (x, node.input(1), node.optional_input(2), gate)
            yield replace(node, op=GatedConv(**node.op.attributes), inputs=inputs, absorbed=("Mul", *node.absorbed))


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


def fused_shuffles(node: Node, around: Neighbourhood) -> Iterator[Node]:
    """The layer that makes one half stores both."""
    halves = shuffled_halves(node, around)
    for index in (1, 0) if halves else ():
        layer = around.producer(halves[index])
        if layer and is_pointwise(layer) and not any(isinstance(s.op, Interleave) for s in layer.epilogue):
            stage = Stage(Interleave(), halves[1 - index], operand_first=index == 1)
            yield replace(layer, outputs=node.outputs, epilogue=(*layer.epilogue, stage))
