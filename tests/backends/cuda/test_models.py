"""Whole models on a GPU."""

import gc
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt import Tensor
from minirt.backends.cuda.compiler import module_source
from minirt.cli import digits
from minirt.compiler.driver import Settings, make_plan
from minirt.dispatch.backend import open_backend
from minirt.dispatch.weight_cache import WeightCache
from tests.backends.cuda.compiling import compiled_together, functions_of
from tests.closeness import assert_close
from tests.effort import scaled
from tests.graphs import evaluate
from tests.odd_bools import check_any_byte_is_true
from tests.onnx_models import Net, ints
from tests.random_graphs import RandomGraph

IMAGES = digits.held_out_samples()[0][:8]


@pytest.fixture(scope="module")
def expected():
    return minirt.load(digits.MODEL)(IMAGES)


def rows_of(model, feeds=None):
    return model.explain(feeds).to_dict()["nodes"]


def test_arrays_give_arrays_and_tensors_give_tensors_on_the_device(device, expected):
    model = minirt.load(digits.MODEL, device="cuda")
    first = model(IMAGES)
    assert type(first) is np.ndarray
    results = [model(Tensor(IMAGES, dtype, place)) for place in ("cpu", device) for dtype in ("float32", "float64")]
    model(IMAGES[::-1])
    assert [y.device for y in results] == [device] * 4
    for y in (first, *(y.numpy() for y in results)):
        assert_close(y, expected)
    assert {row["device"] for row in rows_of(model)} == {device}
    with pytest.raises(minirt.MinirtError, match="batch axis is missing"):
        model(Tensor(IMAGES[0], device=device))


@pytest.mark.usefixtures("unchecked_replays")
def test_a_run_is_one_upload_one_replay_and_one_download(mock_driver):
    def counted(action):
        names = ("uploads", "replays", "launches", "downloads", "allocations")
        before = [getattr(mock_driver, name) for name in names]
        action()
        return tuple(getattr(mock_driver, name) - count for name, count in zip(names, before, strict=True))

    model, x = minirt.load(digits.MODEL, device="cuda"), Tensor(IMAGES, device="cuda")
    model(IMAGES)
    model(x)
    assert counted(lambda: model(IMAGES)) == (1, 1, 0, 1, 0)
    assert counted(lambda: model(x)) == (0, 1, 0, 0, 0)


@pytest.mark.usefixtures("unchecked_replays")
def test_plans_share_the_weights_and_a_dropped_model_frees_them(mock_driver):
    def run_two_shapes():
        model = minirt.load(digits.MODEL, device="cuda")
        model(IMAGES)
        uploads = mock_driver.uploads
        model(IMAGES[:7])
        assert mock_driver.uploads == uploads + 1
        del model
        gc.collect()
        return mock_driver.memory_used, mock_driver.graphs

    run_two_shapes()
    assert run_two_shapes() == run_two_shapes()


def test_threads_share_a_model(device, expected):
    model = minirt.load(digits.MODEL, device=device)
    alone = model(IMAGES)
    assert_close(alone, expected)

    def run(shift):
        x = np.roll(IMAGES, shift, axis=0)
        return np.roll(model(Tensor(x, device=device) if shift % 2 else x), -shift, axis=0)

    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(y, alone) for y in pool.map(run, range(16)))


def test_a_second_gpu(mock_driver, expected):
    assert minirt.devices() == ["cpu", "cuda:0", "cuda:1"]
    y = minirt.load(digits.MODEL, device="cuda:1")(Tensor(IMAGES, device="cuda").to("cuda:1"))
    assert y.device == "cuda:1"
    assert_close(y.numpy(), expected)


def test_profiles_and_pickles(device, expected):
    model = pickle.loads(pickle.dumps(minirt.load(digits.MODEL, device=device)))
    assert_close(model(IMAGES), expected)
    rows = model.profile().to_dict()["nodes"]
    assert all(row["seconds"] > 0 for row in rows if row["op"] == "Conv")
    assert {row["device"] for row in rows} == {device}


def test_a_profile_times_the_kernels_and_not_their_issuing(mock_driver):
    """The emulated host takes 10 microseconds to issue a launch, and a small kernel takes about 1."""
    model = minirt.load(digits.MODEL, device="cuda")
    for x in (IMAGES[:1], Tensor(IMAGES[:1], device="cuda")):
        rows = model.profile({model.inputs[0].name: x}).to_dict()["nodes"]
        assert 1e-6 <= max(row["seconds"] for row in rows) < 5e-6


def test_autotunes(device):
    net = Net()
    y = net.op("Conv", net.input(1, 4, 8, 8), net.weights(4, 4, 3, 3))
    model = minirt.load(net.serialize(y), device=device, autotune=True)
    assert_close(model.run(net.feeds)[y], net.expected(y)[0], tolerance=5e-5)


