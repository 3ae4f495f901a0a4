"""The layers: matmul, and convolutions. Tensors are channels last, and filters are [*window, in / groups, out]."""

import math
from typing import Any

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOATS, NUMBERS, Shape, TensorType
from minirt.core.errors import InputError
from minirt.core.limits import extent_of
from minirt.opdefs.base import Inputs, Op, broadcast_shape, choice, require, require_same_dtype, require_shape
from minirt.opdefs.window import TABLE_CHANNELS, Padding, Window, spatial_shape

MOST_PHASES = 64 * 64  # of a transposed convolution, each of which is planned as a convolution of its own
ACTIVATION_BOUNDS = {"none": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, 6.0)}


class Convolution(Op, abstract=True):
    stride: Shape
    dilation: Shape
    padding: Padding

    dtypes = FLOATS

    def window_of(self, filter_shape: Shape) -> Window:
        return Window(filter_shape[:-2], self.stride, self.dilation, self.padding)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 2 * output.size * (inputs[1].size // max(1, output.shape[-1]))

    def workspace(self, inputs: Inputs, output: TensorType) -> int:
        return self.window_of(inputs[1].shape).workspace(inputs[0].shape)


def check_filter(x: TensorType, w: TensorType, bias: TensorType | None, groups: int) -> None:
    spatial_shape(x)
    if w.ndim != x.ndim:
        raise InputError(f"w must have {x.ndim} axes as x {x.shape} has, got {w.shape}")
    require(groups >= 1, f"groups must be at least 1, got {groups}")
    channels = w.shape[-2] * groups
    if x.shape[-1] != channels:
        raise InputError(
            f"x has {x.shape[-1]} channels but w expects {channels}"
            + (f" ({w.shape[-2]} in each of {groups} groups)" if groups > 1 else "")
            + (". Another axis of x has that size: check the layout" if channels in x.shape[1:-1] else "")
        )
    require(w.shape[-1] % groups == 0, f"groups ({groups}) must divide the output channels of w ({w.shape[-1]})")
    require_shape("bias", bias, w.shape[-1:])


def mix_channels(x: np.ndarray, w: np.ndarray, groups: int) -> np.ndarray:
    """Multiply each pixel's channels by one tap's [in / groups, out] matrix, group by group."""
    pairs = zip(np.split(x, groups, axis=-1), np.split(w, groups, axis=-1), strict=True)
    return np.concatenate([np.tensordot(channels, matrix, 1) for channels, matrix in pairs], axis=-1)


def add_bias(y: Any, bias: np.ndarray | None) -> np.ndarray:
    return y if bias is None else y + bias


class Conv(Convolution):
    """Convolution over 1, 2 or 3 spatial axes."""

    groups: int = 1

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        check_filter(x, w, bias, self.groups)
        require_same_dtype(x=x, w=w, bias=bias)
        return TensorType((x.shape[0], *self.window_of(w.shape).output_extent(x.shape[1:-1]), w.shape[-1]), x.dtype)

    def reference(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        taps = self.window_of(w.shape).views(x, 0)
        return add_bias(sum(mix_channels(seen, w[tap], self.groups) for tap, seen in taps), bias)


class DepthwiseConv(Convolution):
    """Convolution with a group for each channel. With multiplier M, output `c * M + m` comes from input `c`."""

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        spatial_shape(x)
        return Conv(self.stride, self.dilation, self.padding, x.shape[-1]).infer(x, w, bias)

    def reference(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        repeated = np.repeat(x, w.shape[-1] // x.shape[-1], axis=-1)
        return add_bias(sum(seen * w[tap][0] for tap, seen in self.window_of(w.shape).views(repeated, 0)), bias)


class ConvTranspose(Convolution):
    """Transposed convolution: input pixel `i` adds tap `t` to output `i * stride + t * dilation`.

    `padding` is cropped from that result. A negative entry extends it instead, with cells that hold only the bias.
    """

    groups: int = 1

    def full_extent(self, extent: Shape, filter_shape: Shape) -> Shape:
        spans = self.window_of(filter_shape).span
        return tuple(max(0, (n - 1) * step + span) for n, step, span in zip(extent, self.stride, spans, strict=True))

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        check_filter(x, w, bias, self.groups)
        require_same_dtype(x=x, w=w, bias=bias)
        self.window_of(w.shape).validate(x.ndim - 2, may_crop=True)
        require(math.prod(self.stride) <= MOST_PHASES, f"the strides {self.stride} multiply to over {MOST_PHASES}")
        full = self.full_extent(x.shape[1:-1], w.shape)
        extent = tuple(length - sum(crop) for length, crop in zip(full, self.padding, strict=True))
        fits = all(length >= 0 for length in extent)
        require(fits, f"padding {self.padding} crops more than the whole output {full}")
        return TensorType((x.shape[0], *extent, w.shape[-1]), x.dtype)

    def reference(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        y = np.zeros((x.shape[0], *self.full_extent(x.shape[1:-1], w.shape), w.shape[-1]))
        for tap, cells in self.window_of(w.shape).slices(x.shape[1:-1]):
            y[cells] += mix_channels(x, w[tap], self.groups)
        crops = ((0, 0), *self.padding, (0, 0))
        y = np.pad(y, [(max(0, -before), max(0, -after)) for before, after in crops])
        kept = (slice(max(0, before), n - max(0, after)) for (before, after), n in zip(crops, y.shape, strict=True))
        return add_bias(y[tuple(kept)], bias)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        x, w = inputs[:2]
        return 2 * w.size * (x.size // max(1, x.shape[-1]))

    def workspace(self, inputs: Inputs, output: TensorType) -> int:
        """The result before it is cropped, and after it is extended."""
        x, w = inputs[:2]
        ends = zip(self.full_extent(x.shape[1:-1], w.shape), self.padding, strict=True)
        extent = [length - min(0, before) - min(0, after) for length, (before, after) in ends]
        return extent_of((x.shape[0], *extent, max(x.shape[-1], w.shape[-1], TABLE_CHANNELS)))


class FusedConv(Convolution):
    """`activation(conv_scale * conv(x, w) + side_scale * side_input + bias)`.

    With int8 tensors the bias and the scales are float32, and the result is rounded once, half to even, and saturated.
    """

    groups: int = 1
    side_scale: float = 1.0
    activation: str = "none"

    dtypes = (*FLOATS, "int8")

    @property
    def bounds(self) -> tuple[float, float]:
        return ACTIVATION_BOUNDS[self.activation]

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        bias: TensorType | None = None,
        conv_scale: TensorType | None = None,
        side_input: TensorType | None = None,
    ) -> TensorType:
        choice("activation", self.activation, ACTIVATION_BOUNDS)
        check_filter(x, w, bias, self.groups)
        require_same_dtype(x=x, w=w, side_input=side_input)
        if x.dtype.name == "int8":
            floats = {"the float type of an int8 convolution": TensorType((), FLOAT32)}
            require_same_dtype(**floats, bias=bias, conv_scale=conv_scale)
        else:
            require_same_dtype(x=x, bias=bias, conv_scale=conv_scale)
        if conv_scale is not None and conv_scale.shape != ():
            require_shape("conv_scale, unless it is a scalar,", conv_scale, w.shape[-1:])
        shape = (x.shape[0], *self.window_of(w.shape).output_extent(x.shape[1:-1]), w.shape[-1])
        require_shape("side_input", side_input, shape)
        return TensorType(shape, x.dtype)

    def reference(
        self,
        x: np.ndarray,
        w: np.ndarray,
        bias: np.ndarray | None = None,
        conv_scale: np.ndarray | None = None,
        side_input: np.ndarray | None = None,
    ) -> np.ndarray:
        conv = Conv(self.stride, self.dilation, self.padding, self.groups)
        y = conv.reference(x.astype(np.float64), w.astype(np.float64))
        if conv_scale is not None:
            y = y * conv_scale
        if side_input is not None:
            y = y + self.side_scale * side_input.astype(np.float64)
        y = np.clip(add_bias(y, bias), *self.bounds)
        return np.clip(np.rint(y), -128, 127) if x.dtype == np.int8 else y


class MatMul(Op):
    """`a @ b + bias` on the last two axes. The axes before them broadcast, and `bias` has an entry for each column."""

    dtypes = NUMBERS

    def infer(self, a: TensorType, b: TensorType, bias: TensorType | None = None) -> TensorType:
        require(a.ndim >= 2 and b.ndim >= 2, f"a and b need at least two axes, got shapes {a.shape} and {b.shape}")
        require(
            a.shape[-1] == b.shape[-2],
            f"a {a.shape} has {a.shape[-1]} columns but b {b.shape} has {b.shape[-2]} rows",
        )
        require_same_dtype(a=a, b=b, bias=bias)
        require_shape("bias", bias, b.shape[-1:])
        batch = broadcast_shape(**{"the batch of a": a.shape[:-2], "the batch of b": b.shape[:-2]})
        return TensorType((*batch, a.shape[-2], b.shape[-1]), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        return a @ b if bias is None else a @ b + bias

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 2 * output.size * inputs[0].shape[-1]
