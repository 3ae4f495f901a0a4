"""Ops whose scales and zero points are measured on every run.

They are composed of plain ops, so that new scales need no new plan. Integer sums are spelt in float64, which holds
every int32 exactly, and the quantization pass turns those layers into integer ones.
"""

from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOAT64, INT32, UINT8, Quantization
from minirt.core.errors import InputError
from minirt.formats.onnx.attributes import Ints
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import along_axis, require_float, with_scalar
from minirt.formats.onnx.converters.convolution import conv
from minirt.formats.onnx.converters.windows import AutoPad
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require, require_integers, require_same_dtype
from minirt.opdefs.elementwise import Clip, Div, Equal, Maximum, Minimum, Neg, Round, Sub, Where
from minirt.opdefs.quantize import Dequantize, DynamicQuantize
from minirt.opdefs.reduce import ReduceMax, ReduceMin

TOP = 255


def dynamic_quantize_linear(builder: Builder, x: Value) -> Sequence[Value]:
    """Spread the range of `x`, stretched to hold zero, over uint8. All zeros get a scale of 1."""
    require_float(x)
    low = with_scalar(builder, Minimum(), builder.reduce(ReduceMin, x, range(x.ndim), keep_axes=False), 0)
    high = with_scalar(builder, Maximum(), builder.reduce(ReduceMax, x, range(x.ndim), keep_axes=False), 0)
    width = builder.emit(Sub(), high, low)
    width = builder.emit(Where(), with_scalar(builder, Equal(), width, 0), builder.constant(TOP, x.dtype), width)
    scale = with_scalar(builder, Div(), width, TOP)
    zero_point = builder.emit(Clip(0, TOP), builder.emit(Round(), builder.emit(Div(), builder.emit(Neg(), low), scale)))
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
    y = builder.emit(Sub(), builder.cast(x, FLOAT64), builder.cast(zero_point, FLOAT64))
    require(y.shape == x.shape, f"the zero point {zero_point.shape} is larger than its tensor {x.shape}")
    return y


def conv_integer(
    builder: Builder,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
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
        centered(builder, x, x_zero_point, None),
        centered(builder, w, w_zero_point, 0),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return builder.cast(y, INT32)


def matmul_integer(
    builder: Builder, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    y = builder.matmul(centered(builder, a, a_zero_point, -2), centered(builder, b, b_zero_point, -1))
    return builder.cast(y, INT32)


TABLE = (
    Converter("ConvInteger", conv_integer),
    Converter("DynamicQuantizeLinear", dynamic_quantize_linear),
    Converter("MatMulInteger", matmul_integer),
)
