import math

import numpy as np
import pytest

from minirt.core.immutable import replace
from minirt.graph.passes.affine import fold_affine
from minirt.opdefs.elementwise import Add, Div, Mul, Sub
from tests.graphs import Sketch, outline


def fold(graph):
    return fold_affine(graph, lambda node: node.pin != "mine", spare_bytes=1 << 30)


def layer(sketch):
    return sketch.layer(sketch.input(1, 6, 6, 3), 4)  # as many rows and columns as channels


def test_batch_norm_folds_into_the_weights():
    sketch = Sketch()
    y = layer(sketch)
    for kind in (Sub, Div, Mul, Add):
        y = sketch.emit(kind(), y, sketch.weights(4))
    (node,) = sketch.after(fold, y).nodes
    assert node.absorbed == ("Sub", "Div", "Mul", "Add")


def test_a_matmul_gains_a_bias_and_run_time_weights_take_no_factor():
    sketch = Sketch()
    y = sketch.emit(Add(), sketch.number(2), sketch.matmul(sketch.input(3, 5), sketch.input(5, 4)))
    assert outline(sketch.after(fold, sketch.emit(Mul(), y, sketch.weights(4)))) == ["MatMul", "Mul"]


@pytest.mark.parametrize(
    "follow",
    [
        lambda s, y: s.emit(Sub(), s.weights(4), y),
        lambda s, y: s.emit(Div(), s.weights(4), y),
        lambda s, y: s.emit(Add(), y, s.weights(4, 1)),
        lambda s, y: s.emit(Add(), y, s.weights(1, 1, 1, 1, 4)),
        lambda s, y: s.emit(Add(), y, s.input(4)),
        lambda s, y: s.emit(Mul(), y, s.number(math.inf)),
        lambda s, y: s.emit(Div(), y, s.number(0)),
    ],
    ids=["subtracted", "divisor", "per column", "higher rank", "run time", "infinite", "by zero"],
)
def test_what_is_no_finite_affine_map_of_each_channel_stays(follow):
    sketch = Sketch()
    assert len(sketch.after(fold, follow(sketch, layer(sketch))).nodes) == 2


def test_a_result_that_is_also_an_output_stays():
    sketch = Sketch()
    y = layer(sketch)
    assert outline(sketch.after(fold, sketch.emit(Mul(), y, sketch.weights(4)), y)) == ["Conv", "Mul"]


def test_16_bit_weights_are_not_rounded_again():
    sketch = Sketch(dtype=np.float16)
    assert outline(sketch.after(fold, sketch.emit(Mul(), layer(sketch), sketch.weights(4)))) == ["Conv", "Mul"]


@pytest.mark.parametrize(("pin", "expected"), [("direct", ["Conv"]), ("mine", ["Conv", "Add"])])
def test_only_a_built_in_kernel_gets_other_weights_than_the_files(pin, expected):
    sketch = Sketch()
    y = sketch.emit(Add(), layer(sketch), sketch.weights(4))
    sketch.nodes[0] = replace(sketch.nodes[0], pin=pin)
    assert outline(sketch.after(fold, y)) == expected
