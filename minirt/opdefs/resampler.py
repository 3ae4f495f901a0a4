"""Sampling an image at positions that another tensor gives."""

import itertools

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.opdefs.base import Inputs, Op, require, require_same_dtype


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
