"""Ops that move data: copies, padding, and the gathers and resizes that resample.pyx does along one axis at a time."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.loops import converted, copy, dense, fill_border
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.movement import register_copies
from minirt.backends.quantized import BYTES, finite_float32, integer_kernel, output_range_of, output_scale, per_tensor
from minirt.core.dtypes import CPU, INT8, INT64
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import Record, replace
from minirt.core.strides import Strides, is_dense, memory_order
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import reordered
from minirt.opdefs.movement import Gather, Pad
from minirt.opdefs.resize import Resize, ResizeToFloat

register_copies(CPU, copy)
WIDEST_PIXEL = 4  # of floats that `image` takes


@per_shape
def padded_cells(length: int, pair: tuple[int, int], mode: str) -> np.ndarray:
    return Pad((pair,), mode).reference(np.arange(length))[:, None]


def pad_strides(node: Node[Pad], value: Value, strides: Strides) -> bool:
    return node.op.mode == "constant" or any_pixel_stride(node, value, strides)


@built_in("Pad").label("copy").only_copies().strides(pad_strides).register
def pad(node: Node[Pad], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    if op.mode == "constant":
        copy(bench, x, fill_border(bench, y, op.padding, op.value))
        return
    picks = [
        Pick(axis, padded_cells(x.shape[axis], pair, op.mode)) for axis, pair in enumerate(op.padding) if any(pair)
    ]
    emit_picks(bench, x, y, picks)


@built_in("Gather").label("copy").dtype(indices=("int32", "int64")).strides(any_pixel_stride).register
def gather(node: Node[Gather], bench: Workbench) -> None:
    indices = node.input(1)
    if indices.constant is not None:
        table = bench.constant(indices.constant.astype(INT64))
    else:
        table = converted(bench, bench.view(indices), INT64)
    emit_resample(bench, bench.view(node.x), bench.view(node.y), node.op.axis, table, None)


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
    failure = ("indices holds an entry that is out of range for an axis of size {}", x.shape[1])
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


def resize_refusal(node: Node[Resize]) -> str | None:
    return None if node.op.mode == "nearest" or node.x.dtype.name == "float32" else "interpolates only float32"


def resize_strides(node: Node, value: Value, strides: Strides) -> bool:
    """A segmentation model ends by enlarging its map for a caller who wants the channels first."""
    order = memory_order(strides)
    is_reordered = value is node.y and is_dense(reordered(value.shape, order), reordered(strides, order))
    return is_reordered or any_pixel_stride(node, value, strides)


@built_in("Resize").label("simd").unless(resize_refusal).strides(resize_strides).register
def resize(node: Node[Resize], bench: Workbench) -> None:
    op, x = node.op, bench.view(node.x)
    picks = []
    for axis in op.changed_axes(x.shape):
        cells, weights = op.taps(axis, x.shape[axis])
        picks.append(Pick(axis, cells, None if op.mode == "nearest" else weights))
    y = bench.view(node.y)
    (emit_picks if any_pixel_stride(node, node.y, y.strides) else emit_reordering_picks)(bench, x, y, picks)


def repeated_shift(numbers: tuple[float, ...], count: int) -> np.ndarray:
    return np.resize(np.array(numbers, np.float32), count)


def scaled_weights(weights: np.ndarray, gain: float) -> np.ndarray:
    return finite_float32(weights * gain)


def image_refusal(node: Node[Resize]) -> str | None:
    op, x = node.op, node.x
    if op.mode == "nearest" or x.ndim != 4 or not x.size or not {1, 2}.issuperset(op.changed_axes(x.shape)):
        return "only interpolates the height and the width of images"
    return (
        None if x.dtype.name in BYTES or x.shape[-1] <= WIDEST_PIXEL else f"takes at most {WIDEST_PIXEL} floats a pixel"
    )


@integer_kernel("Resize").unless(image_refusal).register
@built_in("ResizeToFloat").label("image").dtype(*BYTES).unless(image_refusal).register
@built_in("Resize").label("image").priority(1).dtype("float32", *BYTES).unless(image_refusal).register
def resize_image(node: Node[Resize], bench: Workbench) -> None:
    op, native, x, y = node.op, family("resize_image"), bench.view(node.x), bench.view(node.y)

    def struct(axis: int, gain: float) -> Params:
        resized = op if axis in op.changed_axes(x.shape) else replace(op, mode="nearest")
        cells, weights = resized.taps(axis, x.shape[axis])
        tables = {"cells": bench.constant(cells).ref, "weights": bench.table(scaled_weights, weights, gain).ref}
        return {**tables, "taps": cells.shape[1], "x_length": x.shape[axis], "y_length": y.shape[axis]}

    scale, zero_point = per_tensor(node) if node.scales else (1, 0)
    low = -128 if y.dtype == INT8 else 0
    params = {
        "x": x.ref,
        "y": y.ref,
        "height": struct(1, scale / output_scale(node) if node.scales else 1),
        "width": struct(2, 1),
        "channels": x.shape[-1],
        "zero_point": zero_point,
        "output_range": output_range_of(node) if node.scales else {"low": low, "high": low + 255, "zero_point": 0},
    }
    types = {"x_type": native.TYPES[x.dtype.name], "y_type": native.TYPES[y.dtype.name]}
    shift = op.shift if isinstance(op, ResizeToFloat) else (0,)
    params["shift"] = bench.table(repeated_shift, shift, y.shape[2] * y.shape[3] + lanes()).ref
    rows, floats = y.shape[0] * y.shape[1], (x.shape[2] + y.shape[2]) * x.shape[-1] + 2 * lanes()
    bench.add_native(native.resize_image, params | types, rows, rows * floats / 2, 4 * floats)
