"""Pooling and unpooling. ONNX's indices are flat positions in the whole channels-first tensor."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64, Shape
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div
from minirt.formats.onnx.attributes import Ints, Strings
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import spatial_axes
from minirt.formats.onnx.converters.windows import AutoPad, paired, resolve_window
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_shape
from minirt.opdefs.elementwise import Add
from minirt.opdefs.pool import AvgPool, MaxPool, MaxPoolIndices, MaxUnpool
from minirt.opdefs.reduce import ReduceMax, ReduceMean
from minirt.opdefs.window import Window

COLUMN_MAJOR = 1


def pool_window(extent: Shape, size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad) -> Window:
    """A window that overhangs the whole input by less than a stride is cut to fit, as onnxruntime does."""
    window = resolve_window(extent, size, strides, dilations, pads, auto_pad)
    room = [length + sum(pair) for length, pair in zip(extent, window.padding, strict=True)]
    described = zip(size, room, window.span, window.stride, window.dilation, strict=True)
    fitting = (ceil_div(n, gap) if 0 < n < span < n + step else taps for taps, n, span, step, gap in described)
    return replace(window, size=tuple(fitting))


def average_pool(
    builder: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = pool_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(window.dilation) > 1:
        # ONNX's tests count the cells by which the last window overhangs, and onnxruntime does not. Undilated pools
        # follow PyTorch, which writes such files and sides with onnxruntime. For dilated ones nothing breaks the tie.
        extent = x.shape[2:]
        if replace(window, ceil_mode=True).output_extent(extent) > window.output_extent(extent):
            raise UnsupportedError("a dilated window that overhangs the padding has no agreed divisor; use pads")
    op = AvgPool(window.size, window.stride, window.dilation, window.padding, ceil_mode, count_include_pad)
    return builder.channels_first(builder.emit(op, builder.channels_last(x)))


def max_pool(
    builder: Builder,
    x: Value,
    *,
    outputs: Strings,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
) -> Sequence[Value]:
    extent = x.shape[2:]
    window = pool_window(extent, kernel_shape, strides, dilations, pads, auto_pad)
    geometry = (window.size, window.stride, window.dilation, window.padding, ceil_mode)
    pixels = builder.channels_last(x)
    y = builder.channels_first(builder.emit(MaxPool(*geometry), pixels))
    if not any(outputs[1:]):
        return (y,)

    positions = builder.channels_first(builder.emit(MaxPoolIndices(*geometry), pixels))
    plane = math.prod(extent)
    builder.require_table([max(plane, math.prod(x.shape[:2]))])
    if storage_order == COLUMN_MAJOR:
        renumbering = np.arange(plane).reshape(extent[::-1]).T.reshape(-1)
        positions = builder.gather(builder.constant(renumbering, INT64), positions, 0)
    plane_starts = plane * np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(extent))
    return y, builder.emit(Add(), positions, builder.constant(plane_starts, INT64))


def max_unpool(
    builder: Builder,
    x: Value,
    indices: Value,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require_shape("indices", indices, x.shape)
    if output_shape is None:
        axes = len(spatial_axes(x))
        strides, padding = strides or (1,) * axes, paired(pads or (0, 0) * axes, axes)
        fits = len(kernel_shape) == len(strides) == axes
        require(fits, f"kernel_shape {kernel_shape} and strides {strides} need {axes} entries each")
        described = zip(x.shape[2:], strides, kernel_shape, padding, strict=True)
        output_shape = (*x.shape[:2], *((n - 1) * step + size - sum(pair) for n, step, size, pair in described))
    fits = len(output_shape) == x.ndim and all(size >= 0 for size in output_shape)
    require(fits, f"cannot unpool shape {x.shape} to {output_shape}")
    # An index may point anywhere, so the whole tensor counts as one image with one channel.
    line = (1, x.size, 1)
    y = builder.emit(MaxUnpool((math.prod(output_shape),)), builder.reshape(x, line), builder.reshape(indices, line))
    return builder.reshape(y, output_shape)


def global_average_pool(builder: Builder, x: Value) -> Value:
    return builder.reduce(ReduceMean, x, spatial_axes(x), keep_axes=True)


def global_max_pool(builder: Builder, x: Value) -> Value:
    return builder.reduce(ReduceMax, x, spatial_axes(x), keep_axes=True)


TABLE = (
    Converter("AveragePool", average_pool),
    Converter("GlobalAveragePool", global_average_pool),
    Converter("GlobalMaxPool", global_max_pool),
    Converter("MaxPool", max_pool),
    Converter("MaxUnpool", max_unpool),
)
