"""Transposed convolution, as one ordinary convolution for each phase of the stride."""

import itertools
import math
from dataclasses import replace

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, only_clamps
from minirt.backends.cpu.gemm import Products, emit_products, grid, steps_along
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.kernels.conv import conv_strides, filter_matrices, group_parts
from minirt.backends.cpu.kernels.winograd import TOLERANCES
from minirt.backends.cpu.loops import copy, padded
from minirt.backends.cpu.native import lanes
from minirt.backends.phases import Phase, phases_of
from minirt.core.rounding import ceil_div
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.steps import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, ConvTranspose
from minirt.opdefs.window import Padding


class PhaseTables:
    """A phase's outputs, and how far from an output's own input each of its taps reads."""

    def __init__(self, phase: Phase, outputs: int) -> None:
        self.outputs = np.arange(*phase.outputs.indices(outputs))
        self.taps = phase.taps
        self.shifts = np.arange(phase.size) * phase.dilation - phase.before


def transposed_phases(node: Node) -> tuple[list[list[PhaseTables]], Padding]:
    """The phases along each axis, and the border of zeros that they read around the input."""
    axes = [
        [PhaseTables(phase, outputs) for phase in phases]
        for phases, outputs in zip(phases_of(node), node.y.shape[1:-1], strict=True)
    ]
    border = tuple(
        (
            max(-int(phase.shifts.min(initial=0)) for phase in phases),
            max(0, *(len(phase.outputs) + int(phase.shifts.max(initial=0)) - length for phase in phases)),
        )
        for phases, length in zip(axes, node.x.shape[1:-1], strict=True)
    )
    return axes, border


def transposed_products(node: Node, axes: list[list[PhaseTables]], border: Padding, x: View, y: View) -> list[Products]:
    """`x` has its border."""
    op, w = node.op, node.input(1)
    assert isinstance(op, ConvTranspose)
    products = []
    for phases in itertools.product(*axes):
        per_axis = list(zip(phases, border, x.strides[1:-1], y.strides[1:-1], strict=True))
        origins = grid(*steps_along((y.shape[0], *(len(phase.outputs) for phase in phases)), x.strides[:-1]))
        shifts = [(phase.shifts + before) * stride for phase, (before, _), stride, _ in per_axis]
        offsets = grid(*shifts, np.arange(w.shape[-2]) * x.strides[-1])
        targets = grid(
            np.arange(y.shape[0]) * y.strides[0], *(phase.outputs * stride for phase, *_, stride in per_axis)
        )
        weights = filter_matrices(node, op.groups, tuple(phase.taps for phase in phases))
        products.append(Products(x, origins, offsets, weights, y, group_parts(x, weights), targets))
    return products


TRANSPOSED = built_in("ConvTranspose").label("direct").dtype(*UP_TO_FLOAT32).fuses().unless(only_clamps)


@TRANSPOSED.strides(conv_strides).register
@in_float32
def transposed_conv(node: Node, bench: Workbench) -> None:
    phases, border = transposed_phases(node)
    x = padded(bench, bench.view(node.x), border)
    for products in transposed_products(node, phases, border, x, bench.view(node.y)):
        emit_products(bench, products, node.epilogue)


def narrow_refusal(node: Node) -> str | None:
    assert isinstance(node.op, ConvTranspose)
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
def merged_phases(node: Node, bench: Workbench) -> None:
    """One convolution whose channels are all the phases, so that few output channels still fill the vectors.

    Cell `j` of it holds the outputs `j * stride + phase` before the crop, and gets tap `phase + k * stride` from
    input `j - k`.
    """
    op, w, bias, y = node.op, node.input(1).constant, node.optional_input(2), bench.view(node.y)
    assert isinstance(op, ConvTranspose) and w is not None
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
    lowered = replace(node, op=conv, inputs=inputs, outputs=(bench.value_in(cells),), pin=None)
    select_kernel(lowered, "cpu").prepare(lowered, bench)
    for index, phase in enumerate(itertools.product(*map(range, op.stride))):
        source, target = cells.narrow(axes + 1, index * channels, channels), y
        for axis, (offset, stride, (before, _)) in enumerate(zip(phase, op.stride, op.padding, strict=True), 1):
            first = (offset - before) % stride
            target = target[(slice(None),) * axis + (slice(first, None, stride),)]
            source = source.narrow(axis, (first + before) // stride + (before < 0), target.shape[axis])
        copy(bench, source, target)
