"""Resizing, and sampling at given positions."""

from typing import Literal

import numpy as np

from minirt.core.immutable import replace
from minirt.formats.common import along_axis, where
from minirt.formats.converter import Converter, Floats, Ints, named
from minirt.formats.onnx.geometry import WHOLE, AspectPolicy, CoordinateMode, follows_the_line, resized_axes
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.grid_sample import GridSample
from minirt.opdefs.resize import Resize


def resize(
    builder: Builder,
    x: Value,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: CoordinateMode = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Value:
    changes = resized_axes(x, coordinate_transformation_mode, axes, roi, scales, sizes, keep_aspect_ratio_policy)
    shape = tuple(changes[axis].size if axis in changes else length for axis, length in enumerate(x.shape))
    if 0 in shape:
        return builder.constant(np.zeros(shape, x.dtype))
    require(x.size > 0, f"cannot resize shape {x.shape} to {shape}")

    lines = [changes[axis].line() if axis in changes else (0.0, 1.0) for axis in range(x.ndim)]
    origin, step = zip(*lines, strict=True)
    op = Resize(shape, origin, step, mode, nearest_mode, cubic_coeff_a, exclude_outside)
    if antialias and mode != "nearest":
        stretch = tuple(max(1, 1 / changes[axis].scale) if axis in changes else 1 for axis in range(x.ndim))
        op = replace(op, stretch=stretch) if max(stretch) > 1 else op
    for size in shape:
        builder.require_table([size])
    y = x
    if mode == "nearest" and not all(follows_the_line(change, nearest_mode) for change in changes.values()):
        for axis, change in changes.items():  # Gather picks the cells that the model expects
            y = builder.gather(y, builder.constant(change.nearest_cells(nearest_mode)), axis)
    elif changes:
        y = builder.emit(op, x)
    for axis, change in changes.items():
        if change.region != WHOLE and not (inside := change.inside()).all():
            mask = along_axis(builder, builder.constant(inside), axis, x.ndim)
            y = where(builder, mask, y, builder.constant(extrapolation_value, x.dtype))
    return y


def upsample(
    builder: Builder, x: Value, scales: Floats, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Value:
    """Upsample, and Resize before opset 11. The nearest cell is found by rounding down to grow and up to shrink."""
    if mode != "nearest":
        return resize(builder, x, scales=scales, mode="linear", coordinate_transformation_mode="asymmetric")
    shrinking = tuple(min(scale, 1) for scale in scales)
    growing = tuple(max(scale, 1) for scale in scales)
    x = resize(builder, x, scales=shrinking, nearest_mode="ceil", coordinate_transformation_mode="asymmetric")
    return resize(builder, x, scales=growing, nearest_mode="floor", coordinate_transformation_mode="asymmetric")


def grid_sample(
    builder: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    op = GridSample(mode.removeprefix("bi"), padding_mode, align_corners)
    return builder.channels_first(builder.emit(op, builder.channels_last(x), grid))


TABLE = (
    *named(grid_sample, upsample),
    Converter("Resize", upsample),
    Converter("Resize", resize, since=11),
)
