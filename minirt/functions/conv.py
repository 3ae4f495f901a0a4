"""Convolutions."""

from __future__ import annotations

from minirt.functions import variant
from minirt.functions.arguments import Operand, PaddingSpec, Sizes, finite, integer, per_axis
from minirt.functions.layouts import ImageLayout
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.conv import Conv, ConvTranspose, DepthwiseConv, FusedConv
from minirt.opdefs.window import Window

WHOLE_INPUT_LAYOUTS = ("IOHW", "HWOI")


def convolve(
    axes: int,
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str | None = None,
    filter_layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    image = ImageLayout(builder, layout, x.shape, axes)
    x = image.inward(x)
    w = image.filter_inward(w, filter_layout)
    sliding = image.sliding(w.shape[:-2], stride, padding, dilation)
    groups = integer("groups", groups, least=1)
    if kernel is None:
        return image.outward(builder.conv(x, w, bias, *sliding, groups))
    # A label names a kernel of Conv, so a pinned call must not turn into a DepthwiseConv.
    return image.outward(builder.emit(Conv(*sliding, groups), x, w, bias))


CONV1D = '`conv2d` along one axis. The layout is "NWC" or "NCW", and the filter is "WIO", "OIW" or "OWI".'
CONV2D = """Slide the filter `w` over the images `x`, without flipping it, and add a bias to each output channel.

`stride` and `dilation` are an int, or one for each axis. `padding` is "valid", "same", an int, or an int or a
(before, after) pair for each axis. The layout is "NHWC" or "NCHW". The filter is "HWIO" (the default with NHWC),
"OIHW" (the default with NCHW) or "OHWI", where I counts the input channels of one group.
"""
CONV3D = '`conv2d` along three axes. The layout is "NDHWC" or "NCDHW", and the filter is "DHWIO", "OIDHW" or "ODHWI".'

conv1d = variant("conv1d", convolve, 1, CONV1D, layout="NWC")
conv2d = variant("conv2d", convolve, 2, CONV2D, layout="NHWC")
conv3d = variant("conv3d", convolve, 3, CONV3D, layout="NDHWC")


def depthwise_conv2d(
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    layout: str = "NHWC",
    kernel: str | None = None,
) -> Value:
    """Convolve each channel with M filters of its own.

    `w` is [H, W, C, M] in either layout, and output channel `c * M + m` comes from input channel `c`.
    """
    image = ImageLayout(builder, layout, x.shape, 2)
    x = image.inward(x)
    require(w.ndim == 4, f"w must have 4 axes (HWCM), got {w.ndim}: shape {w.shape}")
    height, width, channels, multiplier = w.shape
    require(x.shape[-1] == channels, f"x has {x.shape[-1]} channels but w {w.shape} expects {channels}")
    w = builder.reshape(w, (height, width, min(channels, 1), channels * multiplier))
    sliding = image.sliding(w.shape[:-2], stride, padding, dilation)
    # One channel makes an ordinary convolution, unless a kernel of DepthwiseConv was asked for.
    op = DepthwiseConv(*sliding) if channels > 1 or (kernel is not None and channels) else Conv(*sliding)
    return image.outward(builder.emit(op, x, w, bias))


def fused_conv2d(
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    conv_scale: Operand = 1.0,
    side_input: Operand | None = None,
    side_scale: float = 1.0,
    activation: str | None = "relu",
    stride: Sizes = 1,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "NHWC",
    filter_layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """`activation(conv_scale * conv2d(x, w) + side_scale * side_input + bias)` in one pass over the output.

    `conv_scale` is a scalar or has an entry for each output channel. `side_input` has the output's shape, layout and
    dtype. The activation is "relu", "relu6", or "none" (or None). With int8 tensors the bias and the scales are
    float32, and the result is rounded once, after the activation, half to even, and saturated.
    """
    image = ImageLayout(builder, layout, x.shape, 2)
    x = image.inward(x)
    w = image.filter_inward(w, filter_layout)
    op = FusedConv(
        *image.sliding(w.shape[:-2], stride, padding, dilation),
        integer("groups", groups, least=1),
        finite("side_scale", side_scale),
        "none" if activation is None else activation,
    )
    if side_input is not None:
        side_input = image.inward_like("side_input", side_input, op.output_types([x, w])[0].shape)
    scale = conv_scale if isinstance(conv_scale, Value) else None  # the default needs none
    return image.outward(builder.emit(op, x, w, bias, scale, side_input))


def conv2d_transpose(
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: Sizes = 1,
    padding: PaddingSpec = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    layout: str = "NHWC",
    filter_layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """Transposed convolution: input pixel `i` adds tap `t` of the filter to output `i * stride + t * dilation`.

    `padding` is cropped from that result, and `output_padding` is added at its end. "same" gives `size * stride`
    outputs. In a filter layout I is always the channels of `x`, and O those of the result. Besides those of `conv2d`
    there are PyTorch's "IOHW" and TensorFlow's "HWOI", in which O and not I counts the channels of one group.
    """
    image = ImageLayout(builder, layout, x.shape, 2)
    groups = integer("groups", groups, least=1)
    x = image.inward(x)
    w = image.filter_inward(w, filter_layout, *WHOLE_INPUT_LAYOUTS)
    if filter_layout in WHOLE_INPUT_LAYOUTS:
        w = compose.groups_to_outputs(builder, w, groups)
    stride, dilation, crops = image.sliding(w.shape[:-2], stride, padding, dilation)
    if isinstance(padding, str) and padding == "same":
        spans = Window(w.shape[:-2], stride, dilation, crops).span
        excess = [span - step for span, step in zip(spans, stride, strict=True)]
        crops = tuple((max(0, cells) // 2, cells - max(0, cells) // 2) for cells in excess)
    extra = per_axis("output_padding", output_padding, 2, least=0)
    crops = tuple((before, after - cells) for (before, after), cells in zip(crops, extra, strict=True))
    return image.outward(builder.emit(ConvTranspose(stride, dilation, crops, groups), x, w, bias))
