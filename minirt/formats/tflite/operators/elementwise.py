"""Arithmetic, activations, comparisons and changes of type."""

import functools
import math

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOAT64, INT64, is_float
from minirt.formats.tflite.converter import Call, Converter, Domain
from minirt.formats.tflite.operators.signal import complex_part
from minirt.formats.tflite.schema import COMPLEX
from minirt.graph import compose
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op, require, require_same_dtype
from minirt.opdefs.quantize import Dequantize

UNARY: dict[str, Op] = {
    "ABS": ops.Abs(),
    "CEIL": ops.Ceil(),
    "COS": ops.Cos(),
    "ELU": ops.Elu(),
    "EXP": ops.Exp(),
    "FLOOR": ops.Floor(),
    "HARD_SWISH": ops.HardSwish(),
    "LOG": ops.Log(),
    "LOGICAL_NOT": ops.Not(),
    "LOGISTIC": ops.Sigmoid(),
    "NEG": ops.Neg(),
    "RELU": ops.Relu(),
    "RELU6": ops.Clip(0, 6),
    "RELU_0_TO_1": ops.Clip(0, 1),
    "RELU_N1_TO_1": ops.Clip(-1, 1),
    "ROUND": ops.Round(),
    "RSQRT": ops.Rsqrt(),
    "SIGN": ops.Sign(),
    "SIN": ops.Sin(),
    "SQRT": ops.Sqrt(),
    "SQUARE": ops.Square(),
    "TANH": ops.Tanh(),
}

BINARY: dict[str, Op] = {
    "BITWISE_XOR": ops.BitwiseXor(),
    "RIGHT_SHIFT": ops.ShiftRight(),
    "EQUAL": ops.Equal(),
    "FLOOR_MOD": ops.Mod(),
    "GREATER": ops.Greater(),
    "GREATER_EQUAL": ops.GreaterEqual(),
    "LESS": ops.Less(),
    "LESS_EQUAL": ops.LessEqual(),
    "LOGICAL_AND": ops.And(),
    "LOGICAL_OR": ops.Or(),
    "MAXIMUM": ops.Maximum(),
    "MINIMUM": ops.Minimum(),
    "NOT_EQUAL": ops.NotEqual(),
    "POW": ops.Pow(),
    "PRELU": ops.PRelu(),
    "SQUARED_DIFFERENCE": ops.SquaredDifference(),
}


def plain(op: Op, inputs: int, options: str | None = None) -> Converter:
    return Converter(lambda call: call.emit(op, *call.inputs), inputs, options)


def add_n(call: Call) -> Value:
    return functools.reduce(lambda total, x: call.emit(ops.Add(), total, x), call.all_inputs)


def floor_div(call: Call) -> Value:
    """In 64 bits: a narrower quotient could round up to a whole number, and a narrower difference overflow."""
    a, b = call.all_inputs
    require_same_dtype(a=a, b=b)
    if is_float(a.dtype):
        quotient = call.emit(ops.Div(), *(call.builder.cast(x, FLOAT64) for x in (a, b)))
        return call.builder.cast(call.emit(ops.Floor(), quotient), a.dtype)
    dividend, divisor = call.builder.cast(a, INT64), call.builder.cast(b, INT64)
    multiple = call.emit(ops.Sub(), dividend, call.emit(ops.Mod(), dividend, divisor))
    return call.builder.cast(call.emit(ops.Div(), multiple, divisor), a.dtype)


def select(call: Call) -> Value:
    """Unlike SELECT_V2, this lines a vector of conditions up with the first axis."""
    condition, a, b = call.all_inputs
    if condition.ndim == 1:
        condition = call.builder.reshape(condition, condition.shape + (1,) * (a.ndim - 1))
    return call.emit(ops.Where(), condition, a, b)


def leaky_relu(call: Call) -> Value:
    return call.emit(ops.LeakyRelu(call.options.alpha), call.x)


def gelu(call: Call) -> Value:
    return call.emit(ops.Gelu(call.options.approximate), call.x)


def cast(call: Call) -> Value:
    """From a float it saturates. The top of a wide integer is no float, so the largest float below it stands in."""
    x, to, source = call.x, call.output.dtype, call.operator.inputs[0]
    require(call.output.kind != COMPLEX, "cannot cast to complex numbers")
    x = complex_part(call, 0) if source and source.kind == COMPLEX else x
    if not is_float(x.dtype) or to.kind not in "iu":
        return call.builder.cast(x, to, is_asked_for=True)
    x, limits = call.builder.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x, np.iinfo(to)
    beyond = np.array(limits.max + 1, x.dtype)
    top = min(limits.max, int(np.nextafter(beyond, -beyond)))
    y = call.builder.cast(call.emit(ops.Clip(limits.min, top), x), to)
    if top == limits.max:
        return y
    overflows = call.emit(ops.GreaterEqual(), x, call.builder.constant(beyond))
    return call.emit(ops.Where(), overflows, call.builder.constant(limits.max, to), y)


def real_numbers(call: Call) -> Value:
    """For QUANTIZE and DEQUANTIZE alike, since a quantized output gets its Quantize as any other does."""
    source = call.operator.inputs[0]
    if source and source.quantization:
        return call.emit(Dequantize(source.quantization, "float32"), call.x)
    require(is_float(call.x.dtype), f"its input is {call.x}, and has no scale")
    return call.builder.cast(call.x, call.output.dtype) if is_float(call.output.dtype) else call.x


def fake_quant(call: Call) -> Value:
    """The range is first shifted a little, to put 0 on the grid. In float32, so that ties fall as in training."""
    options = call.options
    require(2 <= options.num_bits <= 16, f"num_bits must be from 2 to 16, got {options.num_bits}")
    first, last = np.float32(options.narrow_range), np.float32(2**options.num_bits - 1)
    with np.errstate(all="ignore"):
        scale = (np.float32(options.max) - np.float32(options.min)) / (last - first)
        require(0 < float(scale) < math.inf, f"min ({options.min}) must be below max ({options.max}), and both finite")
        zero_point = np.float32(math.floor(float(np.clip(first - np.float32(options.min) / scale, first, last)) + 0.5))
        low, high = (first - zero_point) * scale, (last - zero_point) * scale
    return compose.quantize_and_dequantize(call.builder, call.x, float(low), float(high), float(scale))


CONVERTERS = {
    **{kind: plain(op, 1) for kind, op in UNARY.items()},
    **{kind: plain(op, 2) for kind, op in BINARY.items()},
    "ADD": plain(ops.Add(), 2, "AddOptions"),
    "SUB": plain(ops.Sub(), 2, "SubOptions"),
    "MUL": plain(ops.Mul(), 2, "MulOptions"),
    "DIV": plain(ops.Div(), 2, "DivOptions"),
    "ADD_N": Converter(add_n, None),
    "FLOOR_DIV": Converter(floor_div, 2),
    "SELECT": Converter(select, 3),
    "SELECT_V2": plain(ops.Where(), 3),
    "LEAKY_RELU": Converter(leaky_relu, 1, "LeakyReluOptions"),
    "GELU": Converter(gelu, 1, "GeluOptions"),
    "CAST": Converter(cast, domain=Domain.STORED, takes_complex=True),
    "QUANTIZE": Converter(real_numbers, domain=Domain.STORED),
    "DEQUANTIZE": Converter(real_numbers, domain=Domain.STORED),
    "FAKE_QUANT": Converter(fake_quant, 1, "FakeQuantOptions"),
    # The reader has made every sparse tensor dense already.
    "DENSIFY": Converter(lambda call: call.x, domain=Domain.STORED),
}
