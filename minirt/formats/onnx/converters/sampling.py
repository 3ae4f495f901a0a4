"""Resizing, and sampling at given positions."""

import math
from typing import Literal

import numpy as np

from minirt.core.errors import UnsupportedError
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import replace
from minirt.formats.common import along_axis, last_two_swapped, where, widened, with_scalar
from minirt.formats.converter import Converter, Floats, Ints, named
from minirt.formats.onnx.converters.convolution import ConvAttributes
from minirt.formats.onnx.geometry import WHOLE, AspectPolicy, CoordinateMode, follows_the_line, resized_axes
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_shape
from minirt.opdefs.elementwise import Add, Mul
from minirt.opdefs.grid_sample import GridSample
from minirt.opdefs.resize import Resize
from minirt.opdefs.window import Window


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


@per_shape
def pixel_centres(extent: Ints, align_corners: bool) -> np.ndarray:
    """[pixel, (x, y, ..., 1)], from -1 to 1."""
    edges = (1 if align_corners else 1 - 1 / max(size, 1) for size in extent)
    lines = [np.linspace(-edge, edge, size) for edge, size in zip(edges, extent, strict=True)]
    return np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extent)], -1).reshape(-1, len(extent) + 1)


def affine_grid(builder: Builder, theta: Value, size: Ints, *, align_corners: bool = False) -> Value:
    extent = size[2:]
    fits = theta.shape == (*size[:1], len(extent), len(extent) + 1) and all(length >= 0 for length in extent)
    require(fits, f"theta {theta.shape} does not fit the size {size}")
    builder.require_table((*extent, len(extent) + 1))
    centres = builder.constant(pixel_centres(extent, align_corners), theta.dtype)
    return builder.reshape(builder.matmul(centres, last_two_swapped(builder, theta)), (size[0], *extent, len(extent)))


@per_shape
def tap_positions(window: Window, extent: Ints) -> np.ndarray:
    """[pixel, tap, (x, y)] in pixels from the image's corner, where an undeformed window would read."""
    starts = np.indices(extent).reshape(2, -1).T * window.stride - [before for before, _ in window.padding]
    return (starts[:, None] + np.indices(window.size).reshape(2, -1).T * window.dilation)[..., ::-1] + 0.5


def deform_conv(
    builder: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    how: ConvAttributes,
    offset_group: int = 1,
) -> Value:
    """GridSample gathers each pixel's taps into a row, and a convolution as wide as that row weighs them."""
    if x.ndim != 4:
        raise UnsupportedError(f"only images are supported, got shape {x.shape}")
    batch, channels, height, width = x.shape
    window = how.over((height, width), how.window_size(x, w))
    extent = window.output_extent((height, width))
    taps = window.taps
    pixels = math.prod(extent)
    require(offset_group > 0 and channels % offset_group == 0, f"offset_group must divide the channels of {x.shape}")
    require_shape("offset", offset, (batch, offset_group * taps * 2, *extent))
    require_shape("mask", mask, (batch, offset_group * taps, *extent))
    builder.require_table((pixels, taps, 2))
    planes = batch * offset_group

    def by_pixel(value: Value, parts: int) -> Value:
        return builder.transpose(builder.reshape(widened(builder, value), (planes, taps, parts, pixels)), (0, 3, 1, 2))

    shifts = builder.slice(by_pixel(offset, 2), {3: slice(None, None, -1)})
    grid = builder.emit(Add(), shifts, builder.constant(tap_positions(window, extent), shifts.dtype))
    grid = builder.emit(Mul(), grid, builder.constant((2 / max(width, 1), 2 / max(height, 1)), grid.dtype))
    images = builder.reshape(widened(builder, x), (planes, channels // offset_group, height, width))
    rows = builder.emit(
        GridSample("linear", "zeros", False), builder.channels_last(images), with_scalar(builder, Add(), grid, -1)
    )
    rows = builder.emit(Mul(), rows, by_pixel(mask, 1)) if mask else rows
    rows = builder.transpose(builder.reshape(rows, (batch, offset_group, *rows.shape[1:])), (0, 2, 3, 1, 4))
    rows = builder.cast(builder.reshape(rows, (batch, pixels, taps, channels)), x.dtype)
    filters = builder.transpose(builder.reshape(w, (*w.shape[:2], 1, taps)), (2, 3, 1, 0))
    y = builder.conv(rows, filters, bias, (1, 1), (1, 1), ((0, 0), (0, 0)), how.group)
    return builder.channels_first(builder.reshape(y, (batch, *extent, w.shape[0])))


TABLE = (
    *named(affine_grid, deform_conv, grid_sample, upsample),
    Converter("Resize", upsample),
    Converter("Resize", resize, since=11),
)
