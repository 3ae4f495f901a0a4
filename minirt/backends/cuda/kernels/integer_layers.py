"""Layers of bytes: quantized convolutions, matmuls and sums, and FusedConv, which also takes floats.

dp4a multiplies signed bytes, four channels at once. So uint8 has its top bit flipped, padding is the zero point, and
the zero point's share of each sum, which is known beforehand, is taken off with the bias.
"""

import math

import numpy as np

from minirt.backends.convolution import as_conv, depth_refusal
from minirt.backends.cuda.declarations import adjacent_channels, channels_last, epilogue_refusal
from minirt.backends.cuda.epilogue import Output, Term, fused_terms, layer_output, rounding_terms
from minirt.backends.cuda.gemm import Bytes, CudaGemm
from minirt.backends.cuda.kernels.elementwise import copy, emit_map, filled, reshaped
from minirt.backends.cuda.kernels.layers import convolution, emit_depthwise
from minirt.backends.cuda.tiles import Cores
from minirt.backends.cuda.views import is_vectorised
from minirt.backends.quantized import (
    BYTES,
    arithmetic_refusal,
    centred_filter,
    finite_float32,
    integer_kernel,
    layer_factors,
    layer_refusal,
    operand_refusal,
    output_range_of,
    output_scale,
    per_tensor,
    result_refusal,
)
from minirt.core.dtypes import FLOAT32, INT8, INT32
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import BuiltIn
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, DepthwiseConv, FusedConv

PACKED = 4  # int8 channels in a word
MOST_INT8_TERMS = 2**31 // 128**2 - 1  # so that a sum fits int32
MOST_FLOAT_TERMS = 2**24 // 255**2  # so that float32 holds a sum of products of bytes exactly


def as_words(view: View) -> View:
    """Bytes whose last axis is aligned runs of 4, as a word for each run."""
    strides = (*(stride // PACKED for stride in view.strides[:-1]), 1)
    return View(view.slot, INT32, (*view.shape[:-1], view.shape[-1] // PACKED), strides, view.offset // PACKED)


def padded_to_words(bench: Workbench, x: View) -> View:
    """A dense copy whose last axis ends in zeros up to a whole word."""
    length = x.shape[-1]
    padded = bench.temporary((*x.shape[:-1], ceil_div(length, PACKED) * PACKED), x.dtype)
    if length % PACKED:
        copy(bench, filled(bench, 0, x.dtype, padded.shape), padded)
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


def emit_products(node: Node, bench: Workbench, w: Value, output: Output, reading: Bytes) -> None:
    """Those of a Conv or a MatMul of bytes, with int8 weights."""
    gemm = CudaGemm(Cores(node.cores), packed=reading)
    x = packed_image(bench, bench.view(node.x), getattr(node.op, "groups", 1))
    words = packed_filter(bench, w)
    if isinstance(node.op, Conv):
        gemm.convolution(bench, x, words, output, node.op.window_of(w.shape), node.op.groups)
    else:
        gemm.matmul(bench, x, words, output)


def sum_may_overflow(node: Node) -> str | None:
    return depth_refusal(node, MOST_INT8_TERMS) if node.x.dtype == INT8 else None


@channels_last("FusedConv", "direct").unless(sum_may_overflow).register
def fused_convolution(node: Node[FusedConv], bench: Workbench) -> None:
    conv = as_conv(node)
    if node.x.dtype == INT8:
        output = layer_output(conv, bench)
        rounded = replace(output, terms=(*output.terms, *rounding_terms(INT8)), working=FLOAT32)
        emit_products(conv, bench, conv.input(1), rounded, Bytes())
    else:
        convolution(conv, bench)


def quantized_refusal(node: Node) -> str | None:
    assert node.scales
    w = node.input(1)
    if w.constant is None or node.scales.shifted:
        return "needs constant weights and zero points"
    of_result = result_refusal(node, epilogue_refusal)
    return of_result or operand_refusal(node, 0) or layer_refusal(node, math.prod(w.shape[:-1]))


def quantized_layer(op: str) -> BuiltIn:
    return channels_last(op, "integer").dtype(*BYTES).quantized().fuses().unless(quantized_refusal)


def dp4a_refusal(node: Node) -> str | None:
    w = centred_filter(node)
    if not isinstance(node.op, Conv) and w.ndim != 2:
        return "needs one matrix of weights"
    return None if np.array_equal(w, w.astype(INT8)) else "needs weights that fit int8 without their zero point"


def requantized(node: Node, bench: Workbench, *first: Term) -> Output:
    """From the sums to the result."""
    scales, biases = map(bench.constant, layer_factors(node))
    terms = [*first, Term("Mul", scales), Term("Add", biases)]
    if node.y.dtype == FLOAT32:
        return Output.of(bench.view(node.y), terms + fused_terms(node, bench))
    return as_bytes(node, bench, terms)


def as_bytes(node: Node, bench: Workbench, terms: list[Term]) -> Output:
    """`terms` give the result in units of its scale."""
    low, high, zero = output_range_of(node).values()
    rounding = [Term("RoundAndShift", None, (zero,)), Term("Saturate", None, (low + zero, high + zero))]
    return Output.of(bench.view(node.y), terms + rounding, FLOAT32)


@quantized_layer("Conv").unless(dp4a_refusal).register
@quantized_layer("MatMul").unless(dp4a_refusal).register
def quantized_product(node: Node, bench: Workbench) -> None:
    w = centred_filter(node)
    reading = Bytes(per_tensor(node)[1], node.x.dtype != INT8)
    surplus = (reading.zero_point - 128 * reading.is_unsigned) * w.sum(tuple(range(w.ndim - 1)), INT32)
    output = requantized(node, bench, Term("Add", bench.constant(-surplus)))
    emit_products(node, bench, Value.of(w.astype(INT8)), output, reading)


@quantized_layer("DepthwiseConv").unless(lambda node: depth_refusal(node, MOST_FLOAT_TERMS)).register
def quantized_depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    w = bench.constant(centred_filter(node).astype(FLOAT32))
    emit_depthwise(node, bench, w, requantized(node, bench), per_tensor(node)[1])


@integer_kernel("Add").device("cuda").unless(arithmetic_refusal).strides(adjacent_channels).register
def residual(node: Node, bench: Workbench) -> None:
    """One launch, where going through floats would take four."""
    (a_scale, a_zero), (b_scale, b_zero) = per_tensor(node, 0), per_tensor(node, 1)
    a_units, b_units = finite_float32(np.divide((a_scale, b_scale), output_scale(node))).tolist()
    terms = [
        Term("Mul", filled(bench, a_units, FLOAT32, ())),
        Term("AddScaled", bench.view(node.input(1)), (b_units,)),
        Term("Sub", filled(bench, a_units * a_zero + b_units * b_zero, FLOAT32, ())),
    ]
    emit_map(bench, bench.view(node.x), as_bytes(node, bench, terms))
