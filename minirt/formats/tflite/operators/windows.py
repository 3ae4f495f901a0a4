"""Convolutions and pools. TFLite is channels last already, so only the filters need their axes moved."""

from functools import partial

from minirt.core.dtypes import Shape
from minirt.formats.tflite.conversion import FlatInts, LiteConverter, Rank4, Rank5, Vector, counted, in_capitals
from minirt.formats.tflite.layouts import PADDING_SAME, PADDING_VALID
from minirt.formats.tflite.schema import Options, possible_shape
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.conv import ConvTranspose
from minirt.opdefs.elementwise import Sqrt, Square
from minirt.opdefs.pool import AvgPool, MaxPool, Pool
from minirt.opdefs.window import Padding, same_padding

OHWI_TO_HWIO = (1, 2, 3, 0)


def per_axis(options: Options, pattern: str, axes: str = "hw") -> Shape:
    """The options that differ only in the letter of their axis, such as `stride_h` and `stride_w`."""
    return tuple(getattr(options, pattern.format(axis)) for axis in axes)


def padding(options: Options, extent: Shape, size: Shape, stride: Shape, dilation: Shape) -> Padding:
    if options.padding == PADDING_VALID:
        return ((0, 0),) * len(size)
    require(options.padding == PADDING_SAME, f"padding {options.padding} is neither SAME nor VALID")
    pads = same_padding(extent, size, stride, dilation)
    possible_shape([length + sum(pair) for length, pair in zip(extent, pads, strict=True)])
    return pads


def convolve(builder: Builder, x: Value, w: Value, bias: Value | None, options: Options, axes: str = "hw") -> Value:
    """`w` is [*window, in / groups, out]. The number of groups follows from the shapes."""
    stride = per_axis(options, "stride_{}", axes)
    dilation = per_axis(options, "dilation_{}_factor", axes)
    pads = padding(options, x.shape[1:-1], w.shape[:-2], stride, dilation)
    return builder.conv(x, w, bias, stride, dilation, pads, groups=max(1, x.shape[-1] // max(1, w.shape[-2])))


def conv_2d(builder: Builder, x: Rank4, w: Rank4, bias: Vector | None, *, options: Options) -> Value:
    return convolve(builder, x, builder.transpose(w, OHWI_TO_HWIO), bias, options)


def conv_3d(builder: Builder, x: Rank5, w: Rank5, bias: Vector | None, *, options: Options) -> Value:
    return convolve(builder, x, w, bias, options, "dhw")


def depthwise_conv_2d(builder: Builder, x: Rank4, w: Rank4, bias: Vector | None, *, options: Options) -> Value:
    """The filter is [1, H, W, channels * multiplier]. That makes `depth_multiplier` redundant, as it is to LiteRT."""
    require(w.shape[0] == 1, f"the filter must have shape (1, height, width, channels), got {w.shape}")
    return convolve(builder, x, builder.transpose(w, (1, 2, 0, 3)), bias, options)


def transpose_conv(
    builder: Builder, shape: FlatInts, w: Rank4, x: Rank4, bias: Vector | None, *, options: Options
) -> Value:
    """The gradient of a convolution of an image of this shape: its leading padding is cropped, and then any excess."""
    fits = counted("shape", shape, 4)[::3] == (x.shape[0], w.shape[0])
    require(fits, f"the output shape {shape} needs the batch of x {x.shape} and the first size of w {w.shape}")
    extent = possible_shape(shape)[1:3]
    w = builder.transpose(w, OHWI_TO_HWIO)
    stride = per_axis(options, "stride_{}")
    pads = padding(options, extent, w.shape[:2], stride, (1, 1))
    full = possible_shape(ConvTranspose(stride, (1, 1), pads).full_extent(x.shape[1:3], w.shape))
    crops = tuple((before, whole - before - kept) for (before, _), whole, kept in zip(pads, full, extent, strict=True))
    return builder.emit(ConvTranspose(stride, (1, 1), crops), x, w, bias)


def pool_op(kind: type[Pool], x: Value, options: Options) -> Pool:
    size = options.filter_height, options.filter_width
    stride = per_axis(options, "stride_{}")
    return kind(size, stride, (1, 1), padding(options, x.shape[1:3], size, stride, (1, 1)))


def pool(kind: type[Pool], builder: Builder, x: Rank4, *, options: Options) -> Value:
    return builder.emit(pool_op(kind, x, options), x)


def l2_pool_2d(builder: Builder, x: Rank4, *, options: Options) -> Value:
    return builder.emit(Sqrt(), pool(AvgPool, builder, builder.emit(Square(), x), options=options))


TABLE = (
    *in_capitals(LiteConverter, conv_2d, conv_3d, depthwise_conv_2d, transpose_conv),
    LiteConverter("AVERAGE_POOL_2D", partial(pool, AvgPool), options="Pool2DOptions"),
    LiteConverter("MAX_POOL_2D", partial(pool, MaxPool), options="Pool2DOptions"),
    LiteConverter("L2_POOL_2D", l2_pool_2d, options="Pool2DOptions"),
)
