"""Operators that take parts of a tensor, put them back, or find them."""

import math

import numpy as np

from minirt.core.dtypes import INT64
from minirt.core.strides import picked
from minirt.formats.common import gather_nd, identity, squeeze, with_scalar
from minirt.formats.converter import Values
from minirt.formats.tflite.conversion import FlatInts, LiteConverter, Rank1, Rank2, Vector, counted, in_capitals, mover
from minirt.formats.tflite.lists import SET_ITEM
from minirt.formats.tflite.schema import Operator, Options, possible_shape
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.boxes import SuppressBoxes
from minirt.opdefs.elementwise import Add, Maximum, Minimum
from minirt.opdefs.indexing import ScatterND


def slice_(builder: Builder, x: Value, begins: FlatInts, sizes: FlatInts) -> Value:
    cuts = {}
    entries = zip(counted("begin", begins, x.ndim), counted("size", sizes, x.ndim), strict=True)
    for axis, (begin, size) in enumerate(entries):
        end = x.shape[axis] if size == -1 else begin + size
        require(0 <= begin <= end <= x.shape[axis], f"begin {begins} and size {sizes} do not fit shape {x.shape}")
        cuts[axis] = slice(begin, end)
    return builder.slice(x, cuts)


def strided_slice(
    builder: Builder, x: Value, begins: FlatInts, ends: FlatInts, steps: FlatInts, *, options: Options
) -> Value:
    """Python's indexing. Bit `i` of a mask makes entry `i` an ellipsis, a new axis or an index, or drops a bound."""
    entries = zip(begins, counted("end", ends, len(begins)), counted("strides", steps, len(begins)), strict=True)

    def marked(mask: int) -> set[int]:
        return {entry for entry in range(len(begins)) if mask >> entry & 1}

    ellipses = marked(options.ellipsis_mask)
    new_axes = marked(options.new_axis_mask) - ellipses
    skipped = x.ndim - (len(begins) - len(ellipses) - len(new_axes))  # the axes that the ellipsis stands for
    require(len(ellipses) <= 1, f"ellipsis_mask {options.ellipsis_mask:#b} may have only one bit set")
    require(skipped >= 0, f"begin {begins} has too many entries for shape {x.shape}")

    axis = 0
    cuts = {}
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(entries):
        if entry in ellipses:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
            continue
        if entry in new_axes:
            shape.append(1)
            continue
        require(step != 0, f"strides {steps} must not hold 0")
        length = x.shape[axis]
        start = None if entry in marked(options.begin_mask) else begin
        first = picked(length, slice(start, None, step))[0]
        if entry in marked(options.shrink_axis_mask):
            require(-length <= (start or 0) < length, f"index {begin} is out of range for axis {axis} of {x.shape}")
            cuts[axis] = slice(first, first + 1)
        else:
            stop = None if entry in marked(options.end_mask) else end + (first if options.offset else 0)
            cuts[axis] = slice(start, stop, step)
            shape.append(picked(length, cuts[axis])[1])
        axis += 1
    return builder.reshape(builder.slice(x, cuts), possible_shape((*shape, *x.shape[axis:])))


def part_count(declared: int, operator: Operator) -> int:
    count = len(operator.outputs)
    require(declared == count, f"its options ask for {declared} parts, but it has {count} outputs")
    return count


