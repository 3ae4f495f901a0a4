"""Small pieces that the build functions of several families share."""

import functools
from collections.abc import Callable

from minirt.core.dtypes import FLOAT32, FLOATS, is_float
from minirt.core.errors import DTypeError
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op
from minirt.ops.call import Build


@functools.cache
def emitting(op: type[Op]) -> Build:
    """The build function of an op with its default attributes."""
    return lambda builder, *inputs: builder.emit(op(), *inputs)


def require_floats(x: Value) -> None:
    if not is_float(x.dtype):
        raise DTypeError(f"x must be one of {', '.join(FLOATS)}, got {x.dtype.name}")


def in_full_precision(builder: Builder, x: Value, steps: Callable[[Value], Value]) -> Value:
    """Take several steps in at least float32, so that a 16-bit float is rounded once and cannot overflow on the way."""
    require_floats(x)
    wide = x if x.dtype.itemsize >= FLOAT32.itemsize else builder.cast(x, FLOAT32)
    return builder.cast(steps(wide), x.dtype)
