"""Depthwise convolution."""

import math
from collections.abc import Iterable
from typing import Any

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal, epilogue_struct
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.kernels.conv import conv_strides, direct_conv
from minirt.backends.cpu.kernels.plain import convolve
from minirt.backends.cpu.loops import dense
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.packing import into_panels, pack
from minirt.core.dtypes import FLOAT64, FLOATS
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, DepthwiseConv


def with_multiplier(bench: Workbench, x: View, channels: int) -> View:
    """Repeat each input channel for the outputs that it feeds. The kernel then needs no multiplier."""
    if channels == x.shape[-1]:
        return x
    repeated = dense(bench, x.reshape((*x.shape, 1)).broadcast_to((*x.shape, channels // x.shape[-1])))
    return repeated.reshape((*x.shape[:-1], channels))


def into_vectors(target: Any, rows: Any) -> Iterable[tuple[Any, Any]]:
    """Deal `rows` [1, *taps, channels] out to `target` [1, vectors, taps, lanes]. The last vector starts early."""
    channels, width = rows.shape[-1], target.shape[-1]
    everything = (slice(None),) * (len(rows.shape) - 1)
    yield from into_panels(target, rows[*everything, : channels - channels % width])
    if channels % width:
        yield from into_panels(target[:, -1:], rows[*everything, -width:])


def arrange_filter(target: Any, w: Any, bias: Any) -> Iterable[tuple[Any, Any]]:
    yield from into_vectors(target[:, :, 1:], w.reshape((1, *w.shape)))
    if bias is not None:
        yield from into_vectors(target[:, :, :1], bias.reshape((1, 1, bias.size)))


def pack_filter(bench: Workbench, w: Value, bias: Value | None) -> View:
    shape = (1, ceil_div(w.shape[-1], lanes()), 1 + math.prod(w.shape[:-1]), lanes())
    return pack(bench, "depthwise", (w, bias), shape, arrange_filter)


DEPTHWISE = built_in("DepthwiseConv").dtype(*UP_TO_FLOAT32).fuses().unless(epilogue_refusal)


@DEPTHWISE.label("simd").priority(1).strides(any_pixel_stride).register
@in_float32
def depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    w, y = node.input(1), bench.view(node.y)
    window, channels = node.op.window_of(w.shape), w.shape[-1]
    weights = pack_filter(bench, w, node.optional_input(2))
    x = with_multiplier(bench, bench.view(node.x), channels)
    epilogue = epilogue_struct(node.epilogue, bench)
    emit_windowed(
        bench,
        family("depthwise").depthwise,
        x,
        y,
        window,
        0,
        weights=weights.ref,
        group_inputs=0,
        has_small_groups=False,
        epilogue=epilogue,
    )


def fuses_below_float64(node: Node) -> str | None:
    return "fuses nothing in float64" if node.epilogue and node.x.dtype == FLOAT64 else None


def grouped_strides(node: Node, value: Value, strides: Strides) -> bool:
    return (dense_only if node.x.dtype == FLOAT64 else conv_strides)(node, value, strides)


@(
    DEPTHWISE.label("grouped_convolution")
    .dtype(*FLOATS)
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
