import pytest

from minirt.graph.passes.patterns import standardizations
from minirt.graph.passes.rewrite import rewrite
from minirt.opdefs.elementwise import Add, Div, Mul, Pow, Rsqrt, Sqrt, Square, Sub
from minirt.opdefs.reduce import ReduceMean
from tests.graphs import Sketch, outline

SQUARES = [
    lambda s, x: s.emit(Pow(), x, s.number(2)),
    lambda s, x: s.emit(Mul(), x, x),
    lambda s, x: s.emit(Square(), x),
]


def recognise(graph):
    return rewrite(graph, standardizations, lambda node: True)


def normalized(s, square=SQUARES[0], by_division=True, axes=((2,), (2,)), other=None):
    x = s.input(2, 5, 5)
    centred = s.emit(Sub(), x, s.emit(ReduceMean(axes[0]), other or x))
    variance = s.emit(Add(), s.emit(ReduceMean(axes[1]), square(s, centred)), s.number(0.01))
    if by_division:
        return s.emit(Div(), centred, s.emit(Sqrt(), variance))
    return s.emit(Mul(), s.emit(Rsqrt(), variance), centred)


@pytest.mark.parametrize("by_division", [True, False])
@pytest.mark.parametrize("square", SQUARES)
def test_spellings_become_one_op(square, by_division):
    sketch = Sketch()
    assert outline(sketch.after(recognise, normalized(sketch, square, by_division))) == ["Standardize"]


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda s: normalized(s, lambda s, x: s.emit(Pow(), x, s.number(4))),
        lambda s: normalized(s, axes=((2,), (1,))),
        lambda s: normalized(s, other=s.input(2, 5, 5)),
    ],
)
def test_near_misses_stay(near_miss):
    sketch = Sketch()
    assert "Standardize" not in outline(sketch.after(recognise, near_miss(sketch)))
