"""The Fourier transform, and the parts of its complex numbers. Those lie along one more axis, in front."""

from minirt.core.dtypes import INT64
from minirt.formats.tflite.converter import Call, Converter
from minirt.formats.tflite.schema import COMPLEX
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Add, Sqrt, Square
from minirt.opdefs.sequences import DFT


def part(call: Call, x: Value, index: int) -> Value:
    return call.builder.gather(x, call.builder.constant(index, INT64), 0)


def complex_part(call: Call, index: int) -> Value:
    source = call.operator.inputs[0]
    require(bool(source and source.kind == COMPLEX), "its input must be complex")
    return part(call, call.x, index)


def rfft2d(call: Call) -> Value:
    height, width = call.integers(1, 2)
    require(call.x.ndim >= 2, f"x needs at least two axes, got shape {call.x.shape}")
    rows = call.emit(DFT(width, onesided=True), call.x)
    if height == call.x.shape[-2] == 1:  # as TensorFlow spells a transform along one axis
        return rows
    swap = (*range(rows.ndim - 2), rows.ndim - 1, rows.ndim - 2)
    columns = call.builder.transpose(rows, swap)
    return call.builder.transpose(call.emit(DFT(height), part(call, columns, 0), part(call, columns, 1)), swap)


def complex_abs(call: Call) -> Value:
    return call.emit(Sqrt(), call.emit(Add(), *(call.emit(Square(), complex_part(call, index)) for index in (0, 1))))


CONVERTERS = {
    "RFFT2D": Converter(rfft2d, 2, needs_data=(1,)),
    "COMPLEX_ABS": Converter(complex_abs, takes_complex=True),
    "REAL": Converter(lambda call: complex_part(call, 0), takes_complex=True),
    "IMAG": Converter(lambda call: complex_part(call, 1), takes_complex=True),
}
