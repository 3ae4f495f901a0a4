"""Operators that work along axes: reductions, normalisations, searches and the Fourier transform."""

from functools import partial

from minirt.core.dtypes import is_float
from minirt.formats.common import along_one_axis, cum_sum, last_two_swapped, squeeze, with_scalar
from minirt.formats.converter import Values
from minirt.formats.tflite.conversion import FlatInts, LiteConverter, complex_part, counted, in_capitals
from minirt.formats.tflite.schema import Operator
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.elementwise import Clip, Div, Mul, Sqrt, Square
from minirt.opdefs.reduce import LogSoftmax, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Reduction, Softmax
from minirt.opdefs.search import ArgExtreme, ArgMax, ArgMin, TopK
from minirt.opdefs.sequences import DFT

# LiteRT divides by no less than this, so that a vector of zeros stays one.
SMALLEST_NORM = 1e-6


def reduction(kind: type[Reduction], builder: Builder, x: Value, axes: FlatInts, *, keep_dims: bool) -> Value:
    distinct = {normal_axis(axis, x.ndim) for axis in axes if x.ndim}  # an axis may come twice
    return builder.reduce(kind, x, sorted(distinct), keep_dims)


def softmax(builder: Builder, x: Value, *, beta: float) -> Value:
    if beta != 1 and is_float(x.dtype):
        x = with_scalar(builder, Mul(), x, beta)
    return builder.emit(Softmax(normal_axis(-1, x.ndim)), x)


def l2_normalization(builder: Builder, x: Value) -> Value:
    norm = builder.emit(Sqrt(), builder.reduce(ReduceSum, builder.emit(Square(), x), [-1], keep_axes=True))
    return builder.emit(Div(), x, builder.emit(Clip(low=SMALLEST_NORM), norm))


def arg_extreme(kind: type[ArgExtreme], builder: Builder, x: Value, axis: int, *, operator: Operator) -> Value:
    indices = builder.emit(kind(normal_axis(axis, x.ndim)), x)
    return builder.cast(squeeze(builder, indices, (axis,)), operator.outputs[0].dtype)


def top_k(builder: Builder, x: Value, k: int, *, operator: Operator) -> Values:
    values, indices = builder.emit_all(TopK(normal_axis(-1, x.ndim), k), x)
    return values, builder.cast(indices, operator.outputs[-1].dtype)


def rfft2d(builder: Builder, x: Value, lengths: FlatInts) -> Value:
    height, width = counted("lengths", lengths, 2)
    require(x.ndim >= 2, f"x needs at least two axes, got shape {x.shape}")
    rows = builder.emit(DFT(width, onesided=True), x)
    if height == x.shape[-2] == 1:  # as TensorFlow spells a transform along one axis
        return rows
    columns = last_two_swapped(builder, rows)
    y = builder.emit(DFT(height), complex_part(builder, columns, 0), complex_part(builder, columns, 1))
    return last_two_swapped(builder, y)


TABLE = (
    *in_capitals(LiteConverter, softmax, rfft2d),
    LiteConverter("MEAN", partial(reduction, ReduceMean), options="ReducerOptions"),
    LiteConverter("SUM", partial(reduction, ReduceSum), options="ReducerOptions"),
    LiteConverter("REDUCE_PROD", partial(reduction, ReduceProd), options="ReducerOptions"),
    LiteConverter("REDUCE_MAX", partial(reduction, ReduceMax), options="ReducerOptions"),
    LiteConverter("REDUCE_ANY", partial(reduction, ReduceMax), options="ReducerOptions"),
    LiteConverter("REDUCE_MIN", partial(reduction, ReduceMin), options="ReducerOptions"),
    LiteConverter("REDUCE_ALL", partial(reduction, ReduceMin), options="ReducerOptions"),
    LiteConverter("ARG_MAX", partial(arg_extreme, ArgMax), takes="either"),
    LiteConverter("ARG_MIN", partial(arg_extreme, ArgMin), takes="either"),
    LiteConverter("CUMSUM", cum_sum),
    LiteConverter("LOG_SOFTMAX", partial(along_one_axis, LogSoftmax)),
    LiteConverter("L2_NORMALIZATION", l2_normalization, options="L2NormOptions"),
    LiteConverter("TOPK_V2", top_k, takes="either"),
)
