"""Pooling over 1, 2 or 3 spatial axes, its gradients, and unpooling."""

from __future__ import annotations

from minirt.core.dtypes import Shape, TensorType
from minirt.functions.arguments import Operand, PaddingSpec, Shaped, Sizes, flag, integers, per_axis
from minirt.functions.layouts import ImageLayout
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.pool import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndices, MaxUnpool
from minirt.opdefs.window import Padding


def geometry(
    image: ImageLayout, window: Sizes, stride: Sizes | None, padding: PaddingSpec, dilation: Sizes, ceil_mode: bool
) -> tuple[Shape, Shape, Shape, Padding, bool]:
    """The attributes that every pooling op starts with."""
    window = per_axis("window", window, image.axes)
    sliding = image.sliding(window, window if stride is None else stride, padding, dilation)
    return window, *sliding, flag("ceil_mode", ceil_mode)


def max_pool(
    builder: Builder,
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """The maximum of each window. Padding never wins, and NaN always does.

    The layout is "NWC", "NHWC" or "NDHWC" (the defaults), or "NCW", "NCHW" or "NCDHW". `stride` defaults to the
    window. With `ceil_mode` a last window may hang over the end.
    """
    image = ImageLayout(builder, layout, x.shape)
    return image.emit(MaxPool(*geometry(image, window, stride, padding, dilation, ceil_mode)), x)


def avg_pool(
    builder: Builder,
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """The mean of each window, with the conventions of `max_pool`.

    Padding counts as zeros with `count_padding`, and otherwise not at all. The overhang of `ceil_mode` never counts.
    """
    image = ImageLayout(builder, layout, x.shape)
    op = AvgPool(*geometry(image, window, stride, padding, 1, ceil_mode), flag("count_padding", count_padding))
    return image.emit(op, x)


def max_pool_grad(
    builder: Builder,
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
) -> Value:
    """The gradient of `max_pool` with respect to `x`. On a tie the first maximum in row-major order gets it all."""
    image = ImageLayout(builder, layout, x.shape)
    op = MaxPoolGrad(*geometry(image, window, stride, padding, dilation, ceil_mode))
    pooled = op.pooled(TensorType(image.inner_shape, x.dtype))
    return image.emit(op, x, image.inward_like("grad_output", grad_output, pooled.shape))


def avg_pool_grad(
    builder: Builder,
    x: Shaped,
    grad_output: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> Value:
    """The gradient of `avg_pool` with respect to `x`. Only the shape of `x` matters, so it may be just that."""
    image = ImageLayout(builder, layout, integers("each size of x", x, least=0))
    attributes = geometry(image, window, stride, padding, 1, ceil_mode)
    op = AvgPoolGrad(*attributes, flag("count_padding", count_padding), image.inner_shape)
    pooled = op.pooled(TensorType(image.inner_shape, grad_output.dtype))
    return image.outward(builder.emit(op, image.inward_like("grad_output", grad_output, pooled.shape)))


def max_pool_with_indices(
    builder: Builder,
    x: Operand,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: PaddingSpec = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    kernel: str | None = None,
) -> tuple[Value, ...]:
    """`max_pool`, and as int64 where each window's first maximum lies.

    An index is the row-major number of a pixel within its image, such as `row * width + column`, in either layout.
    It is -1 for a window that sees only padding.
    """
    image = ImageLayout(builder, layout, x.shape)
    attributes = geometry(image, window, stride, padding, dilation, ceil_mode)
    x = image.inward(x)
    return tuple(image.outward(builder.emit(op(*attributes), x)) for op in (MaxPool, MaxPoolIndices))


def max_unpool(
    builder: Builder, x: Operand, indices: Operand, size: Sizes, *, layout: str | None = None, kernel: str | None = None
) -> Value:
    """Zeros whose spatial axes have `size`, with `x` put back at the `indices` of `max_pool_with_indices`."""
    image = ImageLayout(builder, layout, x.shape)
    op = MaxUnpool(per_axis("size", size, image.axes, least=0))
    return image.emit(op, x, image.inward_like("indices", indices, image.inner_shape))
