"""Awkward places for a kernel's operands: any that the storage planner could choose and the kernel's rule accepts."""

from collections.abc import Callable

from minirt.core.dtypes import Shape
from minirt.core.immutable import Record
from minirt.core.strides import Strides, dense_strides
from minirt.dispatch.registry import Kernel
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import inverse_order, reordered
from minirt.opdefs.indexing import GatherND, ScatterND
from minirt.testing.case import Draw

ATTEMPTS = 3  # at strides that the kernel accepts, before settling for dense ones


class Place(Record):
    """Where a tensor lies in a buffer of `size` elements."""

    strides: Strides
    offset: int
    size: int


def dense(value: Value) -> Place:
    return Place(dense_strides(value.shape), 0, value.size)


def place_with(draw: Draw, shape: Shape, strides: Strides) -> Place:
    """Most often the first element is not aligned to anything."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    offset = draw.pick((0, 1, 3, 4, 8)) - sum(reach for reach in reaches if reach < 0)
    return Place(strides, offset, offset + sum(reach for reach in reaches if reach > 0) + 1)


def shifted(draw: Draw, shape: Shape) -> Strides:
    """Dense, as a slice of the first axis is. An axis of size 1 may have any stride."""
    pairs = zip(shape, dense_strides(shape), strict=True)
    return tuple(draw.pick((stride, 1, 7 * stride)) if size == 1 else stride for size, stride in pairs)


def between_pixels(draw: Draw, shape: Shape) -> Strides:
    """Some of the channels of a wider tensor."""
    return dense_strides((*shape[:-1], shape[-1] + draw.pick((1, 2, 5, 8, 16))))


def within_larger(draw: Draw, shape: Shape) -> Strides:
    axes = draw.order(len(shape))[:2]
    return dense_strides(tuple(size + (axis in axes) * draw.between(1, 2) for axis, size in enumerate(shape)))


def transposed(draw: Draw, shape: Shape) -> Strides:
    channels_first = (0, len(shape) - 1, *range(1, len(shape) - 1))[-len(shape) :]
    order = draw.pick((channels_first, draw.order(len(shape))))
    return reordered(draw.pick((shifted, within_larger))(draw, reordered(shape, order)), inverse_order(order))


def stepped(draw: Draw, shape: Shape) -> Strides:
    """Reversed, or every second element. Only what a kernel reads can be so."""
    chosen = draw.between(0, len(shape) - 1)
    step = draw.pick((-1, -1, 2, -2))
    strides = dense_strides(tuple(size * abs(step) if axis == chosen else size for axis, size in enumerate(shape)))
    return tuple(stride * step if axis == chosen else stride for axis, stride in enumerate(strides))


def broadcast(draw: Draw, shape: Shape) -> Strides:
    """The result of an Expand. Only what a kernel reads can be so."""
    chosen = draw.between(0, len(shape) - 1)
    strides = dense_strides(tuple(1 if axis == chosen else size for axis, size in enumerate(shape)))
    return tuple(0 if axis == chosen else stride for axis, stride in enumerate(strides))


WRITABLE: tuple[Callable[[Draw, Shape], Strides], ...] = (
    shifted,
    between_pixels,
    between_pixels,
    within_larger,
    transposed,
)
READABLE = (*WRITABLE, stepped, broadcast)


def spoils_coordinates(node: Node, value: Value, strides: Strides) -> bool:
    """Each coordinate has a range of its own, so one cannot stand for all."""
    return isinstance(node.op, GatherND | ScatterND) and value is node.input(1) and strides[-1] == 0


def choose_place(draw: Draw, kernel: Kernel, node: Node, value: Value) -> Place:
    if value.size and value.ndim and draw.chance(0.65):
        for _ in range(ATTEMPTS):
            strides = draw.pick(WRITABLE if value in node.outputs else READABLE)(draw, value.shape)
            if kernel.takes_strides(node, value, strides) and not spoils_coordinates(node, value, strides):
                return place_with(draw, value.shape, strides)
    return dense(value)
