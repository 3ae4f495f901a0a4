"""Activation functions, and fake quantization."""

from __future__ import annotations

import math
from typing import Any

from minirt.core.dtypes import is_float
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.ops.apply import apply
from minirt.ops.arguments import finite, flag, integer, real
from minirt.ops.building import emitting, in_full_precision
from minirt.ops.operands import Operand
from minirt.tensor import Tensor


def relu(x: Operand, *, leak: float = 0.0, clip: float | None = None, kernel: str | None = None) -> Tensor:
    """`x` above zero and `leak * x` below, and then at most `clip`. ReLU6 is `clip=6`."""
    return apply("relu", build_relu, (leak, clip), {"x": x}, kernel)


def build_relu(builder: Builder, leak: Any, clip: Any, x: Value) -> Value:
    leak, high = finite("leak", leak), math.inf if clip is None else real("clip", clip)
    require(high >= 0, f"clip must be at least 0, got {clip}")
    require(is_float(x.dtype) or high == math.inf or high.is_integer(), f"clip {clip} does not fit {x.dtype.name}")
    if leak == 0:
        return builder.emit(defs.Relu() if high == math.inf else defs.Clip(0.0, high), x)
    y = builder.emit(defs.LeakyRelu(leak), x)
    return y if high == math.inf else builder.emit(defs.Clip(high=high), y)


def prelu(x: Operand, alpha: Operand, *, kernel: str | None = None) -> Tensor:
    """`x` above zero and `alpha * x` below. `alpha` broadcasts as in NumPy: [C] for NHWC, [C, 1, 1] for NCHW."""
    return apply("prelu", build_prelu, (), {"x": x, "alpha": alpha}, kernel)


def build_prelu(builder: Builder, x: Value, alpha: Value) -> Value:
    require_same_dtype(x=x, alpha=alpha)
    fits = broadcast_shape(x=x.shape, alpha=alpha.shape) == x.shape
    require(fits, f"alpha {alpha.shape} must broadcast to the shape of x {x.shape}")
    return builder.emit(defs.PRelu(), x, alpha)


def elu(x: Operand, *, alpha: float = 1.0, kernel: str | None = None) -> Tensor:
    """`x` above zero and `alpha * (exp(x) - 1)` below."""
    return apply("elu", build_elu, (alpha,), {"x": x}, kernel)


def build_elu(builder: Builder, alpha: Any, x: Value) -> Value:
    return builder.emit(defs.Elu(finite("alpha", alpha)), x)


def sigmoid(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", emitting(defs.Sigmoid), (), {"x": x}, kernel)


def tanh(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return apply("tanh", emitting(defs.Tanh), (), {"x": x}, kernel)


def hard_swish(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return apply("hard_swish", emitting(defs.HardSwish), (), {"x": x}, kernel)


def leaky_relu(x: Operand, alpha: float = 0.01, *, kernel: str | None = None) -> Tensor:
    """`x` above zero and `alpha * x` below."""
    return apply("leaky_relu", build_leaky_relu, (alpha,), {"x": x}, kernel)


def build_leaky_relu(builder: Builder, alpha: Any, x: Value) -> Value:
    return builder.emit(defs.LeakyRelu(finite("alpha", alpha)), x)


def swish(x: Operand, *, kernel: str | None = None) -> Tensor:
    """`x * sigmoid(x)`, which PyTorch calls SiLU."""
    return apply("swish", emitting(defs.Swish), (), {"x": x}, kernel)


def gelu(x: Operand, *, approximate: bool = False, kernel: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`, or with `approximate` the usual formula with tanh."""
    return apply("gelu", build_gelu, (approximate,), {"x": x}, kernel)


def build_gelu(builder: Builder, approximate: Any, x: Value) -> Value:
    return builder.emit(defs.Gelu(flag("approximate", approximate)), x)


def quantize_and_dequantize(
    x: Operand, low: float, high: float, *, levels: int = 256, kernel: str | None = None
) -> Tensor:
    """Clamp to [low, high], then snap to the nearest of `levels` evenly spaced values in it. A tie goes up."""
    return apply("quantize_and_dequantize", build_snap, (low, high, levels), {"x": x}, kernel)


def build_snap(builder: Builder, low: Any, high: Any, levels: Any, x: Value) -> Value:
    low, high = finite("low", low), finite("high", high)
    scale = (high - low) / (integer("levels", levels, least=2) - 1)
    return in_full_precision(builder, x, lambda wide: compose.quantize_and_dequantize(builder, wide, low, high, scale))
