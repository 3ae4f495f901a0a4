"""What makes layers fast on a GPU: tensor cores, integer products, and fewer launches."""

import numpy as np
import pytest

import minirt
from benchmarks.launches import launches
from benchmarks.models import write_model
from minirt.backends.cuda import backend, compiler
from minirt.backends.cuda.gpu import gpu_named
from minirt.backends.cuda.tiles import Cores
from minirt.core.dtypes import FLOAT32
from tests import windows
from tests.closeness import assert_close
from tests.onnx_models import Net, ints
from tests.ops.support import noise


def run(net, y, device, **options):
    """The model's rows of `explain`, and how far off it is."""
    model, (expected,) = minirt.load(net.serialize(y), device=device, **options), net.expected(y)
    error = np.abs(model.run(net.feeds)[y] - expected).max() / np.abs(expected).max()
    return model.explain().to_dict()["nodes"], error


def wide_layer():
    net = Net()
    return net, net.op("Conv", net.input(1, 64, 6, 6), net.weights(32, 64, 1, 1), net.weights(32))


def kernels_of_layers(rows):
    return {row["kernel"] for row in rows if row["op"] in ("Conv", "DepthwiseConv", "MatMul")}


@pytest.mark.parametrize(
    "precision, kernel, least, most",
    [("float32", "direct", 0, 1e-6), ("fast", "tensor_cores", 1e-5, 1e-3), ("float16", "tensor_cores", 1e-5, 2e-3)],
)
def test_only_a_lower_precision_uses_tensor_cores(device, precision, kernel, least, most):
    rows, error = run(*wide_layer(), device, precision=precision)
    assert kernels_of_layers(rows) == {kernel}
    assert least <= error < most


@pytest.fixture
def unchecked_gpu(mock_driver, monkeypatch):
    backend.tensor_cores_work.cache_clear()
    yield gpu_named("cuda:0")
    backend.tensor_cores_work.cache_clear()


def test_tensor_cores_that_get_a_product_wrong_are_not_used(unchecked_gpu, monkeypatch, tmp_path):
    compiled, fault = compiler.compiled, "#include <mma.h>\n#define mma_sync(y, a, b, c) fill_fragment(y, 1)\n"
    monkeypatch.setattr(compiler, "compiled", lambda gpu, source, folder: compiled(gpu, fault + source, folder))
    monkeypatch.setattr(unchecked_gpu, "functions", {})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="got a float32 test product wrong"):
        rows, error = run(*wide_layer(), "cuda", precision="fast")
    assert kernels_of_layers(rows) == {"direct"}
    assert error < 1e-6


def test_a_card_without_tf32_stays_with_float32(unchecked_gpu, monkeypatch):
    monkeypatch.setattr(unchecked_gpu, "capability", 75)
    assert not backend.tensor_cores_work(unchecked_gpu, FLOAT32)


def test_the_work_is_cut_for_the_cards_multiprocessors(mock_driver, monkeypatch):
    asked, best_schedule = set(), Cores.best_schedule
    monkeypatch.setattr(Cores, "best_schedule", lambda self, *sizes: asked.add(self) or best_schedule(self, *sizes))
    run(*wide_layer(), "cuda")
    assert asked == {Cores(132)}
    few, many = (best_schedule(Cores(count), 1, 784, 256, 1024, FLOAT32) for count in (8, 132))
    assert few.tile.rows * few.tile.columns * few.slice_depth > many.tile.rows * many.tile.columns * many.slice_depth


def test_a_long_sum_is_one_launch_and_the_same_every_time(device, tmp_path):
    net = Net()
    x = net.input(1, 2048, 2, 2)
    deep = net.op("Conv", x, net.weights(8, 2048, 1, 1))
    wide = net.op("GlobalAveragePool", net.input(1, 1, 199, 211))
    (tmp_path / "sums.onnx").write_bytes(net.serialize(deep, wide))
    model = minirt.load(tmp_path / "sums.onnx", device=device)
    first, *later = (model.run(net.feeds) for _ in range(3))
    for name, expected in zip((deep, wide), net.expected(deep, wide), strict=True):
        assert_close(first[name], expected, tolerance=1e-4)
        assert all(np.array_equal(again[name], first[name]) for again in later)
    counts = launches(tmp_path / "sums.onnx", "float32")
    assert (counts["gemm"], counts["reduce"]) == (1, 1)


