"""What both formats share: the bytes of a tensor, small steps of converters, and whole converters."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOAT32, Shape, is_float
from minirt.core.errors import ModelError
from minirt.formats.converter import Array, Ints
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, normal_axis, require
from minirt.opdefs.elementwise import Mul, Where
from minirt.opdefs.indexing import GatherND
from minirt.opdefs.movement import Concat
from minirt.opdefs.reduce import AlongAxis


def from_bytes(raw: bytes | memoryview, dtype: np.dtype) -> Array:
    if len(raw) % dtype.itemsize:
        raise ModelError(f"its {len(raw)} bytes are not a whole number of {dtype.name} elements")
    # Files are little-endian. On such a machine this copies nothing.
    words = np.frombuffer(raw, f"<u{dtype.itemsize}").astype(f"=u{dtype.itemsize}", copy=False)
    return words != 0 if dtype.kind == "b" else words.view(dtype)


def with_shape(elements: Array, shape: Shape) -> Array:
    if elements.size != math.prod(shape):
        raise ModelError(f"shape {shape} needs {math.prod(shape)} elements, but the file holds {elements.size}")
    return elements.reshape(shape)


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


def last_two_swapped(builder: Builder, x: Value) -> Value:
    """A vector stays as it is."""
    return builder.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if x.ndim > 1 else x


def distinct_axes(axes: Sequence[int], ndim: int) -> Shape:
    """Counted from the front, in the order given."""
    result = tuple(normal_axis(axis, ndim) for axis in axes)
    require(len(set(result)) == len(result), f"axes {tuple(axes)} name one axis twice")
    return result


def spatial_axes(x: Value) -> range:
    require(x.ndim >= 2, f"x needs a batch axis and a channel axis, got shape {x.shape}")
    return range(2, x.ndim)


def unary(op: Op, builder: Builder, x: Value) -> Value:
    return builder.emit(op, x)


def parametric(builder: Builder, x: Value, *, op: Op) -> Value:
    """For a unary op whose fields are the node's attributes. A row gives `op` a default, which has theirs."""
    return builder.emit(op, x)


def binary(op: Op, builder: Builder, a: Value, b: Value) -> Value:
    return builder.emit(op, a, b)


def variadic(op: Op, builder: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(functools.partial(builder.emit, op), others, first)


def along_one_axis(kind: type[AlongAxis], builder: Builder, x: Value, *, axis: int = -1) -> Value:
    return builder.emit(kind(normal_axis(axis, x.ndim)), x)


def identity(builder: Builder, x: Value) -> Value:
    return x


def where(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    return builder.emit(Where(), condition, a, b)


def concat(builder: Builder, first: Value, *others: Value, axis: int) -> Value:
    op = Concat(normal_axis(axis, first.ndim))
    return builder.emit(op, first, *others) if others else first


def squeeze(builder: Builder, x: Value, axes: Ints = ()) -> Value:
    dropped = {normal_axis(axis, x.ndim) for axis in axes} or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in dropped), f"axes {axes} of shape {x.shape} must have size 1")
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(builder: Builder, x: Value, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return builder.reshape(x, shape)


def gather_nd(builder: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return builder.emit(GatherND(batch_dims), x, indices)


def cum_sum(builder: Builder, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return compose.running_sum(builder, x, axis, exclusive, reverse)


def arange(builder: Builder, start: Array, limit: Array, delta: Array, *, stash_type: np.dtype | None) -> Value:
    """Floats are worked out in float64, which is at least what ONNX's `stash_type` can ask for."""
    return compose.counting(builder, start, limit, delta)
