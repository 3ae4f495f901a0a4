"""Ops that compute each element on its own. Those with several inputs broadcast as NumPy does."""

import math
from typing import ClassVar

import numpy as np

from minirt.core.dtypes import (
    ALL_TYPES,
    BOOL,
    BOOLEANS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    TensorType,
    as_dtype,
    highest,
    is_float,
    lowest,
)
from minirt.core.errors import DTypeError
from minirt.opdefs.base import Formula, Kind, Op, Order, broadcast_shape, require, require_same_dtype


class Elementwise(Op, abstract=True):
    function: ClassVar[Formula]

    def in_order(self, order: Order) -> Op:
        return self


class Unary(Elementwise, abstract=True):
    dtypes = FLOATS

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return type(self).function(x)


class Binary(Elementwise, abstract=True):
    dtypes = NUMBERS

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a=a, b=b)
        return TensorType(broadcast_shape(a=a.shape, b=b.shape), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return type(self).function(a, b)


class Comparison(Binary, abstract=True):
    dtypes = ALL_TYPES

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(super().infer(a, b).shape, BOOL)


def define(base: type[Kind], name: str, function: Formula, doc: str, dtypes: tuple[str, ...] = ()) -> type[Kind]:
    """The class of an op that has no attributes, and so is nothing but its function."""
    members = {"function": function, "dtypes": dtypes or base.dtypes, "__doc__": doc, "__module__": __name__}
    return type(name, (base,), members)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


Abs = define(Unary, "Abs", np.abs, "`|x|`.", NUMBERS)
Neg = define(Unary, "Neg", np.negative, "`-x`.", NUMBERS)
Sign = define(Unary, "Sign", np.sign, "-1, 0 or 1.", NUMBERS)
Square = define(Unary, "Square", np.square, "`x * x`.", NUMBERS)
Relu = define(Unary, "Relu", lambda x: np.maximum(x, 0), "`max(x, 0)`.", NUMBERS)
Ceil = define(Unary, "Ceil", np.ceil, "Round up.")
Floor = define(Unary, "Floor", np.floor, "Round down.")
Round = define(Unary, "Round", np.rint, "Round to the nearest integer, half to even.")
Exp = define(Unary, "Exp", np.exp, "`e ** x`.")
Log = define(Unary, "Log", np.log, "The natural logarithm.")
Sqrt = define(Unary, "Sqrt", np.sqrt, "The square root.")
Rsqrt = define(Unary, "Rsqrt", lambda x: 1 / np.sqrt(x), "`1 / sqrt(x)`.")
Reciprocal = define(Unary, "Reciprocal", np.reciprocal, "`1 / x`.")
Sigmoid = define(Unary, "Sigmoid", sigmoid, "`1 / (1 + exp(-x))`.")
Softplus = define(Unary, "Softplus", lambda x: np.logaddexp(x, 0), "`log(1 + exp(x))`.")
Erf = define(Unary, "Erf", erf, "The error function.")

Sin = define(Unary, "Sin", np.sin, "The sine.")
Cos = define(Unary, "Cos", np.cos, "The cosine.")
Tan = define(Unary, "Tan", np.tan, "The tangent.")
Asin = define(Unary, "Asin", np.arcsin, "The inverse sine.")
Acos = define(Unary, "Acos", np.arccos, "The inverse cosine.")
Atan = define(Unary, "Atan", np.arctan, "The inverse tangent.")
Atan2 = define(Binary, "Atan2", np.arctan2, "The angle of the point (b, a).", FLOATS)
Sinh = define(Unary, "Sinh", np.sinh, "The hyperbolic sine.")
Cosh = define(Unary, "Cosh", np.cosh, "The hyperbolic cosine.")
Tanh = define(Unary, "Tanh", np.tanh, "The hyperbolic tangent.")
Asinh = define(Unary, "Asinh", np.arcsinh, "The inverse hyperbolic sine.")
Acosh = define(Unary, "Acosh", np.arccosh, "The inverse hyperbolic cosine.")
Atanh = define(Unary, "Atanh", np.arctanh, "The inverse hyperbolic tangent.")

Add = define(Binary, "Add", np.add, "`a + b`.")
Sub = define(Binary, "Sub", np.subtract, "`a - b`.")
Mul = define(Binary, "Mul", np.multiply, "`a * b`.")
Maximum = define(Binary, "Maximum", np.maximum, "The larger of `a` and `b`; NaN if either is.")
Minimum = define(Binary, "Minimum", np.minimum, "The smaller of `a` and `b`; NaN if either is.")
SquaredDifference = define(Binary, "SquaredDifference", lambda a, b: np.square(a - b), "`(a - b) ** 2`.")
PRelu = define(Binary, "PRelu", lambda a, b: np.where(a < 0, a * b, a), "`a * b` where `a` is below zero, else `a`.")

Equal = define(Comparison, "Equal", np.equal, "`a == b`.")
NotEqual = define(Comparison, "NotEqual", np.not_equal, "`a != b`.")
Less = define(Comparison, "Less", np.less, "`a < b`.")
LessEqual = define(Comparison, "LessEqual", np.less_equal, "`a <= b`.")
Greater = define(Comparison, "Greater", np.greater, "`a > b`.")
GreaterEqual = define(Comparison, "GreaterEqual", np.greater_equal, "`a >= b`.")

Not = define(Unary, "Not", np.logical_not, "Logical negation.", BOOLEANS)
And = define(Binary, "And", np.logical_and, "Logical and.", BOOLEANS)
Or = define(Binary, "Or", np.logical_or, "Logical or.", BOOLEANS)
BitwiseAnd = define(Binary, "BitwiseAnd", np.bitwise_and, "`a & b`.", INTEGERS)
BitwiseOr = define(Binary, "BitwiseOr", np.bitwise_or, "`a | b`.", INTEGERS)
BitwiseXor = define(Binary, "BitwiseXor", np.bitwise_xor, "`a ^ b`.", INTEGERS)
ShiftLeft = define(
    Binary, "ShiftLeft", np.left_shift, "`a << b`. A shift by the whole width or more gives 0.", INTEGERS
)
ShiftRight = define(Binary, "ShiftRight", np.right_shift, "`a >> b`, which keeps the sign.", INTEGERS)


class Clip(Unary):
    """`min(max(x, low), high)`."""

    low: float = -math.inf
    high: float = math.inf

    dtypes = NUMBERS

    def infer(self, x: TensorType) -> TensorType:
        require(self.low == self.low and self.high == self.high, f"bounds must not be NaN: {self.low}, {self.high}")
        return super().infer(x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        low, high = (min(max(bound, lowest(x.dtype)), highest(x.dtype)) for bound in (self.low, self.high))
        return np.minimum(np.maximum(x, np.array(low, x.dtype)), np.array(high, x.dtype))


class LeakyRelu(Unary):
    """`alpha * x` below zero, else `x`."""

    alpha: float = 0.01

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, self.alpha * x, x)


class Elu(Unary):
    """`alpha * (exp(x) - 1)` below zero, else `x`."""

    alpha: float = 1.0

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


class HardSigmoid(Unary):
    """`clip(alpha * x + beta, 0, 1)`."""

    alpha: float = 0.2
    beta: float = 0.5

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self.alpha * x + self.beta, 0, 1)


