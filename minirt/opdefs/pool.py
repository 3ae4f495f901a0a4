"""Pooling over 1, 2 or 3 spatial axes of a channels-last tensor, its gradients, and unpooling.

A *position* is the row-major number of a pixel within one image. It counts neither the batch nor the channel.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOATS, INT64, NUMBERS, Shape, TensorType, lowest
from minirt.opdefs.base import Inputs, Op, require, require_integers, require_same_dtype, require_shape
from minirt.opdefs.window import Padding, Window, spatial_shape


class Pool(Op, abstract=True):
    window: Shape
    stride: Shape
    dilation: Shape
    padding: Padding
    ceil_mode: bool = False

    dtypes = FLOATS

    @property
    def geometry(self) -> Window:
        return Window(self.window, self.stride, self.dilation, self.padding, self.ceil_mode)

    def pooled(self, x: TensorType) -> TensorType:
        return TensorType((x.shape[0], *self.geometry.output_extent(spatial_shape(x)), x.shape[-1]), x.dtype)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return output.size * self.geometry.taps

    def workspace(self, inputs: Inputs, output: TensorType) -> int:
        return self.geometry.pooling_workspace(inputs[0].shape)

    def winning_taps(self, x: np.ndarray) -> np.ndarray:
        """For each output, the number of the first tap that holds the maximum; -1 if it sees only padding.

        NaN counts as the maximum.
        """
        best = MaxPool(self.window, self.stride, self.dilation, self.padding, self.ceil_mode).reference(x)
        winners = np.full(best.shape, -1)
        views = zip(self.geometry.views(x, 0), self.geometry.views(np.ones(x.shape, bool), False), strict=True)
        for number, ((_, seen), (_, inside)) in enumerate(views):
            winners[(winners < 0) & inside & ((seen == best) | (seen != seen))] = number
        return winners

    def scatter(self, input_shape: Shape, per_tap: Sequence[np.ndarray]) -> np.ndarray:
        """Add each tap's share of the gradient to the input cells that it saw."""
        reach = self.geometry.reach(input_shape[1:-1])
        total = self.geometry.pad(np.zeros(input_shape), 0)
        for (_, cells), share in zip(self.geometry.slices(per_tap[0].shape[1:-1]), per_tap, strict=True):
            total[cells] += share
        return total[:, *(slice(before, before + n) for (before, _), n in zip(reach, input_shape[1:-1], strict=True))]


class MaxPool(Pool):
    """The maximum of each window. Padding never wins, and NaN always does."""

    dtypes = NUMBERS

    def infer(self, x: TensorType) -> TensorType:
        return self.pooled(x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, (seen for _, seen in self.geometry.views(x, lowest(x.dtype))))


class Averaging(Pool, abstract=True):
    count_padding: bool = False

    def divisors(self, extent: Shape) -> np.ndarray:
        return self.geometry.divisors(extent, self.count_padding)


class AvgPool(Averaging):
    """The mean of each window. Padding counts as zeros with `count_padding`, and otherwise not at all."""

    def infer(self, x: TensorType) -> TensorType:
        return self.pooled(x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return sum(seen for _, seen in self.geometry.views(x, 0)) / self.divisors(x.shape[1:-1])[..., None]


class MaxPoolGrad(Pool):
    """The gradient of MaxPool. On a tie all of it goes to the window's first maximum in row-major order."""

    def infer(self, x: TensorType, grad_output: TensorType) -> TensorType:
        require_shape("grad_output", grad_output, self.pooled(x).shape)
        require_same_dtype(x=x, grad_output=grad_output)
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray, grad_output: np.ndarray) -> np.ndarray:
        winners = self.winning_taps(x)
        return self.scatter(x.shape, [np.where(winners == tap, grad_output, 0) for tap in range(self.geometry.taps)])


class AvgPoolGrad(Averaging):
    """The gradient of AvgPool for an input of `input_shape`."""

    input_shape: Shape = ()

    def infer(self, grad_output: TensorType) -> TensorType:
        require(min(self.input_shape, default=0) >= 0, f"the input's shape must not be negative: {self.input_shape}")
        x = TensorType(self.input_shape, grad_output.dtype)
        require_shape("grad_output", grad_output, self.pooled(x).shape)
        return x

    def workspace(self, inputs: Inputs, output: TensorType) -> int:
        return self.geometry.pooling_workspace(output.shape)

    def reference(self, grad_output: np.ndarray) -> np.ndarray:
        share = grad_output / self.divisors(self.input_shape[1:-1])[..., None]
        return self.scatter(self.input_shape, [share] * self.geometry.taps)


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
