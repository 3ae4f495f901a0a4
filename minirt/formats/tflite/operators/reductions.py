"""Operators that work along axes: reductions, normalisations and searches."""

from minirt.core.dtypes import is_float
from minirt.formats.tflite.converter import Call, Converter, Domain
from minirt.graph import compose
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis
from minirt.opdefs.elementwise import Clip, Div, Mul, Sqrt, Square
from minirt.opdefs.reduce import LogSoftmax, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, Reduction, Softmax
from minirt.opdefs.search import ArgExtreme, ArgMax, ArgMin, TopK

# LiteRT divides by no less than this, so that a vector of zeros stays one.
SMALLEST_NORM = 1e-6


def last_axis(x: Value) -> int:
    return normal_axis(-1, x.ndim)


def reduction(kind: type[Reduction]) -> Converter:
    def convert(call: Call) -> Value:
        axes = {normal_axis(axis, call.x.ndim) for axis in call.integers(1) if call.x.ndim}  # an axis may come twice
        return call.builder.reduce(kind, call.x, sorted(axes), call.options.keep_dims)

    return Converter(convert, 2, "ReducerOptions", needs_data=(1,))


def softmax(call: Call) -> Value:
    x, beta = call.x, call.options.beta
    if beta != 1 and is_float(x.dtype):
        x = call.emit(Mul(), x, call.builder.constant(beta, x.dtype))
    return call.emit(Softmax(last_axis(x)), x)


def log_softmax(call: Call) -> Value:
    return call.emit(LogSoftmax(last_axis(call.x)), call.x)


def l2_normalization(call: Call) -> Value:
    norm = call.emit(Sqrt(), call.builder.reduce(ReduceSum, call.emit(Square(), call.x), [-1], keep_axes=True))
    return call.emit(Div(), call.x, call.emit(Clip(low=SMALLEST_NORM), norm))


def arg_extreme(kind: type[ArgExtreme]) -> Converter:
    """The options only repeat the output's type."""

    def convert(call: Call) -> Value:
        shape, axis = call.x.shape, normal_axis(call.integer(1), call.x.ndim)
        indices = call.builder.reshape(call.emit(kind(axis), call.x), shape[:axis] + shape[axis + 1 :])
        return call.builder.cast(indices, call.output.dtype)

    return Converter(convert, 2, domain=Domain.EITHER, needs_data=(1,))


def top_k(call: Call) -> tuple[Value, Value]:
    values, indices = call.builder.emit_all(TopK(last_axis(call.x), call.integer(1)), call.x)
    return values, call.builder.cast(indices, call.operator.outputs[1].dtype)


def cumsum(call: Call) -> Value:
    return compose.running_sum(call.builder, call.x, call.integer(1), call.options.exclusive, call.options.reverse)


CONVERTERS = {
    "CUMSUM": Converter(cumsum, 2, "CumsumOptions", needs_data=(1,)),
    "MEAN": reduction(ReduceMean),
    "SUM": reduction(ReduceSum),
    "REDUCE_PROD": reduction(ReduceProd),
    "REDUCE_MAX": reduction(ReduceMax),
    "REDUCE_MIN": reduction(ReduceMin),
    "REDUCE_ANY": reduction(ReduceMax),
    "REDUCE_ALL": reduction(ReduceMin),
    "SOFTMAX": Converter(softmax, 1, "SoftmaxOptions"),
    "LOG_SOFTMAX": Converter(log_softmax),
    "L2_NORMALIZATION": Converter(l2_normalization, 1, "L2NormOptions"),
    "ARG_MAX": arg_extreme(ArgMax),
    "ARG_MIN": arg_extreme(ArgMin),
    "TOPK_V2": Converter(top_k, 2, outputs=2, domain=Domain.EITHER, needs_data=(1,)),
}
