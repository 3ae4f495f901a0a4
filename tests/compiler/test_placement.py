"""What moves no data, and what must. `Sketch.plan` checks the values."""

import itertools

import numpy as np
import pytest

from minirt.opdefs.elementwise import Add, Relu, Tanh
from minirt.opdefs.movement import Concat, Pad
from minirt.opdefs.pool import MaxPool
from tests.graphs import Sketch


@pytest.fixture
def sketch():
    return Sketch()


def copies(plan):
    """The steps that only move data."""
    return sum(
        len(each.steps)
        for each in plan.nodes
        if each.node.op.name in ("Concat", "Slice", "Reshape", "Transpose", "Expand")
    )


@pytest.mark.parametrize("axis", [0, 3])
def test_layers_write_straight_into_a_concat(sketch, axis):
    x = sketch.input(2, 5, 6, 3)
    inner = sketch.emit(Concat(axis), sketch.layer(x, 5), sketch.layer(x, 5))
    assert copies(sketch.plan(sketch.emit(Concat(axis), sketch.layer(x, 5), inner))) == 0


def test_a_concat_that_grows_layer_by_layer_moves_nothing(sketch):
    parts = [sketch.layer(sketch.input(1, 5, 6, 3), 8)]
    for _ in range(3):
        parts.append(sketch.layer(sketch.emit(Concat(3), *parts), 4, size=1))
    assert copies(sketch.plan(sketch.layer(sketch.emit(Concat(3), *parts), 2, size=1))) == 0


def test_parts_in_another_order_are_copied(sketch):
    a, b, c = (sketch.layer(sketch.input(1, 5, 6, 3), 4) for _ in range(3))
    early, late = sketch.emit(Concat(3), b, a), sketch.emit(Concat(3), a, b, c)
    assert copies(sketch.plan(sketch.layer(early, 2, size=1), sketch.layer(late, 2, size=1))) == 2


def test_a_layer_writes_straight_into_a_pad(sketch):
    padded = sketch.emit(Pad(((0, 0), (0, 0), (0, 0), (0, 3))), sketch.layer(sketch.input(1, 5, 6, 3), 8))
    assert [len(each.steps) for each in sketch.plan(padded).nodes if each.node.op.name == "Pad"] == [1]  # the zeros


def test_layers_read_straight_from_a_split(sketch):
    halves = sketch.split(sketch.layer(sketch.input(1, 7, 6, 3), 12), (5, 7), 3)
    assert copies(sketch.plan(*(sketch.layer(half, 4) for half in halves))) == 0


def test_reshapes_are_free_before_and_behind_a_layer(sketch):
    y = sketch.matmul(sketch.reshape(sketch.input(2, 3, 4), (2, 12)), sketch.weights(12, 6))
    plan = sketch.plan(sketch.reshape(y, (4, 3)))
    assert (copies(plan), plan.arena_bytes) == (0, 0)


def test_the_first_layer_reads_a_channels_first_image_in_place(sketch):
    y = sketch.layer(sketch.channels_last(sketch.input(1, 3, 8, 9)), 4)
    assert copies(sketch.plan(y, kernels={"Conv": "direct"})) == 0


def test_a_kernel_that_cannot_take_the_strides_gets_a_copy(sketch):
    y = sketch.emit(MaxPool((2, 2), (1, 1), (1, 1), ((0, 0), (0, 0))), sketch.channels_last(sketch.input(1, 3, 8, 9)))
    assert copies(sketch.plan(y)) == 1


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (lambda s, x, y: [s.emit(Concat(3), y, y)], 1),
        (lambda s, x, y: [s.emit(Concat(3), x, y)], 1),
        (lambda s, x, y: [s.emit(Concat(3), y, s.emit(Tanh(), y)), y], 1),
        (lambda s, x, y: [s.emit(Concat(3), y, s.emit(Tanh(), y)), s.emit(Concat(3), s.emit(Relu(), y), y)], 1),
        (lambda s, x, y: [s.emit(Concat(3), *reversed(s.split(y, (1, 3), 3)))], 2),
    ],
    ids=["repeated", "an input", "an output", "in two concats", "swapped halves"],
)
def test_a_part_has_one_home_and_is_copied_to_any_other(sketch, outputs, expected):
    x = sketch.input(1, 5, 6, 4)
    assert copies(sketch.plan(*outputs(sketch, x, sketch.layer(x, 4, padding=1)))) == expected


def test_a_view_keeps_its_whole_buffer_alive(sketch):
    y = sketch.layer(sketch.input(1, 5, 6, 3), 8, padding=1)
    early, late = sketch.split(y, (4, 4), 3)
    for _ in range(3):
        early = sketch.layer(early, 4, padding=1)
    assert copies(sketch.plan(sketch.emit(Add(), early, late))) == 0


def test_every_output_is_the_callers_own(sketch):
    x = sketch.input(2, 3)
    y, constant = sketch.emit(Relu(), x), sketch.weights(2, 3)
    run = sketch.linked(x, y, y, sketch.reshape(y, (6,)), constant, constant).executable.run
    arrays = [*run(sketch.feeds).values(), *run(sketch.feeds).values(), *sketch.feeds.values(), constant.constant]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
