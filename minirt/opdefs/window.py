"""Sliding-window arithmetic, in one place for convolution and pooling alike."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from minirt.core.dtypes import Shape, TensorType
from minirt.core.errors import InputError
from minirt.core.free_sizes import larger, memoized, per_shape
from minirt.core.immutable import Record
from minirt.core.limits import extent_of
from minirt.core.strides import ceil_div

Padding = tuple[tuple[int, int], ...]

LARGEST_STEP = 2**31 - 1  # so that a product with a tensor's strides fits a native integer
TABLE_CHANNELS = 4  # planning makes tables with an entry for each pixel, as large as that many channels


def same_padding(extent: Shape, size: Shape, stride: Shape, dilation: Shape, odd_cell_first: bool = False) -> Padding:
    """The padding that gives ceil(extent / stride) outputs on each axis."""
    Window(size, stride, dilation, ((0, 0),) * len(size)).validate(len(extent))
    padding = []
    for length, taps, step, gap in zip(extent, size, stride, dilation, strict=True):
        total = larger(0, (ceil_div(length, step) - 1) * step + (taps - 1) * gap + 1 - length)
        less, more = total // 2, total - total // 2
        padding.append((more, less) if odd_cell_first else (less, more))
    return tuple(padding)


def spatial_shape(x: TensorType) -> Shape:
    if not 3 <= x.ndim <= 5:
        raise InputError(f"x must have 3, 4 or 5 axes (batch, 1 to 3 spatial axes, channels), got {x.shape}")
    return x.shape[1:-1]


class Window(Record):
    """A window over the spatial axes of a channels-last tensor. Each field has an entry for each of those axes."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: Padding
    ceil_mode: bool = False

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    def span(self) -> Shape:
        """From the first tap to the last, gaps included."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.size, self.dilation, strict=True))

    def validate(self, axes: int, may_crop: bool = False) -> None:
        for name, values in (("window", self.size), ("stride", self.stride), ("dilation", self.dilation)):
            if len(values) != axes:
                raise InputError(f"{name} needs {axes} entries, one for each spatial axis, got {values}")
            if min(values) < 1 or max(values) > LARGEST_STEP:
                bound = "least 1" if min(values) < 1 else f"most {LARGEST_STEP}"
                raise InputError(f"{name} must be at {bound}, got {values}")
        if len(self.padding) != axes:
            raise InputError(f"padding needs {axes} (before, after) pairs, got {self.padding}")
        if not may_crop and any(before < 0 or after < 0 for before, after in self.padding):
            raise InputError(f"padding must be at least 0, got {self.padding}")

    @memoized
    def output_extent(self, extent: Shape) -> Shape:
        """How many times the window fits along each axis."""
        self.validate(len(extent))
        padded = tuple(length + sum(pads) for length, pads in zip(extent, self.padding, strict=True))
        counts = []
        for axis, (length, step, span) in enumerate(zip(extent, self.stride, self.span, strict=True)):
            room = padded[axis] - span
            count = (ceil_div(room, step) if self.ceil_mode else room // step) + 1
            if length == 0:
                count = max(count, 0)
            elif count < 1:
                raise InputError(f"the window spans {self.span}, more than the padded input {padded}")
            if self.ceil_mode and count and (count - 1) * step >= length + self.padding[axis][0]:
                count -= 1  # a partial window must start before the trailing padding
            counts.append(count)
        return tuple(counts)

    @memoized
    def reach(self, extent: Shape) -> Padding:
        """The cells that windows touch beyond each end of the input, the overhang of ceil_mode included."""
        axes = zip(self.padding, self.output_extent(extent), self.stride, self.span, extent, strict=True)
        return tuple(
            (before, max(0, (count - 1) * step + span - before - length))
            for (before, _), count, step, span, length in axes
        )

    def taps_inside(self, extent: Shape, count_padding: bool) -> Iterator[np.ndarray]:
        """For each axis: how many taps of each window lie on the input, or on its padding too. No overhang counts."""
        for axis, count in enumerate(self.output_extent(extent)):
            before, after = self.padding[axis]
            starts = np.arange(count) * self.stride[axis] - before
            cells = starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]
            first, end = (-before, extent[axis] + after) if count_padding else (0, extent[axis])
            yield ((cells >= first) & (cells < end)).sum(axis=1)

    @per_shape
    def always_meets(self, extent: Shape) -> bool:
        """Whether every window has a tap on the input, and not only on the padding."""
        return all(counts.all() for counts in self.taps_inside(extent, False))

    @per_shape
    def divisors(self, extent: Shape, count_padding: bool) -> np.ndarray:
        """The cells that count in the mean of each window, at least 1."""
        return np.maximum(functools.reduce(np.multiply.outer, self.taps_inside(extent, count_padding)), 1)

    def workspace(self, shape: Shape) -> int:
        """The elements of an input with its padding and any overhang, or of the tables over its pixels."""
        extent = [length + sum(pads) for length, pads in zip(shape[1:-1], self.padding, strict=True)]
        if self.ceil_mode:
            extent = [length + span for length, span in zip(extent, self.span, strict=True)]
        return extent_of((shape[0], *extent, max(shape[-1], TABLE_CHANNELS)))

    def pooling_workspace(self, shape: Shape) -> int:
        """The same, or a table of each output's taps along an axis."""
        tables = map(operator.mul, self.output_extent(shape[1:-1]), self.size)
        return functools.reduce(larger, tables, self.workspace(shape))

    def pad(self, x: np.ndarray, fill: float) -> np.ndarray:
        return np.pad(x, ((0, 0), *self.reach(x.shape[1:-1]), (0, 0)), constant_values=np.array(fill, x.dtype))

    def slices(self, counts: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """For each tap in row-major order: its position, and the cells of the padded tensor that it meets."""
        for tap in itertools.product(*map(range, self.size)):
            cells = (
                slice(position * gap, position * gap + count * step, step)
                for position, gap, count, step in zip(tap, self.dilation, counts, self.stride, strict=True)
            )
            yield tap, (slice(None), *cells)

    def views(self, x: np.ndarray, fill: float) -> Iterator[tuple[Shape, np.ndarray]]:
        """For each tap: its position, and what it sees of `x` at every output pixel."""
        padded = self.pad(x, fill)
        for tap, cells in self.slices(self.output_extent(x.shape[1:-1])):
            yield tap, padded[cells]
