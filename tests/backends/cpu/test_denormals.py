import numpy as np
import pytest

import minirt
from tests.onnx_models import Net


@pytest.mark.parametrize(
    "op, operands, expected",
    [
        ("Log", [1e-40], -np.inf),
        ("Sign", [-1e-40], 0),
        ("Pow", [1e-40, 0.5], 0),
        ("LeakyRelu", [-1e-40], 0),
        ("PRelu", [-1e-40, -1], 0),
    ],
)
def test_a_denormal_counts_as_zero(op, operands, expected):
    net = Net()
    y = net.op(op, *(net.feed(np.full(9, number, np.float32)) for number in operands))
    assert minirt.load(net.serialize(y))(*net.feeds.values()).tolist() == [expected] * 9
