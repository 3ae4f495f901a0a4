"""Pooling over 1, 2 or 3 spatial axes, its gradients, and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape, TensorType
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import reordered
from minirt.opdefs.pool import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad
from minirt.opdefs.unpool import MaxPoolIndices, MaxUnpool
from minirt.opdefs.window import Padding
from minirt.ops.apply import apply
from minirt.ops.arguments import PaddingSpec, Sizes, flag, integers, per_axis, window_padding
from minirt.ops.layouts import ImageLayout
from minirt.ops.operands import Operand
from minirt.tensor import Tensor, as_array

# The window, stride, padding, dilation, ceil_mode and layout, as the caller gave them.
Settings = tuple[Any, Any, Any, Any, Any, Any]


def checked(settings: Settings, shape: Shape) -> tuple[ImageLayout, tuple[Shape, Shape, Shape, Padding, bool]]:
    """The layout of an `x` of this shape, and the attributes that every pooling op starts with."""
    window, stride, padding, dilation, ceil_mode, layout = settings
    image = ImageLayout.of(layout, shape)
    window, dilation = per_axis("window", window, image.axes), per_axis("dilation", dilation, image.axes)
    stride = window if stride is None else per_axis("stride", stride, image.axes)
    cells = window_padding(padding, reordered(shape, image.order)[1:-1], window, stride, dilation)
    return image, (window, stride, dilation, cells, flag("ceil_mode", ceil_mode))


def max_pool(
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Tensor:
    """The maximum of each window. Padding never wins, and NaN always does.

    The layout is "NWC", "NHWC" or "NDHWC" (the defaults), or "NCW", "NCHW" or "NCDHW". `stride` defaults to the
    window. With `ceil_mode` a last window may hang over the end.
    """
    settings = (window, stride, padding, dilation, ceil_mode, layout)
    return apply("max_pool", build_max_pool, (settings,), {"x": x}, kernel)


def build_max_pool(builder: Builder, settings: Settings, x: Value) -> Value:
    image, geometry = checked(settings, x.shape)
    return image.outward(builder, builder.emit(MaxPool(*geometry), image.inward(builder, x)))


def avg_pool(
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Tensor:
    """The mean of each window, with the conventions of `max_pool`.

    Padding counts as zeros with `count_padding`, and otherwise not at all. The overhang of `ceil_mode` never counts.
    """
    settings = (window, stride, padding, 1, ceil_mode, layout)
    return apply("avg_pool", build_avg_pool, (settings, count_padding), {"x": x}, kernel)


def build_avg_pool(builder: Builder, settings: Settings, count_padding: Any, x: Value) -> Value:
    image, geometry = checked(settings, x.shape)
    op = AvgPool(*geometry, flag("count_padding", count_padding))
    return image.outward(builder, builder.emit(op, image.inward(builder, x)))


def max_pool_grad(
    x: Operand,
    grad_output: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Tensor:
    """The gradient of `max_pool` with respect to `x`. On a tie the first maximum in row-major order gets it all."""
    settings = (window, stride, padding, dilation, ceil_mode, layout)
    return apply("max_pool_grad", build_max_pool_grad, (settings,), {"x": x, "grad_output": grad_output}, kernel)


def build_max_pool_grad(builder: Builder, settings: Settings, x: Value, grad_output: Value) -> Value:
    image, geometry = checked(settings, x.shape)
    op, x = MaxPoolGrad(*geometry), image.inward(builder, x)
    grad_output = image.inward_like(builder, "grad_output", grad_output, op.pooled(x).shape)
    return image.outward(builder, builder.emit(op, x, grad_output))


def avg_pool_grad(
    x: Operand | Sequence[int],
    grad_output: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Tensor:
    """The gradient of `avg_pool` with respect to `x`. Only the shape of `x` matters, so it may be just that."""
    settings = (window, stride, padding, 1, ceil_mode, layout)
    operands = {"grad_output": grad_output}
    return apply("avg_pool_grad", build_avg_pool_grad, (shape_of(x), settings, count_padding), operands, kernel)


def shape_of(x: Any) -> Any:
    """Of a tensor, an array or nested lists. A flat sequence is a shape already."""
    if isinstance(x, list | tuple):
        nested = len(x) > 0 and isinstance(x[0], list | tuple | np.ndarray)
        return as_array(x, "x").shape if nested else x
    return x if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iu" else getattr(x, "shape", x)


def build_avg_pool_grad(builder: Builder, shape: Any, settings: Settings, count_padding: Any, grad: Value) -> Value:
    shape = integers("each size of x", shape, least=0)
    image, geometry = checked(settings, shape)
    x = TensorType(reordered(shape, image.order), grad.dtype)
    op = AvgPoolGrad(*geometry, flag("count_padding", count_padding), x.shape)
    return image.outward(builder, builder.emit(op, image.inward_like(builder, "grad_output", grad, op.pooled(x).shape)))


def max_pool_with_indices(
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and as int64 where each window's first maximum lies.

    An index is the row-major number of a pixel within its image, such as `row * width + column`, in either layout.
    It is -1 for a window that sees only padding.
    """
    settings = (window, stride, padding, dilation, ceil_mode, layout)
    return apply("max_pool_with_indices", build_max_pool_with_indices, (settings,), {"x": x}, kernel)


def build_max_pool_with_indices(builder: Builder, settings: Settings, x: Value) -> tuple[Value, ...]:
    image, geometry = checked(settings, x.shape)
    x = image.inward(builder, x)
    return tuple(image.outward(builder, builder.emit(op(*geometry), x)) for op in (MaxPool, MaxPoolIndices))


def max_unpool(
    x: Operand, indices: Operand, size: Sizes, *, layout: str | None = None, kernel: str | None = None
) -> Tensor:
    """Zeros whose spatial axes have `size`, with `x` put back at the `indices` of `max_pool_with_indices`."""
    return apply("max_unpool", build_max_unpool, (size, layout), {"x": x, "indices": indices}, kernel)


def build_max_unpool(builder: Builder, size: Any, layout: Any, x: Value, indices: Value) -> Value:
    image = ImageLayout.of(layout, x.shape)
    op, x = MaxUnpool(per_axis("size", size, image.axes, least=0)), image.inward(builder, x)
    return image.outward(builder, builder.emit(op, x, image.inward_like(builder, "indices", indices, x.shape)))
