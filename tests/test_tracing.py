import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from tests.closeness import assert_close
from tests.ops.calls import traced_call
from tests.ops.support import convolve, noise

X, W, BIAS = noise(2, 6, 7, 4), noise(3, 3, 4, 4), noise(4)


def block(image):
    return ops.relu(ops.conv2d(image, W, BIAS, padding="same") + image)


def nodes(model):
    return model.explain().to_dict()["nodes"]


def test_a_traced_function_is_fused_like_a_file():
    model, other = minirt.trace(block, X), noise(*X.shape, seed=1)
    assert_close(model(other), np.float32(np.maximum(convolve(other, W, BIAS, padding=[(1, 1)] * 2) + other, 0)), 1e-4)
    (node,) = nodes(model)
    assert (node["name"], node["op"], node["fused"]) == ("conv2d_0", "Conv", ["Add", "Relu"])


def test_transposes_between_channels_first_ops_cancel():
    def layers(x, count):
        for _ in range(count):
            x = ops.max_pool(ops.conv2d(x, W, layout="NCHW", filter_layout="HWIO", padding=1), 1, layout="NCHW")
        return x

    models = [minirt.trace(functools.partial(layers, count=count), noise(1, 4, 5, 5)) for count in (1, 3)]
    few, many = ([node["op"] for node in nodes(model)].count("Transpose") for model in models)
    assert few == many


@pytest.mark.parametrize("name", ops.__all__)
def test_every_op_gives_what_it_gives_eagerly(name):
    call, example = traced_call(name)
    traced, eager = minirt.trace(call, example)(example), call(example)
    traced, eager = (results if isinstance(results, tuple) else (results,) for results in (traced, eager))
    for got, expected in zip(traced, eager, strict=True):
        assert_close(got, expected.numpy(), 1e-4)


def test_inputs_are_named_after_the_parameters_and_have_fixed_shapes():
    model = minirt.trace(lambda left, *more: ops.add(left, *more), X, Tensor(X), BIAS)
    assert [(spec.name, spec.shape) for spec in model.inputs] == [
        ("left", X.shape),
        ("more_0", X.shape),
        ("more_1", BIAS.shape),
    ]
    with pytest.raises(minirt.MinirtError, match=r"'left' expects shape \(2, 6, 7, 4\), got \(1, 6, 7, 4\)"):
        model(X[:1], X, BIAS)


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: -x, {"output": -X}),
        (lambda x: [x, x, BIAS], {"output_0": X, "output_1": X, "output_2": BIAS}),
        (lambda x: {"x": x, "twice": 2 * x}, {"x": X, "twice": 2 * X}),
    ],
)
def test_outputs_are_named_and_are_the_callers_own(function, expected):
    results = minirt.trace(function, X).run({"x": X})
    np.testing.assert_equal(results, expected)
    arrays = [X, BIAS, *results.values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_captured_arrays_are_copied():
    shift = BIAS.copy()
    model = minirt.trace(lambda x: x + shift, X)
    shift[:] = 0
    np.testing.assert_array_equal(model.run({"x": X}, outputs=["output"])["output"], X + BIAS)


def test_kernels_are_chosen_in_the_call_or_for_the_model():
    by_call = minirt.trace(lambda x: ops.conv2d(x, W, kernel="reference"), X)
    by_model = minirt.trace(lambda x: ops.conv2d(x, W), X, kernels={"conv2d_0": "reference"})
    assert [node["kernel"] for node in nodes(by_call) + nodes(by_model)] == ["reference"] * 2


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x.numpy(), "no contents to read"),
        (lambda x: np.asarray(x), "no contents to read"),
        (lambda x: x if ops.reduce_sum(x) else -x, "no contents to read"),
        (lambda x: None, "must return a tensor.* got NoneType"),
        (lambda x: (), "got an empty tuple"),
        (lambda x: {0: x}, "got the key 0"),
        (lambda x: {"x": -x}, "has the name of a parameter"),
        (lambda x, y: x, "cannot take 1 example"),
        (lambda x: ops.conv2d(x, W[:, :, :3]), "x has 4 channels but w expects 3"),
        (lambda x: minirt.trace(lambda y: y + x, X), "belongs to another trace"),
        ("block", "needs a function, got str"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(minirt.MinirtError, match=message):
        minirt.trace(function, X)


def test_a_tensor_that_escapes_its_trace():
    escaped = []
    minirt.trace(lambda x: escaped.append(x) or -x, X)
    with pytest.raises(minirt.MinirtError, match="trace has ended"):
        ops.neg(escaped[0])


def test_threads_trace_side_by_side():
    def work(shift):
        return minirt.trace(lambda x: x + ops.neg(np.float32([shift])), BIAS)(BIAS)

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(work, range(12))), BIAS - np.arange(12, dtype="f4")[:, None])
