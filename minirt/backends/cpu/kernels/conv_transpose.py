"""Transposed convolution, as one ordinary convolution for each phase of the stride."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.gemm import ONE_GROUP, Axes, Gemm, Weights, emit_float_gemm
from minirt.backends.cpu.kernels.conv import channel_groups, conv_strides, direct_cycles, filter_matrices
from minirt.backends.cpu.loops import padded
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.phases import phases_of
from minirt.backends.quantized import only_clamps, split_clamp
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import ConvTranspose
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
    if node.op.groups != 1 or w.constant is None:
        return "needs a single group and constant weights"
    if 0 in node.x.shape:
        return "needs an input that is not empty"
    if math.prod(w.shape[:-2]) > MOST_OVERLAP * math.prod(node.op.stride):
        return f"adds up to {MOST_OVERLAP} taps for each output"
    most = max(4, lanes() // 2)
    return f"pays only for up to {most} output channels" if w.shape[-1] > most else None


@TRANSPOSED.label("merged_phases").priority(1).unless(narrow_refusal).strides(any_pixel_stride).register
def merged_phases(node: Node[ConvTranspose], bench: Workbench) -> None:
    """One GEMM whose columns are the taps of all the phases, so that few output channels still fill the vectors."""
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
