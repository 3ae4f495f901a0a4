"""A Model within a trace, a free batch, and the folding of a picture's preprocessing."""

import pickle

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.cli import digits
from tests.formats.tflite.test_control_flow import accumulator
from tests.onnx_models import Net, assert_close
from tests.ops.support import noise
from tests.tflite_models import Tensor, build, fed, operator, pack

MEAN, DEVIATION = np.float32([0.48, 0.45, 0.4]), np.float32([0.23, -0.22, 0.25])
FREE = {"shapes": {"x": (None, 20, 30, 3)}}


def frames(count):
    return np.random.default_rng(count).integers(0, 256, (count, 20, 30, 3), np.uint8)


def network():
    net = Net()
    y = net.op("Conv", net.input(1, 3, 8, 8, dims=["n", 3, 8, 8]), net.weights(5, 3, 3, 3), pads=[1] * 4)
    return minirt.load(net.serialize(net.op("Flatten", net.op("Relu", y))))


@pytest.mark.parametrize(
    ("prepare", "nodes"),
    [
        (lambda x: (ops.resize(ops.cast(x, "float32"), 8) / 255 - MEAN) / DEVIATION, ["ResizeToFloat", "Conv"]),
        (lambda x: ops.resize(x / 127.5 - 1, 8), ["ResizeToFloat", "Conv"]),
        (lambda x: ops.resize(x, 8) / 255, ["Resize", "Cast", "Conv"]),
        (lambda x: ops.resize(2 * (x / 255 - MEAN), 8, mode="nearest"), ["Cast", "Resize", "Add", "Conv"]),
        (lambda x: ops.resize(x / 1, 8) * np.float32([0, 1, 1]) + 1, None),
        (lambda x: 1 - ops.resize(x / 255, 8), None),
    ],
)
def test_a_frame_goes_through_as_one_model(prepare, nodes):
    inner = network()

    def whole(x):
        return inner(ops.transpose(prepare(x), (0, 3, 1, 2)))

    model = minirt.trace(whole, frames(1), **FREE)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((None, 20, 30, 3), (None, 320))
    for each in (model, pickle.loads(pickle.dumps(model))):
        for count in (1, 5, 2):
            assert_close(each(frames(count)), whole(minirt.Tensor(frames(count))).numpy())
    found = [node["op"] for node in model.explain().to_dict()["nodes"]]
    assert nodes is None or found[: len(nodes)] == nodes


def test_a_function_may_use_the_size_of_a_free_batch():
    def function(x):
        return ops.concat([x.reshape(len(x), -1), x[1:].reshape(-1, 1800)]), x[-1], ops.tile(x, (2, 1, 1, 1))

    model = minirt.trace(function, frames(1), **FREE)
    for count in (1, 4, 7):
        for got, expected in zip(model(frames(count)), function(minirt.Tensor(frames(count))), strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "function",
    [lambda x: x[:16], lambda x: x[::2], lambda x: x / len(x), lambda x: ops.add(*x), lambda x: x.reshape(1800)],
)
def test_what_fixes_the_batch_is_refused(function):
    with pytest.raises(ValueError, match="the batch cannot be free"):
        minirt.trace(function, frames(1), **FREE)


def test_a_model_may_be_called_twice_and_within_a_traced_one():
    inner, x = minirt.load(digits.MODEL), noise(2, 1, 8, 8)
    twice = minirt.trace(lambda x: inner(x) + inner.run({"image": -x})["probabilities"], x)
    outer = pickle.loads(pickle.dumps(minirt.trace(lambda x: twice(x * 2), x)))
    assert_close(outer(x), inner(2 * x) + inner(-2 * x))


def test_floats_are_quantized_for_a_model_as_in_a_run():
    inner = minirt.load(build(operator("DEQUANTIZE", fed(np.zeros(4, np.int8), 0.1, 3), output=Tensor())))
    assert_close(minirt.trace(inner, noise(4))(noise(4)), inner(noise(4)))


def test_a_result_whose_shape_depends_on_data_can_only_be_returned():
    net = Net()
    inner = minirt.load(net.serialize(net.op("NonZero", net.input(4))))
    assert minirt.trace(lambda x: inner(ops.relu(x)), noise(4))(np.float32([1, -1, 0, 2])).tolist() == [[0, 3]]
    with pytest.raises(ValueError, match="depends on data"):
        minirt.trace(lambda x: inner(x) + 1, noise(4))


def test_a_model_with_state_and_a_free_width_are_refused():
    with pytest.raises(NotImplementedError, match="keeps state"):
        minirt.trace(lambda x: minirt.load(pack(accumulator()))(x, [0]), noise(3))
    with pytest.raises(ValueError, match="only the first axis"):
        minirt.trace(lambda x: x, frames(1), shapes={"x": (1, None, 30, 3)})
