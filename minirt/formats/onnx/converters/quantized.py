"""Ops whose scales are fixed. Each becomes a float op between Dequantize and Quantize, as in a QDQ file.

The ops of the domain com.microsoft are those that onnxruntime's quantizer writes.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from minirt.core.dtypes import FLOAT32, UINT8, Quantization, highest, is_float, lowest
from minirt.core.errors import DTypeError, UnsupportedError
from minirt.core.rounding import ceil_div
from minirt.formats.onnx.attributes import Ints
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import MICROSOFT, scaled
from minirt.formats.onnx.converters.convolution import conv
from minirt.formats.onnx.converters.linear import gemm
from minirt.formats.onnx.converters.movement import concat
from minirt.formats.onnx.converters.pooling import average_pool, global_average_pool
from minirt.formats.onnx.converters.reduction import along_one_axis, along_trailing_axes
from minirt.formats.onnx.converters.windows import AutoPad
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, normal_axis, require
from minirt.opdefs.elementwise import Add, Clip, Div, LeakyRelu, Mul, Round, Sigmoid, Sub
from minirt.opdefs.quantize import Dequantize, Quantize
from minirt.opdefs.reduce import Softmax

Array = np.ndarray


def checked_zero_point(scale: Array, zero_point: Array | None, integers: np.dtype) -> Array:
    if not is_float(scale.dtype):
        raise DTypeError(f"a scale must be a float, got {scale.dtype.name}")
    if integers.kind not in "iu":
        raise DTypeError(f"a quantized tensor must hold integers, got {integers.name}")
    if zero_point is not None and zero_point.dtype != integers:
        raise DTypeError(f"the zero point is {zero_point.dtype.name}, but its tensor is {integers.name}")
    return np.zeros(scale.shape, integers) if zero_point is None else zero_point


def quantization_of(x: Value, scale: Array, zero_point: Array, axis: int | None) -> Quantization:
    """One scale for all of `x`, or one for each index along `axis` if there is an axis."""
    count = max(scale.size, zero_point.size)
    if count <= 1:
        return Quantization.of(scale, zero_point, 0)
    if axis is None:
        raise UnsupportedError(f"this tensor takes one scale and one zero point, got {count}")
    axis = normal_axis(axis, x.ndim)
    for array in (scale, zero_point):
        if array.ndim > 1 and array.size > 1 and array.shape != (count, *(1,) * (x.ndim - 1 - axis)):
            raise UnsupportedError(f"scales may vary only along axis {axis} of {x.shape}, got shape {array.shape}")
    return Quantization.of(np.full(count, scale.item()) if scale.size == 1 else scale, zero_point, axis)


def to_reals(
    builder: Builder, x: Value, scale: Array, zero_point: Array | None, axis: int | None = None, to: np.dtype = FLOAT32
) -> Value:
    quantization = quantization_of(x, scale, checked_zero_point(scale, zero_point, x.dtype), axis)
    return builder.emit(Dequantize(quantization, to.name), x)


def to_integers(
    builder: Builder, y: Value, scale: Array, zero_point: Array | None, default: np.dtype, axis: int | None = None
) -> Value:
    """The result has the zero point's type, or else `default`."""
    to = default if zero_point is None else zero_point.dtype
    return builder.emit(
        Quantize(quantization_of(y, scale, checked_zero_point(scale, zero_point, to), axis), to.name), y
    )


def bias_to_reals(builder: Builder, bias: Value | None, x_scale: Array, w_scale: Array) -> Value | None:
    """An integer bias counts in steps of one product of an input and a weight."""
    if bias is None:
        return None
    require(x_scale.size == 1, f"with a bias the input takes one scale, got {x_scale.size}")
    return to_reals(builder, bias, x_scale.item() * w_scale.astype(np.float64), None, axis=-1)


