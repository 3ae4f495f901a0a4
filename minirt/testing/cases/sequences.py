"""Cases for the ops that go along a sequence: recurrent layers, running sums and the Fourier transform."""

import math
from typing import Any

import numpy as np

from minirt.core.immutable import replace
from minirt.opdefs.elementwise import HardSigmoid, Relu, Sigmoid, Tanh
from minirt.opdefs.recurrent import DIRECTIONS, GRU, LSTM, ClippedLSTM, Recurrent
from minirt.opdefs.sequences import DFT, CumSum
from minirt.testing.case import EDGES, SUMMED, Case, Draw
from minirt.testing.cases.rare import small_shape, tensor


def recurrent(draw: Draw, kind: Any) -> Case:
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


def running_sum(draw: Draw, kind: Any) -> Case:
    shape = small_shape(draw, 1, 4)
    return draw.case(kind(draw.between(0, len(shape) - 1)), [tensor(draw, *shape)], SUMMED)


def fourier(draw: Draw, kind: Any) -> Case:
    length, inverse, onesided = draw.pick((*EDGES, 64, 400, 512)), draw.chance(0.3), draw.chance()
    shape = (*draw.pick(((), (draw.pick(EDGES),), (draw.batch(), 3))), draw.pick((length, draw.pick(EDGES))))
    parts = 2 if draw.chance() and (inverse or not onesided) else 1
    return draw.case(kind(length, inverse, onesided), [tensor(draw, *shape) for _ in range(parts)], SUMMED)


GENERATORS = {Recurrent: recurrent, CumSum: running_sum, DFT: fourier}
