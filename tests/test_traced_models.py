"""A Model within a trace, free sizes, and the folding of a picture's preprocessing."""

import builtins
import itertools
import math
import pickle

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.cli import digits
from tests.closeness import assert_close
from tests.formats.tflite.test_control_flow import accumulator
from tests.onnx_models import Net
from tests.ops.calls import traced_call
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


CALCULATIONS = {
    "a long slice": lambda x: x[:5000],
    "a short slice": lambda x: x[:4, -9::2],
    "backwards": lambda x: x[::-3, 1:-1],
    "an index": lambda x: x[len(x) // 2, :, -1],
    "a mean": lambda x: ops.reduce_sum(x, (0, 1)) / (len(x) * x.shape[1]),
    "a root": lambda x: x * x.shape[1] ** -0.5,
    "flattening": lambda x: x.reshape(math.prod(x.shape[:2]), np.prod(x.shape[2:])),
    "padding to a multiple": lambda x: ops.pad(x, [(0, -len(x) % 4), (0, math.ceil(x.shape[1] / 3)), (0, 0)]),
    "weights that fit": lambda x: (
        x.reshape(len(x), x.shape[1], -1) @ noise(x.reshape(len(x), x.shape[1], -1).shape[2], 3)
    ),
    "a number that stays": lambda x: x * int(x.reshape(-1).shape[0] // (len(x) * x.shape[1])),
    "halves": lambda x: ops.split(x, [len(x) // 2, len(x) - len(x) // 2])[1],
    "a test for an int": lambda x: x * 2 if isinstance(len(x), int) else x,
    "a test that always holds": lambda x: x * 2 if len(x) > 0 and x.shape[1] < 10**6 else x,
    "text": lambda x: f"{x.shape} {x}" and x,
}


@pytest.mark.parametrize("name", CALCULATIONS)
@pytest.mark.parametrize("example", [(1, 1, 2), (3, 8, 2)])
def test_a_function_may_calculate_with_free_sizes(name, example):
    function = CALCULATIONS[name]
    model = pickle.loads(pickle.dumps(minirt.trace(function, noise(*example), shapes={"x": (None, None, 2)})))
    for shape in ((1, 1), (2, 7), (3, 8), (16, 1), (6000, 3), (5, 30)):
        x = noise(*shape, 2)
        assert_close(model(x), function(minirt.Tensor(x)).numpy())


def test_a_network_takes_any_batch_height_and_width():
    w, inner = noise(3, 3, 3, 8), network()

    def function(x):
        y = ops.relu(ops.conv2d(x, w, stride=2, padding="same"))
        pooled = ops.max_pool(y, 3, stride=2, padding="same")
        y = ops.concat([ops.resize(pooled, y.shape[1:3]) + y, y], -1)
        return y, ops.global_avg_pool(y), inner(ops.transpose(ops.resize(x, 8), (0, 3, 1, 2)))

    model = minirt.trace(function, noise(1, 10, 12, 3), shapes={"x": (None, None, None, 3)})
    assert [y.shape for y in model.outputs] == [(None, None, None, 16), (None, 16), (None, 320)]
    for shape in ((1, 1, 1), (2, 8, 8), (1, 33, 20), (5, 2, 17)):
        x = noise(*shape, 3)
        for got, expected in zip(model(x), function(minirt.Tensor(x)), strict=True):
            assert_close(got, expected.numpy(), 1e-4)


@pytest.mark.parametrize("name", ops.__all__)
def test_every_op_takes_free_sizes(name):
    function, example = traced_call(name)
    if name == "avg_pool_grad":  # which needs a traced gradient
        function = lambda x: ops.avg_pool_grad(x, ops.avg_pool(x, 2), 2)  # noqa: E731
    model = minirt.trace(function, example, shapes={"x": tuple(None if size > 1 else 1 for size in example.shape)})
    for axis, size in itertools.product(range(example.ndim), (1, 2, 7)):
        x = np.resize(example, (*example.shape[:axis], size, *example.shape[axis + 1 :]))
        try:
            expected = function(x)
        except minirt.MinirtError:
            with pytest.raises(minirt.MinirtError):
                model(x)
            continue
        if example.shape[axis] > 1:
            for got, y in zip(*((z if isinstance(z, tuple) else (z,)) for z in (model(x), expected)), strict=True):
                assert_close(got, y.numpy(), 1e-4)


@pytest.mark.parametrize(
    "condition, refused",
    [
        (lambda x: x.shape[0] == 1, 1),
        (lambda x: 8 <= len(x) <= 64, 16),
        (lambda x: len(x) % 2, 4),
        (lambda x: int(len(x) / 10), 10),
        (lambda x: x[1:].shape == (2, 2), 5),
        (lambda x: max(len(x), 100) == 100, 101),
    ],
)
def test_a_size_that_would_take_another_branch_is_refused(condition, refused):
    def function(x):
        y = x * 2
        return y if condition(x) else x * 3

    model = pickle.loads(pickle.dumps(minirt.trace(function, noise(3, 2), shapes={"x": (None, 2)})))
    assert_close(model(noise(3, 2)), function(minirt.Tensor(noise(3, 2))).numpy())
    for each in (model, minirt.trace(lambda x: -model(x), noise(3, 2), shapes={"x": (None, 2)})):
        with pytest.raises(ValueError, match=r"was traced where .*shape\[0\].*, but here"):
            each(noise(refused, 2))


def forgiving(x):
    try:
        return x[5]
    except IndexError:
        return x[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.add(*x),
        lambda x: x + np.ones((len(x), 1), "f"),
        lambda x: x * int(x.shape[0]),
        lambda x: {2: x}.get(len(x), -x),
        lambda x: x + ops.tile(np.ones((1, 2), "f"), (len(x), 1)),
        lambda x: ops.clip(x, high=len(x) / 2) if x.shape[0].bit_length() else x,
        forgiving,
    ],
)
def test_what_fixes_a_free_size_is_refused(function):
    with pytest.raises(ValueError, match="cannot be free"):
        minirt.trace(function, noise(3, 2), shapes={"x": (None, 2)})
    assert builtins.len.__module__ == "builtins"


def test_a_model_in_a_trace_keeps_its_fixed_sizes():
    inner = minirt.trace(lambda x: x.reshape(2, -1), noise(2, 3))
    model = minirt.trace(lambda x: inner(x), noise(2, 3), shapes={"x": (None, 3)})
    with pytest.raises(ValueError, match=r"needs x to have the shape \(2, 3\), got \(4, 3\)"):
        model(noise(4, 3))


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


def test_a_model_with_state_is_refused():
    with pytest.raises(NotImplementedError, match="keeps state"):
        minirt.trace(lambda x: minirt.load(pack(accumulator()))(x, [0]), noise(3))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: ops.cast(x[..., ::-1], "float32"),
        lambda x: ops.cast(x, "float32")[..., ::-1] / 255 - np.float32([0.1, 0.5, 0.9]),
        lambda x: (ops.resize(ops.cast(x[..., ::-1], "float32"), (9, 9)) - np.float32([1, 50, 90])) * 0.01,
        lambda x: ops.cast(ops.resize(x[:, 2:, ::2, ::-1], (9, 9)), "float32"),
    ],
)
def test_reversed_channels_go_into_the_first_layer(prepare):
    w = np.random.default_rng(0).standard_normal((3, 3, 3, 8), np.float32)

    def whole(x):
        return ops.conv2d(prepare(x), w, padding=1)

    model = minirt.trace(whole, frames(1))
    assert_close(model(frames(1)), whole(minirt.Tensor(frames(1))).numpy())
    plan = model._runner.plan(*model._runner.walk({model.inputs[0].name: frames(1)})[0][1:])
    assert all(planned.node.op.step[-1] == 1 for planned in plan.nodes if planned.node.op.name == "Slice")
