import numpy as np
import pytest

from minirt.graph.passes.patterns import activations
from minirt.graph.passes.rewrite import rewrite
from minirt.opdefs.elementwise import Add, Clip, Div, Erf, HardSigmoid, Mul, Pow, Sigmoid, Tanh
from tests.graphs import Sketch, outline


def recognise(graph):
    return rewrite(graph, activations, lambda node: True)


def ramp(sketch, x, low=0, high=6):
    return sketch.emit(Clip(low, high), sketch.emit(Add(), x, sketch.number(3)))


def sixth(sketch, x):
    return sketch.emit(Div(), x, sketch.number(6))


@pytest.mark.parametrize(
    ("spelling", "op"),
    [
        (lambda s, x: s.emit(Mul(), x, s.emit(Sigmoid(), x)), "Swish"),
        (lambda s, x: s.emit(Mul(), s.emit(HardSigmoid(0.25, 0.4), x), x), "HardSwish"),
        (lambda s, x: sixth(s, ramp(s, x)), "HardSigmoid"),
        (lambda s, x: s.emit(Mul(), s.number(1 / 6), ramp(s, x)), "HardSigmoid"),
        (lambda s, x: sixth(s, s.emit(Mul(), x, ramp(s, x))), "HardSwish"),
        (lambda s, x: s.emit(Mul(), x, sixth(s, ramp(s, x))), "HardSwish"),
    ],
)
def test_spellings_become_one_op(spelling, op):
    sketch = Sketch()
    x = sketch.feed(np.linspace(-8, 8, 33, dtype=np.float32))
    assert outline(sketch.after(recognise, spelling(sketch, x))) == [op]


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda s, x: s.emit(Mul(), s.input(5), s.emit(Sigmoid(), x)),
        lambda s, x: s.emit(Div(), x, s.emit(Sigmoid(), x)),
        lambda s, x: sixth(s, ramp(s, x, high=5)),
        lambda s, x: sixth(s, ramp(s, x, low=-1)),
        lambda s, x: s.emit(Div(), s.number(6), ramp(s, x)),
        lambda s, x: s.emit(Div(), ramp(s, x), s.number([[6]])),
        lambda s, x: sixth(s, s.emit(Mul(), s.input(5), ramp(s, x))),
    ],
)
def test_near_misses_stay(near_miss):
    sketch = Sketch()
    y = near_miss(sketch, sketch.input(5))
    assert sketch.after(recognise, y).nodes == sketch.graph(y).nodes


def test_a_gate_that_is_also_an_output_stays():
    sketch = Sketch()
    x = sketch.input(5)
    gate = sketch.emit(Sigmoid(), x)
    assert outline(sketch.after(recognise, sketch.emit(Mul(), x, gate), gate)) == ["Sigmoid", "Mul"]


def test_float64_keeps_a_sixth_that_was_rounded_to_float32():
    sketch = Sketch(dtype=np.float64)
    y = sketch.emit(Mul(), ramp(sketch, sketch.feed(np.arange(9.0))), sketch.number(np.float32(1 / 6)))
    assert outline(sketch.after(recognise, y)) == ["Add", "Clip", "Mul"]


def test_a_ramp_far_from_zero_is_left_alone():
    sketch = Sketch()
    shifted = sketch.emit(Add(), sketch.feed(np.float32([1e5])), sketch.number(-1e5))
    graph = sketch.graph(sixth(sketch, sketch.emit(Clip(0, 6), shifted)))
    assert outline(recognise(graph)) == outline(graph)


def with_erf(s, x, divisor=2**0.5):
    gate = s.emit(Add(), s.emit(Erf(), s.emit(Div(), x, s.number(divisor))), s.number(1))
    return s.emit(Mul(), s.emit(Mul(), x, gate), s.number(0.5))


def with_tanh(s, x, cubic=0.044715):
    inner = s.emit(Add(), x, s.emit(Mul(), s.number(cubic), s.emit(Pow(), x, s.number(3))))
    gate = s.emit(Add(), s.number(1), s.emit(Tanh(), s.emit(Mul(), inner, s.number((2 / np.pi) ** 0.5))))
    return s.emit(Mul(), s.emit(Mul(), s.number(0.5), x), gate)


@pytest.mark.parametrize(("spelling", "near_miss"), [(with_erf, 1.414), (with_tanh, 0.0447)])
def test_gelu_is_known_by_its_values(spelling, near_miss):
    for numbers in ((), (near_miss,)):
        sketch = Sketch()
        y = spelling(sketch, sketch.feed(np.linspace(-8, 8, 33, dtype=np.float32)), *numbers)
        assert (outline(sketch.after(recognise, y)) == ["Gelu"]) == (not numbers)
