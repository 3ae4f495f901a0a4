"""The composed operations that no TFLite operator reaches directly, against their definitions."""

import numpy as np
import pytest

from minirt.core.errors import InputError
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from tests.tflite_models import noise


def test_mean_stddev_normalization():
    x = noise(2, 3, 4, 5) + 10
    x[0, 0, 0] = 3
    y = compose.mean_stddev_normalization(Builder(), Value.of(x), 1e-3).constant
    np.testing.assert_allclose(y, (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3), atol=1e-4)


def test_quantize_and_dequantize():
    x = Value.of(np.float32([-9, -0.8, -0.75, 0.1, 0.3, 9, np.nan]))
    y = compose.quantize_and_dequantize(Builder(), x, -1, 2, 0.5).constant
    np.testing.assert_array_equal(y, [-1, -1, -0.5, 0, 0.5, 2, np.nan])


def test_lstm_cell():
    x, activation, state, weights, bias = arrays = (
        noise(2, 3),
        noise(2, 4),
        noise(2, 4, seed=1),
        noise(16, 7),
        noise(16),
    )
    gates = np.split(np.hstack([x, activation]) @ weights.T + bias, 4, axis=1)
    admit, _, forget, show = (1 / (1 + np.exp(-gate)) for gate in gates)
    next_state = admit * np.tanh(gates[1]) + forget * state
    results = lstm_cell(Builder(), *map(Value.of, arrays))
    np.testing.assert_allclose([y.constant for y in results], [show * np.tanh(next_state), next_state], atol=1e-6)


@pytest.mark.parametrize("function", [compose.depth_to_space, compose.space_to_depth])
@pytest.mark.parametrize("block", [0, 3])
def test_a_block_that_does_not_fit(function, block):
    with pytest.raises(InputError, match="block"):
        function(Builder(), Value.of(noise(1, 4, 4, 4)), block)


def lstm_cell(builder, x, activation, state, weights, bias):
    return compose.lstm_update(builder, compose.lstm_gates(builder, x, activation, weights, bias)[1], state)
