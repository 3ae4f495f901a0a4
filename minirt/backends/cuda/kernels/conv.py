"""Convolutions as implicit matrix products: plain, grouped, transposed, and fused with a side input."""

import itertools
import math

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, bias_terms, rounding_terms
from minirt.backends.cuda.gemm import best_schedule, emit_convolution
from minirt.backends.cuda.loops import copy, filled, reshaped
from minirt.backends.cuda.views import adjacent_channels, is_vectorised, optional_view, wide
from minirt.backends.phases import phases_of
from minirt.core.dtypes import FLOAT32, INT8, INT32
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, Convolution, ConvTranspose, FusedConv
from minirt.opdefs.window import Window

PACKED = 4  # int8 channels in a word
MOST_INT8_TERMS = 2**31 // 128**2 - 1  # so that a sum fits int32


def filter_matrix(bench: Workbench, w: Value, taps: tuple[slice, ...] = ()) -> View:
    """All the filter's taps or some of them, as [depth, out]."""
    picked = bench.view(w)[taps] if w.constant is None else bench.constant(w.constant[taps])
    return reshaped(bench, picked, (math.prod(picked.shape[:-1]), w.shape[-1]))


def direct_cycles(node: Node[Conv]) -> float:
    groups, (*pixels, channels) = node.op.groups, node.y.shape
    depth = math.prod(node.input(1).shape[:-1])
    return best_schedule(groups, math.prod(pixels), channels // groups, depth, wide(node.x.dtype).itemsize).cycles


@fusing("Conv", "direct").strides(adjacent_channels).cost(direct_cycles).register
@fusing("DepthwiseConv", "grouped_convolution").strides(adjacent_channels).priority(-1).register
def convolution(node: Node[Convolution], bench: Workbench) -> None:
    op, w = node.op, node.input(1)
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    groups = op.groups if isinstance(op, Conv) else node.x.shape[-1]
    emit_convolution(bench, bench.view(node.x), filter_matrix(bench, w), output, op.window_of(w.shape), groups)


@fusing("ConvTranspose", "direct").strides(adjacent_channels).register
def transposed_convolution(node: Node[ConvTranspose], bench: Workbench) -> None:
    op, x, w = node.op, bench.view(node.x), node.input(1)
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    for phases in itertools.product(*phases_of(node)):
        cuts, taps, sizes, dilations, befores = zip(*(vars(phase).values() for phase in phases), strict=True)
        window = Window(sizes, (1,) * len(sizes), dilations, tuple((before, 0) for before in befores))
        part = output.with_views([view[(slice(None), *cuts)] for view in output.views])
        emit_convolution(bench, x, filter_matrix(bench, w, taps), part, window, op.groups)


def as_words(view: View) -> View:
    """int8 whose last axis is aligned runs of 4, as a word for each run."""
    strides = (*(stride // PACKED for stride in view.strides[:-1]), 1)
    return View(view.slot, INT32, (*view.shape[:-1], view.shape[-1] // PACKED), strides, view.offset // PACKED)


def padded_to_words(bench: Workbench, x: View) -> View:
    """A dense copy whose last axis ends in zeros up to a whole word."""
    length = x.shape[-1]
    padded = bench.temporary((*x.shape[:-1], ceil_div(length, PACKED) * PACKED), INT8)
    if length % PACKED:
        copy(bench, filled(bench, 0, INT8, padded.shape), padded)
    copy(bench, x, padded.narrow(len(x.shape) - 1, 0, length))
    return as_words(padded)


def packed_image(bench: Workbench, x: View, groups: int) -> View:
    *pixels, channels = x.shape
    if channels // groups % PACKED == 0 and is_vectorised(x, PACKED):
        return as_words(x)
    words = padded_to_words(bench, x.reshape((*pixels, groups, channels // groups)))
    return words.reshape((*pixels, groups * words.shape[-1]))


def packed_filter(bench: Workbench, w: Value) -> View:
    """[taps * words of input channels, out]."""
    taps, (inputs, outputs) = math.prod(w.shape[:-2]), w.shape[-2:]
    shape = (taps * ceil_div(inputs, PACKED), outputs)
    if w.constant is not None:
        padded = np.pad(w.constant.reshape(taps, inputs, outputs), ((0, 0), (0, -inputs % PACKED), (0, 0)))
        by_word = padded.reshape(shape[0], PACKED, outputs).transpose(0, 2, 1)
        return bench.constant(by_word.copy().view(INT32).reshape(shape))
    matrices = reshaped(bench, bench.view(w), (taps, inputs, outputs))
    return reshaped(bench, padded_to_words(bench, matrices.transpose((0, 2, 1))).transpose((0, 2, 1)), shape)


def sum_may_overflow(node: Node) -> str | None:
    too_deep = node.x.dtype == INT8 and math.prod(node.input(1).shape[:-1]) > MOST_INT8_TERMS
    return f"sums at most {MOST_INT8_TERMS} int8 products" if too_deep else None


@on_cuda("FusedConv", "direct").strides(adjacent_channels).unless(sum_may_overflow).register
def fused_convolution(node: Node[FusedConv], bench: Workbench) -> None:
    op, x, w, y = node.op, bench.view(node.x), node.input(1), bench.view(node.y)
    bias, scale, side = (optional_view(bench, node.optional_input(index)) for index in (2, 3, 4))
    steps = (Term("Mul", scale), Term("AddScaled", side, (op.side_scale,)), Term("Add", bias))
    terms = [*(term for term in steps if term.operand), Term("Clip", None, op.bounds)]
    window = op.window_of(w.shape)
    if x.dtype == INT8:
        output = Output.of(y, terms + rounding_terms(INT8), FLOAT32)
        x, words = packed_image(bench, x, op.groups), packed_filter(bench, w)
        emit_convolution(bench, x, words, output, window, op.groups, packed=True)
    else:
        emit_convolution(bench, x, filter_matrix(bench, w), Output.of(y, terms), window, op.groups)
