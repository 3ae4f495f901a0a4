"""Arithmetic, comparisons and activations, element by element. Operands broadcast as in NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from minirt.core.dtypes import FLOAT32, Quantization, as_dtype, is_float
from minirt.core.free_sizes import per_shape
from minirt.functions import numbered, variant
from minirt.functions.arguments import Operand, finite, flag, in_full_precision, integer, real
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.opdefs.quantize import Quantize
from minirt.operands import in_dtype


def unary(kind: Callable[[], defs.Unary], builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    return builder.emit(kind(), x)


def binary(kind: type[defs.Binary], builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    return builder.emit(kind(), a, b)


abs = variant("abs", unary, defs.Abs)
neg = variant("neg", unary, defs.Neg)
square = variant("square", unary, defs.Square)
sqrt = variant("sqrt", unary, defs.Sqrt)
rsqrt = variant("rsqrt", unary, defs.Rsqrt)
exp = variant("exp", unary, defs.Exp)
log = variant("log", unary, defs.Log)
sin = variant("sin", unary, defs.Sin, "The sine, of radians.")
cos = variant("cos", unary, defs.Cos, "The cosine, of radians.")
sigmoid = variant("sigmoid", unary, defs.Sigmoid)
tanh = variant("tanh", unary, defs.Tanh)
hard_swish = variant("hard_swish", unary, defs.HardSwish, "`x * clip(x + 3, 0, 6) / 6`.")
hard_sigmoid = variant("hard_sigmoid", unary, lambda: defs.HardSigmoid(1 / 6), "`clip(x + 3, 0, 6) / 6`.")
swish = variant("swish", unary, defs.Swish, "`x * sigmoid(x)`, which PyTorch calls SiLU.")

sub = variant("sub", binary, defs.Sub)
mul = variant("mul", binary, defs.Mul)
div = variant(
    "div", binary, defs.Div, "`a / b`. Integers stay integers: they round towards zero, and may not be divided by zero."
)
pow = variant("pow", binary, defs.Pow, "`a ** b`.")
maximum = variant("maximum", binary, defs.Maximum)
minimum = variant("minimum", binary, defs.Minimum)
squared_difference = variant("squared_difference", binary, defs.SquaredDifference)
equal = variant("equal", binary, defs.Equal, "`a == b`, as bool.")
not_equal = variant("not_equal", binary, defs.NotEqual, "`a != b`, as bool.")
less = variant("less", binary, defs.Less, "`a < b`, as bool.")
less_equal = variant("less_equal", binary, defs.LessEqual, "`a <= b`, as bool.")
greater = variant("greater", binary, defs.Greater, "`a > b`, as bool.")
greater_equal = variant("greater_equal", binary, defs.GreaterEqual, "`a >= b`, as bool.")


def bitwise_and(builder: Builder, a: Operand, b: Operand) -> Value:
    return builder.emit(defs.And() if a.dtype == bool else defs.BitwiseAnd(), a, b)


def bitwise_or(builder: Builder, a: Operand, b: Operand) -> Value:
    return builder.emit(defs.Or() if a.dtype == bool else defs.BitwiseOr(), a, b)


def invert(builder: Builder, x: Operand) -> Value:
    if x.dtype == bool:
        return builder.emit(defs.Not(), x)
    return builder.emit(defs.BitwiseXor(), x, builder.constant(np.array(-1).astype(x.dtype)))


def add(builder: Builder, *tensors: Operand, kernel: str | None = None) -> Value:
    """The sum of any number of tensors, taken from left to right."""
    require(len(tensors) > 0, "there must be at least 1 tensor to add, got 0")
    named = numbered(tensors)
    require_same_dtype(**named)
    broadcast_shape(**{role: term.shape for role, term in named.items()})
    return functools.reduce(lambda total, term: builder.emit(defs.Add(), total, term), tensors)


def cast(builder: Builder, x: Operand, dtype: DTypeLike, *, kernel: str | None = None) -> Value:
    """Convert to another dtype. Floats become integers by rounding towards zero, and must fit them."""
    return builder.cast(x, as_dtype(dtype), is_asked_for=True)


def where(builder: Builder, condition: Operand, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a` where the bool `condition` holds, and `b` elsewhere."""
    return builder.emit(defs.Where(), condition, a, b)


