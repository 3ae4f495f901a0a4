"""Transposed convolution, as one ordinary convolution for each phase of the stride."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from minirt.backends.convolution import phases_of
from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.gemm import ONE_GROUP, Axes, Gemm, Weights, emit_float_gemm
from minirt.backends.cpu.kernels.conv import channel_groups, conv_strides, direct_cycles, filter_matrices
from minirt.backends.cpu.loops import copy, padded
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.quantized import only_clamps, split_clamp
from minirt.backends.winograd import TOLERANCES
from minirt.core.dtypes import CPU
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, ConvTranspose
from minirt.opdefs.window import Padding

MOST_OVERLAP = 64  # the products of merged phases take so many times the output's memory
AXIS_FIELDS = ("inputs", "outputs", "taps", "stride", "dilation", "before")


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


TRANSPOSED = built_in("ConvTranspose").label("direct").dtype("float32").fuses().unless(only_clamps)


@TRANSPOSED.cost(direct_cycles).strides(conv_strides).register
def transposed_conv(node: Node[ConvTranspose], bench: Workbench) -> None:
    border = phase_border(node)
    x = padded(bench, bench.view(node.x), border)
    for gemm in phase_gemms(node, border, x, bench.view(node.y)):
        emit_float_gemm(bench, gemm, node.epilogue)


def narrow_refusal(node: Node[ConvTranspose]) -> str | None:
    w = node.input(1)
    if node.op.groups != 1 or any(value.constant is None for value in node.inputs[1:] if value):
        return "needs a single group and constant weights"
    if 0 in node.x.shape:
        return "needs an input that is not empty"
    if math.prod(w.shape[:-2]) > MOST_OVERLAP * math.prod(node.op.stride):
        return f"adds up to {MOST_OVERLAP} taps for each output"
    most = max(4, lanes() // 2)
    return f"pays only for up to {most} output channels" if w.shape[-1] > most else None


MERGED = TRANSPOSED.label("merged_phases").priority(1).unless(narrow_refusal).tolerance(max(TOLERANCES.values()))


@MERGED.strides(any_pixel_stride).register
def merged_phases(node: Node[ConvTranspose], bench: Workbench) -> None:
    """All the phases at once, so that few output channels still fill the vectors."""
    op = node.op
    axes = zip(node.weights.shape, op.stride, op.dilation, op.padding, strict=False)
    are_alike = all(taps % stride == 0 and gap == 1 and min(crop) >= 0 for taps, stride, gap, crop in axes)
    (phases_as_channels if are_alike else taps_as_columns)(node, bench)


def phases_as_channels(node: Node[ConvTranspose], bench: Workbench) -> None:
    """One convolution, for phases with as many taps each: a zero in the place of a tap would spread a NaN.

    Cell `j` of it holds the outputs `j * stride + phase` before the crop, and gets tap `phase + k * stride` from
    input `j - k`.
    """
    op = node.op
    y = bench.view(node.y)
    bias = node.optional_input(2)
    *window, inputs, channels = node.weights.shape
    axes = len(window)
    reach = [taps // stride for taps, stride in zip(window, op.stride, strict=True)]
    split = node.weights.reshape(*itertools.chain(*zip(reach, op.stride, strict=True)), inputs, channels)
    merged = split.transpose(*range(0, 2 * axes, 2), 2 * axes, *range(1, 2 * axes, 2), 2 * axes + 1)
    filters = Value.of(np.flip(merged.reshape(*reach, inputs, -1), tuple(range(axes))))
    biases = Value.of(np.tile(bias.constant, math.prod(op.stride))) if bias and bias.constant is not None else None

    conv = Conv((1,) * axes, (1,) * axes, tuple((taps - 1, taps - 1) for taps in reach))
    cells = bench.temporary(conv.infer(node.x, filters).shape, y.dtype)
    lowered = Node(conv, (node.x, filters, biases), (bench.value_in(cells),), node.name, node.epilogue)
    select_kernel(lowered, CPU).prepare(lowered, bench)
    for index, phase in enumerate(itertools.product(*map(range, op.stride))):
        source = cells.narrow(axes + 1, index * channels, channels)
        target = y
        for axis, (offset, stride, (before, _)) in enumerate(zip(phase, op.stride, op.padding, strict=True), 1):
            first = (offset - before) % stride
            target = target[(slice(None),) * axis + (slice(first, None, stride),)]
            source = source.narrow(axis, (first + before) // stride, target.shape[axis])
        copy(bench, source, target)


def taps_as_columns(node: Node[ConvTranspose], bench: Workbench) -> None:
    """One GEMM of each pixel with the whole filter, whose results overlap_add.pyx puts in their places."""
    op = node.op
    x = bench.view(node.x)
    y = bench.view(node.y)
    *window, inputs, channels = node.weights.shape
    columns = math.prod(window) * channels
    products = bench.temporary((*x.shape[:-1], columns), y.dtype)
    weights = Weights(
        node.input(1), None, lambda w: np.moveaxis(w, -2, 0).reshape(1, inputs, columns), "taps", 1, columns
    )
    rows = Axes(x.shape[:-1], x.strides[:-1])
    emit_float_gemm(bench, Gemm(x, rows, Axes((inputs,), x.strides[-1:]), weights, products, ONE_GROUP), ())

    befores = [before for before, _ in op.padding]
    described = zip(x.shape[1:-1], y.shape[1:-1], window, op.stride, op.dilation, befores, strict=True)
    axes = [(1, 1, 1, 1, 1, 0)] * (3 - len(window)) + list(described)
    bias = node.optional_input(2)
    low, high, _ = split_clamp(node.epilogue)
    params = {
        "products": products.ref,
        "bias": ref(bench.view(bias) if bias else None),
        "y": y.ref,
        "y_stride": y.pixel_stride,
        "channels": channels,
        "axes": [dict(zip(AXIS_FIELDS, axis, strict=True)) for axis in axes],
        "low": low,
        "high": high,
    }
    row_bytes = 4 * y.shape[-2] * channels
    bench.add_native(
        family("overlap_add").overlap_add, params, math.prod(y.shape[:-2]), products.size + y.size, row_bytes
    )
