"""On the CPU a model of 16-bit floats keeps float32 between its nodes."""

import numpy as np
import pytest
from onnx import TensorProto

import minirt
from minirt import ops
from tests.onnx_models import Net, ints

X = np.full((2, 512), 15, np.float16)  # whose squares add up to 115,200


def labels(model, key="op"):
    return [node[key] for node in model.explain().to_dict()["nodes"]]


def sum_of_squares(net):
    x = net.feed(X)
    return x, net.op("ReduceSum", net.op("Mul", x, x), ints(1))


def root_mean(net, total):
    return net.op("Sqrt", net.op("Div", total, np.float16(512)))


@pytest.mark.parametrize("kernels", [None, "reference"])
def test_a_sum_may_pass_the_largest_half(kernels):
    net = Net()
    _, total = sum_of_squares(net)
    model = minirt.load(net.serialize(root_mean(net, total)), kernels=kernels)
    np.testing.assert_array_equal(model(X), np.float16([[15], [15]]), strict=True)
    np.testing.assert_array_equal(model.run(net.feeds, outputs=[total])[total], np.float16([[np.inf]] * 2), strict=True)


def test_also_from_one_section_to_the_next():
    net = Net()
    x, total = sum_of_squares(net)
    rows = net.op("NonZero", net.op("ReduceMax", x, ints(1), keepdims=0))
    y = minirt.load(net.serialize(root_mean(net, net.op("Gather", total, rows))))(X)
    np.testing.assert_array_equal(y, np.float16([[[15], [15]]]), strict=True)


def test_also_after_an_op_that_is_spelt_in_float32():
    net = Net()
    x = net.feed(X * 2000)
    y = minirt.load(net.serialize(net.op("Div", net.op("Sum", x, x, x), np.float16(3))))(X * 2000)
    np.testing.assert_array_equal(y, X * 2000, strict=True)


def test_also_within_a_trace():
    net = Net()
    inner = minirt.load(net.serialize(root_mean(net, sum_of_squares(net)[1])))
    assert minirt.trace(lambda x: -inner(x), X)(X).tolist() == [[-15], [-15]]


def test_a_cast_that_is_asked_for_rounds():
    x, net = np.float32([1.0001, 1e5]), Net()
    y = net.op("Neg", net.op("Cast", net.feed(x), to=TensorProto.FLOAT16))
    from_file = minirt.load(net.serialize(net.op("Cast", y, to=TensorProto.FLOAT)))
    traced = minirt.trace(lambda x: ops.cast(-ops.cast(x, "float16"), "float32"), x)
    assert from_file(x).tolist() == traced(x).tolist() == [-1, -np.inf]


def test_layers_and_their_activations_fuse_as_in_float32():
    net, half = Net(), np.float16
    y = net.op("Conv", net.feed(np.ones((1, 8, 4, 4), half)), np.ones((8, 8, 1, 1), half) / 8)
    y = net.op("Mul", net.op("Mul", y, net.op("Clip", net.op("Add", y, half(3)), half(0), half(6))), half(1 / 6))
    gate = net.op("Add", net.op("Erf", net.op("Div", y, half(2**0.5))), half(1))
    model = minirt.load(net.serialize(net.op("Mul", net.op("Mul", y, gate), half(0.5))))
    np.testing.assert_allclose(model(*net.feeds.values()), 0.4983, rtol=1e-3)
    assert labels(model).count("Cast") == 2 and ["HardSwish", "Gelu"] in labels(model, "fused")
