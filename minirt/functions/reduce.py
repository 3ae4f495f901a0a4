"""Reductions, global pooling, and normalisation along an axis."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from minirt.core.dtypes import as_dtype
from minirt.functions.arguments import Operand, Sizes, axis_of, finite, flag, in_full_precision, integer, integers
from minirt.functions.layouts import ImageLayout
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import inverse_order, require, require_same_dtype, require_shape
from minirt.opdefs.elementwise import Add, Mul, Rsqrt, Sub
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Reduction, Softmax
from minirt.opdefs.search import ArgMax, TopK
from minirt.operands import in_dtype


def reduced(builder: Builder, kind: type[Reduction], x: Value, axis: Sizes | None, keepdims: bool) -> Value:
    axes = range(x.ndim) if axis is None else [axis_of("axis", entry, x.shape) for entry in integers("axis", axis)]
    return builder.reduce(kind, x, axes, flag("keepdims", keepdims))


def mean(
    builder: Builder,
    x: Operand,
    axis: Sizes | None = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    kernel: str | None = None,
) -> Value:
    """The mean over an axis, several, or with None all. Without a `dtype`, integers stay so, and round towards zero."""
    return reduced(builder, ReduceMean, x if dtype is None else builder.cast(x, as_dtype(dtype)), axis, keepdims)


def reduce_sum(
    builder: Builder,
    x: Operand,
    axis: Sizes | None = None,
    *,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    kernel: str | None = None,
) -> Value:
    """The sum over an axis, several, or with None all. Integers wrap around, unless a wider `dtype` holds it."""
    return reduced(builder, ReduceSum, x if dtype is None else builder.cast(x, as_dtype(dtype)), axis, keepdims)


def reduce_prod(
    builder: Builder, x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None
) -> Value:
    """The product over an axis, several, or with None all."""
    return reduced(builder, ReduceProd, x, axis, keepdims)


def reduce_max(
    builder: Builder, x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None
) -> Value:
    """The maximum over an axis, several, or with None all. That of no elements is the lowest value of the dtype."""
    return reduced(builder, ReduceMax, x, axis, keepdims)


def reduce_min(
    builder: Builder, x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None
) -> Value:
    """The minimum over an axis, several, or with None all. That of no elements is the highest value of the dtype."""
    return reduced(builder, ReduceMin, x, axis, keepdims)


def argmax(
    builder: Builder, x: Operand, axis: int | None = None, *, keepdims: bool = False, kernel: str | None = None
) -> Value:
    """The int64 index of the first maximum along an axis, or with None in the flattened tensor."""
    lines, along = (builder.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of("axis", axis, x.shape))
    y = builder.emit(ArgMax(along), lines)
    if flag("keepdims", keepdims):
        return builder.reshape(y, (1,) * x.ndim) if axis is None else y
    return builder.reshape(y, y.shape[:along] + y.shape[along + 1 :])


def top_k(
    builder: Builder, x: Operand, k: int, axis: int = -1, *, largest: bool = True, kernel: str | None = None
) -> tuple[Value, ...]:
    """The `k` largest elements along an axis, or the smallest, best first; and their int64 indices."""
    op = TopK(axis_of("axis", axis, x.shape), integer("k", k, least=0), flag("largest", largest))
    return tuple(builder.emit_all(op, x))


def global_avg_pool(
    builder: Builder, x: Operand, *, keepdims: bool = False, layout: str | None = None, kernel: str | None = None
) -> Value:
    """The mean of each channel over all pixels: [batch, channels], unless `keepdims`. Layouts are as in `max_pool`."""
    spatial_axes = ImageLayout(builder, layout, x.shape).order[1:-1]
    return builder.reduce(ReduceMean, x, spatial_axes, flag("keepdims", keepdims))


def global_max_pool(
    builder: Builder, x: Operand, *, keepdims: bool = False, layout: str | None = None, kernel: str | None = None
) -> Value:
    """The maximum of each channel over all pixels, with the conventions of `global_avg_pool`."""
    spatial_axes = ImageLayout(builder, layout, x.shape).order[1:-1]
    return builder.reduce(ReduceMax, x, spatial_axes, flag("keepdims", keepdims))


def softmax(builder: Builder, x: Operand, axis: int = -1, *, kernel: str | None = None) -> Value:
    """`exp(x) / sum(exp(x))` along an axis, without overflow."""
    return builder.emit(Softmax(axis_of("axis", axis, x.shape)), x)


def mean_stddev_normalization(
    builder: Builder, x: Operand, axis: int = -1, *, epsilon: float = 1e-8, kernel: str | None = None
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon)` along an axis, by default over each position's channels."""
    axis, epsilon = axis_of("axis", axis, x.shape), finite("epsilon", epsilon)
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    lines = builder.transpose(x, order)
    y = in_full_precision(builder, lines, lambda wide: compose.mean_stddev_normalization(builder, wide, epsilon))
    return builder.transpose(y, inverse_order(order))


def batch_norm(
    builder: Builder,
    x: Operand,
    mean: Operand,
    variance: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
    layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, each with an entry for each channel."""
    axis = x.ndim - 1 if layout is None else ImageLayout(builder, layout, x.shape).order[-1]
    require(x.ndim > 0, "x needs an axis of channels, got a scalar")

    def per_channel(name: str, vector: Value, dtype: np.dtype) -> Value:
        require_same_dtype(x=x, **{name: vector})
        require_shape(name, vector, (x.shape[axis],))
        return builder.reshape(builder.cast(vector, dtype), (x.shape[axis], *[1] * (x.ndim - 1 - axis)))

    def steps(y: Value) -> Value:
        least = builder.constant(in_dtype(finite("epsilon", epsilon), "epsilon", y.dtype))
        factor = builder.emit(Rsqrt(), builder.emit(Add(), per_channel("variance", variance, y.dtype), least))
        y = builder.emit(Mul(), builder.emit(Sub(), y, per_channel("mean", mean, y.dtype)), factor)
        y = y if scale is None else builder.emit(Mul(), y, per_channel("scale", scale, y.dtype))
        return y if bias is None else builder.emit(Add(), y, per_channel("bias", bias, y.dtype))

    return in_full_precision(builder, x, steps)
