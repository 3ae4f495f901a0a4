"""Convolution and transposed convolution. ONNX puts channels first, in tensors and in filters."""

import math
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import InputError
from minirt.formats.onnx.attributes import Floats, Ints
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import MICROSOFT
from minirt.formats.onnx.converters.elementwise import named_activation
from minirt.formats.onnx.converters.windows import AutoPad, explicit_window, resolve_window
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.conv import ConvTranspose
from minirt.opdefs.elementwise import Add


def window_size(x: Value, w: Value, kernel_shape: Ints) -> Shape:
    if w.ndim != x.ndim:
        raise InputError(f"w must have {x.ndim} axes as x {x.shape} has, got {w.shape}")
    if kernel_shape not in ((), w.shape[2:]):
        raise InputError(f"kernel_shape {kernel_shape} contradicts w's shape {w.shape}")
    return w.shape[2:]


def conv(
    builder: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = resolve_window(x.shape[2:], window_size(x, w, kernel_shape), strides, dilations, pads, auto_pad)
    filters = builder.transpose(w, (*range(2, w.ndim), 1, 0))
    y = builder.conv(builder.channels_last(x), filters, bias, window.stride, window.dilation, window.padding, group)
    return builder.channels_first(y)


def fused_conv(
    builder: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = conv(builder, x, w, bias, auto_pad=auto_pad, group=group, **window)
    return named_activation(builder, builder.emit(Add(), y, residual) if residual else y, activation, activation_params)


def col2im(
    builder: Builder,
    x: Value,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Each tap is spread out by a transposed convolution of its own, whose filter has a single 1."""
    window = explicit_window(len(image_shape), block_shape, strides, dilations, pads)
    blocks, taps = window.output_extent(image_shape), window.taps
    fits = x.ndim == 3 and x.shape[1] % taps == 0 and x.shape[2] == math.prod(blocks)
    require(fits, f"shape {x.shape} does not hold {blocks} blocks of shape {block_shape}")
    builder.require_table((taps, taps))
    ones = builder.constant(np.eye(taps).reshape(*block_shape, taps, 1), x.dtype)
    described = zip(blocks, window.stride, window.span, window.padding, image_shape, strict=True)
    crops = tuple((pair[0], (count - 1) * step + span - pair[0] - size) for count, step, span, pair, size in described)
    planes = builder.channels_last(builder.reshape(x, (x.shape[0] * (x.shape[1] // taps), taps, *blocks)))
    y = builder.emit(ConvTranspose(window.stride, window.dilation, crops), planes, ones)
    return builder.reshape(y, (x.shape[0], x.shape[1] // taps, *image_shape))


def transposed_filters(builder: Builder, w: Value, groups: int) -> Value:
    """From [in, out / groups, *window] to [*window, in / groups, out]."""
    inputs, outputs, *size = w.shape
    require(groups >= 1 and inputs % groups == 0, f"group ({groups}) must divide the input channels of w ({inputs})")
    if groups == 1:
        return builder.transpose(w, (*range(2, w.ndim), 0, 1))
    by_group = builder.reshape(w, (groups, inputs // groups, outputs, *size))
    moved = builder.transpose(by_group, (*range(3, by_group.ndim), 1, 0, 2))
    return builder.reshape(moved, (*size, inputs // groups, groups * outputs))


def conv_transpose(
    builder: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    extent = x.shape[2:]
    window = explicit_window(len(extent), window_size(x, w, kernel_shape), strides, dilations, pads)
    output_padding = output_padding or (0,) * len(extent)
    fits = len(output_padding) == len(extent) and min(output_padding) >= 0
    require(fits, f"output_padding needs {len(extent)} entries of at least 0, got {output_padding}")
    require(auto_pad in ("NOTSET", "") or not any(pads), f"pads {pads} contradicts auto_pad {auto_pad}")
    require(len(output_shape) in (0, len(extent), x.ndim), f"output_shape {output_shape} does not fit x {x.shape}")
    target = output_shape[-len(extent) :]
    if not target and auto_pad.startswith("SAME"):
        target = tuple(length * step for length, step in zip(extent, window.stride, strict=True))

    crops = []
    for axis, (before, after) in enumerate(window.padding):
        if target:
            full = (extent[axis] - 1) * window.stride[axis] + window.span[axis] + output_padding[axis]
            excess = full - target[axis]
            before = max(0, excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2)
            after = excess - before
        crops.append((before, after - output_padding[axis]))
    op = ConvTranspose(window.stride, window.dilation, tuple(crops), group)
    return builder.channels_first(
        builder.emit(op, builder.channels_last(x), transposed_filters(builder, w, group), bias)
    )


TABLE = (
    Converter("Col2Im", col2im),
    Converter("Conv", conv),
    Converter("FusedConv", fused_conv, domain=MICROSOFT),
    Converter("ConvTranspose", conv_transpose),
)
