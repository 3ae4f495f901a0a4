"""Arithmetic, logic, activations and casts."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from minirt.core.dtypes import BOOL, FLOAT64, INT64, is_float
from minirt.core.errors import UnsupportedError
from minirt.formats.onnx.attributes import Strings
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import MICROSOFT, along_axis, require_float, scaled, widened, with_scalar
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op, require, require_integers

# ONNX's name: the op that means the same.
UNARY: dict[str, Op] = {
    "Abs": ops.Abs(),
    **{
        name: getattr(ops, name)()
        for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
    },
    "Ceil": ops.Ceil(),
    "Cos": ops.Cos(),
    "Erf": ops.Erf(),
    "Exp": ops.Exp(),
    "Floor": ops.Floor(),
    "HardSwish": ops.HardSwish(),
    "Log": ops.Log(),
    "Neg": ops.Neg(),
    "Not": ops.Not(),
    "Reciprocal": ops.Reciprocal(),
    "Relu": ops.Relu(),
    "Round": ops.Round(),
    "Sigmoid": ops.Sigmoid(),
    "Sign": ops.Sign(),
    "Sin": ops.Sin(),
    "Softplus": ops.Softplus(),
    "Sqrt": ops.Sqrt(),
    "Tanh": ops.Tanh(),
}
BINARY: dict[str, Op] = {
    "Add": ops.Add(),
    "And": ops.And(),
    "BitwiseAnd": ops.BitwiseAnd(),
    "BitwiseOr": ops.BitwiseOr(),
    "BitwiseXor": ops.BitwiseXor(),
    "Div": ops.Div(),
    "Equal": ops.Equal(),
    "Greater": ops.Greater(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "Less": ops.Less(),
    "LessOrEqual": ops.LessEqual(),
    "Mul": ops.Mul(),
    "Or": ops.Or(),
    "Sub": ops.Sub(),
    "Xor": ops.NotEqual(),
}
VARIADIC: dict[str, Op] = {"Max": ops.Maximum(), "Min": ops.Minimum()}


def unary(op: Op) -> Callable[..., Value]:
    def convert(builder: Builder, x: Value) -> Value:
        return builder.emit(op, x)

    return convert


def binary(op: Op) -> Callable[..., Value]:
    def convert(builder: Builder, a: Value, b: Value) -> Value:
        return builder.emit(op, a, b)

    return convert


def binary_with_axis(op: Op) -> Callable[..., Value]:
    """Before opset 7, `axis` could say where `b` lines up with `a`."""

    def convert(builder: Builder, a: Value, b: Value, *, broadcast: bool = False, axis: int | None = None) -> Value:
        return builder.emit(op, a, along_axis(builder, b, axis, a.ndim) if broadcast and axis is not None else b)

    return convert


def variadic(op: Op) -> Callable[..., Value]:
    def convert(builder: Builder, first: Value, *others: Value) -> Value:
        return functools.reduce(functools.partial(builder.emit, op), others, first)

    return convert


def sum_of(builder: Builder, first: Value, *others: Value) -> Value:
    """A 16-bit sum of more than two is rounded once, since it may overflow on the way."""
    terms = [widened(builder, x) if len(others) > 1 else x for x in (first, *others)]
    return builder.cast(variadic(ops.Add())(builder, *terms), first.dtype)


def mean(builder: Builder, first: Value, *others: Value) -> Value:
    require_float(first)
    total = variadic(ops.Add())(builder, *(widened(builder, x) for x in (first, *others)))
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


def where(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    return builder.emit(ops.Where(), condition, a, b)


def is_nan(builder: Builder, x: Value) -> Value:
    return builder.emit(ops.NotEqual(), x, x)


def is_inf(builder: Builder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    require_float(x)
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


def elu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return builder.emit(ops.Elu(alpha), x)


def celu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    require(alpha > 0, f"alpha must be above 0, got {alpha}")
    return builder.cast(
        scaled(builder, builder.emit(ops.Elu(), scaled(builder, widened(builder, x), 1 / alpha)), alpha), x.dtype
    )


def selu(builder: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return scaled(builder, builder.emit(ops.Elu(alpha), x), gamma)


def gelu(builder: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return builder.emit(ops.Gelu(approximate == "tanh"), x)


def bias_gelu(builder: Builder, x: Value, bias: Value) -> Value:
    return gelu(builder, builder.emit(ops.Add(), x, bias))


def fast_gelu(builder: Builder, x: Value, bias: Value | None = None) -> Value:
    return gelu(builder, builder.emit(ops.Add(), x, bias) if bias else x, approximate="tanh")


def quick_gelu(builder: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return builder.emit(ops.Swish(alpha), x)


def hard_sigmoid(builder: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return builder.emit(ops.HardSigmoid(alpha, beta), x)


def leaky_relu(builder: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return builder.emit(ops.LeakyRelu(alpha), x)


def prelu_per_channel(builder: Builder, x: Value, slope: Value) -> Value:
    """Before opset 7, a vector of slopes ran along the channels."""
    per_channel = slope.ndim == 1 and x.ndim > 1
    return builder.emit(ops.PRelu(), x, along_axis(builder, slope, 1, x.ndim) if per_channel else slope)


def swish(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return builder.emit(ops.Swish(alpha), x)


def mish(builder: Builder, x: Value) -> Value:
    return builder.emit(ops.Mul(), x, builder.emit(ops.Tanh(), builder.emit(ops.Softplus(), x)))


def softsign(builder: Builder, x: Value) -> Value:
    require_float(x)
    return builder.emit(ops.Div(), x, with_scalar(builder, ops.Add(), builder.emit(ops.Abs(), x), 1))


def thresholded_relu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    require_float(x)
    return where(builder, with_scalar(builder, ops.Greater(), x, alpha), x, builder.constant(0, x.dtype))


# Those that onnxruntime fuses into a layer: (the converter, the names of its attributes).
FUSED_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    **{name: (unary(UNARY[name]), ()) for name in ("HardSwish", "Relu", "Sigmoid", "Softplus", "Tanh")},
    "Clip": (clip_by_attributes, ("min", "max")),
    "Elu": (elu, ("alpha",)),
    "HardSigmoid": (hard_sigmoid, ("alpha", "beta")),
    "LeakyRelu": (leaky_relu, ("alpha",)),
    "Selu": (selu, ("alpha", "gamma")),
    "Softsign": (softsign, ()),
    "ThresholdedRelu": (thresholded_relu, ("alpha",)),
}


def named_activation(builder: Builder, x: Value, name: str, numbers: dict[str, float] | Sequence[float]) -> Value:
    if name and name not in FUSED_ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {name!r} is not supported")
    convert, keys = FUSED_ACTIVATIONS.get(name, (identity, ()))
    given = numbers if isinstance(numbers, dict) else dict(zip(keys, numbers, strict=False))
    return convert(builder, x, **{key: given[key] for key in keys if key in given})


# `saturate` and `round_mode` concern only casts to 8-bit floats, which are refused.
def cast_to(builder: Builder, x: Value, *, to: np.dtype, saturate: bool = True, round_mode: str = "up") -> Value:
    return builder.cast(x, to, is_asked_for=True)


def cast_like(builder: Builder, x: Value, like: Value, *, saturate: bool = True, round_mode: str = "up") -> Value:
    return builder.cast(x, like.dtype, is_asked_for=True)


def identity(builder: Builder, x: Value) -> Value:
    return x


def dropout(
    builder: Builder,
    x: Value,
    ratio: float = 0.5,
    training_mode: np.ndarray | None = None,
    *,
    outputs: Strings,
    seed: int = 0,
) -> Sequence[Value]:
    """Outside training nothing is dropped."""
    if training_mode is not None and training_mode.any() and ratio != 0:
        raise UnsupportedError("training mode is not supported; export the model for inference")
    return (x, builder.expand(builder.constant(True, BOOL), x.shape)) if any(outputs[1:]) else (x,)


def dropout_with_float_mask(
    builder: Builder, x: Value, *, outputs: Strings, ratio: float = 0.5, is_test: Literal[1] = 1
) -> Sequence[Value]:
    return [builder.cast(result, x.dtype) for result in dropout(builder, x, outputs=outputs)]


TABLE = (
    *(Converter(name, unary(op)) for name, op in UNARY.items()),
    *(Converter(name, binary_with_axis(op)) for name, op in BINARY.items()),
    *(Converter(name, binary(op), since=7) for name, op in BINARY.items()),
    *(Converter(name, variadic(op)) for name, op in VARIADIC.items()),
    Converter("BiasGelu", bias_gelu, domain=MICROSOFT),
    Converter("FastGelu", fast_gelu, domain=MICROSOFT),
    Converter("Gelu", gelu, domain=MICROSOFT),
    Converter("QuickGelu", quick_gelu, domain=MICROSOFT),
    Converter("BitShift", bit_shift),
    Converter("BitwiseNot", bitwise_not),
    Converter("Cast", cast_to),
    Converter("Celu", celu),
    Converter("IsInf", is_inf),
    Converter("CastLike", cast_like),
    Converter("Clip", clip_by_attributes),
    Converter("Clip", clip, since=11),
    Converter("Dropout", dropout_with_float_mask),
    Converter("Dropout", dropout, since=10),
    Converter("Elu", elu),
    Converter("Gelu", gelu),
    Converter("HardSigmoid", hard_sigmoid),
    Converter("Identity", identity),
    Converter("IsNaN", is_nan),
    Converter("LeakyRelu", leaky_relu),
    Converter("Sum", sum_of),
    Converter("Mean", mean),
    Converter("Mish", mish),
    Converter("Mod", mod),
    Converter("Pow", power),
    Converter("PRelu", prelu_per_channel),
    Converter("PRelu", binary(ops.PRelu()), since=7),
    Converter("Selu", selu),
    Converter("Softsign", softsign),
    Converter("Swish", swish),
    Converter("ThresholdedRelu", thresholded_relu),
    Converter("Where", where),
)
