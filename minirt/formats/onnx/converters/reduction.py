"""Reductions, and softmax."""

import math
from collections.abc import Callable

import numpy as np

from minirt.core.dtypes import FLOAT64, Shape, is_float
from minirt.formats.onnx.attributes import Ints
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import widened
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, normal_axis
from minirt.opdefs.elementwise import Abs, Add, Clip, Exp, Log, Sqrt, Square, Sub
from minirt.opdefs.reduce import (
    AlongAxis,
    LogSoftmax,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
    Reduction,
    Softmax,
)


def reduced_axes(x: Value, axes: Ints, noop_with_empty_axes: bool) -> Shape:
    if axes or noop_with_empty_axes:
        return tuple({normal_axis(axis, x.ndim) for axis in axes})
    return tuple(range(x.ndim))


def reduction(kind: type[Reduction]) -> Callable[..., Value]:
    def convert(
        builder: Builder, x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        return builder.reduce(kind, x, reduced_axes(x, axes, noop_with_empty_axes), keepdims)

    return convert


def summation(before: Op | None, after: Op | None) -> Callable[..., Value]:
    """`after(sum(before(x)))`, in a type wide enough for the sum."""

    def convert(
        builder: Builder, x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        y = builder.cast(x, FLOAT64) if after and not is_float(x.dtype) else widened(builder, x)
        y = builder.emit(before, y) if before else y
        y = builder.reduce(ReduceSum, y, reduced_axes(x, axes, noop_with_empty_axes), keepdims)
        return builder.cast(builder.emit(after, y) if after else y, x.dtype)

    return convert


def log_sum_exp(
    builder: Builder, x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Value:
    """The largest comes off first, so that nothing overflows. An infinite one would leave NaN, and is made finite."""
    wide, axes = (
        widened(builder, x) if is_float(x.dtype) else builder.cast(x, FLOAT64),
        reduced_axes(x, axes, noop_with_empty_axes),
    )
    most = float(np.finfo(wide.dtype).max)
    largest = builder.emit(Clip(-most, most), builder.reduce(ReduceMax, wide, axes, keep_axes=True))
    total = builder.reduce(ReduceSum, builder.emit(Exp(), builder.emit(Sub(), wide, largest)), axes, keepdims)
    return builder.cast(builder.emit(Add(), builder.emit(Log(), total), builder.reshape(largest, total.shape)), x.dtype)


def cum_sum(builder: Builder, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return compose.running_sum(builder, x, axis, exclusive, reverse)


def along_one_axis(kind: type[AlongAxis]) -> Callable[..., Value]:
    def convert(builder: Builder, x: Value, *, axis: int = -1) -> Value:
        return builder.emit(kind(normal_axis(axis, x.ndim)), x)

    return convert


def along_trailing_axes(kind: type[AlongAxis]) -> Callable[..., Value]:
    """Before opset 13, softmax took all the axes from `axis` on as one."""

    def convert(builder: Builder, x: Value, *, axis: int = 1) -> Value:
        first = normal_axis(axis, x.ndim)
        long_axes = [trailing for trailing in range(first, x.ndim) if x.shape[trailing] != 1] or [first]
        if len(long_axes) == 1:
            return builder.emit(kind(long_axes[0]), x)
        rows = builder.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))
        return builder.reshape(builder.emit(kind(first), rows), x.shape)

    return convert


TABLE = (
    Converter("CumSum", cum_sum),
    Converter("LogSoftmax", along_trailing_axes(LogSoftmax)),
    Converter("LogSoftmax", along_one_axis(LogSoftmax), since=13),
    Converter("ReduceL1", summation(Abs(), None)),
    Converter("ReduceL2", summation(Square(), Sqrt())),
    Converter("ReduceLogSum", summation(None, Log())),
    Converter("ReduceLogSumExp", log_sum_exp),
    Converter("ReduceMax", reduction(ReduceMax)),
    Converter("ReduceMean", reduction(ReduceMean)),
    Converter("ReduceMin", reduction(ReduceMin)),
    Converter("ReduceProd", reduction(ReduceProd)),
    Converter("ReduceSum", reduction(ReduceSum)),
    Converter("ReduceSumSquare", summation(Square(), None)),
    Converter("Softmax", along_trailing_axes(Softmax)),
    Converter("Softmax", along_one_axis(Softmax), since=13),
)
