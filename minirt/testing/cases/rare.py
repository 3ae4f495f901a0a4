"""Cases for the ops that few networks use: indexing by tensors, sampling, boxes, sequences, and users' own."""

import math

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.immutable import replace
from minirt.graph.ir import Value
from minirt.opdefs.base import CustomOp
from minirt.opdefs.boxes import DetectionPostProcess, RoiAlign, SuppressBoxes
from minirt.opdefs.elementwise import HardSigmoid, Relu, Sigmoid, Tanh
from minirt.opdefs.grid_sample import OUTSIDES, TAPS, GridSample, Resampler
from minirt.opdefs.indexing import COMBINATIONS, GatherElements, GatherND, ScatterElements, ScatterND
from minirt.opdefs.recurrent import DIRECTIONS, GRU, LSTM, ClippedLSTM, Recurrent
from minirt.opdefs.search import with_size
from minirt.opdefs.sequences import DFT, CumSum
from minirt.plugins.user_functions import parameters_of
from minirt.testing.case import EDGES, EXACT, SUMMED, Case, Draw, generator, to_scale


def small_shape(draw: Draw, least_axes: int, most_axes: int) -> Shape:
    return tuple(draw.between(1, 6) for _ in range(draw.between(least_axes, most_axes)))


def tensor(draw: Draw, *shape: int, spread: float = 1, constant: float = 0) -> Value:
    return draw.value(draw.numbers(shape, spread=spread), constant)


def index_tensor(draw: Draw, indices: np.ndarray) -> Value:
    return draw.value(indices.astype(draw.pick((np.int32, np.int64))), constant=0.3)


@generator
def by_elements(draw: Draw, kind: type[GatherElements | ScatterElements]) -> Case:
    shape = small_shape(draw, 1, 4)
    axis = draw.between(0, len(shape) - 1)
    picked = with_size(tuple(draw.between(1, size) for size in shape), axis, draw.between(0, 7))
    inputs = [tensor(draw, *shape), index_tensor(draw, draw.rng.integers(-shape[axis], shape[axis], picked))]
    if issubclass(kind, GatherElements):
        return draw.case(kind(axis), inputs, EXACT)
    return draw.case(kind(draw.pick(list(COMBINATIONS)), axis), [*inputs, tensor(draw, *picked)], SUMMED)


@generator
def by_slices(draw: Draw, kind: type[GatherND | ScatterND]) -> Case:
    shape = small_shape(draw, 1, 4)
    batch_axes = draw.between(0, len(shape) - 1) if kind is GatherND else 0
    depth, outer = draw.between(batch_axes + 1, len(shape)), shape[:batch_axes] + small_shape(draw, 0, 2)
    indices = np.stack([draw.rng.integers(-size, size, outer) for size in shape[batch_axes:depth]], axis=-1)
    inputs = [tensor(draw, *shape), index_tensor(draw, indices)]
    if issubclass(kind, GatherND):
        return draw.case(kind(batch_axes), inputs, EXACT)
    return draw.case(kind(draw.pick(list(COMBINATIONS))), [*inputs, tensor(draw, *outer, *shape[depth:])], SUMMED)


@generator
def resampler(draw: Draw, kind: type[Resampler]) -> Case:
    x = tensor(draw, draw.batch(), *small_shape(draw, 2, 2), draw.pick(EDGES))
    warp = draw.rng.uniform(-2, 7, (x.shape[0], *small_shape(draw, 0, 3), 2)).astype(draw.dtype)
    warp = draw.sprinkle(warp, (-1, 0, 1, 2, 5, 6, 60_000, math.nan, math.inf, -math.inf), 0.2)
    return draw.case(kind(), [x, draw.value(warp)], SUMMED)


@generator
def grid_sample(draw: Draw, kind: type[GridSample]) -> Case:
    extent = small_shape(draw, 1, 3) if draw.chance(0.3) else small_shape(draw, 2, 2)
    x = tensor(draw, draw.batch(), *extent, draw.pick(EDGES))
    grid = draw.rng.uniform(-1.5, 1.5, (x.shape[0], *small_shape(draw, len(extent), len(extent)), len(extent)))
    grid = draw.sprinkle(grid, (-1, 0, 1, 0.5, -7, 100, math.nan, math.inf, -math.inf), draw.pick((0, 0.2)))
    op = kind(draw.pick(list(TAPS)), draw.pick(OUTSIDES), draw.chance())
    return draw.case(op, [x, draw.value(grid.astype(draw.dtype))], SUMMED)


@generator
def detection(draw: Draw, kind: type[DetectionPostProcess]) -> Case:
    count, classes = draw.pick(EDGES), draw.between(1, 4)
    scores = draw.rng.random((1, count, classes + draw.between(0, 1))).astype(draw.dtype)
    anchors = draw.rng.uniform(0.2, 0.8, (count, 4)).astype(draw.dtype)
    op = kind(classes, draw.between(1, 5), 0.3, 0.5, per_class=draw.chance())
    return draw.case(op, [tensor(draw, 1, count, 4), draw.value(scores), draw.value(anchors, constant=0.8)], SUMMED)


