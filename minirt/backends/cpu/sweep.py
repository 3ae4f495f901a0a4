"""Plans the walk of sweep.pxd, which depthwise convolution and pooling share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import Rows, View, Workbench
from minirt.opdefs.window import Window

# The input rows under one output row, and the weights, should fit the first-level cache.
WORKING_SET_BYTES = 24 << 10
CHANNEL_MULTIPLE = 32  # whole cache lines and whole vectors, for every type and instruction set
LARGE_MAP_BYTES = 300 << 10  # with the output beside it, more than the second-level cache holds
UNCACHED_BYTES = 6 << 20  # a map this large comes from main memory, and is worth prefetching
LEAST_ITEMS = 8  # for threads to share


def in_three_axes(values: tuple[int, ...], missing: int = 1) -> tuple[int, ...]:
    return (missing,) * (3 - len(values)) + values


def emit_sweep(
    bench: Workbench,
    kernel: Callable[[dict[str, Any]], tuple[int, bytes]],
    x: View,
    y: View,
    window: Window,
    padding_value: float,
    *,
    keeps_padding_lines: bool = False,
    whole_pixels: bool = False,
    whole_images: bool = False,
    streams: bool = True,
    sources: int = 1,
    **params: Any,
) -> None:
    """`whole_pixels` and `whole_images` say what a work item must not split. `streams` allows a pipeline.

    `sources` is how many input channels each output sums over.
    """
    channels, rows = y.shape[-1], math.prod(y.shape[:-2])
    columns = (y.shape[-2] - 1) * window.stride[-1] + window.span[-1]
    lines = math.prod(window.size[:-1])
    bytes_per_channel = (lines * x.shape[-2] + y.shape[-2] + window.taps * sources) * x.dtype.itemsize
    channel_block = max(1, WORKING_SET_BYTES // bytes_per_channel // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE
    # A large map is streamed whole, row after row, which the hardware's prefetcher follows best.
    if whole_pixels or x.size // x.shape[0] * x.dtype.itemsize > LARGE_MAP_BYTES:
        channel_block = channels
    channel_blocks = max(1, channels // channel_block)
    row_block = ceil_div(y.shape[-3], ceil_div(LEAST_ITEMS, channel_blocks)) if channel_blocks > 1 else 1
    if whole_images:
        row_block = rows // y.shape[0]
    sweep = {
        "x": x.ref,
        "y": y.ref,
        "padding": bench.constant(np.full(max(channels, x.shape[-1]), padding_value, x.dtype)).ref,
        "x_extent": in_three_axes(x.shape[1:-1]),
        "y_extent": in_three_axes(y.shape[1:-1]),
        "size": in_three_axes(window.size),
        "stride": in_three_axes(window.stride),
        "dilation": in_three_axes(window.dilation),
        "before": in_three_axes(tuple(before for before, _ in window.padding), 0),
        "x_step": x.pixel_stride * x.dtype.itemsize,
        "y_step": y.pixel_stride * y.dtype.itemsize,
        "columns": columns,
        "rows": rows,
        "channels": channels,
        "row_block": row_block,
        "channel_block": channel_block,
        "channel_blocks": channel_blocks,
        "ring_rows": 0,
        "fetches_ahead": x.dtype.itemsize == 4 and 4 * x.size > UNCACHED_BYTES,
        "keeps_padding_lines": keeps_padding_lines,
    }
    items = ceil_div(rows, row_block) * channel_blocks
    scratch = lines * columns * np.dtype(np.intp).itemsize
    cycles = y.size // channels * ceil_div(channels, 8) * window.taps * sources

    def bind_rows(is_fed: bool) -> tuple[bytes, int]:
        ring_rows = window.span[0] if is_fed else 0
        by_rows: dict[str, Any] = {
            "row_block": 1,
            "channel_block": channels,
            "channel_blocks": 1,
            "ring_rows": ring_rows,
        }
        by_rows["fetches_ahead"] = sweep["fetches_ahead"] and not is_fed
        return kernel({"sweep": sweep | by_rows, **params})[1], 1

    by_rows = Rows.of(x, y, bind_rows, 0, window.span[0], window.stride[0], window.padding[0][0], wraps=True)
    bound = kernel({"sweep": sweep, **params})
    bench.add_native(bound, items, cycles, scratch=scratch, rows=by_rows if streams else None)