def split(builder: Builder, axis: int, x: Value, *, num_splits: int, operator: Operator) -> Values:
    count = part_count(num_splits, operator)
    return builder.split(x, [x.shape[normal_axis(axis, x.ndim)] // count] * count, axis)


def split_v(builder: Builder, x: Value, sizes: FlatInts, axis: int, *, num_splits: int, operator: Operator) -> Values:
    lengths = list(counted("sizes", sizes, part_count(num_splits, operator)))
    if -1 in sizes:
        lengths[sizes.index(-1)] = x.shape[normal_axis(axis, x.ndim)] - (sum(sizes) + 1)
    return builder.split(x, lengths, axis)


def unpack(builder: Builder, x: Value, *, num: int, axis: int, operator: Operator) -> Values:
    return [squeeze(builder, part, (axis,)) for part in builder.split(x, [1] * part_count(num, operator), axis)]


def gather(builder: Builder, x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    axis = normal_axis(axis, x.ndim)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    fits = 0 <= batch_dims <= min(axis, indices.ndim) and x.shape[:batch_dims] == indices.shape[:batch_dims]
    require(fits, f"batch_dims {batch_dims} does not fit axis {axis}, x {x.shape} and indices {indices.shape}")
    shape = possible_shape(x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :])
    count = math.prod(x.shape[:batch_dims])
    if count == 0:
        return builder.reshape(x, shape)
    if count == 1:
        return builder.reshape(builder.gather(x, indices, axis), shape)
    parts = count, math.prod(x.shape[batch_dims:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    rows = builder.transpose(builder.reshape(x, parts), (0, 2, 1, 3))
    picked = gather_nd(builder, rows, builder.reshape(indices, (count, indices.size // count, 1)), batch_dims=1)
    return builder.reshape(builder.transpose(picked, (0, 2, 1, 3)), shape)


def reverse_v2(builder: Builder, x: Value, axes: FlatInts) -> Value:
    return builder.slice(x, dict.fromkeys(axes, slice(None, None, -1)))


def scatter_nd(builder: Builder, indices: Value, updates: Value, shape: FlatInts) -> Value:
    """Updates of the same cell add up."""
    zeros = builder.expand(builder.constant(0, updates.dtype), possible_shape(shape))
    return builder.emit(ScatterND("add"), zeros, indices, updates)


def dynamic_update_slice(builder: Builder, x: Value, update: Value, begins: Vector) -> Value:
    """A start is moved as far as the update needs in order to fit."""
    room = [size - own for size, own in zip(x.shape, update.shape, strict=False)]
    fits = update.ndim == x.ndim and min(room, default=0) >= 0
    require(fits, f"the update {update.shape} does not fit in x {x.shape}")
    require(begins.dtype.kind in "iu" and begins.size == x.ndim, f"starts must hold {x.ndim} integers, got {begins}")
    depth = max((axis + 1 for axis, spare in enumerate(room) if spare), default=0)
    if not depth:
        return update
    starts = builder.cast(builder.slice(begins, {0: slice(depth)}), INT64)
    starts = builder.emit(Minimum(), starts, builder.constant(tuple(room[:depth]), INT64))
    builder.require_table((*update.shape[:depth], depth))
    cells = builder.constant(np.moveaxis(np.indices(update.shape[:depth], INT64), 0, -1))
    return builder.emit(ScatterND(), x, builder.emit(Add(), cells, with_scalar(builder, Maximum(), starts, 0)), update)


def set_item(builder: Builder, x: Value, item: Value, index: Value) -> Value:
    return builder.emit(ScatterND(), x, builder.reshape(index, (1, 1)), item)


def one_hot(builder: Builder, indices: Value, depth: int, on: Value, off: Value, *, axis: int) -> Value:
    return compose.one_hot(builder, indices, depth, off, on, axis)


def non_max_suppression(
    builder: Builder, boxes: Rank2, scores: Rank1, most: int, overlap: float, least_score: float, sigma: float | None
) -> Values:
    """V5 also takes a sigma, and gives the scores. An overlap that equals the threshold suppresses, unlike in ONNX."""
    below = float(np.nextafter(np.float32(overlap), np.float32(0))) if overlap > 0 else -1.0
    op = SuppressBoxes(possible_shape([most])[0], below, float(least_score), sigma=float(sigma or 0))
    results = builder.emit_all(op, builder.with_rank(boxes, 3), builder.with_rank(scores, 3))
    kept, kept_scores, count = (builder.reshape(y, y.shape[2:]) for y in results)
    return [kept, count] if sigma is None else [kept, kept_scores, count]


TABLE = (
    *in_capitals(mover, strided_slice, split, split_v, unpack, gather, gather_nd, reverse_v2, dynamic_update_slice),
    *in_capitals(LiteConverter, scatter_nd, one_hot),
    mover("SLICE", slice_),
    mover(SET_ITEM, set_item, options=lambda data: Options()),
    LiteConverter("WHERE", identity, then=lambda condition: [np.argwhere(condition).astype(np.int64)]),
    LiteConverter("NON_MAX_SUPPRESSION_V4", non_max_suppression),
    LiteConverter("NON_MAX_SUPPRESSION_V5", non_max_suppression),
)