@generator
def suppression(draw: Draw, kind: type[SuppressBoxes]) -> Case:
    """Whole numbers make equal scores, empty boxes, and overlaps that equal the threshold."""
    images, count, grain = draw.batch(), draw.pick((0, *EDGES, 300)), draw.pick((1, 1000))
    boxes = draw.sprinkle(draw.rng.integers(0, 6 * grain, (images, count, 4)) / grain, (math.nan, math.inf), 0.02)
    scores = draw.with_ties_and_nan((images, draw.between(1, 3), count))
    op = kind(
        draw.pick((0, 1, 5, 400)), draw.pick((0, 0.25, 0.3, 0.5, 1)), draw.pick((-math.inf, 0, 0.3)), draw.chance()
    )
    return draw.case(op, [draw.value(boxes.astype(draw.dtype)), draw.value(scores)], EXACT)


@generator
def roi_align(draw: Draw, kind: type[RoiAlign]) -> Case:
    x, count = tensor(draw, draw.between(1, 2), *small_shape(draw, 2, 2), draw.pick(EDGES)), draw.between(0, 4)
    boxes = np.sort(draw.rng.uniform(-1, 7, (count, 2, 2)), 1).reshape(count, 4).astype(draw.dtype)
    op = kind(small_shape(draw, 2, 2), draw.between(0, 2), draw.pick((1.0, 0.5)), draw.chance(), draw.chance())
    return draw.case(op, [x, draw.value(boxes), index_tensor(draw, draw.rng.integers(0, x.shape[0], count))], SUMMED)


@generator
def recurrent(draw: Draw, kind: type[Recurrent]) -> Case:
    direction = draw.pick(list(DIRECTIONS))
    passes, steps, batch = len(DIRECTIONS[direction]), draw.between(1, 4), draw.pick((draw.batch(), draw.batch(), 14))
    size, units, count = draw.pick(EDGES), draw.pick((*EDGES, 70)), len(kind.usual_activations)
    choices = (Sigmoid(), Tanh(), Tanh()), (HardSigmoid(), Tanh(), Relu())
    activations = sum((draw.pick(choices)[:count] for _ in range(passes * draw.chance())), ())
    op = kind(direction, activations, draw.pick((math.inf, math.inf, 1.5)))
    inputs = [
        tensor(draw, steps, batch, size),
        tensor(draw, passes, kind.gates * units, size, spread=size**-0.5, constant=0.7),
        tensor(draw, passes, kind.gates * units, units, spread=units**-0.5, constant=0.7),
    ]
    optional = [
        tensor(draw, passes, 2 * kind.gates * units, constant=0.7),
        draw.value(draw.rng.integers(0, steps + 1, batch).astype(draw.pick((np.int32, np.int64)))),
        tensor(draw, passes, batch, units),
    ]
    if isinstance(op, LSTM):
        optional += [tensor(draw, passes, batch, units), tensor(draw, passes, 3 * units, constant=0.7)]
        op = replace(op, couple_gates=draw.chance(0.2))
    if isinstance(op, ClippedLSTM):
        op = replace(op, cell_clip=draw.pick((0.5, 10.0)))
    if isinstance(op, GRU):
        op = replace(op, resets_after=draw.chance())
    return draw.case(op, [*inputs, *(value if draw.chance() else None for value in optional)], SUMMED)


@generator
def running_sum(draw: Draw, kind: type[CumSum]) -> Case:
    shape = small_shape(draw, 1, 4)
    return draw.case(kind(draw.between(0, len(shape) - 1)), [tensor(draw, *shape)], SUMMED)


@generator
def fourier(draw: Draw, kind: type[DFT]) -> Case:
    length, inverse, onesided = draw.pick((*EDGES, 64, 400, 512)), draw.chance(0.3), draw.chance()
    shape = (*draw.pick(((), (draw.pick(EDGES),), (draw.batch(), 3))), draw.pick((length, draw.pick(EDGES))))
    parts = 2 if draw.chance() and (inverse or not onesided) else 1
    return draw.case(kind(length, inverse, onesided), [tensor(draw, *shape) for _ in range(parts)], SUMMED)


@generator
def custom(draw: Draw, kind: type[CustomOp]) -> Case:
    """Inputs of one shape, and the default attributes. Only its signature is known, so many of these may not suit."""
    inputs = parameters_of(kind.reference)[1:]
    required = sum(parameter.default is parameter.empty for parameter in inputs)
    shape, count = draw.shape(), draw.between(max(1, required), len(inputs))
    values = [draw.value(draw.numbers(shape)) for _ in range(count)]
    return to_scale(draw.case(kind.with_attributes({}), values, SUMMED))
