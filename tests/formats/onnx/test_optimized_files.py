"""What onnxruntime's optimizer and quantizer write, and recurrent layers, against onnxruntime."""

import numpy as np
import pytest

from tests.closeness import assert_close
from tests.onnx_models import MICROSOFT, Net


@pytest.mark.parametrize(("activation", "numbers"), [("Relu", None), ("Clip", [0.0, 0.5]), ("LeakyRelu", [0.2])])
def test_fused_conv(activation, numbers):
    net = Net()
    operands = net.input(1, 3, 6, 6), net.weights(4, 3, 3, 3), net.random(4), net.input(1, 4, 4, 4)
    net.check(net.op("FusedConv", *operands, domain=MICROSOFT, activation=activation, activation_params=numbers))


def test_fused_products():
    net = Net()
    options = {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}
    gemm = net.op("FusedGemm", net.input(2, 3), net.weights(4, 3), net.random(4), domain=MICROSOFT, **options)
    options = {"alpha": 0.5, "transA": 1, "transBatchB": 1}
    net.check(gemm, net.op("FusedMatMul", net.input(2, 3, 4), net.input(3, 2, 5), domain=MICROSOFT, **options))


def test_the_kinds_of_gelu():
    net = Net()
    x = net.input(2, 3, 9)
    plain = [net.op(kind, x, domain=MICROSOFT) for kind in ("Gelu", "QuickGelu", "FastGelu")]
    net.check(*plain, *(net.op(kind, x, net.random(9), domain=MICROSOFT) for kind in ("BiasGelu", "FastGelu")))


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_four_bit_weights(has_zero_points):
    net = Net()
    weights = net.random(5, 3, 8, dtype=np.uint8), net.random(15), *[net.random(10, dtype=np.uint8)] * has_zero_points
    net.check(net.op("MatMulNBits", net.input(2, 40), *weights, domain=MICROSOFT, K=40, N=5, block_size=16, bits=4))


def test_a_dynamically_quantized_lstm():
    net = Net()
    w, r = net.random(1, 6, 16, dtype=np.int8) // 2, net.random(1, 4, 16, dtype=np.int8) // 2
    scales = [np.float32([0.01]), np.int8([0])] * 2
    operands = net.input(3, 2, 6), w, r, net.random(1, 32), None, None, None, None, *scales
    y = net.op("DynamicQuantizeLSTM", *operands, domain=MICROSOFT, hidden_size=4)
    assert_close(*net.run(y), *net.expected(y), tolerance=0.03)


def test_the_nchwc_layout_is_called_by_its_name():
    net = Net()
    with pytest.raises(NotImplementedError, match=r"nchwc layout.*original"):
        net.run(net.op("ReorderInput", net.input(1, 8, 2, 2), domain="com.microsoft.nchwc"))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}), ("LSTM", 4, {})],
)
def test_recurrent_layers_with_sequences_of_any_length(kind, gates, options, direction):
    net, passes, states = Net(), 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
    weights = net.weights(passes, gates * 5, 6), net.weights(passes, gates * 5, 5), net.random(passes, gates * 10)
    given = net.feed(np.int32([4, 0, 2])), *(net.input(passes, 3, 5) for _ in range(states))
    options = {"outputs": 1 + states, "hidden_size": 5, "direction": direction, **options}
    net.check(*net.op(kind, net.input(4, 3, 6), *weights, *given, **options))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_a_window_that_is_larger_than_its_input_gives_one_row(kind):
    net = Net()
    net.check(net.op(kind, net.input(1, 3, 1, 8), kernel_shape=[2, 2], strides=[2, 2]))
