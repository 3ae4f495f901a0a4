"""Reductions, and softmax."""

import math
from functools import partial

import numpy as np

from minirt.core.dtypes import FLOAT64, Shape, is_float
from minirt.formats.common import along_one_axis, cum_sum, widened
from minirt.formats.converter import Converter, Group, Ints, named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import reduce
from minirt.opdefs.base import Op, normal_axis
from minirt.opdefs.elementwise import Abs, Add, Clip, Exp, Log, Sqrt, Square, Sub
from minirt.opdefs.reduce import LogSoftmax, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Softmax


class Reducing(Group):
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def axes_of(self, x: Value, axes: Ints) -> Shape:
        if axes or self.noop_with_empty_axes:
            return tuple({normal_axis(axis, x.ndim) for axis in axes})
        return tuple(range(x.ndim))


def reduction(kind: type[reduce.Reduction], builder: Builder, x: Value, axes: Ints = (), *, how: Reducing) -> Value:
    return builder.reduce(kind, x, how.axes_of(x, axes), how.keepdims)


def summed(before: Op | None, after: Op | None, builder: Builder, x: Value, axes: Ints = (), *, how: Reducing) -> Value:
    """`after(sum(before(x)))`, in a type wide enough for the sum."""
    y = builder.cast(x, FLOAT64) if after and not is_float(x.dtype) else widened(builder, x)
    y = builder.emit(before, y) if before else y
    y = builder.reduce(ReduceSum, y, how.axes_of(x, axes), how.keepdims)
    return builder.cast(builder.emit(after, y) if after else y, x.dtype)


def reduce_log_sum_exp(builder: Builder, x: Value, axes: Ints = (), *, how: Reducing) -> Value:
    """The largest comes off first, so that nothing overflows. An infinite one would leave NaN, and is made finite."""
    wide = widened(builder, x) if is_float(x.dtype) else builder.cast(x, FLOAT64)
    axes = how.axes_of(x, axes)
    most = float(np.finfo(wide.dtype).max)
    largest = builder.emit(Clip(-most, most), builder.reduce(ReduceMax, wide, axes, keep_axes=True))
    total = builder.reduce(ReduceSum, builder.emit(Exp(), builder.emit(Sub(), wide, largest)), axes, how.keepdims)
    return builder.cast(builder.emit(Add(), builder.emit(Log(), total), builder.reshape(largest, total.shape)), x.dtype)


def along_trailing_axes(kind: type[reduce.AlongAxis], builder: Builder, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, softmax took all the axes from `axis` on as one."""
    first = normal_axis(axis, x.ndim)
    long_axes = [trailing for trailing in range(first, x.ndim) if x.shape[trailing] != 1] or [first]
    if len(long_axes) == 1:
        return builder.emit(kind(long_axes[0]), x)
    rows = builder.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))
    return builder.reshape(builder.emit(kind(first), rows), x.shape)


TABLE = (
    *named(cum_sum, reduce_log_sum_exp),
    *(Converter(op.name, partial(reduction, op)) for op in (ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum)),
    Converter("LogSoftmax", partial(along_trailing_axes, LogSoftmax)),
    Converter("LogSoftmax", partial(along_one_axis, LogSoftmax), since=13),
    Converter("ReduceL1", partial(summed, Abs(), None)),
    Converter("ReduceL2", partial(summed, Square(), Sqrt())),
    Converter("ReduceLogSum", partial(summed, None, Log())),
    Converter("ReduceSumSquare", partial(summed, Square(), None)),
    Converter("Softmax", partial(along_trailing_axes, Softmax)),
    Converter("Softmax", partial(along_one_axis, Softmax), since=13),
)
