"""Random windows and the inputs that they fit, and the ops that are nothing more: pooling and its relatives."""

import math

from minirt.core.dtypes import Shape, TensorType
from minirt.core.immutable import replace
from minirt.opdefs.pool import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndices, MaxUnpool, Pool
from minirt.opdefs.window import Window
from minirt.testing.case import BLOCK_EDGES, EDGES, EXACT, SUMMED, Case, Draw, generator

# Output pixels on the last spatial axis: around one, two and three register tiles of up to eight.
WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 19, 25)
# The sizes of real networks' layers, tried one axis at a time: there an index may overflow, or a fixed buffer end.
REAL_SHARE = 0.1  # of the cases
MANY_CHANNELS = (576, 672, 960, 1152, 1280, 2048)
LONG_SIDES = (112, 224, 300, 320, 640)
MOST_READS = 2_000_000  # in one case, which keeps the reference quick


def any_window(draw: Draw, axes: int) -> Window:
    """Different on each axis. At times the padding is so wide that some windows see nothing else."""
    size = tuple(draw.pick((1, 2, 3, 3, 4, 5) if axes < 3 else (1, 2, 3)) for _ in range(axes))
    stride = tuple(draw.pick((1, 1, 2, 2, 3, 4)) for _ in range(axes))
    dilation = tuple(draw.pick((1, 1, 1, 2, 3)) for _ in range(axes))
    most = draw.pick((0, 1, 2, 5))
    return Window(size, stride, dilation, tuple((draw.between(0, most), draw.between(0, most)) for _ in range(axes)))


def common_window(draw: Draw, axes: int) -> Window:
    """What real networks use, and what therefore has fast paths."""
    width, step = draw.pick(((1, 1), (1, 2), (2, 2), (3, 1), (3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)))
    size = (draw.pick((1, 2, 3)),) * (axes - 2) + (width,) * min(axes, 2)
    same = tuple(((taps - 1) // 2, taps // 2) for taps in size)
    uneven = tuple((draw.between(0, taps), draw.between(0, taps)) for taps in size)
    return Window(size, (step,) * axes, (1,) * axes, draw.pick((same, same, uneven, ((0, 0),) * axes)))


def window_and_extent(draw: Draw, large: bool) -> tuple[Window, Shape]:
    """A large map has enough rows and tiles to be cut into blocks."""
    axes = draw.pick((1, 2, 2, 2, 2, 3))
    window = common_window(draw, axes) if draw.chance(0.6) else any_window(draw, axes)
    counts = [draw.between(1, 3), draw.between(1, 9), draw.pick(WIDTHS)]
    if large:
        counts[1:] = draw.between(14, 30) // (1 + (axes == 3)), draw.between(20, 45) * (9 if axes == 1 else 1)
        counts[1] = counts[1] // max(window.stride) + 1
    extent = tuple(
        max(1, span - sum(pads), (count - 1) * step + span - sum(pads) + draw.between(0, step - 1))
        for count, step, span, pads in zip(counts[-axes:], window.stride, window.span, window.padding, strict=True)
    )
    return window, (0, *extent[1:]) if draw.chance(0.02) else extent


def real_layer(draw: Draw, sizes: tuple[int, ...] = (3, 3, 3, 1, 5)) -> tuple[Window, Shape, int]:
    """A window, the height and width of an input, and its channels."""
    size, step = draw.pick(sizes), draw.pick((1, 1, 1, 2))
    window = Window((size, size), (step, step), (1, 1), ((size // 2, size // 2),) * 2)
    side, few = draw.pick(LONG_SIDES), draw.pick((3, 8, 16))
    deep, wide, tall = ((3, 4), draw.pick(MANY_CHANNELS)), ((3, side), few), ((side, 3), few)
    extent, channels = draw.pick((deep, deep, wide, wide, tall, ((56, 56), 24)))
    return window, extent, channels


def pool_and_shape(draw: Draw, kind: type[Pool]) -> tuple[Pool, Shape]:
    if draw.chance(REAL_SHARE):
        window, extent, channels = real_layer(draw, sizes=(2, 3))
        return kind(window.size, window.stride, window.dilation, window.padding), (1, *extent, channels)
    window, extent = window_and_extent(draw, large=draw.chance(0.1))
    channels = draw.pick(BLOCK_EDGES if draw.chance(0.25) else EDGES)
    while channels > 1 and channels * math.prod(extent) * window.taps > MOST_READS:
        channels //= 2
    op = kind(window.size, window.stride, window.dilation, window.padding, ceil_mode=draw.chance(0.3))
    return op, (draw.batch(), *extent, channels)


@generator
def maximum(draw: Draw, kind: type[MaxPool | MaxPoolIndices]) -> Case:
    op, shape = pool_and_shape(draw, kind)
    return draw.case(op, [draw.value(draw.with_ties_and_nan(shape))], EXACT)


@generator
def average(draw: Draw, kind: type[AvgPool]) -> Case:
    op, shape = pool_and_shape(draw, kind)
    return draw.case(replace(op, count_padding=draw.chance()), [draw.value(draw.numbers(shape))], SUMMED)


@generator
def maximum_gradient(draw: Draw, kind: type[MaxPoolGrad]) -> Case:
    op, shape = pool_and_shape(draw, kind)
    x = draw.value(draw.with_ties_and_nan(shape))
    return draw.case(op, [x, draw.value(draw.numbers(op.pooled(x).shape))], SUMMED)


@generator
def average_gradient(draw: Draw, kind: type[AvgPoolGrad]) -> Case:
    op, shape = pool_and_shape(draw, kind)
    gradient = draw.value(draw.numbers(op.pooled(TensorType(shape, draw.dtype)).shape))
    return draw.case(replace(op, count_padding=draw.chance(), input_shape=shape), [gradient], SUMMED)


@generator
def unpool(draw: Draw, kind: type[MaxUnpool]) -> Case:
    """The positions are random, so some are written twice."""
    pooled = [draw.between(1, 6) for _ in range(draw.between(1, 3))]
    shape, extent = (draw.batch(), *pooled, draw.pick(EDGES)), tuple(draw.between(1, 2 * n + 1) for n in pooled)
    indices = draw.rng.integers(0, math.prod(extent), shape).astype(draw.pick(("int64", "int32")))
    return draw.case(kind(extent), [draw.value(draw.with_ties_and_nan(shape)), draw.value(indices, 0.2)], EXACT)
