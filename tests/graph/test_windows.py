import pytest

from minirt.graph.passes.quantization import use_integers
from minirt.graph.passes.rewrite import rewrite
from minirt.graph.passes.windows import simpler_windows
from minirt.opdefs.movement import Pad
from minirt.opdefs.pool import AvgPool, MaxPool
from tests.graphs import Sketch, outline

ONES, NO_PADDING, ONE_CELL = (1, 1), ((0, 0), (0, 0)), ((1, 1), (1, 1))
BORDER = ((0, 0), (0, 1), (2, 1), (0, 0))


def simplify(graph):
    return rewrite(graph, simpler_windows, lambda node: True)


def test_zero_padding_joins_the_convolutions_own():
    sketch = Sketch()
    y = sketch.layer(sketch.emit(Pad(BORDER), sketch.input(1, 5, 6, 3)), 4, padding=1)
    (node,) = sketch.after(simplify, y).nodes
    assert node.op.padding == ((1, 2), (3, 2))


@pytest.mark.parametrize(
    "pad", [Pad(BORDER, value=1), Pad(BORDER, "edge"), Pad((*BORDER[:3], (0, 1))), Pad(((1, 0), *BORDER[1:]))], ids=str
)
def test_any_other_padding_stays(pad):
    sketch = Sketch()
    assert outline(sketch.after(simplify, sketch.layer(sketch.emit(pad, sketch.input(1, 5, 6, 3)), 4))) == [
        "Pad",
        "Conv",
    ]


@pytest.mark.parametrize(
    ("pool", "joins"),
    [
        (AvgPool((3, 3), ONES, ONES, NO_PADDING), True),
        (AvgPool((3, 3), ONES, ONES, ONE_CELL, count_padding=True), True),
        (AvgPool((3, 3), ONES, ONES, ONE_CELL), False),
        (AvgPool((2, 2), (2, 2), ONES, NO_PADDING, ceil_mode=True), False),
        (MaxPool((3, 3), ONES, ONES, NO_PADDING), False),
    ],
)
def test_padding_joins_a_pool_only_where_it_counts_the_same(pool, joins):
    sketch = Sketch()
    y = sketch.emit(pool, sketch.emit(Pad(BORDER), sketch.input(1, 5, 6, 3)))
    assert ("Pad" not in outline(sketch.after(simplify, y))) == joins


@pytest.mark.parametrize(("value", "expected"), [(3, ["int:Conv"]), (0, ["Pad", "int:Conv"])])
def test_the_zero_of_integers_is_their_zero_point(value, expected):
    sketch = Sketch()
    x = sketch.dequantize(sketch.emit(Pad(BORDER, value=value), sketch.input(1, 5, 6, 3, dtype="int8")), zero_point=3)
    y = sketch.quantize(sketch.layer(x, 4), 0.0937)
    assert outline(sketch.after(lambda graph: simplify(use_integers(graph, lambda node: True)), y)) == expected


@pytest.mark.parametrize(
    ("pool", "op"),
    [
        (AvgPool((5, 6), ONES, ONES, NO_PADDING), "ReduceMean"),
        (MaxPool((5, 6), (5, 6), ONES, NO_PADDING), "ReduceMax"),
        (AvgPool((5, 6), ONES, ONES, ONE_CELL), "AvgPool"),
        (AvgPool((5, 5), (2, 2), ONES, NO_PADDING), "AvgPool"),
    ],
)
def test_a_pool_over_everything_is_a_reduction(pool, op):
    sketch = Sketch()
    assert outline(sketch.after(simplify, sketch.emit(pool, sketch.input(2, 5, 6, 3)))) == [op]


def test_a_pool_is_not_traded_for_a_reduction_that_has_no_kernel():
    sketch = Sketch()
    y = sketch.emit(MaxPool((5, 6), ONES, ONES, NO_PADDING), sketch.input(2, 5, 6, 3, dtype="int8"))
    graph = sketch.after(lambda graph: rewrite(graph, simpler_windows, lambda node: isinstance(node.op, MaxPool)), y)
    assert outline(graph) == ["MaxPool"]
