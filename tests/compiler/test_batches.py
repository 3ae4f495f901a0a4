"""A batch is taken a few images at a time only where no image can see another."""

import numpy as np
import pytest

from minirt.backends.cpu.native import CACHES
from minirt.compiler import batches
from minirt.compiler.timing import run_timed
from minirt.opdefs.elementwise import Add, Mul, Tanh
from minirt.opdefs.movement import Concat, Slice, Transpose
from minirt.opdefs.pool import MaxPool
from minirt.opdefs.reduce import ReduceMean, Softmax
from minirt.reports.nodes import reported_nodes
from tests.effort import scaled
from tests.graphs import Sketch
from tests.random_graphs import RandomGraph

SHAPE = (6, 6, 6, 6)  # equal sizes, so that no mix-up of the axes is caught by a shape


@pytest.fixture
def two_at_once(monkeypatch):
    monkeypatch.setattr(batches, "images_at_once", lambda *_: 2)


def turns(plan):
    return plan.turns


INDEPENDENT = {
    "layer": lambda s, x: s.emit(Add(), s.layer(x, 6, padding=1), x),
    "gate": lambda s, x: s.emit(Mul(), x, s.emit(ReduceMean((1, 2)), x)),
    "constant": lambda s, x: s.emit(Add(), x, s.weights(6, 6, 6)),
    "classifier": lambda s, x: s.emit(Softmax(1), s.matmul(s.reshape(x, (6, 216)), s.weights(216, 2))),
    "pool": lambda s, x: s.emit(MaxPool((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))), x),
    "slice": lambda s, x: s.emit(Slice((0, 5, 0, 0), SHAPE, (1, -1, 1, 1)), x),
}
MIXING = {
    "softmax": lambda s, x: s.emit(Softmax(0), x),
    "mean": lambda s, x: s.emit(Mul(), x, s.emit(ReduceMean((0,)), x)),
    "reversal": lambda s, x: s.emit(Slice((5, 0, 0, 0), SHAPE, (-1, 1, 1, 1)), x),
    "transposition": lambda s, x: s.emit(Transpose((1, 0, 2, 3)), x),
    "constant for each image": lambda s, x: s.emit(Add(), x, s.weights(6, 1, 1, 1)),
    "fused constant for each image": lambda s, x: s.emit(Add(), s.layer(x, 6, padding=1), s.weights(*SHAPE)),
    "input of lower rank": lambda s, x: s.emit(Add(), x, s.input(6)),
    "weights that arrive": lambda s, x: s.conv(x, s.input(*SHAPE), None, (1, 1), (1, 1), ((0, 0), (0, 0)), 1),
    "matrix for each image": lambda s, x: s.matmul(x, s.weights(6, 1, 6, 2)),
    "constant part": lambda s, x: s.emit(Concat(3), x, s.weights(6, 6, 6, 1)),
}


@pytest.mark.parametrize("name", [*INDEPENDENT, *MIXING])
def test_only_independent_images_are_taken_in_turns(name, two_at_once):
    sketch = Sketch()
    plan = sketch.plan((INDEPENDENT | MIXING)[name](sketch, sketch.input(*SHAPE)))
    assert turns(plan) == (3 if name in INDEPENDENT else 1)


def test_reports_and_timings_are_for_the_whole_batch(two_at_once):
    sketch = Sketch()
    linked = sketch.linked(sketch.layer(sketch.input(*SHAPE), 6, size=1))
    (node,), (seconds,) = reported_nodes(linked.plan, "cpu"), run_timed(linked.plan, linked.executable, sketch.feeds)[1]
    assert (turns(linked.plan), node.outputs[0].shape, node.flops) == (3, SHAPE, 2 * 6**5)
    assert seconds.all()


@pytest.mark.parametrize("other", [np.zeros((3, 6, 6, 6), "f4"), np.zeros((6, 6, 6, 5), "f4"), np.zeros(SHAPE), [0]])
def test_other_feeds_are_turned_away(other, two_at_once):
    sketch = Sketch()
    linked = sketch.linked(sketch.layer(sketch.input(*SHAPE), 6, size=1))
    assert linked.executable.run({"x0": other}) is None


@pytest.mark.parametrize(
    "batch, layers, channels, expected",
    [
        (16, 4, 4, 1),  # it fits the cache
        (64, 4, 4, 4),
        (67, 4, 4, 1),  # a prime, whose turns would be tiny
        (64, 1, 4, 1),  # nothing lies between the input and the output
        (64, 4, 64, 1),  # the weights outweigh the maps
    ],
)
def test_turns_are_taken_only_where_they_pay(monkeypatch, batch, layers, channels, expected):
    monkeypatch.setattr(batches, "CACHED_MAP", 16 * 4 * 4 * channels / CACHES.l3)
    sketch = Sketch()
    x = sketch.input(batch, 2, 2, channels)
    for _ in range(layers):
        x = sketch.layer(x, channels, size=1)
    assert turns(sketch.plan(x)) == expected


def test_random_graphs(monkeypatch):
    monkeypatch.setattr(batches, "images_at_once", lambda *_: 1)
    graphs = map(RandomGraph, range(scaled(300)))
    assert sum(turns(graph.plan(*graph.outputs, floor=graph.largest)) > 1 for graph in graphs) >= 5


def test_a_fusion_that_only_the_whole_batch_allows(two_at_once):
    sketch = Sketch()
    assert turns(sketch.plan(sketch.emit(Tanh(), sketch.emit(Tanh(), sketch.input(32))))) == 1
