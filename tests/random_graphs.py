"""Grows random graphs, one move at a time, that are full of what the passes and the storage planner look for."""

import contextlib
import math

import numpy as np

from minirt.core.dtypes import Quantization
from minirt.core.errors import InputError
from minirt.opdefs import elementwise as ops
from minirt.opdefs.conv import ConvTranspose
from minirt.opdefs.movement import PAD_MODES, Concat, Movement, Pad, Transpose
from minirt.opdefs.pool import AvgPool, MaxPool
from minirt.opdefs.quantize import Dequantize, Quantize
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceMin, ReduceSum, Softmax
from minirt.opdefs.resize import Resize
from minirt.opdefs.search import ArgMax, TopK, with_size
from minirt.testing.cases.elementwise import with_attributes
from minirt.testing.cases.epilogues import ACTIVATIONS, CLAMPS
from minirt.testing.cases.movement import regrouped, slice_of
from tests.graphs import Sketch

MOST_ELEMENTS = 4000
LARGEST_NUMBER = 30
# No number is quantized if it lies within this share of a step from a tie. Rounding errors then never flip a result,
# and integers can be compared exactly however deep the graph is.
TIE_MARGIN = 2e-3


class RandomGraph(Sketch):
    def __init__(self, seed):
        super().__init__(seed, "float64" if seed % 16 == 15 else "float32")
        draw = self.draw
        self.arrays, self.inexact, self.extras = {}, set(), []
        self.is_quantized = draw.chance(0.35)
        sizes = [draw.pick((1, 2, 3, 4, 6)) for _ in range(draw.pick((0, 1, 2, 2, 2, 2, 3)))]
        first = self.input(draw.batch(), *sizes, draw.pick((1, 2, 3, 4, 6, 8, 12)))
        self.pool = [self.snap(first) if self.is_quantized else first]
        for _ in range(draw.between(1, 12)):
            with contextlib.suppress(InputError):  # the move does not fit the tensor
                self.grow()
        others = (value for value in self.pool + self.extras if draw.chance(0.12 + 0.3 * (value in self.extras)))
        self.outputs = [self.pool[-1], *others]
        self.largest = max(np.abs(self.data_of(value)).max(initial=1) for value in self.pool)

    def transpose(self, x, perm):
        return self.emit(Transpose(tuple(perm)), x)

    def data_of(self, value):
        return value and (self.arrays[value] if value.constant is None else value.constant)

    def feed(self, array):
        value = super().feed(array)
        self.arrays[value] = array
        return value

    def emit_all(self, op, *inputs):
        outputs = super().emit_all(op, *inputs)
        if outputs[0].size > 10 * MOST_ELEMENTS:
            raise InputError("too large")
        self.arrays.update(zip(outputs, op.evaluate(list(map(self.data_of, inputs))), strict=True))
        if not isinstance(op, Movement) or self.inexact.intersection(inputs):
            self.inexact.update(outputs)
        return outputs

    def grow(self):
        draw = self.draw
        x = self.pool[-1] if draw.chance(0.7) else draw.pick(self.pool)
        y = draw.pick(MOVES)(self, x)
        if y.size <= MOST_ELEMENTS and y.ndim <= 6 and (np.abs(self.data_of(y)) <= LARGEST_NUMBER).all():
            if self.is_quantized and draw.chance(0.85):
                y = self.snap(self.emit(with_attributes(draw, draw.pick(CLAMPS)), y) if draw.chance(0.25) else y)
            self.pool.append(y)

    def snap(self, x):
        """A Quantize and a Dequantize, often with the parameters of an earlier pair."""
        draw, reals = self.draw, self.data_of(x).astype(np.float64)
        earlier = [node.op for node in self.nodes if isinstance(node.op, Quantize)]
        for attempt in range(30):
            to = draw.pick(("int8", "int8", "uint8"))
            scale = float(np.float32(np.abs(reals).max(initial=1) / draw.rng.uniform(40, 140)))
            op = Quantize(Quantization(scale, draw.between(-20, 20) + 128 * (to == "uint8")), to)
            op = earlier[-1] if earlier and attempt == 0 and draw.chance() else op
            if (np.abs(reals / op.quantization.scale % 1 - 0.5) > TIE_MARGIN).all():
                self.extras.append(self.emit(op, x))
                return self.emit(Dequantize(op.quantization, x.dtype.name), self.extras[-1])
        return x

    def operand(self, shape):
        """A value of this shape: an old one if there is one, a constant or a new input."""
        draw = self.draw
        if (old := [value for value in self.pool if value.shape == shape]) and draw.chance(0.7):
            return draw.pick(old)
        if draw.chance(0.3):
            order = draw.order(len(shape))
            return self.transpose(self.input(*(shape[axis] for axis in order)), np.argsort(order))
        if self.is_quantized and draw.chance(0.8):
            integers = draw.pick((self.weights, self.input))(*shape, dtype="int8")
            return self.dequantize(integers, 0.01, draw.between(-9, 9))
        return self.constant(draw.numbers(shape)) if draw.chance(0.7) else self.input(*shape)

    def filters(self, *shape):
        """Stored in another order, as in a file, and at times quantized along any axis or given at run time."""
        draw, order = self.draw, self.draw.order(len(shape))
        stored, spread = tuple(shape[axis] for axis in order), max(1, math.prod(shape[:-1])) ** -0.5
        if self.is_quantized and 0 not in shape and draw.chance(0.9):
            axis = draw.pick((order.index(len(shape) - 1),) * 4 + (0,))
            scales = draw.rng.uniform(0.5, 1, draw.pick((1, stored[axis]))) * spread / 64
            quantization = Quantization.of(scales.astype(np.float32), draw.pick((0, 0, 5)), axis)
            w = self.emit(Dequantize(quantization, draw.dtype.name), self.weights(*stored, dtype="int8"))
        else:
            w = (self.feed if draw.chance(0.15) else self.constant)(draw.numbers(stored, spread=spread))
        return self.transpose(w, np.argsort(order))

    def bias(self, channels):
        if self.is_quantized and self.draw.chance():
            return self.dequantize(self.constant(self.draw.rng.integers(-999, 999, channels), np.int32), 2**-10, 0)
        return self.draw.pick((None, self.weights(channels), self.weights(channels), self.input(channels)))


