"""Cases for the ops that have weights: the convolutions and matmul."""

import math

import numpy as np

from minirt.core.dtypes import FLOAT32, Shape, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Value
from minirt.opdefs.conv import ACTIVATION_BOUNDS, Conv, Convolution, ConvTranspose, DepthwiseConv, FusedConv, MatMul
from minirt.opdefs.elementwise import Add, Clip, Relu
from minirt.opdefs.window import Window
from minirt.testing.case import BLOCK_EDGES, EDGES, SUMMED, Case, Draw, generator
from minirt.testing.cases import windows

MOST_PRODUCTS = 30_000_000  # in one case, which keeps the reference quick
ODD_INPUTS = ((math.nan,), (math.inf, -math.inf), (-9999,), (1e30,))


def weights(draw: Draw, shape: Shape, terms: int) -> Value:
    return draw.value(draw.numbers(shape, spread=max(1, terms) ** -0.5), constant=0.75)


def bias(draw: Draw, channels: int) -> Value | None:
    """It brings NaN to the epilogue."""
    numbers = draw.sprinkle(draw.numbers((channels,)), (math.nan,), draw.pick((0, 0, 0, 0.1)))
    return draw.value(numbers, constant=0.85) if draw.chance(0.75) else None


def with_odd_inputs(draw: Draw, case: Case) -> Case:
    """Now and then a convolution gets a few, which must not reach the outputs that do not see them."""
    node = case.node
    is_plain = all(isinstance(stage.op, Add | Clip | Relu) for stage in node.epilogue)
    if not (isinstance(node.op, Convolution) and is_float(node.x.dtype) and is_plain and draw.chance(0.3)):
        return case
    with np.errstate(over="ignore"):
        x = draw.sprinkle(case.data(node.x), draw.pick(ODD_INPUTS), 2 / max(node.x.size, 8))
    return Case(node, {**case.feeds, node.x: x}, replace(case.accuracy, relative_to="window"))