def test_half_precision_is_only_inside(device, expected):
    model = minirt.load(digits.MODEL, device=device, precision="float16")
    y = model(IMAGES)
    assert_close(y, expected, tolerance=1e-2)
    assert not np.allclose(y, expected, rtol=0, atol=1e-6)
    layers = [row for row in rows_of(model) if row["op"] in ("Conv", "MatMul")]
    assert {port["dtype"] for row in layers for port in row["inputs"] + row["outputs"]} == {"float16"}


def test_half_precision_leaves_what_would_overflow(device):
    net = Net()
    x = net.input(2, 4)
    outputs = net.op("MatMul", x, 1e6 * net.weights(4, 4)), net.op("Exp", net.op("MatMul", x, 10 * net.random(4, 4)))
    results = minirt.load(net.serialize(*outputs), device=device, precision="float16").run(net.feeds)
    for name, wanted in zip(outputs, net.expected(*outputs), strict=True):
        assert np.abs(wanted).max() > np.finfo(np.float16).max
        assert_close(results[name], wanted, tolerance=1e-2)


def test_a_node_without_a_kernel_runs_on_the_cpu_with_one_warning(device):
    net = Net()
    x = net.input(2, 6, dims=["batch", 6])
    y = net.op("Neg", net.op("TopK", net.op("Relu", x), ints(2), outputs=2)[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = minirt.load(net.serialize(y), device=device)
        assert_close(model(net.feeds[x]), net.expected(y)[0])
        assert_close(model(Tensor(net.feeds[x][:1], device=device)).numpy(), net.expected(y)[0][:1])
    assert ["TopK" in str(warning.message) for warning in caught] == [True]
    assert [(row["op"], row["device"]) for row in rows_of(model)] == [
        ("Relu", device),
        ("TopK", "cpu"),
        ("Neg", device),
    ]
    assert "on the CPU" in str(model.explain())
    assert all(row["seconds"] > 0 for row in model.profile().to_dict()["nodes"])


def test_shapes_that_depend_on_data_and_bad_indices(device):
    net = Net()
    x, shape, indices = net.input(2, 6), net.feed(ints(3, 4)), net.feed(ints(2, -1))
    y = net.op("Neg", net.op("NonZero", net.op("Gather", net.op("Reshape", net.op("Relu", x), shape), indices)))
    model = minirt.load(net.serialize(y), device=device)
    with pytest.raises(minirt.MinirtError, match=r"Gather node.*out of range"):
        model.run(net.feeds | {indices: ints(0, 3)})
    assert_close(model.run(net.feeds)[y], net.expected(y)[0])
    result = model.run({name: Tensor(array, device=device) for name, array in net.feeds.items()})[y]
    assert result.device == device
    assert_close(result.numpy(), net.expected(y)[0])


def test_nothing_that_a_file_says_reaches_the_source(mock_driver):
    def source(name, alpha):
        net = Net()
        y = net.op("LeakyRelu", net.op("Conv", net.input(1, 4, 5, 5), net.weights(4, 4, 1, 1), name=name), alpha=alpha)
        model = net.model(y)
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        return module_source(functions_of([lambda: minirt.load(model.SerializeToString(), device="cuda")]))

    assert "LeakyRelu" in source("plain", 0.5)
    assert source('*/ "); }\n#include "other.h"\n//', 0.25) == source("plain", 0.5)


@pytest.mark.filterwarnings("ignore:no cuda kernel")
def test_plans_of_random_graphs_agree_with_the_references(device):
    sketches = [RandomGraph(seed) for seed in range(scaled(8))]
    graphs = [sketch.graph(*sketch.outputs) for sketch in sketches]
    settings = Settings(open_backend(device), 1, WeightCache())
    planners = [lambda g=graph: settings.backend.link(make_plan(g, settings)) for graph in graphs]
    for sketch, graph, executable in zip(sketches, graphs, compiled_together(device, planners), strict=True):
        sketch.assert_same(executable.run(sketch.feeds), evaluate(graph, sketch.feeds), floor=sketch.largest)


def test_any_byte_but_0_is_true(device):
    check_any_byte_is_true(device)


def test_a_view_that_is_both_the_data_and_the_indices_of_a_gather(device):
    net = Net()
    backwards = net.op("Slice", net.feed(ints(9, 9, 9, 9, 1, 3, 0, 2)), ints(7), ints(3), ints(0), ints(-1))
    model = minirt.load(net.serialize(net.op("Gather", backwards, backwards)), device=device)
    assert model(*net.feeds.values()).tolist() == [3, 2, 1, 0]


def test_a_product_is_rounded_before_the_next_stage_adds_to_it(device):
    mean = np.random.default_rng(0).random(1000, np.float32)
    model = minirt.trace(lambda q, m: minirt.ops.sqrt(q - m * m), mean, mean, device=device)
    assert not model(mean * mean, mean).any()
