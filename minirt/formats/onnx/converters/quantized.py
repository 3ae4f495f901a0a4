"""Quantized ops.

Where the scales are fixed, each becomes a float op between Dequantize and Quantize, as in a QDQ file.

Where they are measured on every run, the ops are composed of plain ones, so that new scales need no new plan. Integer
sums are then spelt in float64, which holds every int32 exactly, and the quantization pass makes integer layers of them.
"""

from functools import partial
from typing import Literal

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Quantization, highest, is_float, lowest
from minirt.core.errors import DTypeError, InputError, UnsupportedError
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div
from minirt.formats.common import along_axis, along_one_axis, concat, scaled, where, with_scalar
from minirt.formats.converter import Array, Converter, Group, Values, named
from minirt.formats.onnx.converters.convolution import ConvAttributes, conv
from minirt.formats.onnx.converters.linear import Product, gemm
from minirt.formats.onnx.converters.pooling import AverageAttributes, average_pool, global_pool
from minirt.formats.onnx.converters.reduction import along_trailing_axes
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op, normal_axis, require, require_floats, require_integers, require_same_dtype
from minirt.opdefs.quantize import Dequantize, DynamicQuantize, Quantize
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceMin, Softmax

TOP = 255  # of uint8


class Scaling(Group):
    """The two inputs that say what the integers of a tensor stand for."""

    scale: Array
    zero_point: Array | None

    def checked_zero_point(self, integers: np.dtype) -> Array:
        if not is_float(self.scale.dtype):
            raise DTypeError(f"a scale must be a float, got {self.scale.dtype.name}")
        if integers.kind not in "iu":
            raise DTypeError(f"a quantized tensor must hold integers, got {integers.name}")
        if self.zero_point is not None and self.zero_point.dtype != integers:
            raise DTypeError(f"the zero point is {self.zero_point.dtype.name}, but its tensor is {integers.name}")
        return np.zeros(self.scale.shape, integers) if self.zero_point is None else self.zero_point

    def quantization(self, x: Value, integers: np.dtype, axis: int | None) -> Quantization:
        """One scale for all of `x`, or one for each index along `axis` if there is an axis."""
        scale = self.scale
        zero_point = self.checked_zero_point(integers)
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

    def per_element(self, builder: Builder, x: Value, integers: np.dtype, axis: int, block_size: int) -> list[Value]:
        """The scales and the zero points, each repeated over its block of `x`."""
        arrays = self.scale, self.checked_zero_point(integers)
        axis = normal_axis(axis, x.ndim)
        require(block_size > 0, f"block_size must not be negative, got {block_size}")
        shape = tuple(ceil_div(size, block_size) if other == axis else size for other, size in enumerate(x.shape))
        for array in arrays:
            require(array.shape == shape, f"blocks of {block_size} need scales of shape {shape}, got {array.shape}")
        builder.require_table(x.shape)
        return [builder.constant(np.take(array, np.arange(x.shape[axis]) // block_size, axis)) for array in arrays]

    def integers(self, builder: Builder, y: Value, like: Value) -> Value:
        """`y` with the zero point's type, or else with that of `like`."""
        to = like.dtype if self.zero_point is None else self.zero_point.dtype
        return builder.emit(Quantize(self.quantization(y, to, None), to.name), y)


class Quantized(Group):
    tensor: Value
    scaling: Scaling

    def reals(self, builder: Builder, axis: int | None = None, to: np.dtype = FLOAT32) -> Value:
        quantization = self.scaling.quantization(self.tensor, self.tensor.dtype, axis)
        return builder.emit(Dequantize(quantization, to.name), self.tensor)


class Blocks(Group):
    axis: int = 1
    block_size: int = 0
    output_dtype: np.dtype | None = None


def quantize_linear(
    builder: Builder, x: Value, y: Scaling, *, how: Blocks, precision: np.dtype | None, saturate: bool = True
) -> Value:
    """`saturate` concerns only 8-bit floats, which are refused."""
    implied = UINT8 if y.zero_point is None else y.zero_point.dtype
    to = implied if how.output_dtype is None else how.output_dtype
    x = builder.cast(x, y.scale.dtype if precision is None else precision)
    if not how.block_size:
        return builder.emit(Quantize(y.quantization(x, to, how.axis), to.name), x)
    scales, zeros = y.per_element(builder, x, to, how.axis, how.block_size)
    steps = builder.emit(ops.Round(), builder.emit(ops.Div(), x, builder.cast(scales, x.dtype)))
    shifted = builder.emit(ops.Add(), builder.cast(steps, FLOAT32), builder.cast(zeros, FLOAT32))
    return builder.cast(builder.emit(ops.Clip(lowest(to), highest(to)), shifted), to)


def dequantize_linear(builder: Builder, x: Value, scaling: Scaling, *, how: Blocks) -> Value:
    to = scaling.scale.dtype if how.output_dtype is None else how.output_dtype
    if not how.block_size:
        return Quantized(x, scaling).reals(builder, how.axis, to)
    scales, zeros = scaling.per_element(builder, x, x.dtype, how.axis, how.block_size)
    steps = builder.emit(ops.Sub(), builder.cast(x, FLOAT32), builder.cast(zeros, FLOAT32))
    return builder.cast(builder.emit(ops.Mul(), steps, builder.cast(scales, FLOAT32)), to)


def real_bias(builder: Builder, bias: Value, x: Scaling, w: Scaling) -> Value:
    """An integer bias counts in steps of one product of an input and a weight."""
    require(x.scale.size == 1, f"with a bias the input takes one scale, got {x.scale.size}")
    return Quantized(bias, Scaling(x.scale.item() * w.scale.astype(np.float64), None)).reals(builder, axis=-1)


def qlinear_conv(
    builder: Builder, x: Quantized, w: Quantized, y: Scaling, bias: Value | None, *, how: ConvAttributes
) -> Value:
    operands = x.reals(builder), w.reals(builder, axis=0), bias and real_bias(builder, bias, x.scaling, w.scaling)
    return y.integers(builder, conv(builder, *operands, how=how), x.tensor)


def qlinear_matmul(builder: Builder, a: Quantized, b: Quantized, y: Scaling) -> Value:
    return y.integers(builder, builder.matmul(a.reals(builder, axis=-2), b.reals(builder, axis=-1)), a.tensor)


def qgemm(
    builder: Builder,
    a: Quantized,
    b: Quantized,
    c: Value | None,
    scale: Array | None,
    zero: Array | None,
    *,
    how: Product,
) -> Value:
    """`alpha` scales the bias too. Without `scale` the result stays a float."""
    rows = a.reals(builder)
    columns = b.reals(builder, axis=0 if how.transB else 1)
    bias = c and real_bias(builder, builder.expand(c, (b.scaling.scale.size,)), a.scaling, b.scaling)
    y = scaled(builder, gemm(builder, rows, columns, bias, how=replace(how, alpha=1.0)), how.alpha)
    return y if scale is None else Scaling(scale, zero).integers(builder, y, a.tensor)


def qlinear_binary(op: Op, builder: Builder, a: Quantized, b: Quantized, y: Scaling) -> Value:
    return y.integers(builder, builder.emit(op, a.reals(builder), b.reals(builder)), a.tensor)


def qlinear_unary(builder: Builder, x: Quantized, y: Scaling, *, op: Op) -> Value:
    return y.integers(builder, builder.emit(op, x.reals(builder)), x.tensor)


def qlinear_softmax(builder: Builder, x: Quantized, y: Scaling, *, opset: int, axis: int | None) -> Value:
    """`opset` is that of the Softmax which this node replaced."""
    softmax = along_one_axis if opset >= 13 else along_trailing_axes
    attributes = {} if axis is None else {"axis": axis}
    return y.integers(builder, softmax(Softmax, builder, x.reals(builder), **attributes), x.tensor)


def qlinear_global_average_pool(builder: Builder, x: Quantized, y: Scaling, *, channels_last: Literal[0] = 0) -> Value:
    return y.integers(builder, global_pool(ReduceMean, builder, x.reals(builder)), x.tensor)


def qlinear_average_pool(
    builder: Builder, x: Quantized, y: Scaling, *, how: AverageAttributes, channels_last: Literal[0] = 0
) -> Value:
    return y.integers(builder, average_pool(builder, x.reals(builder), how=how), x.tensor)


def qlinear_concat(builder: Builder, y: Scaling, first: Quantized, *others: Quantized, axis: int) -> Value:
    return y.integers(builder, concat(builder, *(x.reals(builder) for x in (first, *others)), axis=axis), first.tensor)


def dynamic_quantize_linear(builder: Builder, x: Value) -> Values:
    """Spread the range of `x`, stretched to hold zero, over uint8. All zeros get a scale of 1."""
    require_floats("x", x)
    low = with_scalar(builder, ops.Minimum(), builder.reduce(ReduceMin, x, range(x.ndim), keep_axes=False), 0)
    high = with_scalar(builder, ops.Maximum(), builder.reduce(ReduceMax, x, range(x.ndim), keep_axes=False), 0)
    width = builder.emit(ops.Sub(), high, low)
    width = where(builder, with_scalar(builder, ops.Equal(), width, 0), builder.constant(TOP, x.dtype), width)
    scale = with_scalar(builder, ops.Div(), width, TOP)
    steps_below_zero = builder.emit(ops.Div(), builder.emit(ops.Neg(), low), scale)
    zero_point = builder.emit(ops.Clip(0, TOP), builder.emit(ops.Round(), steps_below_zero))
    return builder.emit(DynamicQuantize(), x, scale, zero_point), scale, builder.cast(zero_point, UINT8)


def centered(builder: Builder, x: Value, zero_point: Value | None, axis: int | None) -> Value:
    """`x - zero_point` as float64. A vector of zero points runs along `axis`."""
    require_integers("the input", x)
    require_same_dtype(x=x, zero_point=zero_point)
    if x.constant is not None and (zero_point is None or (zero_point.constant is not None and zero_point.ndim < 2)):
        zeros = np.ravel(builder.data(zero_point) if zero_point else 0)
        if zeros.size == 1 or (axis is not None and zeros.size == x.shape[normal_axis(axis, x.ndim)] > 0):
            along = normal_axis(axis, x.ndim) if axis is not None and zeros.size > 1 else 0
            return builder.emit(Dequantize(Quantization.of(np.ones(zeros.size), zeros, along), FLOAT64.name), x)
    if zero_point is None:
        return builder.cast(x, FLOAT64)
    if zero_point.size == 1:
        zero_point = builder.reshape(zero_point, ())
    elif axis is None:
        raise InputError(f"the zero point of x must be a scalar, got shape {zero_point.shape}")
    elif zero_point.ndim == 1:
        zero_point = along_axis(builder, zero_point, normal_axis(axis, x.ndim), x.ndim)
    y = builder.emit(ops.Sub(), builder.cast(x, FLOAT64), builder.cast(zero_point, FLOAT64))
    require(y.shape == x.shape, f"the zero point {zero_point.shape} is larger than its tensor {x.shape}")
    return y


def conv_integer(
    builder: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, *, how: ConvAttributes
) -> Value:
    y = conv(builder, centered(builder, x, x_zero, None), centered(builder, w, w_zero, 0), how=how)
    return builder.cast(y, INT32)


def matmul_integer(builder: Builder, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    return builder.cast(builder.matmul(centered(builder, a, a_zero, -2), centered(builder, b, b_zero, -1)), INT32)


def mat_mul_integer_to_float(
    builder: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    sums = builder.cast(matmul_integer(builder, a, b, a_zero, b_zero), FLOAT32)
    y = builder.emit(ops.Mul(), sums, builder.cast(builder.emit(ops.Mul(), a_scale, b_scale), FLOAT32))
    y = builder.cast(y, a_scale.dtype)
    return builder.emit(ops.Add(), y, bias) if bias else y


def dynamic_quantize_mat_mul(
    builder: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    integers, a_scale, a_zero = dynamic_quantize_linear(builder, a)
    return mat_mul_integer_to_float(builder, integers, b, a_scale, b_scale, a_zero, b_zero, bias)


def qlinear_where(builder: Builder, condition: Value, a: Quantized, b: Quantized, y: Scaling) -> Value:
    return y.integers(builder, where(builder, condition, a.reals(builder), b.reals(builder)), a.tensor)


TABLE = (
    *named(conv_integer, dynamic_quantize_linear, dequantize_linear, quantize_linear),
    Converter("MatMulInteger", matmul_integer),
    Converter("QLinearConv", qlinear_conv),
    Converter("QLinearMatMul", qlinear_matmul),
    *named(quantize_linear, dequantize_linear, dynamic_quantize_mat_mul, domain="com.microsoft."),
    *named(mat_mul_integer_to_float, domain="com.microsoft."),
    Converter("com.microsoft.QGemm", qgemm),
    Converter("com.microsoft.QLinearAdd", partial(qlinear_binary, ops.Add())),
    Converter("com.microsoft.QLinearAveragePool", qlinear_average_pool),
    Converter("com.microsoft.QLinearConcat", qlinear_concat),
    Converter("com.microsoft.QLinearGlobalAveragePool", qlinear_global_average_pool),
    Converter("com.microsoft.QLinearLeakyRelu", partial(qlinear_unary, op=ops.LeakyRelu(alpha=0.01))),
    Converter("com.microsoft.QLinearMul", partial(qlinear_binary, ops.Mul())),
    Converter("com.microsoft.QLinearSigmoid", partial(qlinear_unary, op=ops.Sigmoid())),
    Converter("com.microsoft.QLinearSoftmax", qlinear_softmax),
    Converter("com.microsoft.QLinearWhere", qlinear_where),
)
