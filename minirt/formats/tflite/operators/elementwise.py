"""Arithmetic, activations, comparisons and changes of type."""

import math
from functools import partial

import numpy as np

from minirt.core.dtypes import FLOAT64, INT64, is_float
from minirt.formats.common import binary, identity, parametric, unary, variadic, where, widened
from minirt.formats.converter import camel_case
from minirt.formats.tflite.conversion import LiteConverter, complex_part, in_capitals
from minirt.formats.tflite.schema import COMPLEX, Operator
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import require, require_same_dtype
from minirt.opdefs.quantize import Dequantize

# The operators that have the name of minirt's op.
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG NEG RELU ROUND RSQRT SIGN SIN SQRT SQUARE TANH"
BINARY = """ATAN2 ADD SUB MUL DIV POW MAXIMUM MINIMUM SQUARED_DIFFERENCE BITWISE_XOR
    EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"""


def floor_div(builder: Builder, a: Value, b: Value) -> Value:
    """In 64 bits: a narrower quotient could round up to a whole number, and a narrower difference overflow."""
    require_same_dtype(a=a, b=b)
    dividend, divisor = (builder.cast(x, FLOAT64 if is_float(a.dtype) else INT64) for x in (a, b))
    if is_float(a.dtype):
        return builder.cast(builder.emit(ops.Floor(), builder.emit(ops.Div(), dividend, divisor)), a.dtype)
    multiple = builder.emit(ops.Sub(), dividend, builder.emit(ops.Mod(), dividend, divisor))
    return builder.cast(builder.emit(ops.Div(), multiple, divisor), a.dtype)


def select(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Unlike SELECT_V2, this lines a vector of conditions up with the first axis."""
    if condition.ndim == 1:
        condition = builder.reshape(condition, condition.shape + (1,) * (a.ndim - 1))
    return where(builder, condition, a, b)


def part(index: int, builder: Builder, x: Value, *, operator: Operator) -> Value:
    source = operator.inputs[0]
    require(bool(source and source.kind == COMPLEX), "its input must be complex")
    return complex_part(builder, x, index)


def complex_abs(builder: Builder, x: Value, *, operator: Operator) -> Value:
    squares = (builder.emit(ops.Square(), part(index, builder, x, operator=operator)) for index in (0, 1))
    return builder.emit(ops.Sqrt(), builder.emit(ops.Add(), *squares))


def cast(builder: Builder, x: Value, *, operator: Operator) -> Value:
    """From a float it saturates. The top of a wide integer is no float, so the largest float below it stands in."""
    require(operator.outputs[0].kind != COMPLEX, "cannot cast to complex numbers")
    source = operator.inputs[0]
    x = complex_part(builder, x, 0) if source and source.kind == COMPLEX else x
    to = operator.outputs[0].dtype
    if not is_float(x.dtype) or to.kind not in "iu":
        return builder.cast(x, to, is_asked_for=True)
    x = widened(builder, x)
    limits = np.iinfo(to)
    beyond = np.array(limits.max + 1, x.dtype)
    top = min(limits.max, int(np.nextafter(beyond, -beyond)))
    y = builder.cast(builder.emit(ops.Clip(limits.min, top), x), to)
    if top == limits.max:
        return y
    overflows = builder.emit(ops.GreaterEqual(), x, builder.constant(beyond))
    return where(builder, overflows, builder.constant(limits.max, to), y)


def real_numbers(builder: Builder, x: Value, *, operator: Operator) -> Value:
    """For QUANTIZE and DEQUANTIZE alike, since a quantized output gets its Quantize as any other does."""
    source = operator.inputs[0]
    if source and source.quantization:
        return builder.emit(Dequantize(source.quantization, "float32"), x)
    require(is_float(x.dtype), f"its input is {x}, and has no scale")
    to = operator.outputs[0].dtype
    return builder.cast(x, to) if is_float(to) else x


def fake_quant(builder: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    """The range is first shifted a little, to put 0 on the grid. In float32, so that ties fall as in training."""
    require(2 <= num_bits <= 16, f"num_bits must be from 2 to 16, got {num_bits}")
    first = np.float32(narrow_range)
    last = np.float32(2**num_bits - 1)
    with np.errstate(all="ignore"):
        scale = (np.float32(max) - np.float32(min)) / (last - first)
        require(0 < float(scale) < math.inf, f"min ({min}) must be below max ({max}), and both finite")
        zero_point = np.float32(math.floor(float(np.clip(first - np.float32(min) / scale, first, last)) + 0.5))
        low, high = (float((end - zero_point) * scale) for end in (first, last))
    return compose.quantize_and_dequantize(builder, x, low, high, float(scale))


TABLE = (
    *in_capitals(LiteConverter, floor_div, select, fake_quant),
    *(LiteConverter(name, partial(unary, getattr(ops, camel_case(name))())) for name in UNARY.split()),
    *(LiteConverter(name, partial(binary, getattr(ops, camel_case(name))())) for name in BINARY.split()),
    LiteConverter("LOGICAL_NOT", partial(unary, ops.Not())),
    LiteConverter("LOGISTIC", partial(unary, ops.Sigmoid())),
    LiteConverter("RELU6", partial(unary, ops.Clip(0, 6))),
    LiteConverter("RELU_0_TO_1", partial(unary, ops.Clip(0, 1))),
    LiteConverter("RELU_N1_TO_1", partial(unary, ops.Clip(-1, 1))),
    LiteConverter("LEAKY_RELU", partial(parametric, op=ops.LeakyRelu())),
    LiteConverter("GELU", partial(parametric, op=ops.Gelu())),
    LiteConverter("FLOOR_MOD", partial(binary, ops.Mod())),
    LiteConverter("LOGICAL_AND", partial(binary, ops.And())),
    LiteConverter("LOGICAL_OR", partial(binary, ops.Or())),
    LiteConverter("PRELU", partial(binary, ops.PRelu())),
    LiteConverter("RIGHT_SHIFT", partial(binary, ops.ShiftRight())),
    LiteConverter("ADD_N", partial(variadic, ops.Add())),
    LiteConverter("SELECT_V2", where),
    LiteConverter("REAL", partial(part, 0), takes_complex=True),
    LiteConverter("IMAG", partial(part, 1), takes_complex=True),
    LiteConverter("COMPLEX_ABS", complex_abs, takes_complex=True),
    LiteConverter("CAST", cast, takes="stored", takes_complex=True),
    LiteConverter("QUANTIZE", real_numbers, takes="stored"),
    LiteConverter("DEQUANTIZE", real_numbers, takes="stored"),
    LiteConverter("DENSIFY", identity, takes="stored"),  # the reader has made every sparse tensor dense already
)
