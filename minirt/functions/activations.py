"""Activation functions, and fake quantization."""

from __future__ import annotations

import math

from minirt.core.dtypes import is_float
from minirt.functions.arguments import Operand, finite, flag, in_full_precision, integer, real
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype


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


def sigmoid(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`1 / (1 + exp(-x))`."""
    return builder.emit(defs.Sigmoid(), x)


def tanh(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The hyperbolic tangent."""
    return builder.emit(defs.Tanh(), x)


def hard_swish(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return builder.emit(defs.HardSwish(), x)


def leaky_relu(builder: Builder, x: Operand, alpha: float = 0.01, *, kernel: str | None = None) -> Value:
    """`x` above zero and `alpha * x` below."""
    return builder.emit(defs.LeakyRelu(finite("alpha", alpha)), x)


def swish(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """`x * sigmoid(x)`, which PyTorch calls SiLU."""
    return builder.emit(defs.Swish(), x)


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
