"""Elementwise ops where ONNX's node tests do not reach: large arguments, NaN, and the signs of integers."""

import numpy as np
import pytest

from minirt.opdefs.elementwise import Rsqrt, SquaredDifference
from tests.closeness import assert_close
from tests.onnx_models import Net, floats


@pytest.mark.parametrize(
    "op_type",
    ["Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Sigmoid", "Softplus", "Tanh"],
)
def test_activations_of_large_arguments(op_type):
    net = Net(opset=22)
    y = net.op(op_type, net.feed(floats(-1000, -90, -20, -3, -1e-3, 0, 1e-3, 3, 20, 90, 1000)))
    np.testing.assert_allclose(net.run(y), net.expected(y), rtol=1e-5, atol=1e-6)


def test_nan_survives():
    net = Net()
    x, other = net.feed(floats(np.nan, 1, -np.inf)), floats(0, np.nan, 2)
    net.check(net.op("Relu", x), net.op("Max", x, other), net.op("Min", x, other))


def test_integer_division_and_remainders():
    net = Net()
    a, b = net.feed(np.arange(-7, 8, dtype=np.int32)[:, None]), np.array([-3, -1, 2, 7], np.int32)
    net.check(net.op("Div", a, b), net.op("Mod", a, b), net.op("Mod", a, b, fmod=1))


def test_ops_that_onnx_spells_in_two():
    net = Net()
    a, b = net.random(3, 1), net.random(4) ** 2
    difference = net.op("Sub", net.feed(a), b)
    squared, inverse_root = net.expected(net.op("Mul", difference, difference), net.op("Reciprocal", net.op("Sqrt", b)))
    assert_close(SquaredDifference().evaluate([a, b])[0], squared)
    assert_close(Rsqrt().evaluate([b])[0], inverse_root)
