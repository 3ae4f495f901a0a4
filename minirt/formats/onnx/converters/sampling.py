"""Resizing, and sampling at given positions."""

import functools
import math
from typing import Literal

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import UnsupportedError
from minirt.core.free_sizes import larger, per_shape
from minirt.core.immutable import Record, replace
from minirt.formats.onnx.attributes import Floats, Ints
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import along_axis, distinct_axes
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Where
from minirt.opdefs.grid_sample import GridSample
from minirt.opdefs.resize import ROUNDINGS, SNAP, Resize

CoordinateMode = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]

WHOLE = (0.0, 1.0)
# A position this near to the middle between two cells is a tie, as it is for onnxruntime.
TIE_TOLERANCE = 1e-6


class ResizedAxis(Record):
    """`length` input cells become `size` output cells. `region` is the share of the input that a crop keeps."""

    mode: CoordinateMode
    length: int
    size: int
    scale: float
    region: Floats = WHOLE

    def positions(self, cells: np.ndarray) -> np.ndarray:
        """Where output cells lie in the input, by the specification's formulas in the precision of `cells`."""
        scale, length, size, start, end = np.array((self.scale, self.length, self.size, *self.region), cells.dtype)
        match self.mode:
            case "align_corners" | "pytorch_half_pixel" if size == 1:
                return np.zeros_like(cells)
            case "tf_crop_and_resize" if size == 1:
                return np.full_like(cells, (start + end) / 2 * (length - 1))
            case "align_corners" | "tf_crop_and_resize":
                return start * (length - 1) + cells * (end - start) * (length - 1) / (size - 1)
            case "asymmetric":
                return cells / scale
            case "tf_half_pixel_for_nn":
                return (cells + 0.5) / scale
            case "half_pixel_symmetric":
                offset = length / 2 * (1 - size / (scale * length))
                return (offset + (cells.astype(np.float64) + 0.5) / scale - 0.5).astype(cells.dtype)
            case _:
                return (cells + 0.5) / scale - 0.5

    @per_shape
    def line(self) -> tuple[float, float]:
        """Every mode is a straight line. This is its origin and its step."""
        first, second = self.positions(np.arange(2.0)).tolist()
        return first, second - first

    @per_shape
    def nearest_cells(self, rounding: str) -> np.ndarray:
        """The cells that onnxruntime picks, whose float32 positions may fall just short of a cell or a tie."""
        positions = self.positions(np.arange(self.size, dtype=np.float32)).astype(np.float64)
        ties = np.floor(positions) + 0.5
        positions = np.where(np.abs(positions - ties) <= TIE_TOLERANCE, ties, positions)
        return np.clip(ROUNDINGS[rounding](positions), 0, self.length - 1).astype(np.int64)

    def inside(self) -> np.ndarray:
        positions, last = self.positions(np.arange(float(self.size))), self.length - 1
        return (positions >= -SNAP * last) & (positions <= last + SNAP * last)


@per_shape
def scaled_length(length: int, scale: float) -> int:
    """The product is rounded to float32 first, so that 10 cells times 0.7 are 7."""
    return int(np.float32(length * scale))


def sized_by_scales(lengths: Shape, scales: Floats) -> Shape:
    require(len(scales) == len(lengths), f"scales needs {len(lengths)} entries, got {scales}")
    require(all(0 < scale < 2**31 for scale in scales), f"scales must be above 0 and below 2**31, got {scales}")
    return tuple(map(scaled_length, lengths, scales))


def sized_by_sizes(lengths: Shape, sizes: Ints, policy: AspectPolicy) -> tuple[Shape, Floats]:
    """The output's sizes, and the scales that they imply."""
    require(
        len(sizes) == len(lengths) and all(size >= 0 for size in sizes),
        f"sizes needs {len(lengths)} of at least 0, got {sizes}",
    )
    scales = tuple(size / length if length else 1 for size, length in zip(sizes, lengths, strict=True))
    if policy == "stretch":
        return sizes, scales
    common = min(scales) if policy == "not_larger" else max(scales)
    return tuple(math.floor(common * length * (1 + SNAP) + 0.5) for length in lengths), (common,) * len(lengths)


def resized_axes(
    x: Value, mode: CoordinateMode, axes: Ints, roi: Floats, scales: Floats, sizes: Ints, policy: AspectPolicy
) -> dict[int, ResizedAxis]:
    """The axes that change. Whatever the mode, one that is kept whole at a scale of 1 does not."""
    require(bool(scales) != bool(sizes), f"needs either scales or sizes, got {scales} and {sizes}")
    axes = distinct_axes(axes or range(x.ndim), x.ndim)
    regions: list[Floats] = [WHOLE] * len(axes)
    if mode == "tf_crop_and_resize":
        fits = len(roi) == 2 * len(axes) and all(map(math.isfinite, roi))
        require(fits, f"roi needs a finite start and end for each of {len(axes)} axes, got {roi}")
        regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True))
        if scales and set(regions) != {WHOLE}:
            raise UnsupportedError("runtimes disagree on the size of a crop that is given by scales; give sizes")
    lengths = tuple(x.shape[axis] for axis in axes)
    sizes, scales = sized_by_sizes(lengths, sizes, policy) if sizes else (sized_by_scales(lengths, scales), scales)
    return {
        axis: ResizedAxis(mode, length, size, scale, region)
        for axis, length, size, scale, region in zip(axes, lengths, sizes, scales, regions, strict=True)
        if (size, scale, region) != (length, 1, WHOLE)
    }


@per_shape
@functools.lru_cache(maxsize=256)
def follows_the_line(change: ResizedAxis, rounding: str) -> bool:
    """Whether float32 picks the same nearest cells as the exact line does."""
    origin, step = change.line()
    cells, _ = Resize((change.size,), (origin,), (step,), "nearest", rounding).taps(0, change.length)
    return np.array_equal(change.nearest_cells(rounding), cells[:, 0])


def resample(builder: Builder, x: Value, op: Resize, changes: dict[int, ResizedAxis]) -> Value:
    """Where the nearest cells do not follow the line, Gather picks them as the model expects."""
    if op.mode == "nearest" and not all(follows_the_line(change, op.rounding) for change in changes.values()):
        for axis, change in changes.items():
            x = builder.gather(x, builder.constant(change.nearest_cells(op.rounding)), axis)
        return x
    return builder.emit(op, x) if changes else x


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
    builder.require_table([functools.reduce(larger, shape, 0)])
    y = resample(builder, x, op, changes)
    for axis, change in changes.items():
        if change.region != WHOLE and not (inside := change.inside()).all():
            mask = along_axis(builder, builder.constant(inside), axis, x.ndim)
            y = builder.emit(Where(), mask, y, builder.constant(extrapolation_value, x.dtype))
    return y


def upsample(
    builder: Builder, x: Value, scales: Floats, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Value:
    """Upsample, and Resize before opset 11. The nearest cell is found by rounding down to grow and up to shrink."""
    if mode != "nearest":
        return resize(builder, x, scales=scales, mode="linear", coordinate_transformation_mode="asymmetric")
    shrinking, growing = tuple(min(scale, 1) for scale in scales), tuple(max(scale, 1) for scale in scales)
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
    Converter("GridSample", grid_sample),
    Converter("Resize", upsample),
    Converter("Resize", resize, since=11),
    Converter("Upsample", upsample),
)
