"""Cases for the ops that work along axes: reductions, softmax and searches."""

import math

import numpy as np

from minirt.core.dtypes import Shape, is_float
from minirt.opdefs.reduce import (
    LogSoftmax,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
    Softmax,
    Standardize,
)
from minirt.opdefs.search import ArgExtreme, TopK
from minirt.testing.case import EXACT, SUMMED, Accuracy, Case, Draw, generator

MOST_FACTORS = 30  # that are not 1 or -1: the rounding errors of a product add up


def shape_and_axes(draw: Draw, may_be_empty: bool = True) -> tuple[Shape, Shape]:
    """Often the axes of global pooling."""
    shape = draw.shape(1, may_be_empty)
    if len(shape) > 2 and draw.chance(0.4):
        return shape, tuple(range(1, len(shape) - 1))
    return shape, tuple(sorted(draw.order(len(shape))[: draw.between(1, len(shape))]))


@generator
def total(draw: Draw, kind: type[ReduceSum | ReduceMean]) -> Case:
    shape, axes = shape_and_axes(draw, may_be_empty=is_float(draw.dtype))
    count = max(1, math.prod(shape[axis] for axis in axes))
    x = draw.numbers(shape, spread=count**-0.5 if kind is ReduceSum else 1)
    return draw.case(kind(axes), [draw.value(x)], SUMMED if kind is ReduceSum else Accuracy("largest", count**-0.5))


@generator
def product(draw: Draw, kind: type[ReduceProd]) -> Case:
    shape, axes = shape_and_axes(draw)
    x = draw.numbers(shape)
    if is_float(draw.dtype):
        share = MOST_FACTORS / max(MOST_FACTORS, math.prod(shape[axis] for axis in axes))
        sizes = np.where(draw.rng.random(shape) < share, draw.rng.uniform(0.8, 1.25, shape), 1)
        x = (sizes * draw.rng.choice((-1, 1), shape)).astype(draw.dtype)
    return draw.case(kind(axes), [draw.value(x)], Accuracy("largest"))


@generator
def extreme(draw: Draw, kind: type[ReduceMax | ReduceMin]) -> Case:
    shape, axes = shape_and_axes(draw)
    return draw.case(kind(axes), [draw.value(draw.with_ties_and_nan(shape))], EXACT)


def shape_and_axis(draw: Draw, may_be_empty: bool) -> tuple[Shape, int]:
    shape = draw.shape(1, may_be_empty)
    return shape, draw.pick((len(shape) - 1, draw.between(0, len(shape) - 1)))


@generator
def softmax(draw: Draw, kind: type[Softmax | LogSoftmax]) -> Case:
    """Far from zero, exp overflows unless the maximum is taken off first. Minus infinity is how masks are spelt."""
    shape, axis = shape_and_axis(draw, may_be_empty=True)
    x = (draw.rng.standard_normal(shape) * draw.pick((1, 3, 30)) + draw.pick((0, 0, 200, -200))).astype(draw.dtype)
    x = draw.sprinkle(x, draw.pick(((-math.inf,), (math.nan,))), draw.pick((0, 0, 0.02)))
    return draw.case(kind(axis), [draw.value(x)], Accuracy("largest", floor=0 if kind is Softmax else 1))


@generator
def standardize(draw: Draw, kind: type[Standardize]) -> Case:
    """The mean of the squares less the square of the mean would cancel for lines that lie off zero."""
    shape, axis = shape_and_axis(draw, may_be_empty=True)
    offset = draw.pick((0, 0, 30))
    x = (draw.rng.standard_normal(shape) + offset).astype(draw.dtype)
    op = kind(axis, draw.pick((0.01, 0.5)))
    return draw.case(op, [draw.value(x)], Accuracy("largest", floor=(1 + offset) / math.sqrt(op.epsilon)))


@generator
def search(draw: Draw, kind: type[ArgExtreme | TopK]) -> Case:
    shape, axis = shape_and_axis(draw, may_be_empty=False)
    op = kind(axis, draw.between(0, shape[axis]), draw.chance()) if kind is TopK else kind(axis, draw.chance())
    return draw.case(op, [draw.value(draw.with_ties_and_nan(shape))], EXACT)
