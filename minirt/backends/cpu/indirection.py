"""Plans the indirection buffer of indirection.pxd, which depthwise convolution and pooling share."""

import functools
import math
from typing import Any

import numpy as np

from minirt.backends.cpu.loops import dense
from minirt.backends.cpu.native import CACHES, LEAST_ITEMS
from minirt.core.dtypes import Shape
from minirt.core.free_sizes import per_shape, smaller
from minirt.core.strides import ceil_div
from minirt.core.system import POINTER_BYTES
from minirt.dispatch.workbench import Binder, Params, Rows, View, Workbench
from minirt.opdefs.window import Window

# The input rows under one output row, and the weights, should fit the L1 cache.
WORKING_SET_BYTES = CACHES.l1 * 3 // 4
CHANNEL_MULTIPLE = 32  # whole cache lines and whole vectors, for every type and instruction set
LARGE_MAP_BYTES = CACHES.l2 * 3 // 5  # with the output beside it, more than the L2 cache holds
UNCACHED_BYTES = CACHES.l3 * 3 // 2  # a map this large comes from main memory, and is worth prefetching


def in_three_axes(values: tuple[int, ...], missing: int = 1) -> tuple[int, ...]:
    return (missing,) * (3 - len(values)) + values


@per_shape
def block_sizes(height: int, channels: int, bytes_per_channel: int, image_bytes: int, whole_pixels: bool) -> Shape:
    """The rows and the channels of a work item, and the number of such blocks of channels."""
    channel_block = max(1, WORKING_SET_BYTES // bytes_per_channel // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE
    # A large map is streamed whole, row after row, which the hardware's prefetcher follows best.
    if whole_pixels or image_bytes > LARGE_MAP_BYTES:
        channel_block = channels
    channel_blocks = max(1, channels // channel_block)
    return (
        ceil_div(height, ceil_div(LEAST_ITEMS, channel_blocks)) if channel_blocks > 1 else 1,
        channel_block,
        channel_blocks,
    )


def padding_pixel(bench: Workbench, value: float | View, channels: int, dtype: np.dtype) -> View:
    if isinstance(value, View):
        return dense(bench, value.broadcast_to((channels,)))
    return bench.constant(np.full(channels, value, dtype))


def emit_windowed(
    bench: Workbench,
    kernel: Binder,
    x: View,
    y: View,
    window: Window,
    padding_value: float | View,
    *,
    keeps_padding_lines: bool = False,
    whole_pixels: bool = False,
    whole_images: bool = False,
    streams: bool = True,
    sources: int = 1,
    scratch: int = 0,
    **params: Any,
) -> None:
    """`whole_pixels` and `whole_images` say what a work item must not split. `streams` allows a pipeline.

    `sources` is how many input channels each output sums over, and `scratch` the bytes that the kernel needs itself.
    """
    channels, rows = y.shape[-1], math.prod(y.shape[:-2])
    columns = (y.shape[-2] - 1) * window.stride[-1] + window.span[-1]
    lines = math.prod(window.size[:-1])
    bytes_per_channel = (lines * x.shape[-2] + y.shape[-2] + window.taps * sources) * x.dtype.itemsize
    image_bytes = math.prod(x.shape[1:]) * x.dtype.itemsize
    row_block, channel_block, channel_blocks = block_sizes(
        y.shape[-3], channels, bytes_per_channel, image_bytes, whole_pixels
    )
    if whole_images:
        row_block = rows // y.shape[0]
    indirection = {
        "x": x.ref,
        "y": y.ref,
        "padding": padding_pixel(bench, padding_value, max(channels, x.shape[-1]), x.dtype).ref,
        "x_extent": in_three_axes(x.shape[1:-1]),
        "y_extent": in_three_axes(y.shape[1:-1]),
        "size": in_three_axes(window.size),
        "stride": in_three_axes(window.stride),
        "dilation": in_three_axes(window.dilation),
        "before": in_three_axes(tuple(before for before, _ in window.padding), 0),
        "x_pixel_stride": x.pixel_stride * x.dtype.itemsize,
        "y_pixel_stride": y.pixel_stride * y.dtype.itemsize,
        "columns": columns,
        "place": scratch,
        "rows": rows,
        "channels": channels,
        "row_block": row_block,
        "channel_block": channel_block,
        "channel_blocks": channel_blocks,
        "ring_rows": 0,
        "prefetches": x.dtype.itemsize == 4 and smaller(4 * x.size // UNCACHED_BYTES, 1),
        "keeps_padding_lines": keeps_padding_lines,
    }
    items = ceil_div(rows, row_block) * channel_blocks
    scratch += lines * columns * POINTER_BYTES
    cycles = y.size // channels * ceil_div(channels, 8) * window.taps * sources

    bind = functools.partial(bind_by_rows, kernel, indirection, params)
    by_rows = Rows.of(x, y, bind, 1, 0, window.span[0], window.stride[0], window.padding[0][0], wraps=True)
    params = {"indirection": indirection, **params}
    bench.add_native(kernel, params, items, cycles, scratch, rows=by_rows if streams else None)


def bind_by_rows(kernel: Binder, indirection: Params, params: Params, is_fed: bool) -> bytes:
    by_rows = {"row_block": 1, "channel_block": indirection["channels"], "channel_blocks": 1}
    if is_fed:
        by_rows |= {"ring_rows": (indirection["size"][1] - 1) * indirection["dilation"][1] + 1, "prefetches": False}
    return kernel({"indirection": indirection | by_rows, **params})[1]
