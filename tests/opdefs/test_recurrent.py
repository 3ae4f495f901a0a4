"""The LSTM against onnxruntime."""

import numpy as np
import pytest

from minirt.core.errors import InputError
from minirt.opdefs.recurrent import DIRECTIONS, LSTM
from tests.onnx_models import Net


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("variant", ["plain", "clip", "input_forget", "activations"])
def test_lstm_with_every_input(direction, variant):
    net, passes, (steps, batch, inputs, units) = Net(), len(DIRECTIONS[direction]), (5, 3, 4, 2)
    attributes = {
        "plain": {},
        "clip": {"clip": 0.7},
        "input_forget": {"input_forget": 1},
        "activations": {
            "activations": ["HardSigmoid", "LeakyRelu", "Tanh"] * passes,
            "activation_alpha": [0.3, 0.1] * passes,
            "activation_beta": [0.4] * passes,
        },
    }[variant]
    weights = [net.random(passes, *shape) for shape in ((4 * units, inputs), (4 * units, units), (8 * units,))]
    lengths, states = np.array([5, 2, 4], np.int32), [net.input(passes, batch, units) for _ in range(2)]
    operands = (net.input(steps, batch, inputs), *weights, lengths, *states, net.random(passes, 3 * units))
    net.check(*net.op("LSTM", *operands, outputs=3, hidden_size=units, direction=direction, **attributes))


def test_lstm_checks_its_arguments():
    x, w, r = np.ones((2, 1, 3)), np.ones((1, 8, 3)), np.ones((1, 8, 2))
    with pytest.raises(InputError, match=r"r must have shape \(2, 8, 2\), got \(1, 8, 2\)"):
        LSTM("bidirectional").evaluate([x, w, r])
    with pytest.raises(InputError, match="lengths must be from 0 to 2"):
        LSTM().evaluate([x, w, r, None, np.array([3])])
