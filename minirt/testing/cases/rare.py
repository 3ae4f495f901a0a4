"""Cases for the ops that few networks use: indexing by tensors, sampling, LSTM and box decoding."""

import math
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape
from minirt.graph.ir import Value
from minirt.opdefs.detection import DetectionPostProcess
from minirt.opdefs.elementwise import HardSigmoid, Relu, Sigmoid, Tanh
from minirt.opdefs.grid_sample import OUTSIDES, TAPS, GridSample
from minirt.opdefs.indexing import COMBINATIONS, GatherElements, GatherND, ScatterElements, ScatterND
from minirt.opdefs.recurrent import DIRECTIONS, LSTM
from minirt.opdefs.resampler import Resampler
from minirt.opdefs.search import with_size
from minirt.testing.case import EDGES, EXACT, SUMMED, Case, Draw


def small_shape(draw: Draw, least_axes: int, most_axes: int) -> Shape:
    return tuple(draw.between(1, 6) for _ in range(draw.between(least_axes, most_axes)))


def tensor(draw: Draw, *shape: int, spread: float = 1, constant: float = 0) -> Value:
    return draw.value(draw.numbers(shape, spread=spread), constant)


def by_elements(draw: Draw, kind: Any) -> Case:
    shape = small_shape(draw, 1, 4)
    axis = draw.between(0, len(shape) - 1)
    picked = with_size(tuple(draw.between(1, size) for size in shape), axis, draw.between(0, 7))
    inputs = [tensor(draw, *shape), draw.value(draw.rng.integers(-shape[axis], shape[axis], picked), constant=0.3)]
    if kind is GatherElements:
        return draw.case(kind(axis), inputs, EXACT)
    return draw.case(kind(draw.pick(list(COMBINATIONS)), axis), [*inputs, tensor(draw, *picked)], SUMMED)


def by_slices(draw: Draw, kind: Any) -> Case:
    shape = small_shape(draw, 1, 4)
    batch_axes = draw.between(0, len(shape) - 1) if kind is GatherND else 0
    depth, outer = draw.between(batch_axes + 1, len(shape)), shape[:batch_axes] + small_shape(draw, 0, 2)
    indices = np.stack([draw.rng.integers(-size, size, outer) for size in shape[batch_axes:depth]], axis=-1)
    inputs = [tensor(draw, *shape), draw.value(indices, constant=0.3)]
    if kind is GatherND:
        return draw.case(kind(batch_axes), inputs, EXACT)
    return draw.case(kind(draw.pick(list(COMBINATIONS))), [*inputs, tensor(draw, *outer, *shape[depth:])], SUMMED)


def resampler(draw: Draw, kind: Any) -> Case:
    x = tensor(draw, draw.batch(), *small_shape(draw, 2, 2), draw.pick(EDGES))
    warp = draw.rng.uniform(-2, 7, (x.shape[0], *small_shape(draw, 0, 3), 2)).astype(draw.dtype)
    warp = draw.sprinkle(warp, (-1, 0, 1, 2, 5, 6, 60_000, math.nan, math.inf, -math.inf), 0.2)
    return draw.case(kind(), [x, draw.value(warp)], SUMMED)


def grid_sample(draw: Draw, kind: Any) -> Case:
    extent = small_shape(draw, 1, 3)
    x = tensor(draw, draw.batch(), *extent, draw.pick(EDGES))
    grid = draw.rng.uniform(-1.5, 1.5, (x.shape[0], *small_shape(draw, len(extent), len(extent)), len(extent)))
    op = kind(draw.pick(list(TAPS)), draw.pick(OUTSIDES), draw.chance())
    return draw.case(op, [x, draw.value(grid.astype(draw.dtype))], SUMMED)


def lstm(draw: Draw, kind: Any) -> Case:
    direction = draw.pick(list(DIRECTIONS))
    passes, steps, batch = len(DIRECTIONS[direction]), draw.between(1, 4), draw.batch()
    size, units = draw.pick(EDGES), draw.pick(EDGES)
    activations = draw.pick(((), (), (Sigmoid(), Tanh(), Tanh()), (HardSigmoid(), Tanh(), Relu()))) * passes
    inputs = [
        tensor(draw, steps, batch, size),
        tensor(draw, passes, 4 * units, size, spread=size**-0.5, constant=0.7),
        tensor(draw, passes, 4 * units, units, spread=units**-0.5, constant=0.7),
    ]
    optional = [
        tensor(draw, passes, 8 * units, constant=0.7),
        draw.value(draw.rng.integers(0, steps + 1, batch).astype(np.int32)),
        tensor(draw, passes, batch, units),
        tensor(draw, passes, batch, units),
        tensor(draw, passes, 3 * units, constant=0.7),
    ]
    op = kind(direction, activations, draw.pick((math.inf, math.inf, 1.5)), draw.chance(0.2))
    return draw.case(op, [*inputs, *(value if draw.chance() else None for value in optional)], SUMMED)


def detection(draw: Draw, kind: Any) -> Case:
    count, classes = draw.pick(EDGES), draw.between(1, 4)
    scores = draw.rng.random((1, count, classes + draw.between(0, 1))).astype(draw.dtype)
    anchors = draw.rng.uniform(0.2, 0.8, (count, 4)).astype(draw.dtype)
    op = kind(classes, draw.between(1, 5), 0.3, 0.5, per_class=draw.chance())
    return draw.case(op, [tensor(draw, 1, count, 4), draw.value(scores), draw.value(anchors, constant=0.8)], SUMMED)


GENERATORS = {
    GatherElements: by_elements,
    ScatterElements: by_elements,
    GatherND: by_slices,
    ScatterND: by_slices,
    Resampler: resampler,
    GridSample: grid_sample,
    LSTM: lstm,
    DetectionPostProcess: detection,
}
