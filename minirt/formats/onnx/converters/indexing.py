"""Ops that take indices, or find them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64
from minirt.formats.common import gather_nd, identity, squeeze, where, with_scalar
from minirt.formats.converter import Converter, Values, named
from minirt.formats.onnx.geometry import capped, table
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.boxes import RoiAlign, SuppressBoxes
from minirt.opdefs.elementwise import Add, Less, Sub
from minirt.opdefs.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from minirt.opdefs.search import ArgExtreme, ArgMax, ArgMin, NonZero, TopK

Combination = Literal["none", "add", "mul", "max", "min", "mean"]


def gather(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return builder.gather(x, indices, axis)


def gather_elements(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return builder.emit(GatherElements(normal_axis(axis, x.ndim)), x, indices)


def scatter_elements(
    builder: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Combination = "none"
) -> Value:
    return builder.emit(ScatterElements(reduction, normal_axis(axis, x.ndim)), x, indices, updates)


def scatter_nd(builder: Builder, x: Value, indices: Value, updates: Value, *, reduction: Combination = "none") -> Value:
    return builder.emit(ScatterND(reduction), x, indices, updates)


def arg_extreme(
    kind: type[ArgExtreme],
    builder: Builder,
    x: Value,
    *,
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
) -> Value:
    y = builder.emit(kind(normal_axis(axis, x.ndim), select_last_index), x)
    return y if keepdims else squeeze(builder, y, (axis,))


def top_k(builder: Builder, x: Value, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> Values:
    """Without `sorted` any order will do, so the sorted one does."""
    return builder.emit_all(TopK(normal_axis(axis, x.ndim), k, largest), x)


def non_max_suppression(
    builder: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = -math.inf,
    *,
    center_point_box: bool = False,
) -> Values:
    require(0 <= iou_threshold <= 1, f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    most = capped(max_output_boxes_per_class, scores.shape[-1] if scores.ndim else 0)
    op = SuppressBoxes(most, iou_threshold, score_threshold, center_point_box)
    kept, _, counts = builder.emit_all(op, boxes, scores)
    return kept, counts


def selected_boxes(kept: np.ndarray, counts: np.ndarray) -> Sequence[np.ndarray]:
    """A row for each: its image, its class and its index."""
    places = np.nonzero(np.arange(kept.shape[-1]) < counts[..., None])
    return [np.array([*places[:2], kept[places]], np.int64).T]


def one_hot(builder: Builder, indices: Value, depth: np.ndarray, values: Value, *, axis: int = -1) -> Value:
    """Negative indices count from the end."""
    require(depth.size == 1 and abs(depth.item()) < 2**31 and values.size == 2, "needs one depth, and two values")
    count = int(depth.item())
    whole = builder.cast(indices, INT64)
    whole = where(builder, with_scalar(builder, Less(), whole, 0), with_scalar(builder, Add(), whole, count), whole)
    off, on = builder.split(builder.reshape(values, (2,)), (1, 1), 0)
    return compose.one_hot(builder, whole, count, off, on, axis)


def reverse_sequence(
    builder: Builder, x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    require(x.ndim >= 2 and batch_axis != time_axis, f"needs a batch axis and a time axis, got shape {x.shape}")
    steps = x.shape[time_axis]
    batch = x.shape[batch_axis]
    times = table(builder, (steps,), np.arange)
    ends = builder.reshape(lengths, (batch, 1))
    mirrored = builder.emit(Sub(), builder.emit(Sub(), ends, builder.constant(1, INT64)), times)
    sources = where(builder, builder.emit(Less(), times, ends), mirrored, times)
    order = (batch_axis, time_axis, *range(2, x.ndim))
    y = builder.emit(GatherND(1), builder.transpose(x, order), builder.reshape(sources, (batch, steps, 1)))
    return builder.transpose(y, order)


def triangle(rows: int, columns: int, k: int, upper: bool) -> np.ndarray:
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    return offsets >= k if upper else offsets <= k


def trilu(builder: Builder, x: Value, k: int = 0, *, upper: bool = True) -> Value:
    require(x.ndim >= 2, f"x needs at least two axes, got shape {x.shape}")
    return where(builder, table(builder, x.shape[-2:], triangle, k, upper), x, builder.constant(0, x.dtype))


def roi_align(
    builder: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    half_pixel = coordinate_transformation_mode == "half_pixel"
    op = RoiAlign((output_height, output_width), max(0, sampling_ratio), spatial_scale, half_pixel, mode == "max")
    return builder.channels_first(builder.emit(op, builder.channels_last(x), boxes, images))


TABLE = (
    *named(gather, gather_elements, one_hot, reverse_sequence, trilu, scatter_elements, top_k),
    Converter("ArgMax", partial(arg_extreme, ArgMax)),
    Converter("ArgMin", partial(arg_extreme, ArgMin)),
    Converter("GatherND", gather_nd),
    Converter("NonMaxSuppression", non_max_suppression, then=selected_boxes, planned=2),
    Converter("NonZero", identity, then=lambda x: [NonZero().reference(x)]),
    Converter("RoiAlign", partial(roi_align, coordinate_transformation_mode="output_half_pixel")),
    Converter("RoiAlign", roi_align, since=16),
    Converter("Scatter", scatter_elements),
    Converter("ScatterND", scatter_nd),
)