class HardSwish(Unary):
    """`x * clip(alpha * x + beta, 0, 1)`."""

    alpha: float = 1 / 6
    beta: float = 0.5

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(self.alpha * x + self.beta, 0, 1)


class Swish(Unary):
    """`x * sigmoid(alpha * x)`, also known as SiLU."""

    alpha: float = 1.0

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x * sigmoid(self.alpha * x)


class Gelu(Unary):
    """`x` times the normal distribution function of `x`, or times its tanh approximation."""

    approximate: bool = False

    def reference(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))  # as its paper fits it
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))


class Cast(Unary):
    """Convert to the dtype named `to`. Floats become integers by rounding towards zero."""

    to: str

    dtypes = ALL_TYPES
    widens = False

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, as_dtype(self.to))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.astype(as_dtype(self.to))


class Narrowing(Cast, abstract=True):
    """A cast to a 16-bit float that nobody asked for. It only gives a result its type, so it need not round."""


Narrowing.name = Cast.name


class Div(Binary):
    """`a / b`. Integers round towards zero, and may not be divided by zero."""

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if is_float(a.dtype):
            return a / b
        require(bool(b.all()), "integer division by zero")
        return (a - np.fmod(a, b)) // b


class Mod(Binary):
    """The remainder of `a / b`, with the sign of `b`; with `fmod`, of `a`."""

    fmod: bool = False

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        require(is_float(a.dtype) or bool(b.all()), "integer division by zero")
        return np.fmod(a, b) if self.fmod else np.mod(a, b)


class Pow(Binary):
    """`a ** b`. For integers a negative power rounds towards zero."""

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if is_float(a.dtype):
            return a**b
        return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b % 2, b))


class Where(Elementwise):
    """`a` where `condition` holds, else `b`."""

    widens = False

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        if condition.dtype != BOOL:
            raise DTypeError(f"condition must be bool, got {condition.dtype.name}")
        require_same_dtype(a=a, b=b)
        return TensorType(broadcast_shape(condition=condition.shape, a=a.shape, b=b.shape), a.dtype)

    def reference(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)
