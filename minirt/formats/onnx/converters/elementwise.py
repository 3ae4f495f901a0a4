"""Arithmetic, logic, activations and casts."""

import math
from functools import partial
from typing import Literal

import numpy as np

from minirt.core.dtypes import BOOL, FLOAT64, INT64, is_float
from minirt.core.errors import UnsupportedError
from minirt.formats import common
from minirt.formats.common import along_axis, scaled, variadic, where, widened, with_scalar
from minirt.formats.converter import Array, Binding, Converter, Floats, Strings, Values, named, schema_of
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op, require, require_floats, require_integers

# The ops that have the same name in minirt.
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish Log Neg Not Reciprocal Relu Round
    Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"""
# ONNX's name: the op that means the same.
BINARY: dict[str, Op] = {
    **{name: getattr(ops, name)() for name in ("Add", "Sub", "Mul", "Div", "Equal", "Greater", "Less")},
    **{name: getattr(ops, name)() for name in ("And", "Or", "BitwiseAnd", "BitwiseOr", "BitwiseXor")},
    "GreaterOrEqual": ops.GreaterEqual(),
    "LessOrEqual": ops.LessEqual(),
    "Xor": ops.NotEqual(),
}
# The activations that onnxruntime fuses into a layer.
FUSED = "Clip Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"


def binary_with_axis(
    op: Op, builder: Builder, a: Value, b: Value, *, broadcast: bool = False, axis: int | None = None
) -> Value:
    """Before opset 7, `axis` could say where `b` lines up with `a`."""
    return builder.emit(op, a, along_axis(builder, b, axis, a.ndim) if broadcast and axis is not None else b)


def sum_of(builder: Builder, first: Value, *others: Value) -> Value:
    """A 16-bit sum of more than two is rounded once, since it may overflow on the way."""
    terms = [widened(builder, x) if len(others) > 1 else x for x in (first, *others)]
    return builder.cast(variadic(ops.Add(), builder, *terms), first.dtype)


def mean(builder: Builder, first: Value, *others: Value) -> Value:
    require_floats("first", first)
    total = variadic(ops.Add(), builder, *(widened(builder, x) for x in (first, *others)))
    return builder.cast(with_scalar(builder, ops.Div(), total, 1 + len(others)), first.dtype)


def mod(builder: Builder, a: Value, b: Value, *, fmod: bool = False) -> Value:
    return builder.emit(ops.Mod(fmod), a, b)


def power(builder: Builder, x: Value, exponent: Value) -> Value:
    """The exponent may have another type than `x`. Then both go to a type that holds them."""
    if exponent.constant is not None and exponent.shape == () and exponent.constant == 2:
        return builder.emit(ops.Square(), x)
    if x.dtype == exponent.dtype or x.dtype == np.float32:
        common = x.dtype
    else:
        common = FLOAT64 if is_float(x.dtype) or is_float(exponent.dtype) else INT64
    return builder.cast(builder.emit(ops.Pow(), builder.cast(x, common), builder.cast(exponent, common)), x.dtype)


def is_nan(builder: Builder, x: Value) -> Value:
    return builder.emit(ops.NotEqual(), x, x)


def is_inf(builder: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    require_floats("x", x)
    wanted = (-math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan)
    return builder.emit(ops.Or(), *(with_scalar(builder, ops.Equal(), x, bound) for bound in wanted))


def bitwise_not(builder: Builder, x: Value) -> Value:
    require_integers("x", x)
    return builder.emit(ops.BitwiseXor(), x, builder.constant(~np.zeros((), x.dtype)))


def bit_shift(builder: Builder, x: Value, bits: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return builder.emit(ops.ShiftLeft() if direction == "LEFT" else ops.ShiftRight(), x, bits)


def clip(builder: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    bounds = [bound for bound in (low, high) if bound is not None]
    for bound in bounds:
        require(bound.size == 1, f"a bound must be a scalar, got shape {bound.shape}")
    if all(map(builder.is_known, bounds)):
        lowest = -math.inf if low is None else builder.data(low).item()
        highest = math.inf if high is None else builder.data(high).item()
        return builder.emit(ops.Clip(lowest, highest), x)
    for op, limit in ((ops.Maximum(), low), (ops.Minimum(), high)):
        if limit is not None:
            x = builder.emit(op, x, builder.reshape(limit, ()))
    return x


def clip_by_attributes(builder: Builder, x: Value, *, min: float = -math.inf, max: float = math.inf) -> Value:
    return builder.emit(ops.Clip(min, max), x)


def celu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    require(alpha > 0, f"alpha must be above 0, got {alpha}")
    y = builder.emit(ops.Elu(), scaled(builder, widened(builder, x), 1 / alpha))
    return builder.cast(scaled(builder, y, alpha), x.dtype)


def selu(builder: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return scaled(builder, builder.emit(ops.Elu(alpha), x), gamma)


def gelu(builder: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return builder.emit(ops.Gelu(approximate == "tanh"), x)


def bias_gelu(builder: Builder, x: Value, bias: Value) -> Value:
    return gelu(builder, builder.emit(ops.Add(), x, bias))


def fast_gelu(builder: Builder, x: Value, bias: Value | None = None) -> Value:
    return gelu(builder, builder.emit(ops.Add(), x, bias) if bias else x, approximate="tanh")


def prelu_per_channel(builder: Builder, x: Value, slope: Value) -> Value:
    """Before opset 7, a vector of slopes ran along the channels."""
    per_channel = slope.ndim == 1 and x.ndim > 1
    return builder.emit(ops.PRelu(), x, along_axis(builder, slope, 1, x.ndim) if per_channel else slope)


def mish(builder: Builder, x: Value) -> Value:
    return builder.emit(ops.Mul(), x, builder.emit(ops.Tanh(), builder.emit(ops.Softplus(), x)))


def softsign(builder: Builder, x: Value) -> Value:
    require_floats("x", x)
    return builder.emit(ops.Div(), x, with_scalar(builder, ops.Add(), builder.emit(ops.Abs(), x), 1))


def thresholded_relu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    require_floats("x", x)
    return where(builder, with_scalar(builder, ops.Greater(), x, alpha), x, builder.constant(0, x.dtype))


def named_activation(builder: Builder, x: Value, name: str, numbers: dict[str, float] | Floats) -> Value:
    """`numbers` are the attributes of the op's first version, by name or in order."""
    if not name:
        return x
    if name not in FUSED.split():
        raise UnsupportedError(f"the fused activation {name!r} is not supported")
    converter = next(row for row in TABLE if row.op_type == name and row.since == 1)
    keys = schema_of(converter.function, 1).attributes
    attributes = numbers if isinstance(numbers, dict) else dict(zip(keys, numbers, strict=False))
    return Binding(converter, ["x"], attributes)(builder, [x])[0]


