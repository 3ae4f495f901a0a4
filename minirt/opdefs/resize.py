"""Resizing, as a weighted pick of input cells along each axis in turn."""

import math
from collections.abc import Callable

import numpy as np

from minirt.core.dtypes import FLOAT32, Shape, TensorType, highest, is_float, lowest
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import replace
from minirt.core.limits import extent_of
from minirt.opdefs.base import Inputs, Op, Order, choice, reordered, require

ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}
MODES = ("nearest", "linear", "cubic")

# Origins and steps are fractions rounded to float64, so a position this near to a cell or to a tie between two is on
# it. One that truly is not lies at least 1 / (2 * outputs) away, which is far more even on the largest image.
SNAP = 1e-11


def filter_weights(mode: str, distance: np.ndarray, cubic_coefficient: float) -> np.ndarray:
    """The weight of a cell at a distance from the sampled position: a triangle, or Keys' cubic."""
    if mode == "linear":
        return np.maximum(0, 1 - distance)
    a, d = cubic_coefficient, distance
    return np.select([d <= 1, d < 2], [((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a])


class Resize(Op):
    """Resample to `shape`. On each axis, output cell `i` reads the input at `origin + i * step`.

    `stretch` widens the filter on each axis, to smooth while shrinking. Cells beyond the input repeat its edge, or
    with `exclude_outside` have no weight. Integers are rounded to the nearest.
    """

    shape: Shape
    origin: tuple[float, ...]
    step: tuple[float, ...]
    mode: str = "nearest"
    rounding: str = "floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    stretch: tuple[float, ...] | None = None

    def infer(self, x: TensorType) -> TensorType:
        choice("mode", self.mode, MODES)
        choice("rounding", self.rounding, ROUNDINGS)
        require(abs(self.cubic_coefficient) <= 100, f"cubic_coefficient cannot be {self.cubic_coefficient}")
        fits = len(self.shape) == len(self.origin) == len(self.step) == x.ndim and all(size >= 0 for size in self.shape)
        require(fits and (x.size > 0 or 0 in self.shape), f"cannot resize shape {x.shape} to {self.shape}")
        is_finite = all(abs(number) < math.inf for number in self.origin + self.step)
        require(is_finite, f"origin {self.origin} and step {self.step} overflow")
        return TensorType(self.shape, x.dtype)

    def changed_axes(self, input_shape: Shape) -> list[int]:
        stretch = self.stretch or (1,) * len(self.shape)
        described = zip(self.shape, self.origin, self.step, stretch, strict=True)
        return [axis for axis, entry in enumerate(described) if entry != (input_shape[axis], 0, 1, 1)]

    def radius(self, axis: int) -> int:
        return math.ceil((2 if self.mode == "cubic" else 1) * (self.stretch[axis] if self.stretch else 1))

    @per_shape
    def taps(self, axis: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The input cells that each output cell reads, and their weights: two [outputs, taps] arrays."""
        position = self.origin[axis] + np.arange(self.shape[axis])[:, None] * self.step[axis]
        if self.mode == "nearest":
            halves = np.round(2 * position) / 2
            position = np.where(np.abs(position - halves) <= SNAP * np.maximum(1, np.abs(halves)), halves, position)
            cells = np.clip(ROUNDINGS[self.rounding](position), 0, length - 1)
            return cells.astype(np.int64), np.ones(cells.shape)
        stretch = self.stretch[axis] if self.stretch else 1
        radius = self.radius(axis)
        cells = np.floor(position) + np.arange(1 - radius, radius + 1)
        weights = filter_weights(self.mode, np.abs(cells - position) / stretch, self.cubic_coefficient)
        if self.exclude_outside:
            weights = weights * ((cells >= 0) & (cells < length))
        total = weights.sum(axis=1, keepdims=True)
        return np.clip(cells, 0, length - 1).astype(np.int64), weights / np.where(total == 0, 1, total)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if 0 in self.shape:
            return np.zeros(self.shape)
        y = x
        for axis in self.changed_axes(x.shape):
            cells, weights = self.taps(axis, x.shape[axis])
            if self.mode == "nearest":
                y = np.take(y, cells[:, 0], axis)
            else:
                y = np.moveaxis((np.moveaxis(y, axis, -1)[..., cells] * weights).sum(axis=-1), -1, axis)
        if y.dtype == x.dtype or is_float(x.dtype):
            return y
        return np.clip(np.rint(y), lowest(x.dtype), highest(x.dtype))

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 4 * MODES.index(self.mode) * output.size * len(self.changed_axes(inputs[0].shape))

    def workspace(self, inputs: Inputs, output: TensorType) -> int:
        """One axis may grow before another shrinks, and each axis has a table of its taps."""
        taps = [self.radius(axis) * 2 * size for axis, size in enumerate(self.shape)]
        return max([extent_of(tuple(map(max, inputs[0].shape, self.shape))), *taps])

    def in_order(self, order: Order) -> Op:
        per_axis = {name: getattr(self, name) for name in ("shape", "origin", "step", "stretch")}
        return replace(self, **{name: reordered(values, order) for name, values in per_axis.items() if values})


class ResizeToFloat(Resize):
    """Resize bytes into float32, and add `shift`, which has an entry for each channel."""

    shift: tuple[float, ...] = (0.0,)

    dtypes = ("int8", "uint8")

    def infer(self, x: TensorType) -> TensorType:
        shape = super().infer(x).shape
        require(len(self.shift) in (1, *shape[-1:]), f"shift needs an entry for each channel of shape {shape}")
        return TensorType(shape, FLOAT32)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return super().reference(x.astype(np.float64)) + self.shift

    in_order = Op.in_order  # type: ignore[assignment]
