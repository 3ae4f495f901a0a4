"""Normalisations, composed of reductions and elementwise ops. Statistics are taken in at least float32."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from minirt.core.dtypes import FLOAT32
from minirt.core.errors import UnsupportedError
from minirt.formats.common import along_axis, spatial_axes, widened, with_scalar
from minirt.formats.converter import Converter, Group, Ints, Strings, Values, named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import broadcast_shape, normal_axis, require, require_floats, require_shape
from minirt.opdefs.elementwise import Abs, Add, Div, Equal, Mul, Pow, Rsqrt, Sqrt, Square, Sub, Where
from minirt.opdefs.pool import AvgPool
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceSum


class Statistics(Group):
    epsilon: float = 1e-5
    stash_type: np.dtype = FLOAT32


def working_copy(builder: Builder, x: Value, stash_type: np.dtype = FLOAT32) -> Value:
    """`x` in the type that its statistics are taken in."""
    require_floats("x", x)
    return builder.cast(x, stash_type) if stash_type == np.float64 else widened(builder, x)


def moments(builder: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the variance. Centring first keeps a large mean from swamping the variance."""
    mean = builder.reduce(ReduceMean, x, axes, keep_axes=True)
    centered = builder.emit(Sub(), x, mean)
    return mean, centered, builder.reduce(ReduceMean, builder.emit(Square(), centered), axes, keep_axes=True)


def inverse_deviation(builder: Builder, variance: Value, epsilon: float) -> Value:
    return builder.emit(Rsqrt(), with_scalar(builder, Add(), variance, epsilon))


def per_channel(builder: Builder, name: str, vector: Value, x: Value) -> Value:
    require_shape(name, vector, x.shape[1:2])
    return along_axis(builder, builder.cast(vector, x.dtype), 1, x.ndim)


def factor_and_shift(
    builder: Builder, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> tuple[Value, Value]:
    """Constants take the same steps in NumPy, since five nodes for each layer would be much of the time to load."""
    if scale.constant is None or bias.constant is None or mean.constant is None or variance.constant is None:
        factor = builder.emit(Mul(), scale, inverse_deviation(builder, variance, epsilon))
        return factor, builder.emit(Sub(), bias, builder.emit(Mul(), mean, factor))
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance.constant + np.array(epsilon, scale.dtype), dtype=np.float64)
        factors = scale.constant * (1 / deviation).astype(scale.dtype)
        return builder.constant(factors), builder.constant(bias.constant - mean.constant * factors)


def batch_normalization(
    builder: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    outputs: Strings,
    epsilon: float = 1e-5,
    is_test: Literal[1] = 1,
    momentum: float = 0.9,  # only training uses it
    spatial: bool = True,
    training_mode: Literal[0] = 0,
) -> Value:
    """`x * factor + shift`, which a convolution before it can absorb. Without `spatial`, each cell has its own."""
    if any(outputs[1:]):
        raise UnsupportedError("the outputs of training mode are not supported; export the model for inference")
    require_floats("x", x)
    require(x.ndim >= 1, "x needs a batch axis, got a scalar")
    shape = (x.shape[1:2] if spatial or scale.ndim == 1 else x.shape[1:]) or (1,)
    parameters = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    for name, parameter in parameters.items():
        require_shape(name, parameter, shape)
    y = widened(builder, x)
    scale, bias, mean, variance = (builder.cast(parameter, y.dtype) for parameter in parameters.values())
    factor, shift = factor_and_shift(builder, scale, bias, mean, variance, epsilon)
    for op, operand in ((Mul(), factor), (Add(), shift)):
        y = builder.emit(op, y, along_axis(builder, operand, min(1, x.ndim - 1), x.ndim))
    return builder.cast(y, x.dtype)


def instance_normalization(builder: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _, centered, variance = moments(builder, working_copy(builder, x), spatial_axes(x))
    deviations = inverse_deviation(builder, variance, epsilon)
    y = builder.emit(Mul(), centered, builder.emit(Mul(), deviations, per_channel(builder, "scale", scale, centered)))
    return builder.cast(builder.emit(Add(), y, per_channel(builder, "bias", bias, y)), x.dtype)


def grouped(builder: Builder, x: Value, groups: int) -> Value:
    """As [batch, groups, the elements of a group]."""
    spatial_axes(x)
    require(groups >= 1 and x.shape[1] % groups == 0, f"num_groups ({groups}) must divide the channels of {x.shape}")
    return builder.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))