# `saturate` and `round_mode` concern only casts to 8-bit floats, which are refused.
def cast_to(builder: Builder, x: Value, *, to: np.dtype, saturate: bool = True, round_mode: str = "up") -> Value:
    return builder.cast(x, to, is_asked_for=True)


def cast_like(builder: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up") -> Value:
    return builder.cast(x, like.dtype, is_asked_for=True)


def dropout(
    builder: Builder, x: Value, ratio: float = 0.5, training: Array | None = None, *, outputs: Strings, seed: int = 0
) -> Values:
    """Outside training nothing is dropped."""
    if training is not None and training.any() and ratio != 0:
        raise UnsupportedError("training mode is not supported; export the model for inference")
    return (x, builder.expand(builder.constant(True, BOOL), x.shape)) if any(outputs[1:]) else (x,)


def dropout_with_float_mask(
    builder: Builder, x: Value, *, outputs: Strings, ratio: float = 0.5, is_test: Literal[1] = 1
) -> Values:
    return [builder.cast(result, x.dtype) for result in dropout(builder, x, outputs=outputs)]


TABLE = (
    *named(bit_shift, bitwise_not, celu, is_inf, cast_like, gelu, common.identity, mean, mish, mod),
    *named(selu, softsign, thresholded_relu, where),
    *(Converter(name, partial(common.unary, getattr(ops, name)())) for name in UNARY.split()),
    *(Converter(name, partial(binary_with_axis, op)) for name, op in BINARY.items()),
    *(Converter(name, partial(common.binary, op), since=7) for name, op in BINARY.items()),
    Converter("Max", partial(variadic, ops.Maximum())),
    Converter("Min", partial(variadic, ops.Minimum())),
    *named(bias_gelu, fast_gelu, gelu, domain="com.microsoft."),
    Converter("com.microsoft.QuickGelu", partial(common.parametric, op=ops.Swish(alpha=1.702))),
    Converter("Cast", cast_to),
    Converter("Clip", clip_by_attributes),
    Converter("Clip", clip, since=11),
    Converter("Dropout", dropout_with_float_mask),
    Converter("Dropout", dropout, since=10),
    Converter("Elu", partial(common.parametric, op=ops.Elu(alpha=1.0))),
    Converter("HardSigmoid", partial(common.parametric, op=ops.HardSigmoid(alpha=0.2, beta=0.5))),
    Converter("IsNaN", is_nan),
    Converter("LeakyRelu", partial(common.parametric, op=ops.LeakyRelu(alpha=0.01))),
    Converter("Sum", sum_of),
    Converter("Pow", power),
    Converter("PRelu", prelu_per_channel),
    Converter("PRelu", partial(common.binary, ops.PRelu()), since=7),
    Converter("Swish", partial(common.parametric, op=ops.Swish(alpha=1.0))),
)
