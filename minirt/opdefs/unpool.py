"""Where max pooling found its maxima, and putting values back there.

A position is the row-major number of a pixel within one image. It counts neither the batch nor the channel.
"""

import math

import numpy as np

from minirt.core.dtypes import INT64, NUMBERS, Shape, TensorType
from minirt.opdefs.base import Inputs, Op, require, require_integers, require_shape
from minirt.opdefs.pool import Pool
from minirt.opdefs.window import spatial_shape


class MaxPoolIndices(Pool):
    """The position in `x` of each window's first maximum, or -1 for a window that sees only padding."""

    dtypes = NUMBERS

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.pooled(x).shape, INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        extent = x.shape[1:-1]
        positions = np.arange(math.prod(extent)).reshape(1, *extent, 1)
        winners = self.winning_taps(x)
        indices = np.full(winners.shape, -1)
        for tap, (_, seen) in enumerate(self.geometry.views(positions, -1)):
            indices = np.where(winners == tap, seen, indices)
        return indices


class MaxUnpool(Op):
    """Zeros of shape [batch, *extent, channels], with `x` at the positions in `indices`. The last write wins."""

    extent: Shape

    dtypes, widens = NUMBERS, False

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        fits = len(self.extent) == len(spatial_shape(x)) and min(self.extent) >= 0
        require(fits, f"extent needs a size of at least 0 for each spatial axis of x {x.shape}, got {self.extent}")
        require_shape("indices", indices, x.shape)
        require_integers("indices", indices)
        return TensorType((x.shape[0], *self.extent, x.shape[-1]), x.dtype)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        pixels = math.prod(self.extent)
        for index in (indices.min(), indices.max()) if indices.size else ():
            require(0 <= index < pixels, f"indices holds {index}, out of range for an image of {self.extent}")
        image, channel = np.arange(x.shape[0]).reshape(-1, *(1,) * (x.ndim - 1)), np.arange(x.shape[-1])
        y = np.zeros((x.shape[0], pixels, x.shape[-1]), x.dtype)
        y[image, indices.astype(np.int64), channel] = x
        return y.reshape(x.shape[0], *self.extent, x.shape[-1])

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 0
