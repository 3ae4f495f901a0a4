"""Cases for elementwise ops, over the whole range of their type, and for the conversions."""

import math

import numpy as np

from minirt.core.dtypes import ALL_TYPES, BOOL, FLOATS, Quantization, Shape, as_dtype, highest, is_float, lowest
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op
from minirt.opdefs.quantize import Dequantize, DynamicQuantize, LookUp, Quantize
from minirt.testing.case import EXACT, Accuracy, Case, Draw, generator

SPECIALS = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 2, -2, 3, -3, 6)
# These cancel near their zeros, so no relative accuracy can be asked there.
CANCELLING = (ops.Sin, ops.Cos, ops.HardSigmoid, ops.HardSwish, ops.Gelu)


def with_attributes(draw: Draw, kind: type[Op]) -> Op:
    if kind is ops.Clip:  # the last pair is crossed, and then the upper bound wins
        return kind(*draw.pick(((0, 6), (-1, 1), (-math.inf, 0.5), (-0.25, math.inf), (0.75, 2), (1, -1))))
    if kind in (ops.LeakyRelu, ops.Elu, ops.Swish):
        return kind(draw.pick((0.125, 1.0, 1.75, -0.5)))
    if kind in (ops.HardSigmoid, ops.HardSwish):
        return kind(draw.pick((1 / 6, 0.2, 0.5)), draw.pick((0.5, 0.375)))
    return kind(draw.chance()) if kind in (ops.Gelu, ops.Mod) else kind()


def wide_range(draw: Draw, shape: Shape) -> np.ndarray:
    """Magnitudes near 1, up to where exp overflows, or of any size but denormal, which kernels flush."""
    if not is_float(draw.dtype):
        numbers = draw.numbers(shape)
        return numbers if draw.chance() or draw.dtype == BOOL else np.asarray(numbers % 5)
    most = 4 if draw.dtype.name == "float16" else 36
    exponents = draw.rng.uniform(*draw.pick(((-1, 1), (-4, 2.1), (-most, most))), shape)
    numbers = np.asarray(10**exponents * draw.rng.choice((-1, 1), shape)).astype(draw.dtype)
    return draw.sprinkle(numbers, SPECIALS, draw.pick((0, 0.1, 0.5)))


def accuracy_of(kind: type) -> Accuracy:
    return Accuracy("element", floor=0.1 if kind in CANCELLING else 0)


def map_or_any_shape(draw: Draw) -> Shape:
    """Half are feature maps, which is what networks have, and what has fast paths."""
    if draw.chance():
        return draw.shape()
    return draw.pick((1, 1, 2)), draw.between(1, 9), draw.between(1, 13), draw.between(8, 70)


@generator
def unary(draw: Draw, kind: type[ops.Unary]) -> Case:
    x = draw.value(wide_range(draw, map_or_any_shape(draw)))
    return draw.case(with_attributes(draw, kind), [x], accuracy_of(kind))


def operand_shapes(draw: Draw, count: int) -> list[Shape]:
    shape = map_or_any_shape(draw)
    shapes = [shape if draw.chance(0.8) else draw.broadcastable(shape)]
    shapes += [draw.broadcastable(shape) for _ in range(count - 1)]
    return [shapes[index] for index in draw.order(count)]


@generator
def binary(draw: Draw, kind: type[ops.Binary]) -> Case:
    a, b = (wide_range(draw, shape) for shape in operand_shapes(draw, 2))
    if kind in (ops.Div, ops.Mod) and not is_float(draw.dtype):
        b = np.where(b == 0, np.ones_like(b), b)
    right = draw.value(b, constant=0.3)
    left = right if draw.chance(0.05) else draw.value(a, constant=0.2 if right.constant is None else 0)
    return draw.case(with_attributes(draw, kind), [left, right], accuracy_of(kind))


@generator
def where(draw: Draw, kind: type[ops.Where]) -> Case:
    condition, *shapes = operand_shapes(draw, 3)
    dtype = as_dtype(draw.pick(("float32", draw.pick(ALL_TYPES))))
    choices = [draw.value(draw.sprinkle(draw.numbers(shape, dtype), SPECIALS), constant=0.3) for shape in shapes]
    return draw.case(kind(), [draw.value(draw.numbers(condition, BOOL)), *choices], EXACT)


@generator
def cast(draw: Draw, kind: type[ops.Cast]) -> Case:
    to = as_dtype(draw.pick(("float32", draw.pick(FLOATS), draw.pick(ALL_TYPES), draw.pick(ALL_TYPES))))
    x = wide_range(draw, draw.shape())
    if is_float(draw.dtype) and to.kind in "iu":  # the result is undefined for a float that does not fit
        wide = x.astype(np.float64)
        x = np.where((wide > lowest(to) - 1) & (wide < highest(to)), x, np.ones_like(x))
    return draw.case(kind(to.name), [draw.value(x)], EXACT)


def quantization(draw: Draw, shape: Shape, integers: np.dtype) -> Quantization:
    """Some scales are powers of two, which put halves exactly between two steps."""
    axis = draw.between(0, len(shape) - 1) if shape and 0 not in shape and draw.chance(0.3) else None
    count = 1 if axis is None else shape[axis]
    scales = 2.0 ** draw.rng.integers(-5, 2, count) if draw.chance() else draw.rng.uniform(0.01, 0.5, count)
    zero_points = draw.numbers((count,), integers) * (integers.itemsize <= 2)
    return Quantization.of(scales.astype(np.float32), zero_points, axis or 0)


@generator
def quantize(draw: Draw, kind: type[Quantize]) -> Case:
    to, shape = as_dtype(draw.pick(("int8", "uint8") * 3 + ("int16", "uint16", "int32"))), draw.shape()
    x = wide_range(draw, shape)
    return draw.case(kind(quantization(draw, shape, to), to.name), [draw.value(x)], EXACT)


@generator
def dynamic_quantize(draw: Draw, kind: type[DynamicQuantize]) -> Case:
    numbers = quantization(draw, (), as_dtype("uint8"))
    scalars = (draw.value(np.array(number, draw.dtype), 0.2) for number in (numbers.scale, numbers.zero_point))
    return draw.case(kind(), [draw.value(wide_range(draw, draw.shape())), *scalars], EXACT)


@generator
def dequantize(draw: Draw, kind: type[Dequantize]) -> Case:
    shape = draw.shape()
    op = kind(quantization(draw, shape, draw.dtype), draw.pick(("float32", draw.pick(FLOATS))))
    return draw.case(op, [draw.value(draw.numbers(shape))], Accuracy("element"))


def random_tables(draw: Draw, shape: Shape, to: np.dtype) -> LookUp:
    return LookUp.of(draw.numbers((max((1, *shape[-1:])) if draw.chance() else 1, 256), to))


@generator
def look_up(draw: Draw, kind: type[LookUp]) -> Case:
    x = draw.value(draw.numbers(map_or_any_shape(draw)))
    return draw.case(random_tables(draw, x.shape, as_dtype(draw.pick(kind.dtypes))), [x], EXACT)
