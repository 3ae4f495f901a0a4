"""Ops that take indices, or find them."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64
from minirt.core.free_sizes import per_shape, smaller
from minirt.formats.onnx.binding import Converter
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.boxes import SuppressBoxes
from minirt.opdefs.elementwise import Add, Less, Sub, Where
from minirt.opdefs.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from minirt.opdefs.regions import RoiAlign
from minirt.opdefs.search import ArgExtreme, ArgMax, ArgMin, NonZero, TopK

Combination = Literal["none", "add", "mul", "max", "min", "mean"]


def gather(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return builder.gather(x, indices, axis)


def gather_elements(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return builder.emit(GatherElements(normal_axis(axis, x.ndim)), x, indices)


def gather_nd(builder: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return builder.emit(GatherND(batch_dims), x, indices)


def scatter_elements(
    builder: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Combination = "none"
) -> Value:
    return builder.emit(ScatterElements(reduction, normal_axis(axis, x.ndim)), x, indices, updates)


def scatter_nd(builder: Builder, x: Value, indices: Value, updates: Value, *, reduction: Combination = "none") -> Value:
    return builder.emit(ScatterND(reduction), x, indices, updates)


def arg_extreme(kind: type[ArgExtreme]) -> Callable[..., Value]:
    def convert(
        builder: Builder, x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Value:
        axis = normal_axis(axis, x.ndim)
        y = builder.emit(kind(axis, select_last_index), x)
        return y if keepdims else builder.reshape(y, x.shape[:axis] + x.shape[axis + 1 :])

    return convert


def top_k(
    builder: Builder, x: Value, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Value]:
    """Without `sorted` any order will do, so the sorted one does."""
    return builder.emit_all(TopK(normal_axis(axis, x.ndim), k, largest), x)


def non_zero(builder: Builder, x: Value) -> Value:
    return x


def non_zero_indices(x: np.ndarray) -> Sequence[np.ndarray]:
    return [NonZero().reference(x)]


def non_max_suppression(
    builder: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = -math.inf,
    *,
    center_point_box: bool = False,
) -> Sequence[Value]:
    require(0 <= iou_threshold <= 1, f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    most = smaller(max(0, max_output_boxes_per_class), scores.shape[-1] if scores.ndim else 0)
    kept, _, counts = builder.emit_all(
        SuppressBoxes(most, iou_threshold, score_threshold, center_point_box), boxes, scores
    )
    return kept, counts


def selected_boxes(kept: np.ndarray, counts: np.ndarray) -> Sequence[np.ndarray]:
    """A row for each: its image, its class and its index."""
    places = np.nonzero(np.arange(kept.shape[-1]) < counts[..., None])
    return [np.array([*places[:2], kept[places]], np.int64).T]


def one_hot(builder: Builder, indices: Value, depth: np.ndarray, values: Value, *, axis: int = -1) -> Value:
    """Negative indices count from the end."""
    require(depth.size == 1 and abs(depth.item()) < 2**31 and values.size == 2, "needs one depth, and two values")
    count, whole = int(depth.item()), builder.cast(indices, INT64)
    is_negative = builder.emit(Less(), whole, builder.constant(0, INT64))
    whole = builder.emit(Where(), is_negative, builder.emit(Add(), whole, builder.constant(count, INT64)), whole)
    off, on = builder.split(builder.reshape(values, (2,)), (1, 1), 0)
    return compose.one_hot(builder, whole, count, off, on, axis)


@per_shape
def counting(length: int) -> np.ndarray:
    return np.arange(length, dtype=INT64)


def reverse_sequence(
    builder: Builder, x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    require(x.ndim >= 2 and batch_axis != time_axis, f"needs a batch axis and a time axis, got shape {x.shape}")
    steps, batch = x.shape[time_axis], x.shape[batch_axis]
    builder.require_table((steps,))
    times, ends = builder.constant(counting(steps)), builder.reshape(lengths, (batch, 1))
    mirrored = builder.emit(Sub(), builder.emit(Sub(), ends, builder.constant(1, INT64)), times)
    sources = builder.emit(Where(), builder.emit(Less(), times, ends), mirrored, times)
    order = (batch_axis, time_axis, *range(2, x.ndim))
    y = builder.emit(GatherND(1), builder.transpose(x, order), builder.reshape(sources, (batch, steps, 1)))
    return builder.transpose(y, order)


@per_shape
def triangle(rows: int, columns: int, k: int, upper: bool) -> np.ndarray:
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    return offsets >= k if upper else offsets <= k


def trilu(builder: Builder, x: Value, k: int = 0, *, upper: bool = True) -> Value:
    require(x.ndim >= 2, f"x needs at least two axes, got shape {x.shape}")
    builder.require_table(x.shape[-2:])
    kept = builder.constant(triangle(x.shape[-2], x.shape[-1], k, upper))
    return builder.emit(Where(), kept, x, builder.constant(0, x.dtype))


def roi_align(usual_mode: str) -> Callable[..., Value]:
    def convert(
        builder: Builder,
        x: Value,
        boxes: Value,
        images: Value,
        *,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", ""] = "",
        mode: Literal["avg", "max"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Value:
        half_pixel = (coordinate_transformation_mode or usual_mode) == "half_pixel"
        op = RoiAlign((output_height, output_width), max(0, sampling_ratio), spatial_scale, half_pixel, mode == "max")
        return builder.channels_first(builder.emit(op, builder.channels_last(x), boxes, images))

    return convert


TABLE = (
    Converter("ArgMax", arg_extreme(ArgMax)),
    Converter("ArgMin", arg_extreme(ArgMin)),
    Converter("Gather", gather),
    Converter("GatherElements", gather_elements),
    Converter("GatherND", gather_nd),
    Converter("NonMaxSuppression", non_max_suppression, then=(selected_boxes, 2)),
    Converter("NonZero", non_zero, then=(non_zero_indices, 1)),
    Converter("OneHot", one_hot),
    Converter("ReverseSequence", reverse_sequence),
    Converter("RoiAlign", roi_align("output_half_pixel")),
    Converter("RoiAlign", roi_align("half_pixel"), since=16),
    Converter("Trilu", trilu),
    Converter("Scatter", scatter_elements),
    Converter("ScatterElements", scatter_elements),
    Converter("ScatterND", scatter_nd),
    Converter("TopK", top_k),
)
