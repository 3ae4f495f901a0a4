"""Convolution and transposed convolution. ONNX puts channels first, in tensors and in filters."""

import math

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import InputError
from minirt.formats.converter import Floats, Ints, named
from minirt.formats.onnx.converters.elementwise import named_activation
from minirt.formats.onnx.geometry import AutoSliding, Sliding
from minirt.graph.builder import Builder
from minirt.graph.compose import groups_to_outputs
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.conv import ConvTranspose
from minirt.opdefs.elementwise import Add


class ConvAttributes(AutoSliding):
    group: int = 1
    kernel_shape: Ints = ()

    def window_size(self, x: Value, w: Value) -> Shape:
        if w.ndim != x.ndim:
            raise InputError(f"w must have {x.ndim} axes as x {x.shape} has, got {w.shape}")
        if self.kernel_shape not in ((), w.shape[2:]):
            raise InputError(f"kernel_shape {self.kernel_shape} contradicts w's shape {w.shape}")
        return w.shape[2:]


class FusedAttributes(ConvAttributes):
    activation: str = ""
    activation_params: Floats = ()


class TransposeAttributes(ConvAttributes):
    output_padding: Ints = ()
    output_shape: Ints = ()


def conv(builder: Builder, x: Value, w: Value, bias: Value | None = None, *, how: ConvAttributes) -> Value:
    window = how.over(x.shape[2:], how.window_size(x, w))
    filters = builder.transpose(w, (*range(2, w.ndim), 1, 0))
    y = builder.conv(builder.channels_last(x), filters, bias, window.stride, window.dilation, window.padding, how.group)
    return builder.channels_first(y)


def fused_conv(
    builder: Builder, x: Value, w: Value, bias: Value | None, residual: Value | None, *, how: FusedAttributes
) -> Value:
    y = conv(builder, x, w, bias, how=how)
    y = builder.emit(Add(), y, residual) if residual else y
    return named_activation(builder, y, how.activation, how.activation_params)


def col2im(builder: Builder, x: Value, image_shape: Ints, block_shape: Ints, *, sliding: Sliding) -> Value:
    """Each tap is spread out by a transposed convolution of its own, whose filter has a single 1."""
    window = sliding.explicit(len(image_shape), block_shape)
    blocks = window.output_extent(image_shape)
    taps = window.taps
    fits = x.ndim == 3 and x.shape[1] % taps == 0 and x.shape[2] == math.prod(blocks)
    require(fits, f"shape {x.shape} does not hold {blocks} blocks of shape {block_shape}")
    builder.require_table((taps, taps))
    ones = builder.constant(np.eye(taps).reshape(*block_shape, taps, 1), x.dtype)
    described = zip(blocks, window.stride, window.span, window.padding, image_shape, strict=True)
    crops = tuple((pair[0], (count - 1) * step + span - pair[0] - size) for count, step, span, pair, size in described)
    planes = builder.channels_last(builder.reshape(x, (x.shape[0] * (x.shape[1] // taps), taps, *blocks)))
    y = builder.emit(ConvTranspose(window.stride, window.dilation, crops), planes, ones)
    return builder.reshape(y, (x.shape[0], x.shape[1] // taps, *image_shape))


def conv_transpose(builder: Builder, x: Value, w: Value, bias: Value | None, *, how: TransposeAttributes) -> Value:
    extent = x.shape[2:]
    window = how.explicit(len(extent), how.window_size(x, w))
    output_padding = how.output_padding or (0,) * len(extent)
    fits = len(output_padding) == len(extent) and min(output_padding) >= 0
    require(fits, f"output_padding needs {len(extent)} entries of at least 0, got {output_padding}")
    require(how.auto_pad in ("NOTSET", "") or not any(how.pads), f"pads {how.pads} contradicts auto_pad {how.auto_pad}")
    fits = len(how.output_shape) in (0, len(extent), x.ndim)
    require(fits, f"output_shape {how.output_shape} does not fit x {x.shape}")
    target = how.output_shape[-len(extent) :]
    if not target and how.auto_pad.startswith("SAME"):
        target = tuple(length * step for length, step in zip(extent, window.stride, strict=True))

    crops = []
    for axis, (before, after) in enumerate(window.padding):
        if target:
            full = (extent[axis] - 1) * window.stride[axis] + window.span[axis] + output_padding[axis]
            excess = full - target[axis]
            before = max(0, excess // 2 if how.auto_pad == "SAME_UPPER" else excess - excess // 2)
            after = excess - before
        crops.append((before, after - output_padding[axis]))
    op = ConvTranspose(window.stride, window.dilation, tuple(crops), how.group)
    filters = groups_to_outputs(builder, builder.transpose(w, (*range(2, w.ndim), 0, 1)), how.group)
    return builder.channels_first(builder.emit(op, builder.channels_last(x), filters, bias))


TABLE = (*named(col2im, conv, conv_transpose), *named(fused_conv, domain="com.microsoft."))
