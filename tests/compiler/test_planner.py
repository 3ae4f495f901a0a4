"""A model with free sizes is compiled once, and each shape then gives the bits of a model that has just that shape."""

import collections
import itertools

import numpy as np
import pytest

import minirt
from minirt.compiler import batches, driver, pipelines
from minirt.core.errors import MinirtError
from minirt.core.free_sizes import value_of
from tests import tflite_models as lite
from tests.effort import scaled
from tests.free_graphs import FreeGraph, scaled_layer
from tests.onnx_models import Net, ints

SIZES = (1, 2, 3, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 24, 31, 40)


@pytest.fixture(autouse=True)
def calls(monkeypatch, unchecked_replays):
    """How often each stage ran."""
    counts = collections.Counter()

    def counting(name, function):
        return lambda *arguments: counts.update([name]) or function(*arguments)

    for name in ("optimize", "prepare", "schedule"):
        monkeypatch.setattr(driver, name, counting(name, getattr(driver, name)))
    return counts


def outcome(run):
    try:
        return {name: (y.shape, y.dtype, y.tobytes()) for name, y in run().items()}
    except MinirtError as error:
        return type(error)


@pytest.mark.parametrize("seed", range(scaled(60)))
def test_any_sequence_of_shapes_gives_the_bits_of_a_fresh_model(seed, monkeypatch):
    if seed % 2:  # as if the caches were tiny
        monkeypatch.setattr(pipelines, "LARGE_MAP", 0.01)
        monkeypatch.setattr(batches, "CACHED_MAP", 0.01)
    graph = FreeGraph(seed)
    model = minirt.load(graph.file())
    for attempt in range(10):
        shape = (graph.pick(1, 1, 2, 3, 4), graph.first_channels, graph.pick(*SIZES), graph.pick(*SIZES))
        feeds = {"input0": graph.random(*shape)}
        got = outcome(lambda: model.run(feeds))  # noqa: B023
        fresh = graph.file() if attempt == 9 else graph.file(shape)
        assert got == outcome(lambda: minirt.load(fresh).run(feeds)), shape  # noqa: B023


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_is_optimised_once_unless_a_size_is_folded_into_its_weights(seed, calls):
    graph = FreeGraph(seed)
    model = minirt.load(graph.file())
    counts = []
    for size in range(16, 40, 4):  # every map stays wider than a vector, since narrower ones fuse less
        model.run({"input0": graph.random(1, graph.first_channels, size, size + 128)})
        counts.append(calls["optimize"])
    assert (counts[-1] > counts[1]) == (scaled_layer in graph.moves)


def detector():
    net = Net()
    x = net.op(
        "Relu",
        net.op(
            "Conv", net.input(1, 3, 1, 1, dims=[1, 3, "h", "w"]), net.weights(16, 3, 3, 3), pads=[1] * 4, strides=[2, 2]
        ),
    )
    y = net.op("Conv", net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), net.weights(16, 16, 1, 1))
    y = net.op("Add", x, net.op("Resize", y, None, None, net.op("Shape", x), mode="linear"))
    return net.serialize(net.op("Reshape", net.op("Transpose", y, perm=[0, 2, 3, 1]), ints(1, -1, 4)))


def test_a_new_shape_runs_no_pass_and_prepares_no_node(calls):
    model = minirt.load(detector())
    model(np.ones((1, 3, 32, 48), "f"))
    model(np.ones((1, 3, 48, 32), "f"))
    first = calls.copy()
    for size in range(36, 100, 4):
        assert model(np.ones((1, 3, size, 200 - size), "f")).shape == (1, size * (200 - size), 4)
    assert calls - first == {"schedule": 16}


