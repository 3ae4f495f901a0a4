"""Views as the kernels see them: with five axes, and with channels in vectors where that is safe."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from minirt.core.dtypes import FLOAT32, is_float
from minirt.core.immutable import replace
from minirt.core.strides import memory_order, merge_axes
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Value
from minirt.opdefs.base import reordered

RANK = 5
VECTORS = (4, 2, 1)
VECTOR_BYTES = 16  # the widest access of any kernel


def wide(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic is done in, as in common.cuh."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < FLOAT32.itemsize else dtype


def as_bits(view: View) -> View:
    """For kernels that only move elements, so that one instance serves all the types of a size."""
    return replace(view, dtype=np.dtype(f"u{view.dtype.itemsize}"))


def reach(view: View) -> tuple[int, int]:
    """The offset of the lowest element, and that of the one after the highest."""
    if view.size == 0:
        return view.offset, view.offset
    spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    return view.offset + sum(min(span, 0) for span in spans), view.offset + sum(max(span, 0) for span in spans) + 1


def optional_view(bench: Workbench, value: Value | None) -> View | None:
    return None if value is None else bench.view(value)


def entry(view: View, index: int) -> View:
    """`view[index]`."""
    return replace(view, shape=view.shape[1:], strides=view.strides[1:], offset=view.offset + index * view.strides[0])


def five_axes(view: View, at: int = 0) -> View:
    """With axes of size 1 put in before axis `at`."""
    missing = RANK - len(view.shape)
    shape = (*view.shape[:at], *(1,) * missing, *view.shape[at:])
    return replace(view, shape=shape, strides=(*view.strides[:at], *(0,) * missing, *view.strides[at:]))


def image(view: View) -> View:
    """From [batch, *spatial, channels] to [n, d, h, w, c]."""
    return five_axes(view, 1)


def as_one_row(view: View) -> View:
    """From [batch, *spatial, channels] to [n, 1, 1, pixels, c]."""
    return image(view.reshape((view.shape[0], math.prod(view.shape[1:-1]), view.shape[-1])))


def merged(views: Sequence[View]) -> list[View]:
    """Views of one shape with the fewest axes, in the order in which the first lies in memory."""
    first = views[0]
    order = memory_order(first.strides)
    shape, strides = merge_axes(reordered(first.shape, order), *(reordered(view.strides, order) for view in views))
    return [replace(view, shape=shape, strides=steps) for view, steps in zip(views, strides, strict=True)]


def pieces(views: Sequence[View]) -> Iterator[list[View]]:
    """Cover views of one shape with five-axis views: nearly always one set, and else one for each of a few indices."""
    views = merged(views)
    shape = views[0].shape
    if len(shape) <= RANK:
        yield [five_axes(view) for view in views]
        return
    shortest = shape.index(min(shape))
    for index in range(shape[shortest]):
        yield from pieces([view.narrow(shortest, index, 1) for view in views])


def is_vectorised(view: View, lanes: int) -> bool:
    if lanes == 1:
        return True
    steps = [stride for size, stride in zip(view.shape[:-1], view.strides[:-1], strict=True) if size > 1]
    return view.strides[-1] == 1 and all(n % lanes == 0 for n in (view.shape[-1], view.offset, *steps))


def vector_width(*views: View, broadcast: Sequence[View] = (), dividing: int = 0) -> int:
    """The most channels that one aligned access can move. Those in `broadcast` may also repeat one element."""
    checked = [*views, *(view for view in broadcast if view.strides[-1])]
    return next(n for n in VECTORS if dividing % n == 0 and all(is_vectorised(view, n) for view in checked))
