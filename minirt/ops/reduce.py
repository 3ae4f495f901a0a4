"""Reductions, global pooling, and normalisation along an axis."""

from __future__ import annotations

from typing import Any

from minirt.core.dtypes import as_dtype
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import inverse_order, require
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Reduction, Softmax
from minirt.opdefs.search import ArgMax
from minirt.ops.apply import apply
from minirt.ops.arguments import Sizes, axis_of, finite, flag, integers
from minirt.ops.building import in_full_precision
from minirt.ops.layouts import ImageLayout
from minirt.ops.operands import Operand
from minirt.tensor import Tensor

REDUCTIONS: dict[str, type[Reduction]] = {
    "mean": ReduceMean,
    "sum": ReduceSum,
    "prod": ReduceProd,
    "max": ReduceMax,
    "min": ReduceMin,
}


def mean(
    x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, dtype: Any = None, kernel: str | None = None
) -> Tensor:
    """The mean over an axis, several, or with None all. Without a `dtype`, integers stay so, and round towards zero."""
    return apply("mean", build_sum, (dtype, "mean", axis, keepdims), {"x": x}, kernel)


def reduce_sum(
    x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, dtype: Any = None, kernel: str | None = None
) -> Tensor:
    """The sum over an axis, several, or with None all. Integers wrap around, unless a wider `dtype` holds it."""
    return apply("reduce_sum", build_sum, (dtype, "sum", axis, keepdims), {"x": x}, kernel)


def reduce_prod(x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None) -> Tensor:
    """The product over an axis, several, or with None all."""
    return apply("reduce_prod", build_reduction, ("prod", axis, keepdims), {"x": x}, kernel)


def reduce_max(x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None) -> Tensor:
    """The maximum over an axis, several, or with None all. That of no elements is the lowest value of the dtype."""
    return apply("reduce_max", build_reduction, ("max", axis, keepdims), {"x": x}, kernel)


def reduce_min(x: Operand, axis: Sizes | None = None, *, keepdims: bool = False, kernel: str | None = None) -> Tensor:
    """The minimum over an axis, several, or with None all. That of no elements is the highest value of the dtype."""
    return apply("reduce_min", build_reduction, ("min", axis, keepdims), {"x": x}, kernel)


def build_reduction(builder: Builder, kind: str, axis: Any, keepdims: Any, x: Value) -> Value:
    axes = range(x.ndim) if axis is None else [axis_of("axis", entry, x.shape) for entry in integers("axis", axis)]
    require(len(set(axes)) == len(axes), f"axis {axis} names one axis of shape {x.shape} twice")
    return builder.reduce(REDUCTIONS[kind], x, axes, flag("keepdims", keepdims))


def build_sum(builder: Builder, dtype: Any, kind: str, axis: Any, keepdims: Any, x: Value) -> Value:
    return build_reduction(builder, kind, axis, keepdims, x if dtype is None else builder.cast(x, as_dtype(dtype)))


def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False, kernel: str | None = None) -> Tensor:
    """The int64 index of the first maximum along an axis, or with None in the flattened tensor."""
    return apply("argmax", build_argmax, (axis, keepdims), {"x": x}, kernel)


def build_argmax(builder: Builder, axis: Any, keepdims: Any, x: Value) -> Value:
    lines, along = (builder.reshape(x, (x.size,)), 0) if axis is None else (x, axis_of("axis", axis, x.shape))
    y = builder.emit(ArgMax(along), lines)
    if flag("keepdims", keepdims):
        return builder.reshape(y, (1,) * x.ndim) if axis is None else y
    return builder.reshape(y, y.shape[:along] + y.shape[along + 1 :])


def global_avg_pool(
    x: Operand, *, keepdims: bool = False, layout: str | None = None, kernel: str | None = None
) -> Tensor:
    """The mean of each channel over all pixels: [batch, channels], unless `keepdims`. Layouts are as in `max_pool`."""
    return apply("global_avg_pool", build_global_pool, ("mean", keepdims, layout), {"x": x}, kernel)


def global_max_pool(
    x: Operand, *, keepdims: bool = False, layout: str | None = None, kernel: str | None = None
) -> Tensor:
    """The maximum of each channel over all pixels, with the conventions of `global_avg_pool`."""
    return apply("global_max_pool", build_global_pool, ("max", keepdims, layout), {"x": x}, kernel)


def build_global_pool(builder: Builder, kind: str, keepdims: Any, layout: Any, x: Value) -> Value:
    spatial_axes = ImageLayout.of(layout, x.shape).order[1:-1]
    return builder.reduce(REDUCTIONS[kind], x, spatial_axes, flag("keepdims", keepdims))


def softmax(x: Operand, axis: int = -1, *, kernel: str | None = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis, without overflow."""
    return apply("softmax", build_softmax, (axis,), {"x": x}, kernel)


def build_softmax(builder: Builder, axis: Any, x: Value) -> Value:
    return builder.emit(Softmax(axis_of("axis", axis, x.shape)), x)


def mean_stddev_normalization(
    x: Operand, axis: int = -1, *, epsilon: float = 1e-8, kernel: str | None = None
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` along an axis, by default over each position's channels."""
    return apply("mean_stddev_normalization", build_normalization, (axis, epsilon), {"x": x}, kernel)


def build_normalization(builder: Builder, axis: Any, epsilon: Any, x: Value) -> Value:
    axis, epsilon = axis_of("axis", axis, x.shape), finite("epsilon", epsilon)
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    lines = builder.transpose(x, order)
    y = in_full_precision(builder, lines, lambda wide: compose.mean_stddev_normalization(builder, wide, epsilon))
    return builder.transpose(y, inverse_order(order))