def test_a_new_count_of_detections_is_only_bound(calls):
    net = Net()
    x = net.input(50)
    picked = net.op("Gather", x, net.op("Squeeze", net.op("NonZero", x), ints(0)))
    model = minirt.load(
        net.serialize(
            net.op("Reshape", net.op("Neg", picked), net.op("Concat", ints(1), net.op("Shape", picked), axis=0))
        )
    )
    for count in (19, 20):  # over a vector, for any instruction set
        model(np.float32(np.arange(50) < count))
    first = calls.copy()
    for count in range(21, 30):
        assert model(np.float32(np.arange(50) < count)).tolist() == [[-1] * count]
    assert calls - first == {"schedule": 9}


def test_the_first_shape_records_nothing(monkeypatch):
    monkeypatch.setattr("minirt.core.free_sizes.Size", None)
    assert minirt.load(detector())(np.ones((1, 3, 32, 48), "f")).shape == (1, 32 * 48, 4)


def test_sides_that_shrink_to_1_at_any_depth_share_a_few_traces(calls):
    net = Net()
    x = net.input(1, 8, 1, 1, dims=[1, 8, "h", "w"])
    for _ in range(4):
        x = net.op("Conv", x, net.weights(8, 8, 3, 3), pads=[1] * 4, strides=[2, 2])
        x = net.op("Mul", x, net.op("Sigmoid", net.op("GlobalAveragePool", x)))
    model = minirt.load(net.serialize(x))
    for height, width in itertools.product((3, 5, 9, 17, 33), repeat=2):
        model(np.ones((1, 8, height, width), "f"))
    assert calls["optimize"] <= 6


def test_explain_says_why_a_model_compiled_again():
    net = Net()
    x = net.input(1, 3, 1, 1, dims=[1, 3, "h", 4])
    height = net.op("Cast", net.op("Gather", net.op("Shape", x), np.int64(2)), to=1)
    model = minirt.load(net.serialize(net.op("Mul", net.op("Conv", x, net.weights(4, 3, 1, 1)), height, name="scale")))
    for size in range(5, 10):
        model(np.ones((1, 3, size, 4), "f"))
    assert "compiled again 3 time(s): at Mul node 'scale'" in " ".join(str(model.explain()).split())


def keras_flatten(x):
    batch = lite.operator("STRIDED_SLICE", shape_of(x), [0], [1], [1], shrinkAxisMask=1)
    return lite.operator("RESHAPE", x, lite.operator("PACK", batch, -1, valuesCount=2, axis=0))


def shape_of(x):
    return lite.operator("SHAPE", x, output=lite.Tensor("int32"))


def doubled(kind):
    def resize(x):
        extent = lite.operator("STRIDED_SLICE", shape_of(x), [1], [3], [1], beginMask=0)
        return lite.operator(kind, x, lite.operator("MUL", extent, [2, 2]), halfPixelCenters=True)

    return resize


@pytest.mark.parametrize(
    "move",
    [
        keras_flatten,
        lambda x: lite.operator("RESHAPE", lite.operator("NEG", x), shape_of(x)),
        lambda x: lite.operator(
            "STRIDED_SLICE", x, [0, 1, 0, 0], [0, -1, 0, 0], [1, 2, -1, 1], endMask=13, beginMask=4
        ),
        lambda x: lite.operator("SLICE", x, [0, 1, 2, 0], [-1, -1, 3, -1]),
        lambda x: lite.operator("PAD", x, [[0, 0], [1, 2], [2, 1], [0, 0]]),
        lambda x: lite.operator("MIRROR_PAD", x, [[0, 0], [1, 2], [2, 1], [0, 0]], mode=0),
        lambda x: lite.operator("TILE", x, [1, 2, 1, 1]),
        lambda x: lite.operator("ADD", x, lite.operator("FILL", shape_of(x), np.float32(2), output=lite.like(x))),
        lambda x: lite.operator("RESIZE_NEAREST_NEIGHBOR", x, [64, 64], alignCorners=False),
        doubled("RESIZE_NEAREST_NEIGHBOR"),
        doubled("RESIZE_BILINEAR"),
    ],
)
def test_a_tflite_graph_is_optimised_once_too(move, calls):
    def file(x):
        return lite.build(move(lite.operator("TANH", lite.fed(x, signature=(-1, -1, -1, 3)))))

    model = minirt.load(file(lite.noise(1, 8, 8, 3)))
    for size in range(20, 44, 2):
        x = lite.noise(2, size, 63 - size, 3)
        before = calls["optimize"]
        got = model(x)
        assert size < 24 or calls["optimize"] == before
        np.testing.assert_array_equal(got, minirt.load(file(x))(x))


