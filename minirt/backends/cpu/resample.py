"""Plans the steps of resample.pyx, which pick or blend cells along one axis at a time."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.cpu.loops import copy, dense
from minirt.backends.cpu.native import family, ref
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import Record, replace
from minirt.core.strides import memory_order
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench


class Pick(Record):
    """For each new position along an axis, the cells that it reads, and their weights unless it just copies one."""

    axis: int
    cells: np.ndarray
    weights: np.ndarray | None = None


def emit_resample(bench: Workbench, x: View, y: View, axis: int, cells: View, weights: View | None) -> None:
    outer, after = math.prod(y.shape[:axis]), y.shape[axis + 1 :]
    both_dense = x.pixel_stride == x.shape[-1] and y.pixel_stride == y.shape[-1]
    width = math.prod(after if both_dense else after[-1:])
    rows = math.prod(after) // width
    x, y = (view.reshape((outer, view.shape[axis], rows, width)) for view in (x, y))
    taps = cells.size // y.shape[1]
    params = {
        "x": x.ref,
        "y": y.ref,
        "indices": cells.ref,
        "weights": ref(weights),
        "taps": taps,
        "x_length": x.shape[1],
        "y_length": y.shape[1],
        "rows": rows,
        "width": width * x.dtype.itemsize,
        "x_strides": [stride * x.dtype.itemsize for stride in x.strides[:3]],
        "y_strides": [stride * x.dtype.itemsize for stride in y.strides[:3]],
    }
    items = outer * y.shape[1]
    cycles = y.size * taps / 4 + 10 * items
    failure = per_shape(str.format)("indices holds an entry that is out of range for an axis of size {}", x.shape[1])
    bench.add_native(family("resample").resample, params, items, cycles, failure=failure)


def emit_reordering_picks(bench: Workbench, x: View, y: View, picks: Sequence[Pick]) -> None:
    """For a `y` that is dense in another order than `x`. The data is transposed before its last, largest growth."""
    order = memory_order(y.strides)
    growing = [pick for pick in picks if pick.cells.shape[0] > x.shape[pick.axis] and pick.axis != order[-1]]
    last = growing[:1]
    early = [pick for pick in picks if not any(pick is other for other in last)]
    if early:
        shape = tuple(x.shape[axis] if last and axis == last[0].axis else size for axis, size in enumerate(y.shape))
        source, x = x, bench.temporary(shape, x.dtype)
        emit_picks(bench, source, x, early)
    x, y = x.transpose(order), y.transpose(order)
    emit_picks(bench, dense(bench, x) if last else x, y, [replace(pick, axis=order.index(pick.axis)) for pick in last])


def emit_picks(bench: Workbench, x: View, y: View, picks: Sequence[Pick]) -> None:
    """Shrinking comes first. Then inner axes before outer ones, so that the largest step moves the longest rows."""
    if not picks:
        copy(bench, x, y)
    ordered = sorted(picks, key=lambda pick: (pick.cells.shape[0] >= x.shape[pick.axis], -pick.axis))
    for pick in ordered:
        shape = (*x.shape[: pick.axis], pick.cells.shape[0], *x.shape[pick.axis + 1 :])
        target = y if pick is ordered[-1] else bench.temporary(shape, x.dtype)
        weights = None if pick.weights is None else bench.constant(pick.weights.astype(np.float32))
        emit_resample(bench, x, target, pick.axis, bench.constant(pick.cells.astype(np.int64)), weights)
        x = target
