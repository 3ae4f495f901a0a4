"""Transposed convolution, as one ordinary convolution for each phase of the stride."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.gemm import Axes, Gemm, emit_float_gemm
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.kernels.conv import channel_groups, conv_strides, direct_cycles, filter_matrices
from minirt.backends.cpu.kernels.winograd import TOLERANCES
from minirt.backends.cpu.loops import copy, padded
from minirt.backends.cpu.native import lanes
from minirt.backends.phases import phases_of
from minirt.backends.quantized import only_clamps
from minirt.core.device import CPU
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, ConvTranspose
from minirt.opdefs.window import Padding


def phase_border(node: Node[ConvTranspose]) -> Padding:
    """The zeros that the phases read around the input. A phase's taps run backwards from its output's own input."""
    border = []
    for phases, inputs, outputs in zip(phases_of(node), node.x.shape[1:-1], node.y.shape[1:-1], strict=True):
        reading = [phase for phase in phases if phase.size]
        first = [(phase.size - 1) * phase.dilation - phase.before for phase in reading]
        last = [ceil_div(outputs - phase.outputs.start, phase.outputs.step) - phase.before for phase in reading]
        border.append((-min([0, *first]), max([inputs, *last]) - inputs))
    return tuple(border)


def phase_gemms(node: Node[ConvTranspose], border: Padding, x: View, y: View) -> Iterator[Gemm]:
    """`x` has its border."""
    *spatial, channel = x.strides[1:]
    for phases in itertools.product(*phases_of(node)):
        c = y[slice(None), *(phase.outputs for phase in phases)]
        start = sum(
            (pads[0] - phase.before) * stride for phase, pads, stride in zip(phases, border, spatial, strict=True)
        )
        tap_strides = (phase.dilation * stride for phase, stride in zip(phases, spatial, strict=True))
        depth = Axes((*(phase.size for phase in phases), node.input(1).shape[-2]), (*tap_strides, channel))
        a = replace(x, offset=x.offset + start) if all(depth.sizes) else x
        weights = filter_matrices(node, node.op.groups, tuple(phase.taps for phase in phases))
        yield Gemm(a, Axes(c.shape[:-1], x.strides[:-1]), depth, weights, c, channel_groups(x, weights))


TRANSPOSED = built_in("ConvTranspose").label("direct").dtype(*UP_TO_FLOAT32).fuses().unless(only_clamps)


@TRANSPOSED.cost(direct_cycles).strides(conv_strides).register
@in_float32
def transposed_conv(node: Node[ConvTranspose], bench: Workbench) -> None:
    border = phase_border(node)
    x = padded(bench, bench.view(node.x), border)
    for gemm in phase_gemms(node, border, x, bench.view(node.y)):
        emit_float_gemm(bench, gemm, node.epilogue)


def narrow_refusal(node: Node[ConvTranspose]) -> str | None:
    w, bias = node.input(1), node.optional_input(2)
    if node.op.groups != 1 or set(node.op.dilation) != {1}:
        return "needs a single group and dilation 1"
    if w.constant is None or (bias and bias.constant is None):
        return "needs constant weights"
    crops = zip(node.op.padding, node.op.stride, strict=True)
    if 0 in node.x.shape + node.y.shape or any(min(crop) < -stride for crop, stride in crops):
        return "needs every output to lie near an input"
    most = max(4, lanes() // 2)
    return f"pays only for up to {most} output channels" if w.shape[-1] > most else None


MERGED = TRANSPOSED.label("merged_phases").priority(1).unless(narrow_refusal).tolerance(max(TOLERANCES.values()))


@MERGED.strides(any_pixel_stride).register
@in_float32
def merged_phases(node: Node[ConvTranspose], bench: Workbench) -> None:
    """One convolution whose channels are all the phases, so that few output channels still fill the vectors.

    Cell `j` of it holds the outputs `j * stride + phase` before the crop, and gets tap `phase + k * stride` from
    input `j - k`.
    """
    op, w, bias, y = node.op, node.input(1).constant, node.optional_input(2), bench.view(node.y)
    assert w is not None
    axes, channels = len(op.stride), w.shape[-1]
    reach = [ceil_div(taps, stride) for taps, stride in zip(w.shape, op.stride, strict=False)]
    filled = np.pad(
        w, [*((0, k * s - taps) for k, s, taps in zip(reach, op.stride, w.shape, strict=False)), (0, 0), (0, 0)]
    )
    split = filled.reshape(*itertools.chain(*zip(reach, op.stride, strict=True)), *w.shape[-2:])
    merged = split.transpose(*range(0, 2 * axes, 2), 2 * axes, *range(1, 2 * axes, 2), 2 * axes + 1)
    filters = np.flip(merged.reshape(*reach, w.shape[-2], -1), tuple(range(axes)))
    biases = Value.of(np.tile(bias.constant, math.prod(op.stride))) if bias and bias.constant is not None else None

    # A cell more at each end covers the outputs that a negative crop adds.
    padding = tuple((k - (before >= 0), k - (after >= 0)) for k, (before, after) in zip(reach, op.padding, strict=True))
    conv = Conv((1,) * axes, (1,) * axes, padding)
    inputs = (node.x, Value.of(filters), biases)
    cells = bench.temporary(conv.infer(*inputs[:2]).shape, y.dtype)
    lowered = replace(node, op=conv, inputs=inputs, outputs=(bench.value_in(cells),), pin=None, may_round=False)
    select_kernel(lowered, CPU).prepare(lowered, bench)
    for index, phase in enumerate(itertools.product(*map(range, op.stride))):
        source, target = cells.narrow(axes + 1, index * channels, channels), y
        for axis, (offset, stride, (before, _)) in enumerate(zip(phase, op.stride, op.padding, strict=True), 1):
            first = (offset - before) % stride
            target = target[(slice(None),) * axis + (slice(first, None, stride),)]
            source = source.narrow(axis, (first + before) // stride + (before < 0), target.shape[axis])
        copy(bench, source, target)
