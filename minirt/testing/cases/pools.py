"""Cases for pooling, its gradients and unpooling."""

import math
from typing import Any

from minirt.core.dtypes import Shape, TensorType
from minirt.core.immutable import replace
from minirt.opdefs.pool import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndices, MaxUnpool
from minirt.testing.case import BLOCK_EDGES, EDGES, EXACT, SUMMED, Case, Draw
from minirt.testing.cases.geometry import window_and_extent
from minirt.testing.cases.real_sizes import REAL_SHARE, real_layer

MOST_READS = 2_000_000  # in one case, which keeps the reference quick


def pool_and_shape(draw: Draw, kind: Any) -> tuple[Any, Shape]:
    if draw.chance(REAL_SHARE):
        window, extent, channels = real_layer(draw, sizes=(2, 3))
        return kind(window.size, window.stride, window.dilation, window.padding), (1, *extent, channels)
    window, extent = window_and_extent(draw, large=draw.chance(0.1))
    channels = draw.pick(BLOCK_EDGES if draw.chance(0.25) else EDGES)
    while channels > 1 and channels * math.prod(extent) * window.taps > MOST_READS:
        channels //= 2
    op = kind(window.size, window.stride, window.dilation, window.padding, ceil_mode=draw.chance(0.3))
    return op, (draw.batch(), *extent, channels)


def maximum(draw: Draw, kind: Any) -> Case:
    op, shape = pool_and_shape(draw, kind)
    return draw.case(op, [draw.value(draw.with_ties_and_nan(shape))], EXACT)


def average(draw: Draw, kind: Any) -> Case:
    op, shape = pool_and_shape(draw, kind)
    return draw.case(replace(op, count_padding=draw.chance()), [draw.value(draw.numbers(shape))], SUMMED)


def maximum_gradient(draw: Draw, kind: Any) -> Case:
    op, shape = pool_and_shape(draw, kind)
    x = draw.value(draw.with_ties_and_nan(shape))
    return draw.case(op, [x, draw.value(draw.numbers(op.pooled(x).shape))], SUMMED)


def average_gradient(draw: Draw, kind: Any) -> Case:
    op, shape = pool_and_shape(draw, kind)
    gradient = draw.value(draw.numbers(op.pooled(TensorType(shape, draw.dtype)).shape))
    return draw.case(replace(op, count_padding=draw.chance(), input_shape=shape), [gradient], SUMMED)


def unpool(draw: Draw, kind: Any) -> Case:
    """The positions are random, so some are written twice."""
    pooled = [draw.between(1, 6) for _ in range(draw.between(1, 3))]
    shape, extent = (draw.batch(), *pooled, draw.pick(EDGES)), tuple(draw.between(1, 2 * n + 1) for n in pooled)
    indices = draw.rng.integers(0, math.prod(extent), shape).astype(draw.pick(("int64", "int32")))
    return draw.case(kind(extent), [draw.value(draw.with_ties_and_nan(shape)), draw.value(indices, 0.2)], EXACT)


GENERATORS = {
    MaxPool: maximum,
    MaxPoolIndices: maximum,
    AvgPool: average,
    MaxPoolGrad: maximum_gradient,
    AvgPoolGrad: average_gradient,
    MaxUnpool: unpool,
}