def test_reports_on_a_bound_plan_are_for_its_own_shape(calls):
    model, small = minirt.load(detector()), {"input0": np.ones((1, 3, 32, 48), "f")}
    expected = minirt.load(detector()).explain(small).to_dict()
    model.run(small)
    model(np.ones((1, 3, 64, 64), "f"))
    first = calls["optimize"]
    assert model.explain(small).to_dict() == expected and calls["optimize"] == first
    assert expected["nodes"][-1]["outputs"][0]["shape"] == [1, 32 * 48, 4]


def test_an_error_names_the_sizes_at_hand_and_not_those_recorded():
    net = Net()
    model = minirt.load(net.serialize(net.op("Gather", net.input(1, dims=["n"]), net.feed(ints(0)))))
    model(np.ones(9, "f"), ints(7))
    with pytest.raises(MinirtError, match="an axis of size 5"):
        model(np.ones(5, "f"), ints(7))


def test_a_shape_past_the_limit_is_refused_from_its_sizes():
    model = minirt.load(detector(), limits={"memory_bytes": 1 << 20})
    model(np.ones((1, 3, 32, 48), "f"))
    with pytest.raises(MemoryError, match="memory_bytes"):
        model(np.ones((1, 3, 600, 600), "f"))


def test_a_run_from_within_planning_leaves_the_outer_plan_right(monkeypatch):
    """As a signal handler would do it."""
    model, x = minirt.load(detector()), np.ones((1, 3, 32, 48), "f")
    expected, prepare, pending = minirt.load(detector())(x), driver.prepare, [np.ones((1, 3, 16, 20), "f")]
    monkeypatch.setattr(
        driver, "prepare", lambda *arguments: (pending and model(pending.pop()), prepare(*arguments))[1]
    )
    np.testing.assert_array_equal(model(x), expected)


def test_a_fed_float_is_never_taken_for_an_earlier_one():
    net = Net()
    model = minirt.load(net.serialize(net.op("Pad", net.input(1, dims=["n"]), ints(1, 0), net.feed(np.float32(0)))))
    for value in np.float32([np.nan, 2, 0, -0.0, np.inf, np.nan, 0]):
        assert model(np.ones(3, "f"), value)[0].tobytes() == value.tobytes()


@pytest.mark.parametrize("stage", ["optimize", "prepare", "schedule"])
@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError, TypeError])
def test_the_callers_error_ends_planning_and_the_model_works_afterwards(stage, kind, monkeypatch):
    model, x = minirt.load(detector()), np.ones((1, 3, 32, 48), "f")
    expected, original, pending = minirt.load(detector())(x), getattr(driver, stage), [kind]

    def interrupted(*arguments):
        if pending:
            raise pending.pop()
        return original(*arguments)

    monkeypatch.setattr(driver, stage, interrupted)
    with pytest.raises(kind):
        model(x)
    np.testing.assert_array_equal(model(x), expected)


def test_the_checking_mode_finds_a_replay_that_went_wrong(monkeypatch):
    monkeypatch.setenv("MINIRT_CHECK_REPLAYS", "1")
    monkeypatch.setattr("minirt.graph.builder.picked", lambda size, cut: (value_of(size) - 1, 1, 1))  # with no guard
    net = Net()
    model = minirt.load(net.serialize(net.op("Slice", net.input(1, dims=["n"]), ints(-1), ints(99))))
    assert model(np.arange(3, dtype="f")) == 2
    with pytest.raises(AssertionError, match="a replay and a fresh compile"):
        model(np.arange(4, dtype="f"))
