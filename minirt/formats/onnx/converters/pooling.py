"""Pooling and unpooling. ONNX's indices are flat positions in the whole channels-first tensor."""

import math
from functools import partial
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64, Shape
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import replace
from minirt.core.limits import MOST_AXES
from minirt.core.strides import ceil_div
from minirt.formats.common import spatial_axes
from minirt.formats.converter import Converter, Group, Ints, Strings, Values, named
from minirt.formats.onnx.geometry import AutoSliding, Sliding
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_shape
from minirt.opdefs.elementwise import Add
from minirt.opdefs.pool import AvgPool, MaxPool, MaxPoolIndices, MaxUnpool
from minirt.opdefs.reduce import ReduceMax, ReduceMean, Reduction
from minirt.opdefs.window import Window

COLUMN_MAJOR = 1


class PoolAttributes(Group):
    kernel_shape: Ints
    sliding: AutoSliding
    ceil_mode: bool = False

    def fitted(self, extent: Shape) -> Window:
        """A window that overhangs the whole input by less than a stride is cut to fit, as onnxruntime does."""
        window = self.sliding.over(extent, self.kernel_shape)
        room = [length + sum(pair) for length, pair in zip(extent, window.padding, strict=True)]
        described = zip(window.size, room, window.span, window.stride, window.dilation, strict=True)
        fitting = (ceil_div(n, gap) if 0 < n < span < n + step else taps for taps, n, span, step, gap in described)
        return replace(window, size=tuple(fitting))


class AverageAttributes(PoolAttributes):
    count_include_pad: bool = False


def average_pool(builder: Builder, x: Value, *, how: AverageAttributes) -> Value:
    extent = x.shape[2:]
    window = how.fitted(extent)
    # ONNX's tests count the cells by which the last window overhangs, and onnxruntime does not. Undilated pools
    # follow PyTorch, which writes such files and sides with onnxruntime. For dilated ones nothing breaks the tie.
    is_disputed = how.ceil_mode and how.count_include_pad and max(window.dilation) > 1
    if is_disputed and replace(window, ceil_mode=True).output_extent(extent) > window.output_extent(extent):
        raise UnsupportedError("a dilated window that overhangs the padding has no agreed divisor; use pads")
    op = AvgPool(window.size, window.stride, window.dilation, window.padding, how.ceil_mode, how.count_include_pad)
    return builder.channels_first(builder.emit(op, builder.channels_last(x)))


def max_pool(
    builder: Builder, x: Value, *, outputs: Strings, how: PoolAttributes, storage_order: Literal[0, 1] = 0
) -> Values:
    extent = x.shape[2:]
    window = how.fitted(extent)
    geometry = (window.size, window.stride, window.dilation, window.padding, how.ceil_mode)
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
    builder: Builder, x: Value, indices: Value, output_shape: Ints | None, *, kernel_shape: Ints, sliding: Sliding
) -> Value:
    require_shape("indices", indices, x.shape)
    if output_shape is None:
        window = sliding.explicit(x.ndim - 2, kernel_shape, most=MOST_AXES)
        described = zip(x.shape[2:], window.stride, window.span, window.padding, strict=True)
        output_shape = (*x.shape[:2], *((n - 1) * step + size - sum(pair) for n, step, size, pair in described))
    fits = len(output_shape) == x.ndim and all(size >= 0 for size in output_shape)
    require(fits, f"cannot unpool shape {x.shape} to {output_shape}")
    # An index may point anywhere, so the whole tensor counts as one image with one channel.
    line = (1, x.size, 1)
    y = builder.emit(MaxUnpool((math.prod(output_shape),)), builder.reshape(x, line), builder.reshape(indices, line))
    return builder.reshape(y, output_shape)


def global_pool(kind: type[Reduction], builder: Builder, x: Value) -> Value:
    return builder.reduce(kind, x, spatial_axes(x), keep_axes=True)


TABLE = (
    *named(average_pool, max_pool, max_unpool),
    Converter("GlobalAveragePool", partial(global_pool, ReduceMean)),
    Converter("GlobalMaxPool", partial(global_pool, ReduceMax)),
)
