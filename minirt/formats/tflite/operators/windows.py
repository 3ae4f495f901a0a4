"""Convolutions and pools. TFLite is channels last already, so only the filters need their axes moved."""

from collections.abc import Callable

import tflite

from minirt.core.dtypes import Shape
from minirt.formats.tflite.converter import Call, Converter, Weighted
from minirt.formats.tflite.schema import possible_shape
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.conv import ConvTranspose
from minirt.opdefs.elementwise import Sqrt, Square
from minirt.opdefs.pool import AvgPool, MaxPool, Pool
from minirt.opdefs.window import Padding, same_padding

OHWI_TO_HWIO = (1, 2, 3, 0)


def per_axis(call: Call, pattern: str, axes: str = "hw") -> Shape:
    """The options that differ only in the letter of their axis, such as `stride_h` and `stride_w`."""
    return tuple(getattr(call.options, pattern.format(axis)) for axis in axes)


def padding(call: Call, extent: Shape, size: Shape, stride: Shape, dilation: Shape) -> Padding:
    if call.options.padding == tflite.Padding.VALID:
        return ((0, 0),) * len(size)
    require(call.options.padding == tflite.Padding.SAME, f"padding {call.options.padding} is neither SAME nor VALID")
    return same_padding(extent, size, stride, dilation)


def bias_vector(call: Call, position: int) -> Value | None:
    bias = call.optional_input(position)
    return bias and call.builder.reshape(bias, (bias.size,))


def convolve(call: Call, w: Value, axes: str) -> Value:
    """`w` is [*window, in / groups, out]. The number of groups follows from the shapes."""
    x = call.input_of_rank(0, w.ndim)
    stride, dilation = per_axis(call, "stride_{}", axes), per_axis(call, "dilation_{}_factor", axes)
    pads = padding(call, x.shape[1:-1], w.shape[:-2], stride, dilation)
    possible_shape([length + sum(pair) for length, pair in zip(x.shape[1:-1], pads, strict=True)])
    groups = max(1, x.shape[-1] // max(1, w.shape[-2]))
    return call.builder.conv(x, w, bias_vector(call, 2), stride, dilation, pads, groups)


def conv_2d(call: Call) -> Value:
    return convolve(call, call.builder.transpose(call.input_of_rank(1, 4), OHWI_TO_HWIO), "hw")


def conv_3d(call: Call) -> Value:
    return convolve(call, call.input_of_rank(1, 5), "dhw")


def depthwise_conv_2d(call: Call) -> Value:
    """The filter is [1, H, W, channels * multiplier]. That makes `depth_multiplier` redundant, as it is to LiteRT."""
    w = call.input_of_rank(1, 4)
    require(w.shape[0] == 1, f"the filter must have shape (1, height, width, channels), got {w.shape}")
    return convolve(call, call.builder.transpose(w, (1, 2, 0, 3)), "hw")


def convolve_transposed(call: Call, x: Value, w: Value, bias: Value | None, extent: Shape) -> Value:
    """The gradient of a convolution of an `extent` image: its leading padding is cropped, and then any excess."""
    possible_shape((x.shape[0], *extent, w.shape[0]))
    w = call.builder.transpose(w, OHWI_TO_HWIO)
    stride, dilation = per_axis(call, "stride_{}"), (1, 1)
    pads = padding(call, extent, w.shape[:2], stride, dilation)
    full = possible_shape(ConvTranspose(stride, dilation, pads).full_extent(x.shape[1:3], w.shape))
    crops = tuple((before, whole - before - kept) for (before, _), whole, kept in zip(pads, full, extent, strict=True))
    return call.emit(ConvTranspose(stride, dilation, crops), x, w, bias)


def transpose_conv(call: Call) -> Value:
    shape, w, x = call.integers(0, 4), call.input_of_rank(1, 4), call.input_of_rank(2, 4)
    fits = (shape[0], shape[3]) == (x.shape[0], w.shape[0])
    require(fits, f"the output shape {shape} needs the batch of x {x.shape} and the first size of w {w.shape}")
    return convolve_transposed(call, x, w, bias_vector(call, 3), shape[1:3])


def pool_op(call: Call, kind: type[Pool]) -> Pool:
    extent = call.input_of_rank(0, 4).shape[1:3]
    size, stride = (call.options.filter_height, call.options.filter_width), per_axis(call, "stride_{}")
    pads = padding(call, extent, size, stride, (1, 1))
    possible_shape([length + sum(pair) for length, pair in zip(extent, pads, strict=True)])
    return kind(size, stride, (1, 1), pads)


def pool(kind: type[Pool]) -> Callable[[Call], Value]:
    return lambda call: call.emit(pool_op(call, kind), call.x)


def l2_pool_2d(call: Call) -> Value:
    return call.emit(Sqrt(), call.emit(pool_op(call, AvgPool), call.emit(Square(), call.x)))


CONVERTERS = {
    "CONV_2D": Converter(conv_2d, 2, "Conv2DOptions", optional_inputs=1, weighted=Weighted()),
    "CONV_3D": Converter(conv_3d, 2, "Conv3DOptions", optional_inputs=1, weighted=Weighted()),
    "DEPTHWISE_CONV_2D": Converter(
        depthwise_conv_2d, 2, "DepthwiseConv2DOptions", optional_inputs=1, weighted=Weighted()
    ),
    "TRANSPOSE_CONV": Converter(
        transpose_conv, 3, "TransposeConvOptions", optional_inputs=1, weighted=Weighted(x=2, bias=3), needs_data=(0,)
    ),
    "AVERAGE_POOL_2D": Converter(pool(AvgPool), 1, "Pool2DOptions"),
    "MAX_POOL_2D": Converter(pool(MaxPool), 1, "Pool2DOptions"),
    "L2_POOL_2D": Converter(l2_pool_2d, 1, "Pool2DOptions"),
}
