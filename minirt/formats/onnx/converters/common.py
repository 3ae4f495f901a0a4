"""Small steps that converters of several families share."""

from collections.abc import Sequence

from minirt.core.dtypes import FLOAT32, Shape, is_float
from minirt.core.errors import DTypeError
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, normal_axis, require
from minirt.opdefs.elementwise import Mul

MICROSOFT = "com.microsoft"  # the domain of what onnxruntime's tools write


def require_float(x: Value) -> None:
    if not is_float(x.dtype):
        raise DTypeError(f"needs floats, got {x.dtype.name}")


def widened(builder: Builder, x: Value) -> Value:
    """A 16-bit float as float32, since squares and sums soon overflow float16. Other types stay as they are."""
    return builder.cast(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def with_scalar(builder: Builder, op: Op, x: Value, scalar: float) -> Value:
    return builder.emit(op, x, builder.constant(scalar, x.dtype))


def scaled(builder: Builder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    require(is_float(x.dtype) or float(factor).is_integer(), f"cannot scale {x.dtype.name} by {factor}")
    return builder.cast(with_scalar(builder, Mul(), widened(builder, x), factor), x.dtype)


def along_axis(builder: Builder, x: Value, axis: int, ndim: int) -> Value:
    """`x` shaped so that its axes line up with those of a tensor of rank `ndim`, from `axis` on."""
    require(0 <= axis <= ndim - x.ndim, f"shape {x.shape} does not fit into {ndim} axes from axis {axis} on")
    return builder.reshape(x, (1,) * axis + x.shape + (1,) * (ndim - axis - x.ndim))


def distinct_axes(axes: Sequence[int], ndim: int) -> Shape:
    """Counted from the front, in the order given."""
    result = tuple(normal_axis(axis, ndim) for axis in axes)
    require(len(set(result)) == len(result), f"axes {tuple(axes)} name one axis twice")
    return result


def spatial_axes(x: Value) -> range:
    require(x.ndim >= 2, f"x needs a batch axis and a channel axis, got shape {x.shape}")
    return range(2, x.ndim)