def per_element(builder: Builder, per_block: Array, x: Value, axis: int, block_size: int) -> Value:
    """Repeat each scale or zero point over its block of `x`."""
    axis = normal_axis(axis, x.ndim)
    require(block_size > 0, f"block_size must not be negative, got {block_size}")
    shape = tuple(ceil_div(size, block_size) if other == axis else size for other, size in enumerate(x.shape))
    require(per_block.shape == shape, f"blocks of {block_size} need scales of shape {shape}, got {per_block.shape}")
    builder.require_table(x.shape)
    return builder.constant(np.take(per_block, np.arange(x.shape[axis]) // block_size, axis))


def quantize_linear(
    builder: Builder,
    x: Value,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
    precision: np.dtype | None = None,
    saturate: bool = True,  # concerns only 8-bit floats, which are refused
) -> Value:
    implied = UINT8 if zero_point is None else zero_point.dtype
    to = implied if output_dtype is None else output_dtype
    zero_point = checked_zero_point(scale, zero_point, to)
    x = builder.cast(x, scale.dtype if precision is None else precision)
    if not block_size:
        return to_integers(builder, x, scale, zero_point, to, axis)
    scales, zeros = (per_element(builder, array, x, axis, block_size) for array in (scale, zero_point))
    steps = builder.emit(Round(), builder.emit(Div(), x, builder.cast(scales, x.dtype)))
    shifted = builder.emit(Add(), builder.cast(steps, FLOAT32), builder.cast(zeros, FLOAT32))
    return builder.cast(builder.emit(Clip(lowest(to), highest(to)), shifted), to)


def dequantize_linear(
    builder: Builder,
    x: Value,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
) -> Value:
    to = scale.dtype if output_dtype is None else output_dtype
    zero_point = checked_zero_point(scale, zero_point, x.dtype)
    if not block_size:
        return to_reals(builder, x, scale, zero_point, axis, to)
    scales, zeros = (per_element(builder, array, x, axis, block_size) for array in (scale, zero_point))
    steps = builder.emit(Sub(), builder.cast(x, FLOAT32), builder.cast(zeros, FLOAT32))
    return builder.cast(builder.emit(Mul(), steps, builder.cast(scales, FLOAT32)), to)


def qlinear_conv(
    builder: Builder,
    x: Value,
    x_scale: Array,
    x_zero_point: Array,
    w: Value,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    y = conv(
        builder,
        to_reals(builder, x, x_scale, x_zero_point),
        to_reals(builder, w, w_scale, w_zero_point, axis=0),
        bias_to_reals(builder, bias, x_scale, w_scale),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_matmul(
    builder: Builder,
    a: Value,
    a_scale: Array,
    a_zero_point: Array,
    b: Value,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Value:
    rows, columns = to_reals(builder, a, a_scale, a_zero_point, -2), to_reals(builder, b, b_scale, b_zero_point, -1)
    return to_integers(builder, builder.matmul(rows, columns), y_scale, y_zero_point, a.dtype)


def qgemm(
    builder: Builder,
    a: Value,
    a_scale: Array,
    a_zero_point: Array,
    b: Value,
    b_scale: Array,
    b_zero_point: Array,
    c: Value | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    """`alpha` scales the bias too. Without `y_scale` the result stays a float."""
    rows = to_reals(builder, a, a_scale, a_zero_point)
    columns = to_reals(builder, b, b_scale, b_zero_point, axis=0 if transB else 1)
    if c is not None:
        c = builder.expand(c, (b_scale.size,))
    y = gemm(builder, rows, columns, bias_to_reals(builder, c, a_scale, b_scale), transA=transA, transB=transB)
    y = scaled(builder, y, alpha)
    return y if y_scale is None else to_integers(builder, y, y_scale, y_zero_point, a.dtype)


def qlinear_binary(op: Op) -> Callable[..., Value]:
    def convert(
        builder: Builder,
        a: Value,
        a_scale: Array,
        a_zero_point: Array | None,
        b: Value,
        b_scale: Array,
        b_zero_point: Array | None,
        y_scale: Array,
        y_zero_point: Array | None,
    ) -> Value:
        y = builder.emit(op, to_reals(builder, a, a_scale, a_zero_point), to_reals(builder, b, b_scale, b_zero_point))
        return to_integers(builder, y, y_scale, y_zero_point, a.dtype)

    return convert


def qlinear_sigmoid(
    builder: Builder, x: Value, x_scale: Array, x_zero_point: Array | None, y_scale: Array, y_zero_point: Array | None
) -> Value:
    y = builder.emit(Sigmoid(), to_reals(builder, x, x_scale, x_zero_point))
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_leaky_relu(
    builder: Builder,
    x: Value,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = builder.emit(LeakyRelu(alpha), to_reals(builder, x, x_scale, x_zero_point))
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_softmax(
    builder: Builder,
    x: Value,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    """`opset` is that of the Softmax which this node replaced."""
    softmax, default_axis = (along_one_axis(Softmax), -1) if opset >= 13 else (along_trailing_axes(Softmax), 1)
    y = softmax(builder, to_reals(builder, x, x_scale, x_zero_point), axis=default_axis if axis is None else axis)
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_global_average_pool(
    builder: Builder,
    x: Value,
    x_scale: Array,
    x_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    channels_last: Literal[0] = 0,
) -> Value:
    y = global_average_pool(builder, to_reals(builder, x, x_scale, x_zero_point))
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_average_pool(
    builder: Builder,
    x: Value,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: Literal[0] = 0,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    y = average_pool(
        builder,
        to_reals(builder, x, x_scale, x_zero_point),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return to_integers(builder, y, y_scale, y_zero_point, x.dtype)


def qlinear_concat(builder: Builder, y_scale: Array, y_zero_point: Array, *inputs: Value, axis: int) -> Value:
    """The inputs come in threes: a tensor, its scale and its zero point."""
    require(len(inputs) > 0 and len(inputs) % 3 == 0, f"needs three inputs for each tensor, got {len(inputs)} in all")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    parts = [to_reals(builder, x, builder.data(scale), builder.data(zero_point)) for x, scale, zero_point in triples]
    return to_integers(builder, concat(builder, *parts, axis=axis), y_scale, y_zero_point, y_zero_point.dtype)


TABLE = (
    Converter("DequantizeLinear", dequantize_linear),
    Converter("QLinearConv", qlinear_conv),
    Converter("QLinearMatMul", qlinear_matmul),
    Converter("QuantizeLinear", quantize_linear),
    Converter("DequantizeLinear", dequantize_linear, domain=MICROSOFT),
    Converter("QGemm", qgemm, domain=MICROSOFT),
    Converter("QLinearAdd", qlinear_binary(Add()), domain=MICROSOFT),
    Converter("QLinearAveragePool", qlinear_average_pool, domain=MICROSOFT),
    Converter("QLinearConcat", qlinear_concat, domain=MICROSOFT, reads_data_at=lambda position: position % 3 != 2),
    Converter("QLinearGlobalAveragePool", qlinear_global_average_pool, domain=MICROSOFT),
    Converter("QLinearLeakyRelu", qlinear_leaky_relu, domain=MICROSOFT),
    Converter("QLinearMul", qlinear_binary(Mul()), domain=MICROSOFT),
    Converter("QLinearSigmoid", qlinear_sigmoid, domain=MICROSOFT),
    Converter("QLinearSoftmax", qlinear_softmax, domain=MICROSOFT),
    Converter("QuantizeLinear", quantize_linear, domain=MICROSOFT),
)