@pytest.mark.parametrize("channels, groups, stride, pad", [(16, 1, 1, 0), (6, 2, 2, 0), (5, 1, 1, 1)])
@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-5), ("float16", 5e-3)])
def test_the_gate_of_squeeze_and_excite_joins_the_next_layer(
    device, channels, groups, stride, pad, precision, tolerance
):
    net = Net()
    x = net.op("Conv", net.input(3, 8, 5, 7), net.weights(channels, 8, 1, 1))
    gated = net.op("Mul", net.op("Sigmoid", net.op("GlobalAveragePool", x)), x)
    y = net.op(
        "Conv", gated, net.weights(8, channels // groups, 1, 1), group=groups, strides=[stride] * 2, pads=[pad] * 4
    )
    rows, error = run(net, y, device, precision=precision)
    assert "Mul" not in [row["op"] for row in rows]
    assert error < tolerance


def shuffled(net, halves, groups=2):
    batch, channels, *extent = 2, 2 * halves[2], 3, 5
    split = net.op("Reshape", net.op("Concat", *halves[:2], axis=1), ints(batch, groups, channels // groups, *extent))
    mixed = net.op("Reshape", net.op("Transpose", split, perm=[0, 2, 1, 3, 4]), ints(batch, channels, *extent))
    return net.op("MaxPool", mixed, kernel_shape=[2, 2])


@pytest.mark.parametrize(
    "channels, layer_first, precision",
    [(8, False, "float16"), (6, True, "float32"), (3, False, "float32"), (8, True, "float32")],
)
def test_a_channel_shuffle_joins_the_layer_before_it(device, channels, layer_first, precision):
    net = Net()
    x = net.op("Conv", net.input(2, 4, 3, 5), net.weights(channels, 4, 1, 1))
    layer = net.op("Relu", net.op("Conv", x, net.weights(channels, channels, 1, 1), net.weights(channels)))
    rows, error = run(
        net, shuffled(net, (layer, x, channels) if layer_first else (x, layer, channels)), device, precision=precision
    )
    assert [row["fused"] for row in rows if row["op"] == "Conv"] == [[], ["Relu", "Interleave"]]
    assert error < (5e-3 if precision == "float16" else 1e-5)


def test_a_shuffle_of_other_groups_stays_as_it_is(device):
    net = Net()
    x = net.input(2, 4, 3, 5)
    halves = [net.op("Conv", x, net.weights(6, 4, 1, 1)) for _ in range(2)]
    for groups in (3, 6):
        rows, error = run(net, shuffled(net, (*halves, 6), groups), device)
        assert "Concat" in [row["op"] for row in rows]
        assert error < 1e-5


def test_a_quantized_model_multiplies_bytes(device, tmp_path):
    path = write_model("mobilenet_v2_int8.onnx", tmp_path, (1, 3, 8, 8))
    x, model = np.random.default_rng(0).random((1, 3, 8, 8), np.float32), minirt.load(path, device=device)
    assert kernels_of_layers(model.explain().to_dict()["nodes"]) == {"integer"}
    assert_close(model(x), minirt.load(path)(x), tolerance=0.05)


@pytest.mark.parametrize("padding", [0, 2])
def test_an_odd_pixel_stays_in_its_windows(device, padding):
    layer = windows.convolution(5, padding)
    windows.check_windows(layer, noise(1, 13, 14, 5), windows.ODD_VALUES, 1e-3, "winograd", device)


@windows.long_sums
def test_a_long_sum_does_not_drift(device, name):
    windows.check_long_sum(name, device)


def test_a_deep_sum_is_sliced_even_where_its_tiles_fill_the_card():
    assert Cores(100).best_schedule(1, 10**6, 512, 25_000, np.dtype("float32")).slice_depth <= 2048


def test_a_sum_of_halves_may_pass_the_largest_one(device):
    net = Net()
    x = net.op("MatMul", net.feed(np.full((2, 512), 300, np.float16)), np.eye(512, dtype=np.float16))
    mean = net.op("Div", net.op("ReduceSum", net.op("Mul", x, x), ints(1)), np.float16(512))
    y = net.op("MatMul", net.op("Sqrt", mean), np.float16([[2]]))
    model = minirt.load(net.serialize(y), device=device)
    assert model.run(net.feeds)[y].tolist() == [[600], [600]]
    layers = [node for node in model.explain().to_dict()["nodes"] if node["op"] == "MatMul"]
    assert [node["inputs"][0]["dtype"] for node in layers] == ["float16"] * 2