def clip(
    builder: Builder, x: Operand, low: float | None = None, high: float | None = None, *, kernel: str | None = None
) -> Value:
    """`minimum(maximum(x, low), high)`. None leaves that side open."""
    bounds = -math.inf if low is None else real("low", low), math.inf if high is None else real("high", high)
    fits = is_float(x.dtype) or all(math.isinf(bound) or bound.is_integer() for bound in bounds)
    require(fits, f"the bounds {low} and {high} do not fit {x.dtype.name}")
    return builder.emit(defs.Clip(*bounds), x)


def relu(
    builder: Builder, x: Operand, *, leak: float = 0.0, clip: float | None = None, kernel: str | None = None
) -> Value:
    """`x` above zero and `leak * x` below, and then at most `clip`. ReLU6 is `clip=6`."""
    leak, high = finite("leak", leak), math.inf if clip is None else real("clip", clip)
    require(high >= 0, f"clip must be at least 0, got {clip}")
    require(is_float(x.dtype) or high == math.inf or high.is_integer(), f"clip {clip} does not fit {x.dtype.name}")
    if leak == 0:
        return builder.emit(defs.Relu() if high == math.inf else defs.Clip(0.0, high), x)
    y = builder.emit(defs.LeakyRelu(leak), x)
    return y if high == math.inf else builder.emit(defs.Clip(high=high), y)


def prelu(builder: Builder, x: Operand, alpha: Operand, *, kernel: str | None = None) -> Value:
    """`x` above zero and `alpha * x` below. `alpha` broadcasts as in NumPy: [C] for NHWC, [C, 1, 1] for NCHW."""
    require_same_dtype(x=x, alpha=alpha)
    fits = broadcast_shape(x=x.shape, alpha=alpha.shape) == x.shape
    require(fits, f"alpha {alpha.shape} must broadcast to the shape of x {x.shape}")
    return builder.emit(defs.PRelu(), x, alpha)


def elu(builder: Builder, x: Operand, *, alpha: float = 1.0, kernel: str | None = None) -> Value:
    """`x` above zero and `alpha * (exp(x) - 1)` below."""
    return builder.emit(defs.Elu(finite("alpha", alpha)), x)


def leaky_relu(builder: Builder, x: Operand, alpha: float = 0.01, *, kernel: str | None = None) -> Value:
    """`x` above zero and `alpha * x` below."""
    return builder.emit(defs.LeakyRelu(finite("alpha", alpha)), x)


def gelu(builder: Builder, x: Operand, *, approximate: bool = False, kernel: str | None = None) -> Value:
    """`x` times the normal distribution function of `x`, or with `approximate` the usual formula with tanh."""
    return builder.emit(defs.Gelu(flag("approximate", approximate)), x)


def quantize_and_dequantize(
    builder: Builder, x: Operand, low: float, high: float, *, levels: int = 256, kernel: str | None = None
) -> Value:
    """Clamp to [low, high], then snap to the nearest of `levels` evenly spaced values in it. A tie goes up."""
    low, high = finite("low", low), finite("high", high)
    scale = (high - low) / (integer("levels", levels, least=2) - 1)
    return in_full_precision(builder, x, lambda wide: compose.quantize_and_dequantize(builder, wide, low, high, scale))


def quantize(builder: Builder, x: Operand, scale: float, zero_point: int, axis: int | None, dtype: DTypeLike) -> Value:
    """Floats as a model's quantized input holds them."""
    op = Quantize(Quantization(scale, zero_point, axis), as_dtype(dtype).name)
    return builder.emit(op, builder.cast(x, np.promote_types(x.dtype, FLOAT32)))


def number(builder: Builder, x: float, dtype: DTypeLike) -> Value:
    """One that a traced function has worked out from free sizes, as an operand."""
    return builder.constant(per_shape(in_dtype)(x, "the size", as_dtype(dtype)))
