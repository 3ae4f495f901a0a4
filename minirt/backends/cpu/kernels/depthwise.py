"""Depthwise convolution, and that with at most a vector of outputs in each group, as in RegNet and ResNeXt."""

import math
from typing import Any

import numpy as np

from minirt.backends.convolution import deep_sum_refusal
from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal, epilogue_struct
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.kernels.conv import MOST_PLANES, conv_strides, direct_conv
from minirt.backends.cpu.kernels.plain import convolve
from minirt.backends.cpu.loops import bordered, dense, in_pixels
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.packing import Arranged, Pieces, into_panels, pack
from minirt.backends.quantized import only_clamps
from minirt.core.dtypes import FLOAT64
from minirt.core.immutable import replace
from minirt.core.strides import Strides, ceil_div, is_dense
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, DepthwiseConv
from minirt.opdefs.window import Window

CYCLES_PER_PRODUCT = 0.55  # of a vector: nearly the two in each cycle that the core can start


def with_multiplier(bench: Workbench, x: View, channels: int) -> View:
    """Repeat each input channel for the outputs that it feeds. The kernel then needs no multiplier."""
    if channels == x.shape[-1]:
        return x
    repeated = dense(bench, x.reshape((*x.shape, 1)).broadcast_to((*x.shape, channels // x.shape[-1])))
    return repeated.reshape((*x.shape[:-1], channels))


def side_by_side(node: Node[DepthwiseConv], bench: Workbench) -> tuple[int, View, View, Window]:
    """How many pixels share a vector, and x, y and the window for that.

    At stride 1, neighbouring outputs read neighbouring inputs. So in a row with real padding, a few narrow pixels can
    pass for one wide one, whose filters are theirs over again.
    """
    window, y, channels = node.op.window_of(node.input(1).shape), bench.view(node.y), node.y.shape[-1]
    x = with_multiplier(bench, bench.view(node.x), channels)
    is_plain = window.stride[-1] == 1 and not only_clamps(node) and is_dense(y.shape, y.strides)
    has_constant_weights = all(value.constant is not None for value in node.inputs[1:3] if value)
    pixels = lanes() // channels if is_plain and has_constant_weights else 1
    while pixels > 1 and y.shape[-2] % pixels:
        pixels -= 1
    if pixels <= 1:
        return 1, x, y, window
    x = bordered(bench, x, window.reach(x.shape[1:-1]), 0)
    window = replace(window, stride=(*window.stride[:-1], pixels), padding=((0, 0),) * len(window.size))
    return pixels, x, y.reshape((*y.shape[:-2], y.shape[-2] // pixels, pixels * channels)), window


def repeated(per_channel: Value, pixels: int) -> Value:
    return (
        per_channel if pixels == 1 or per_channel.constant is None else Value.of(np.tile(per_channel.constant, pixels))
    )


def into_vectors(target: Arranged, rows: Arranged) -> Pieces:
    """Deal `rows` [1, *taps, channels] out to `target` [1, vectors, taps, lanes]. The last vector starts early."""
    channels, width = rows.shape[-1], target.shape[-1]
    everything = (slice(None),) * (len(rows.shape) - 1)
    yield from into_panels(target, rows[*everything, : channels - channels % width])
    if channels % width:
        yield from into_panels(target[:, -1:], rows[*everything, -width:])


def arrange_filter(target: Arranged, w: Arranged, bias: Arranged | None) -> Pieces:
    yield from into_vectors(target[:, :, 1:], w.reshape((1, *w.shape)))
    if bias is not None:
        yield from into_vectors(target[:, :, :1], bias.reshape((1, 1, bias.size)))


def pack_filter(bench: Workbench, w: Value, bias: Value | None) -> View:
    shape = (1, ceil_div(w.shape[-1], lanes()), 1 + math.prod(w.shape[:-1]), lanes())
    return pack(bench, "depthwise", (w, bias), shape, arrange_filter)


DEPTHWISE = built_in("DepthwiseConv").dtype("float32").fuses().unless(epilogue_refusal)


@DEPTHWISE.label("simd").priority(1).unless(deep_sum_refusal).strides(any_pixel_stride).register
def depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    pixels, x, y, window = side_by_side(node, bench)
    w, bias = (value and repeated(value, pixels) for value in (node.input(1), node.optional_input(2)))
    assert w
    params: Params = {
        "group_inputs": 0,
        "has_small_groups": False,
        "epilogue": epilogue_struct(node.epilogue, bench),
    }
    kernel = family("depthwise").depthwise
    emit_windowed(bench, kernel, x, y, window, 0, weights=pack_filter(bench, w, bias).ref, **params)


def fuses_below_float64(node: Node) -> str | None:
    return "fuses nothing in float64" if node.epilogue and node.x.dtype == FLOAT64 else None


def grouped_strides(node: Node, value: Value, strides: Strides) -> bool:
    return (dense_only if node.x.dtype == FLOAT64 else conv_strides)(node, value, strides)


@(
    DEPTHWISE.label("grouped_convolution")
    .dtype("float32", "float64")
    .priority(-1)
    .unless(fuses_below_float64)
    .strides(grouped_strides)
    .register
)
def grouped_convolution(node: Node[Any], bench: Workbench) -> None:
    """As an ordinary convolution with a group for each channel."""
    op = node.op
    prepare = convolve if node.x.dtype == FLOAT64 else direct_conv
    prepare(replace(node, op=Conv(op.stride, op.dilation, op.padding, node.x.shape[-1])), bench)


def has_small_groups(node: Node[Conv]) -> bool:
    *_, inputs, channels = node.input(1).shape
    fits = 0 < inputs <= family("depthwise").WIDEST_SMALL_GROUP and lanes() % inputs == channels % lanes() == 0
    return fits and channels == node.op.groups * inputs


def narrow_refusal(node: Node[Conv]) -> str | None:
    op, w = node.op, node.input(1)
    if w.size == 0 or not (w.shape[-1] == op.groups * lanes() or has_small_groups(node)):
        return f"needs {lanes()} outputs in each group, or groups that share a vector evenly"
    is_tiled = w.shape[-3] in (3, 5) and op.stride[-1] <= 2 and op.dilation[-1] == 1
    return None if is_tiled else "needs a window 3 or 5 wide, with stride 1 or 2 and no dilation"


def narrow_cycles(node: Node) -> float:
    """An image may come channels first, which the direct kernel reads in place and this one needs transposed."""
    transposition = 2 * node.x.size if 1 < node.x.shape[-1] <= MOST_PLANES else 0
    return transposition + CYCLES_PER_PRODUCT * node.y.size / lanes() * math.prod(node.input(1).shape[:-1])


def arrange_by_lines(target: Arranged, w: Arranged, bias: Arranged | None) -> Pieces:
    axes = len(w.shape)
    by_lines = w.transpose((*range(axes - 3), axes - 2, axes - 3, axes - 1))
    yield from into_panels(target[:, :, 1:], by_lines.reshape((1, *by_lines.shape)))
    if bias is not None:
        yield from into_panels(target[:, :, :1], bias.reshape((1, 1, bias.size)))


NARROW = built_in("Conv").label("narrow").dtype("float32").fuses().unless(narrow_refusal).unless(epilogue_refusal)


@NARROW.unless(deep_sum_refusal).cost(narrow_cycles).strides(conv_strides).register
def narrow_conv(node: Node[Conv], bench: Workbench) -> None:
    op, w = node.op, node.input(1)
    shape = (1, w.shape[-1] // lanes(), 1 + math.prod(w.shape[:-1]), lanes())
    emit_windowed(
        bench,
        family("depthwise").depthwise,
        in_pixels(bench, bench.view(node.x)),
        bench.view(node.y),
        op.window_of(w.shape),
        0,
        sources=w.shape[-2],
        weights=pack(bench, "narrow", (w, node.optional_input(2)), shape, arrange_by_lines).ref,
        group_inputs=w.shape[-2],
        has_small_groups=has_small_groups(node),
        epilogue=epilogue_struct(node.epilogue, bench),
    )
