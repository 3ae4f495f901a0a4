"""Tables, windows and the positions of a resize: the only part of the importers that knows that sizes may be free."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import InputError, UnsupportedError
from minirt.core.free_sizes import memoized, per_shape, smaller
from minirt.core.immutable import Record
from minirt.formats.common import distinct_axes
from minirt.formats.converter import Floats, Group, Ints
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.resize import ROUNDINGS, SNAP, Resize
from minirt.opdefs.window import Padding, Window, same_padding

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


def table(builder: Builder, shape: Shape, function: Callable[..., np.ndarray], *settings: int) -> Value:
    """The constant `function(*shape, *settings)`, which is worked out anew for each shape."""
    builder.require_table(shape)
    return builder.constant(per_shape(function)(*shape, *settings))


def capped(count: int, size: int) -> int:
    return smaller(max(0, count), size)


def paired(pads: Ints, axes: int) -> Padding:
    """ONNX lists all the beginnings, then all the ends."""
    require(len(pads) == 2 * axes, f"pads needs {2 * axes} entries, two for each of {axes} axes, got {pads}")
    return tuple(zip(pads[:axes], pads[axes:], strict=True))


class Sliding(Group):
    """How a window moves. An attribute that is empty has ONNX's default."""

    dilations: Ints = ()
    pads: Ints = ()
    strides: Ints = ()

    def explicit(self, axes: int, size: Shape, most: int = 3) -> Window:
        require(1 <= axes <= most, f"x needs 1 to {most} spatial axes after its batch and channels, got {max(axes, 0)}")
        padding = paired(self.pads or (0, 0) * axes, axes)
        window = Window(size, self.strides or (1,) * axes, self.dilations or (1,) * axes, padding)
        window.validate(axes)
        return window


class AutoSliding(Sliding):
    # Some exporters write an empty string for NOTSET.
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""] = "NOTSET"

    @memoized
    def over(self, extent: Shape, size: Shape) -> Window:
        """The window over an input of this extent, with `auto_pad` worked out."""
        window = self.explicit(len(extent), size)
        if self.auto_pad in ("NOTSET", ""):
            return window
        padding: Padding = ((0, 0),) * len(extent)
        if self.auto_pad != "VALID":
            padding = same_padding(extent, size, window.stride, window.dilation, self.auto_pad == "SAME_LOWER")
        if any(self.pads) and padding != window.padding:
            raise InputError(f"pads {self.pads} contradicts auto_pad {self.auto_pad}")
        return Window(size, window.stride, window.dilation, padding)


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
        positions = self.positions(np.arange(float(self.size)))
        last = self.length - 1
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
    fits = len(sizes) == len(lengths) and all(size >= 0 for size in sizes)
    require(fits, f"sizes needs {len(lengths)} of at least 0, got {sizes}")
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
