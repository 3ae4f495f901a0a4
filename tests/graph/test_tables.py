import numpy as np
import pytest

from minirt.opdefs.elementwise import Add, Floor, Maximum, Mul, PRelu, Sigmoid
from tests.graphs import Sketch


def rounded(s, x, scale=0.0313):
    return s.dequantize(s.quantize(x, scale), scale)


def slopes(s):
    return s.dequantize(s.weights(20, dtype="int8"), 0.004, 0)


CHAINS = {
    "swish": lambda s, x: s.emit(Mul(), x, rounded(s, s.emit(Sigmoid(), x), 1 / 253)),
    "swish in float": lambda s, x: s.emit(Mul(), x, s.emit(Sigmoid(), x)),
    "floor": lambda s, x: s.emit(Floor(), x),
    "prelu": lambda s, x: s.emit(PRelu(), x, slopes(s)),
    "prelu as a maximum": lambda s, x: s.emit(
        Maximum(), rounded(s, x, 0.0417), rounded(s, rounded(s, s.emit(Mul(), x, slopes(s)), 0.0113), 0.0417)
    ),
}


def steps(plan):
    return [(planned.node.op.name, *(stage.op.name for stage in planned.node.epilogue)) for planned in plan.nodes]


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_a_chain_is_one_table(chain):
    s = Sketch()
    y = s.quantize(chain(s, s.dequantize(s.input(2, 9, 7, 20, dtype="int8"), 0.0313)), 0.0417)
    assert steps(s.plan(y)) == [("LookUp",)]


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_behind_a_layer_it_is_a_stage(chain):
    s = Sketch()
    x = s.dequantize(s.input(1, 9, 7, 4, dtype="int8"), 1 / 32)
    w = s.dequantize(s.weights(1, 1, 4, 20, dtype="int8"), 1 / 256, 0)
    sums = s.conv(x, w, None, (1, 1), (1, 1), ((0, 0), (0, 0)), 1)
    y = rounded(s, chain(s, rounded(s, sums, 1 / 32)), 0.0417)
    assert steps(s.plan(y)) == [("Conv", "LookUp"), ("Dequantize",)]


def test_two_inputs_and_constants_along_other_axes_make_no_table():
    s = Sketch()
    a, b = (s.dequantize(s.input(3, 5, dtype="int8")) for _ in range(2))
    results = s.emit(Maximum(), a, b), s.emit(Maximum(), a, s.constant(np.float32([[1], [0], [-1]])))
    assert ("LookUp",) not in steps(s.plan(*(s.quantize(y, 0.0417) for y in results)))


def test_a_value_that_others_read_is_the_source_of_what_follows():
    s = Sketch()
    middle = s.quantize(s.emit(Sigmoid(), s.dequantize(s.input(3, 5, dtype="int8"))), 1 / 253)
    y = s.quantize(s.emit(Floor(), s.emit(Add(), s.dequantize(middle), s.number(0.3))), 0.0417)
    first, second = (planned.node for planned in s.plan(middle, y).nodes)
    assert (first.op.name, second.op.name, second.x) == ("Sigmoid", "LookUp", first.y)