def windowed(move):
    """Half of the time in channels-first form, and at times behind a Pad."""

    def wrapped(graph, x):
        draw = graph.draw
        if not 3 <= x.ndim <= 5 or x.shape[-1] == 0 or x.shape[1] == 0:
            return reshape(graph, x)
        channels_first = draw.chance()
        x = graph.channels_last(x) if channels_first else x
        size = tuple(draw.pick((1, 2, 3, 3)) for _ in x.shape[2:])
        stride, dilation = (tuple(draw.pick((1, 1, 1, 1, 2)) for _ in size) for _ in range(2))
        if draw.chance(0.25):
            border = ((0, 0), *((draw.between(0, 2), draw.between(0, 1)) for _ in size), (0, draw.pick((0, 0, 0, 1))))
            x = graph.emit(Pad(border, value=draw.pick((0, 0, 0, 1))), x)
        padding = tuple(draw.pick(((0, 0), ((taps - 1) // 2, taps // 2), (taps - 1, taps // 2))) for taps in size)
        y = move(graph, x, size, stride, dilation, padding)
        return graph.channels_first(y) if channels_first else y

    return wrapped


@windowed
def conv(graph, x, size, *geometry):
    draw, channels = graph.draw, x.shape[-1]
    groups = draw.pick((1, 1, 1, channels, channels, math.gcd(2, channels)))
    outs = draw.pick((channels, channels, groups * draw.pick((1, 2, 3)), groups * (9 if groups == 1 else 1)))
    w, bias = graph.filters(*size, channels // groups, outs), graph.bias(outs)
    if draw.chance(0.12):
        return graph.emit(ConvTranspose(*geometry, groups), x, w, bias)
    return graph.conv(x, w, bias, *geometry, groups)


@windowed
def pool(graph, x, size, stride, dilation, padding):
    draw = graph.draw
    if draw.chance(0.25):
        size, padding = x.shape[1:-1], draw.pick((((0, 0),) * len(size),) * 3 + (padding,))
    geometry = size, stride, dilation, padding, draw.chance(0.3)
    return graph.emit(MaxPool(*geometry) if draw.chance() else AvgPool(*geometry, draw.chance()), x)


def matmul(graph, x):
    draw = graph.draw
    if x.ndim < 2:
        return reshape(graph, x)
    if draw.chance(0.25):
        gram = graph.matmul(x, graph.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)))
        return graph.emit(ops.Mul(), gram, graph.number(1 / max(1, x.shape[-1])))
    columns = draw.pick((1, 3, 8, x.shape[-1]))
    batch = draw.pick(((), (), draw.broadcastable(x.shape[:-2])))
    return graph.matmul(x, graph.filters(*batch, x.shape[-1], columns), graph.bias(columns))


def unary(graph, x):
    return graph.emit(with_attributes(graph.draw, graph.draw.pick((*CLAMPS * 3, *ACTIVATIONS, ops.Neg))), x)


def binary(graph, x):
    draw = graph.draw
    wider = tuple(draw.between(1, 3) if size == 1 else size for size in (1, *x.shape))
    shape = draw.pick((x.shape, draw.broadcastable(x.shape), draw.broadcastable(x.shape), draw.broadcastable(wider)))
    kind = draw.pick((ops.Add, ops.Add, ops.Mul, ops.Mul, ops.Sub, ops.Div, ops.Maximum, ops.PRelu))
    if kind is ops.Div:
        return graph.emit(kind(), x, graph.constant(draw.rng.uniform(0.7, 2, shape), x.dtype))
    return graph.emit(kind(), *[x, graph.operand(shape)][:: draw.pick((1, 1, -1))])


def spelt_out_activation(graph, x):
    """Swish, hard-swish and hard-sigmoid, and near misses of them."""
    draw = graph.draw
    other = x if draw.chance(0.8) else graph.operand(x.shape)
    if draw.chance(0.4):
        gate = graph.emit(draw.pick((ops.Sigmoid(), ops.HardSigmoid())), x)
        graph.extras.append(gate)
        return graph.emit(ops.Mul(), *[other, gate][:: draw.pick((1, -1))])
    shifted = graph.emit(ops.Add(), x, graph.number(draw.pick((3, 1, [3]))))
    ramp = graph.emit(ops.Clip(draw.pick((0, 0, 0, -1)), draw.pick((6, 6, 6, 2))), shifted)
    y = graph.emit(ops.Mul(), other, ramp) if draw.chance() else ramp
    return graph.emit(ops.Div(), y, graph.number(6)) if draw.chance() else graph.emit(ops.Mul(), graph.number(1 / 6), y)


def transpose(graph, x):
    return graph.transpose(x, graph.draw.order(x.ndim))


def reshape(graph, x):
    shape = regrouped(graph.draw, x.shape)
    return graph.reshape(x, [size for size in shape if size != 1 or graph.draw.chance(0.3)])


def cut(graph, x):
    draw = graph.draw
    if x.ndim == 0 or draw.chance(0.3):
        return graph.emit(slice_of(draw, x.shape), x)
    axis = draw.pick((-1, draw.between(0, x.ndim - 1)))
    first = draw.between(0, x.shape[axis]) if draw.chance(0.2) else x.shape[axis] // 2
    head, tail = graph.split(x, (first, x.shape[axis] - first), axis)
    graph.pool.append(head)
    return tail


def concat(graph, x):
    draw = graph.draw
    axis = draw.pick((x.ndim - 1, draw.between(0, max(0, x.ndim - 1))))
    fitting = [v for v in graph.pool if v.ndim == x.ndim and with_size(v.shape, axis, 0) == with_size(x.shape, axis, 0)]
    parts = [x]
    for _ in range(draw.between(0, 3)):
        new = graph.operand(with_size(x.shape, axis, draw.between(0, 3)))
        parts.insert(draw.between(0, len(parts)), draw.pick((new, unary(graph, x), draw.pick([x, *fitting]))))
    return graph.emit(Concat(axis), *parts)


def pad(graph, x):
    draw = graph.draw
    padding = tuple(draw.pick(((0, 0), (0, 0), (1, 1), (0, 2))) for _ in x.shape)
    return graph.emit(Pad(padding, draw.pick(("constant", draw.pick(PAD_MODES))), draw.pick((0, 0, 0.5))), x)


def repeat(graph, x):
    draw = graph.draw
    if x.ndim <= 4 and draw.chance(0.3):
        return graph.tile(x, [draw.pick((1, 1, 2)) for _ in x.shape])
    return graph.expand(x, [draw.between(1, 3) if size == 1 else size for size in (1, *x.shape)[draw.chance(0.8) :]])


def gather(graph, x):
    draw = graph.draw
    if 0 in x.shape or x.ndim == 0:
        return x
    axis = draw.between(0, x.ndim - 1)
    indices = np.asarray(draw.rng.integers(-x.shape[axis], x.shape[axis], draw.pick(((), (1,), (3,), (2, 2)))))
    return graph.gather(x, draw.pick((graph.constant, graph.feed))(indices), axis)


def reduce(graph, x):
    draw = graph.draw
    axes = draw.order(x.ndim)[: draw.between(1, 2)]
    if axes and draw.chance(0.25):
        return graph.emit(Softmax(axes[0]), x)
    return graph.reduce(draw.pick((ReduceMean, ReduceMean, ReduceSum, ReduceMax, ReduceMin)), x, axes, draw.chance(0.7))


def resize(graph, x):
    draw = graph.draw
    shape = tuple(size * draw.pick((1, 1, 2)) for size in x.shape)
    steps = tuple(old / new if new else 1 for old, new in zip(x.shape, shape, strict=True))
    return graph.emit(Resize(shape, (0,) * x.ndim, steps, draw.pick(("nearest", "linear"))), x)


def search(graph, x):
    """Steps in Python, among the native ones. Only exact values have a sure order."""
    if x in graph.inexact or x.ndim == 0:
        return x
    axis = graph.draw.between(0, x.ndim - 1)
    best, indices = graph.emit_all(TopK(axis, min(2, x.shape[axis])), x)
    positive = graph.emit(ops.Greater(), x, graph.number(0))
    graph.extras += [indices, graph.emit(ArgMax(axis), x), positive]
    return graph.draw.pick((best, graph.emit(ops.Where(), positive, x, graph.operand(x.shape))))


MOVES = (
    *(conv,) * 5,
    *(binary,) * 4,
    *(pool, unary, transpose, reshape, cut, concat) * 2,
    *(matmul, spelt_out_activation, concat, pad, repeat, gather, reduce, resize, search),
)