def group_normalization(
    builder: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, how: Statistics
) -> Value:
    groups = grouped(builder, working_copy(builder, x, how.stash_type), num_groups)
    _, centered, variance = moments(builder, groups, [2])
    y = builder.reshape(builder.emit(Mul(), centered, inverse_deviation(builder, variance, how.epsilon)), x.shape)
    y = builder.emit(Mul(), y, per_channel(builder, "scale", scale, y))
    return builder.cast(builder.emit(Add(), y, per_channel(builder, "bias", bias, y)), x.dtype)


def group_normalization_per_group(
    builder: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Before opset 21, the scale and the bias had an entry for each group and not for each channel."""
    y = instance_normalization(builder, grouped(builder, x, num_groups), scale, bias, epsilon=epsilon)
    return builder.reshape(y, x.shape)


def layer_normalization(
    builder: Builder, x: Value, scale: Value, bias: Value | None, *, axis: int = -1, how: Statistics
) -> Values:
    axes = range(normal_axis(axis, x.ndim), x.ndim)
    mean, centered, variance = moments(builder, working_copy(builder, x, how.stash_type), axes)
    deviations = inverse_deviation(builder, variance, how.epsilon)
    y = builder.emit(Mul(), centered, deviations)
    for op, name, operand in ((Mul(), "scale", scale), (Add(), "bias", bias)):
        if operand is not None:
            fits = broadcast_shape(**{"x": x.shape, name: operand.shape}) == x.shape
            require(fits, f"{name} {operand.shape} is larger than x {x.shape}")
            y = builder.emit(op, y, builder.cast(operand, y.dtype))
    return builder.cast(y, x.dtype), builder.cast(mean, how.stash_type), builder.cast(deviations, how.stash_type)


def mean_variance_normalization(builder: Builder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    _, centered, variance = moments(builder, working_copy(builder, x), axes or range(x.ndim))
    deviation = with_scalar(builder, Add(), builder.emit(Sqrt(), variance), epsilon)
    return builder.cast(builder.emit(Div(), centered, deviation), x.dtype)


def divide_unless_zero(builder: Builder, x: Value, divisor: Value) -> Value:
    is_zero = with_scalar(builder, Equal(), divisor, 0)
    return builder.emit(Div(), x, builder.emit(Where(), is_zero, builder.constant(1, x.dtype), divisor))


def lp_normalization(builder: Builder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    """A line of zeros stays so. Dividing by the largest element first keeps the squares in range."""
    y = working_copy(builder, x)
    y = divide_unless_zero(builder, y, builder.reduce(ReduceMax, builder.emit(Abs(), y), [axis], keep_axes=True))
    total = builder.reduce(ReduceSum, builder.emit(Abs() if p == 1 else Square(), y), [axis], keep_axes=True)
    return builder.cast(divide_unless_zero(builder, y, total if p == 1 else builder.emit(Sqrt(), total)), x.dtype)


def local_response_normalization(
    builder: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """The mean square of neighbouring channels is a 1-D average pool that takes the channels for its spatial axis."""
    spatial_axes(x)
    y = working_copy(builder, x)
    squares = builder.reshape(builder.emit(Square(), y), (*x.shape[:2], math.prod(x.shape[2:])))
    pool = AvgPool((size,), (1,), (1,), (((size - 1) // 2, size // 2),), count_padding=True)
    divisor = builder.reshape(builder.emit(pool, squares), x.shape)
    for op, scalar in ((Mul(), alpha), (Add(), bias), (Pow(), beta)):
        divisor = with_scalar(builder, op, divisor, scalar)
    return builder.cast(builder.emit(Div(), y, divisor), x.dtype)


def rms_normalization(builder: Builder, x: Value, scale: Value, *, axis: int = -1, how: Statistics) -> Value:
    wide = working_copy(builder, x)
    power = builder.reduce(ReduceMean, builder.emit(Square(), wide), range(normal_axis(axis, x.ndim), x.ndim), True)
    y = builder.emit(Div(), wide, builder.emit(Sqrt(), with_scalar(builder, Add(), power, how.epsilon)))
    return builder.emit(Mul(), builder.cast(y, scale.dtype), scale)


TABLE = (
    *named(batch_normalization, instance_normalization, layer_normalization),
    *named(lp_normalization, mean_variance_normalization),
    Converter("RMSNormalization", rms_normalization),
    Converter("GroupNormalization", group_normalization_per_group),
    Converter("GroupNormalization", group_normalization, since=21),
    Converter("LRN", local_response_normalization),
)
