"""Arithmetic and comparisons, element by element. Operands broadcast as in NumPy."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from minirt.core.dtypes import FLOAT32, Quantization, as_dtype, is_float
from minirt.core.free_sizes import per_shape
from minirt.functions import numbered
from minirt.functions.arguments import Operand, real
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.opdefs.quantize import Quantize
from minirt.operands import in_dtype


def add(builder: Builder, *tensors: Operand, kernel: str | None = None) -> Value:
    """The sum of any number of tensors, taken from left to right."""
    require(len(tensors) > 0, "there must be at least 1 tensor to add, got 0")
    named = numbered(tensors)
    require_same_dtype(**named)
    broadcast_shape(**{role: term.shape for role, term in named.items()})
    return functools.reduce(lambda total, term: builder.emit(defs.Add(), total, term), tensors)


def sub(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a - b`."""
    return builder.emit(defs.Sub(), a, b)


def mul(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a * b`."""
    return builder.emit(defs.Mul(), a, b)


def div(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a / b`. Integers stay integers: they round towards zero, and may not be divided by zero."""
    return builder.emit(defs.Div(), a, b)


def pow(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a ** b`."""
    return builder.emit(defs.Pow(), a, b)


def maximum(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """The larger of `a` and `b`; NaN if either is."""
    return builder.emit(defs.Maximum(), a, b)


def minimum(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """The smaller of `a` and `b`; NaN if either is."""
    return builder.emit(defs.Minimum(), a, b)


def squared_difference(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`(a - b) ** 2`."""
    return builder.emit(defs.SquaredDifference(), a, b)


def equal(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a == b`, as bool."""
    return builder.emit(defs.Equal(), a, b)


def not_equal(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a != b`, as bool."""
    return builder.emit(defs.NotEqual(), a, b)


def less(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a < b`, as bool."""
    return builder.emit(defs.Less(), a, b)


def less_equal(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a <= b`, as bool."""
    return builder.emit(defs.LessEqual(), a, b)


def greater(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a > b`, as bool."""
    return builder.emit(defs.Greater(), a, b)


def greater_equal(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a >= b`, as bool."""
    return builder.emit(defs.GreaterEqual(), a, b)


def abs(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`|x|`."""
    return builder.emit(defs.Abs(), x)


def neg(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`-x`."""
    return builder.emit(defs.Neg(), x)


def square(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`x * x`."""
    return builder.emit(defs.Square(), x)


def sqrt(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The square root."""
    return builder.emit(defs.Sqrt(), x)


def rsqrt(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`1 / sqrt(x)`."""
    return builder.emit(defs.Rsqrt(), x)


def exp(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`e ** x`."""
    return builder.emit(defs.Exp(), x)


def log(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The natural logarithm."""
    return builder.emit(defs.Log(), x)


def sin(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The sine, of radians."""
    return builder.emit(defs.Sin(), x)


def cos(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The cosine, of radians."""
    return builder.emit(defs.Cos(), x)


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


def quantize(builder: Builder, x: Operand, scale: float, zero_point: int, axis: int | None, dtype: DTypeLike) -> Value:
    """Floats as a model's quantized input holds them."""
    op = Quantize(Quantization(scale, zero_point, axis), as_dtype(dtype).name)
    return builder.emit(op, builder.cast(x, np.promote_types(x.dtype, FLOAT32)))


def number(builder: Builder, x: float, dtype: DTypeLike) -> Value:
    """One that a traced function has worked out from free sizes, as an operand."""
    return builder.constant(per_shape(in_dtype)(x, "the size", as_dtype(dtype)))