def channel_counts(draw: Draw, products: int) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each, given the products for each pair of channels."""
    while True:
        groups = draw.pick((1, 1, 1, 1, 1, 1, 2, 3, 8))
        ins, outs = (draw.pick(BLOCK_EDGES if draw.chance(0.2) else EDGES) for _ in range(2))
        ins = draw.pick((ins, ins, ins, outs, draw.between(1, 4)))
        few = draw.rng.random()
        if few < 0.15:  # one vector for each group
            outs = draw.pick((4, 8, 16))
        elif few < 0.3:  # as in the last layer of a network that gives a picture
            groups, outs = 1, draw.between(1, 4)
        elif few < 0.38:  # several groups in a vector
            groups, ins, outs = draw.pick((2, 4, 8, 12)), *(draw.pick((2, 4, 8)),) * 2
        if groups * ins * outs * products <= MOST_PRODUCTS or ins * outs < 16:
            return groups, 0 if draw.chance(0.01) else ins, outs


def conv_operands(draw: Draw, window: Window, extent: Shape) -> tuple[int, Value, Value]:
    batch = draw.batch()
    groups, ins, outs = channel_counts(draw, max(8, batch * math.prod(extent)) * window.taps)
    x = draw.value(draw.numbers((batch, *extent, groups * ins)))
    return groups, x, weights(draw, (*window.size, ins, groups * outs), window.taps * ins)


def real_convolution(draw: Draw, kind: type[Conv | DepthwiseConv]) -> Case:
    window, extent, channels = windows.real_layer(draw)
    ins, outs = (1, channels) if kind is DepthwiseConv else draw.pick(((channels, 16), (min(channels, 16), channels)))
    x = draw.value(draw.numbers((1, *extent, channels if kind is DepthwiseConv else ins)))
    w = weights(draw, (*window.size, ins, outs), window.taps * ins)
    return draw.case(kind(window.stride, window.dilation, window.padding), [x, w, bias(draw, outs)], SUMMED)


@generator
def conv(draw: Draw, kind: type[Conv]) -> Case:
    if draw.chance(windows.REAL_SHARE):
        return real_convolution(draw, kind)
    window, extent = windows.window_and_extent(draw, large=draw.chance(0.2))
    groups, x, w = conv_operands(draw, window, extent)
    if len(extent) > 1 and draw.chance(0.12):  # a network's usual 3x3 layer, as Winograd wants it
        size, ones = (*window.size[:-2], 3, 3), (1,) * len(extent)
        window, groups, ins = Window(size, ones, ones, window.padding), 1, draw.pick((16, 17, 32, 33, 47, 48, 65))
        x = draw.value(draw.numbers((x.shape[0], *(min(max(n, 3), 30) for n in extent), ins)))
        w = weights(draw, (*size, ins, draw.pick(EDGES)), window.taps * ins)
    op = kind(window.stride, window.dilation, window.padding, groups)
    return draw.case(op, [x, w, bias(draw, w.shape[-1])], SUMMED)


@generator
def depthwise(draw: Draw, kind: type[DepthwiseConv]) -> Case:
    if draw.chance(windows.REAL_SHARE):
        return real_convolution(draw, kind)
    window, extent = windows.window_and_extent(draw, large=draw.chance(0.1))
    multiplier = draw.pick((1, 1, 1, 1, 2, 3, 8))
    channels = draw.pick(BLOCK_EDGES if draw.chance(0.3) else EDGES)
    while channels > 1 and channels * multiplier * math.prod(extent) * window.taps > MOST_PRODUCTS // 10:
        channels //= 2
    x = draw.value(draw.numbers((draw.batch(), *extent, channels)))
    w = weights(draw, (*window.size, 1, channels * multiplier), window.taps)
    return draw.case(kind(window.stride, window.dilation, window.padding), [x, w, bias(draw, w.shape[-1])], SUMMED)


@generator
def transposed_conv(draw: Draw, kind: type[ConvTranspose]) -> Case:
    axes = draw.pick((1, 2, 2, 2, 3))
    window = draw.pick((windows.common_window, windows.any_window))(draw, axes)
    extent = tuple(draw.between(1, 3 if axes == 3 else 9) for _ in range(axes))
    groups, x, w = conv_operands(draw, window, extent)
    if x.shape[-1] and draw.chance(0.2):  # the last layer of a network that gives a picture
        window, groups, ins = replace(window, dilation=(1,) * axes), 1, x.shape[-1]
        w = weights(draw, (*window.size, ins, draw.between(1, 4)), window.taps * ins)
    op = kind(window.stride, window.dilation, window.padding, groups)
    crops = []
    for length, (before, after) in zip(op.full_extent(extent, w.shape), window.padding, strict=True):
        before = min(before - draw.pick((0, 0, 0, 2)), length - 1)
        crops.append((before, min(after - draw.pick((0, 0, 1, 3)), length - 1 - before)))
    return draw.case(replace(op, padding=tuple(crops)), [x, w, bias(draw, w.shape[-1])], SUMMED)


@generator
def fused_conv(draw: Draw, kind: type[FusedConv]) -> Case:
    window, extent = windows.window_and_extent(draw, large=draw.chance(0.1))
    groups, x, w = conv_operands(draw, window, extent)
    side_scale, activation = draw.pick((1.0, 0.0, 0.375, -1.5)), draw.pick(list(ACTIVATION_BOUNDS))
    op = kind(window.stride, window.dilation, window.padding, groups, side_scale, activation)
    channels, shape = w.shape[-1], op.infer(x, w).shape
    scales = np.asarray(draw.rng.uniform(-1.5, 1.5, draw.pick(((), (channels,)))))
    if is_float(draw.dtype):
        shift, conv_scale = bias(draw, channels), draw.value(scales.astype(draw.dtype), constant=0.7)
    else:  # scaled so that most results are within the range of a byte
        shift = draw.value(draw.numbers((channels,), FLOAT32, spread=20), constant=0.7) if draw.chance(0.8) else None
        scales = np.asarray(scales / (100 * math.sqrt(max(1, w.size // channels))), FLOAT32)
        conv_scale = draw.value(scales, constant=0.7)
    side_input = draw.value(draw.numbers(shape), constant=0.1) if draw.chance(0.7) else None
    inputs = [x, w, shift, conv_scale if draw.chance(0.85) else None, side_input]
    return draw.case(op, inputs, replace(SUMMED, floor=2, steps=1))


@generator
def matmul(draw: Draw, kind: type[MatMul]) -> Case:
    rows, depth, columns = (draw.pick(BLOCK_EDGES if draw.chance(0.2) else EDGES) for _ in range(3))
    rows, depth = draw.pick(((rows, depth),) * 12 + ((1, depth), (1, 1031), (6, 1031), (0, depth), (rows, 0)))
    if draw.chance(windows.REAL_SHARE):
        many = draw.pick((*windows.MANY_CHANNELS, 2304))
        rows, depth, columns = draw.pick(((many, 8, 8), (3, many, 17), (1, many, 70), (3, 16, many)))
    batch = tuple(draw.between(1, 3) for _ in range(draw.pick((0, 0, 1, 1, 2, 3))))
    a = draw.value(draw.numbers((*draw.pick((batch, draw.broadcastable(batch))), rows, depth)), constant=0.05)
    b = weights(draw, (*draw.pick(((), draw.broadcastable(batch))), depth, columns), depth)
    if draw.chance(0.03):
        a = b = draw.value(draw.numbers((*batch, columns, columns), spread=columns**-0.25))
    return draw.case(kind(), [a, b, bias(draw, columns)], SUMMED)
