"""Arithmetic and comparisons, element by element. Operands broadcast as in NumPy."""

from __future__ import annotations

import functools
import math
from typing import Any

from numpy.typing import DTypeLike

from minirt.core.dtypes import as_dtype, is_float
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.ops.apply import apply
from minirt.ops.arguments import real
from minirt.ops.building import emitting
from minirt.ops.operands import Operand, numbered
from minirt.tensor import Tensor


def add(*tensors: Operand, kernel: str | None = None) -> Tensor:
    """The sum of any number of tensors, taken from left to right."""
    return apply("add", build_add, (), numbered(tensors), kernel)


def build_add(builder: Builder, *terms: Value) -> Value:
    require(len(terms) > 0, "there must be at least 1 tensor to add, got 0")
    named = numbered(terms)
    require_same_dtype(**named)
    broadcast_shape(**{role: term.shape for role, term in named.items()})
    return functools.reduce(lambda total, term: builder.emit(defs.Add(), total, term), terms)


def sub(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a - b`."""
    return apply("sub", emitting(defs.Sub), (), {"a": a, "b": b}, kernel)


def mul(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a * b`."""
    return apply("mul", emitting(defs.Mul), (), {"a": a, "b": b}, kernel)


def div(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a / b`. Integers stay integers: they round towards zero, and may not be divided by zero."""
    return apply("div", emitting(defs.Div), (), {"a": a, "b": b}, kernel)


def pow(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a ** b`."""
    return apply("pow", emitting(defs.Pow), (), {"a": a, "b": b}, kernel)


def maximum(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """The larger of `a` and `b`; NaN if either is."""
    return apply("maximum", emitting(defs.Maximum), (), {"a": a, "b": b}, kernel)


def minimum(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """The smaller of `a` and `b`; NaN if either is."""
    return apply("minimum", emitting(defs.Minimum), (), {"a": a, "b": b}, kernel)


def squared_difference(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`(a - b) ** 2`."""
    return apply("squared_difference", emitting(defs.SquaredDifference), (), {"a": a, "b": b}, kernel)


def equal(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a == b`, as bool."""
    return apply("equal", emitting(defs.Equal), (), {"a": a, "b": b}, kernel)


def not_equal(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a != b`, as bool."""
    return apply("not_equal", emitting(defs.NotEqual), (), {"a": a, "b": b}, kernel)


def less(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a < b`, as bool."""
    return apply("less", emitting(defs.Less), (), {"a": a, "b": b}, kernel)


def less_equal(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a <= b`, as bool."""
    return apply("less_equal", emitting(defs.LessEqual), (), {"a": a, "b": b}, kernel)


def greater(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a > b`, as bool."""
    return apply("greater", emitting(defs.Greater), (), {"a": a, "b": b}, kernel)


def greater_equal(a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a >= b`, as bool."""
    return apply("greater_equal", emitting(defs.GreaterEqual), (), {"a": a, "b": b}, kernel)


def abs(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`|x|`."""
    return apply("abs", emitting(defs.Abs), (), {"x": x}, kernel)


def neg(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`-x`."""
    return apply("neg", emitting(defs.Neg), (), {"x": x}, kernel)


def square(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`x * x`."""
    return apply("square", emitting(defs.Square), (), {"x": x}, kernel)


def sqrt(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The square root."""
    return apply("sqrt", emitting(defs.Sqrt), (), {"x": x}, kernel)


def rsqrt(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return apply("rsqrt", emitting(defs.Rsqrt), (), {"x": x}, kernel)


def exp(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`e ** x`."""
    return apply("exp", emitting(defs.Exp), (), {"x": x}, kernel)


def log(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The natural logarithm."""
    return apply("log", emitting(defs.Log), (), {"x": x}, kernel)


def sin(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The sine, of radians."""
    return apply("sin", emitting(defs.Sin), (), {"x": x}, kernel)


def cos(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The cosine, of radians."""
    return apply("cos", emitting(defs.Cos), (), {"x": x}, kernel)


def cast(x: Operand, dtype: DTypeLike, *, kernel: str | None = None) -> Tensor:
    """Convert to another dtype. Floats become integers by rounding towards zero, and must fit them."""
    return apply("cast", build_cast, (dtype,), {"x": x}, kernel)


def build_cast(builder: Builder, dtype: Any, x: Value) -> Value:
    return builder.cast(x, as_dtype(dtype))


def where(condition: Operand, a: Operand, b: Operand, *, kernel: str | None = None) -> Tensor:
    """`a` where the bool `condition` holds, and `b` elsewhere."""
    return apply("where", emitting(defs.Where), (), {"condition": condition, "a": a, "b": b}, kernel)


def clip(x: Operand, low: float | None = None, high: float | None = None, *, kernel: str | None = None) -> Tensor:
    """`minimum(maximum(x, low), high)`. None leaves that side open."""
    return apply("clip", build_clip, (low, high), {"x": x}, kernel)


def build_clip(builder: Builder, low: Any, high: Any, x: Value) -> Value:
    bounds = -math.inf if low is None else real("low", low), math.inf if high is None else real("high", high)
    fits = is_float(x.dtype) or all(math.isinf(bound) or bound.is_integer() for bound in bounds)
    require(fits, f"the bounds {low} and {high} do not fit {x.dtype.name}")
    return builder.emit(defs.Clip(*bounds), x)
