"""Ops that compute each element on its own. Those with several inputs broadcast as NumPy does."""

import math
from typing import Any, ClassVar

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
from minirt.opdefs.base import Op, Order, broadcast_shape, require, require_same_dtype


class Elementwise(Op, abstract=True):
    def in_order(self, order: Order) -> Op:
        return self


class Unary(Elementwise, abstract=True):
    dtypes = FLOATS
    function: ClassVar[Any]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.function(x)


class Binary(Elementwise, abstract=True):
    dtypes = NUMBERS
    function: ClassVar[Any]

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a=a, b=b)
        return TensorType(broadcast_shape(a=a.shape, b=b.shape), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.function(a, b)


class Comparison(Binary, abstract=True):
    dtypes = ALL_TYPES

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(super().infer(a, b).shape, BOOL)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


class Abs(Unary):
    """`|x|`."""

    dtypes, function = NUMBERS, np.abs


class Neg(Unary):
    """`-x`."""

    dtypes, function = NUMBERS, np.negative


class Sign(Unary):
    """-1, 0 or 1."""

    dtypes, function = NUMBERS, np.sign


class Square(Unary):
    """`x * x`."""

    dtypes, function = NUMBERS, np.square


class Ceil(Unary):
    """Round up."""

    function = np.ceil


class Floor(Unary):
    """Round down."""

    function = np.floor


class Round(Unary):
    """Round to the nearest integer, half to even."""

    function = np.rint


class Sin(Unary):
    """The sine."""

    function = np.sin


class Cos(Unary):
    """The cosine."""

    function = np.cos


class Tan(Unary):
    """The tangent."""

    function = np.tan


class Asin(Unary):
    """The inverse sine."""

    function = np.arcsin


class Acos(Unary):
    """The inverse cosine."""

    function = np.arccos


class Atan(Unary):
    """The inverse tangent."""

    function = np.arctan


class Sinh(Unary):
    """The hyperbolic sine."""

    function = np.sinh


class Cosh(Unary):
    """The hyperbolic cosine."""

    function = np.cosh


class Asinh(Unary):
    """The inverse hyperbolic sine."""

    function = np.arcsinh


class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    function = np.arccosh


class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    function = np.arctanh


class Exp(Unary):
    """`e ** x`."""

    function = np.exp


class Log(Unary):
    """The natural logarithm."""

    function = np.log


class Sqrt(Unary):
    """The square root."""

    function = np.sqrt


class Reciprocal(Unary):
    """`1 / x`."""

    function = np.reciprocal


class Tanh(Unary):
    """The hyperbolic tangent."""

    function = np.tanh


class Sigmoid(Unary):
    """`1 / (1 + exp(-x))`."""

    function = staticmethod(sigmoid)


class Erf(Unary):
    """The error function."""

    function = staticmethod(erf)


class Not(Unary):
    """Logical negation."""

    dtypes, function = BOOLEANS, np.logical_not


class Rsqrt(Unary):
    """`1 / sqrt(x)`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(x)


class Softplus(Unary):
    """`log(1 + exp(x))`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, 0)


class Relu(Unary):
    """`max(x, 0)`."""

    dtypes = NUMBERS

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0)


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
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))


class Cast(Unary):
    """Convert to the dtype named `to`. Floats become integers by rounding towards zero."""

    to: str

    dtypes, widens = ALL_TYPES, False

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, as_dtype(self.to))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.astype(as_dtype(self.to))


class Narrowing(Cast, abstract=True):
    """A cast to a 16-bit float that nobody asked for. It only gives a result its type, so it need not round."""


Narrowing.name = Cast.name


class Add(Binary):
    """`a + b`."""

    function = np.add


class Sub(Binary):
    """`a - b`."""

    function = np.subtract


class Mul(Binary):
    """`a * b`."""

    function = np.multiply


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


class Maximum(Binary):
    """The larger of `a` and `b`; NaN if either is."""

    function = np.maximum


class Minimum(Binary):
    """The smaller of `a` and `b`; NaN if either is."""

    function = np.minimum


class SquaredDifference(Binary):
    """`(a - b) ** 2`."""

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.square(a - b)


class PRelu(Binary):
    """`a * b` where `a` is below zero, else `a`."""

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a < 0, a * b, a)


class And(Binary):
    """Logical and."""

    dtypes, function = BOOLEANS, np.logical_and


class Or(Binary):
    """Logical or."""

    dtypes, function = BOOLEANS, np.logical_or


class Equal(Comparison):
    """`a == b`."""

    function = np.equal


class NotEqual(Comparison):
    """`a != b`."""

    function = np.not_equal


class Less(Comparison):
    """`a < b`."""

    function = np.less


class LessEqual(Comparison):
    """`a <= b`."""

    function = np.less_equal


class Greater(Comparison):
    """`a > b`."""

    function = np.greater


class GreaterEqual(Comparison):
    """`a >= b`."""

    function = np.greater_equal


class BitwiseAnd(Binary):
    """`a & b`."""

    dtypes, function = INTEGERS, np.bitwise_and


class BitwiseOr(Binary):
    """`a | b`."""

    dtypes, function = INTEGERS, np.bitwise_or


class BitwiseXor(Binary):
    """`a ^ b`."""

    dtypes, function = INTEGERS, np.bitwise_xor


class ShiftLeft(Binary):
    """`a << b`. A shift by the whole width or more gives 0."""

    dtypes, function = INTEGERS, np.left_shift


class ShiftRight(Binary):
    """`a >> b`, which keeps the sign."""

    dtypes, function = INTEGERS, np.right_shift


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
