"""Sampling a channels-last tensor at positions that another tensor holds."""

import itertools

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.opdefs.base import Inputs, Op, choice, require, require_floats, require_same_dtype
from minirt.opdefs.resize import filter_weights
from minirt.opdefs.window import spatial_shape

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
OUTSIDES = ("zeros", "border", "reflection")
CUBIC_COEFFICIENT = -0.75  # of Keys' cubic, as PyTorch and ONNX have it


class GridSample(Op):
    """Read `x` at the positions in `grid`, which is [batch, *output extent, coordinates], the last axis's first.

    -1 and 1 are the outer edges of `x`, or with `align_corners` the centres of its corner pixels. `outside` says what
    lies beyond: zeros, the border repeated, or the reflection.
    """

    mode: str = "linear"
    outside: str = "zeros"
    align_corners: bool = False

    dtypes = FLOATS

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        choice("mode", self.mode, TAPS)
        choice("outside", self.outside, OUTSIDES)
        extent = spatial_shape(x)
        require(min(extent) > 0, f"x must have pixels to sample, got shape {x.shape}")
        fits = grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(extent))
        require(fits, f"grid needs the rank and batch of x {x.shape} and {len(extent)} coordinates, got {grid.shape}")
        require_floats("grid", grid)
        return TensorType((*grid.shape[:-1], x.shape[-1]), x.dtype)

    def taps(self, coordinate: np.ndarray, length: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Along one axis: the cells that each output reads, with their weights."""
        first, last = (0, length - 1) if self.align_corners else (-0.5, length - 0.5)
        position = first + (coordinate + 1) / 2 * (last - first)
        if self.outside == "border":  # brings infinity near enough to have a fraction, and changes nothing else
            position = np.clip(position, -2, length + 1)
        if self.outside == "reflection" and self.mode == "nearest":  # before rounding, which treats ties unevenly
            position = reflect(position, first, last)
        taps = []
        for offset in range(TAPS[self.mode]):
            if self.mode == "nearest":
                cell, weight = np.rint(position), np.ones(position.shape)
            else:
                cell = np.floor(position) + offset + 1 - TAPS[self.mode] // 2
                weight = filter_weights(self.mode, np.abs(cell - position), CUBIC_COEFFICIENT)
            if self.outside == "zeros":
                weight = np.where((cell < 0) | (cell >= length), 0, weight)
            elif self.outside == "reflection":
                cell = reflect(cell, first, last)
            taps.append((np.clip(np.nan_to_num(cell), 0, length - 1).astype(np.int64), weight))
        return taps

    def reference(self, x: np.ndarray, grid: np.ndarray) -> np.ndarray:
        image = np.arange(x.shape[0]).reshape(-1, *(1,) * (x.ndim - 2))
        per_axis = [self.taps(grid[..., -1 - axis], length) for axis, length in enumerate(x.shape[1:-1])]
        y = np.zeros((*grid.shape[:-1], x.shape[-1]))
        for corner in itertools.product(*per_axis):
            cells, weights = zip(*corner, strict=True)
            weight = np.prod(weights, axis=0)[..., None]
            y += np.where(weight == 0, 0, weight * x[image, *cells])
        return y

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 2 * output.size * TAPS[self.mode] ** (output.ndim - 2)


def reflect(position: np.ndarray, first: float, last: float) -> np.ndarray:
    """Fold positions into [first, last], as two facing mirrors do."""
    width = last - first
    return last - np.abs((position - first) % (2 * width) - width) if width else np.zeros(position.shape)


class Resampler(Op):
    """Bilinear samples of `x` [batch, height, width, channels] at `warp` [batch, ..., 2], each an (x, y) in pixels.

    Pixels outside the image count as zero, and so does a sample at NaN.
    """

    dtypes = FLOATS

    def infer(self, x: TensorType, warp: TensorType) -> TensorType:
        require(x.ndim == 4, f"x must have 4 axes (batch, height, width, channels), got shape {x.shape}")
        fits = warp.ndim >= 2 and (warp.shape[0], warp.shape[-1]) == (x.shape[0], 2)
        require(fits, f"warp must have shape ({x.shape[0]}, ..., 2) for x {x.shape}, got {warp.shape}")
        require_same_dtype(x=x, warp=warp)
        return TensorType((*warp.shape[:-1], x.shape[-1]), x.dtype)

    def reference(self, x: np.ndarray, warp: np.ndarray) -> np.ndarray:
        across, down = warp[..., 0], warp[..., 1]
        image = np.indices(across.shape)[0]
        y = np.zeros((*across.shape, x.shape[-1]))
        for row_step, column_step in itertools.product((0, 1), repeat=2):
            row, column = np.floor(down) + row_step, np.floor(across) + column_step
            weight = (1 - np.abs(down - row)) * (1 - np.abs(across - column))
            inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
            y[inside] += weight[inside, None] * x[image[inside], row[inside].astype(int), column[inside].astype(int)]
        return y

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 8 * output.size
