"""A block gives what its layers give one by one, on any number of threads and at any size."""

import numpy as np
import pytest

import minirt
from minirt.backends.cpu import backend, native, ring
from tests.closeness import assert_close
from tests.onnx_models import Net, run_onnxruntime

WINDOWS = [(3, 1), (3, 2), (5, 1), (5, 2)]


@pytest.fixture
def every_block(monkeypatch):
    """Also those that gain nothing with this instruction set."""
    monkeypatch.setattr(backend, "gains", lambda block, has_huge_maps: True)


class Layers:
    """Spelt as onnxruntime's quantizer does, if `in_bytes`."""

    def __init__(self, in_bytes, activation="relu6"):
        self.net = Net()
        self.in_bytes = in_bytes
        self.activation = activation

    def rounded(self, x, scale=0.0391, zero_point=120):
        grid = np.float32(scale), np.uint8(zero_point)
        return self.net.op("DequantizeLinear", self.net.op("QuantizeLinear", x, *grid), *grid) if self.in_bytes else x

    def conv(self, x, inputs, outputs, size=1, stride=1, groups=1, name=None):
        w = self.net.weights(outputs, inputs // groups, size, size)
        if self.in_bytes:
            scales = np.abs(w).max((1, 2, 3)) / np.float32(127)
            w = self.net.op("DequantizeLinear", np.int8(np.rint(w / scales[:, None, None, None])), scales, axis=0)
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.net.op("Conv", x, w, self.net.random(outputs), name=name, **window)

    def activated(self, x):
        if self.activation == "relu6":
            return self.rounded(self.net.op("Clip", x, np.float32(0), np.float32(6)), 6 / 255, 0)
        x = self.rounded(x)
        is_swish = self.activation == "swish"
        return self.rounded(
            self.net.op("Mul", x, self.net.op("Sigmoid", x)) if is_swish else self.net.op("HardSwish", x)
        )

    def inverted_residual(self, shape, size=3, stride=1, wide=70, dims=None):
        x = self.rounded(self.net.input(*shape, dims=dims))
        y = self.activated(self.conv(x, shape[1], wide, name="expand"))
        y = self.activated(self.conv(y, wide, wide, size, stride, wide, name="depthwise"))
        y = self.rounded(self.conv(y, wide, shape[1], name="project"))
        return self.net.serialize(self.rounded(self.net.op("Add", x, y), 0.0713) if stride == 1 else y)


def ops_of(model, feeds=None):
    return [node["op"] for node in model.explain(feeds).to_dict()["nodes"] if node["op"] != "Transpose"]


@pytest.mark.parametrize("activation", ["relu6", "hard_swish", "swish"])
@pytest.mark.parametrize(("size", "stride"), WINDOWS)
def test_bytes_are_those_of_the_layers_one_by_one(size, stride, activation, instruction_set, request):
    layers = Layers(True, activation)
    data = layers.inverted_residual((2, 12, 19, 23), size, stride)
    fused = minirt.load(data)
    assert "Block" in ops_of(fused) and "Conv" not in ops_of(fused)
    got = fused(*layers.net.feeds.values())
    request.getfixturevalue("no_blocks")
    apart = minirt.load(data)
    assert "Block" not in ops_of(apart)
    np.testing.assert_array_equal(got, apart(*layers.net.feeds.values()))
    (expected,) = run_onnxruntime(data, layers.net.feeds).values()
    assert np.mean(np.abs(got - expected) > 1e-3) < 0.01


@pytest.mark.parametrize("kind", ["bytes", "float32", "fast"])
@pytest.mark.parametrize("height", [1, 5, 61])
def test_the_bits_do_not_depend_on_threads_or_bands(kind, height, every_block, monkeypatch):
    layers = Layers(kind == "bytes")
    data = layers.inverted_residual((2, 40, height, 30), wide=200)
    precision = "fast" if kind == "fast" else "float32"
    results = [minirt.load(data, threads=n, precision=precision)(*layers.net.feeds.values()) for n in (1, 2, 3, 7)]
    monkeypatch.setattr(ring, "BAND_BYTES", 1)
    monkeypatch.setattr(ring, "RING_BYTES", 1)
    results.append(minirt.load(data, threads=1, precision=precision)(*layers.net.feeds.values()))
    assert len({y.tobytes() for y in results}) == 1


@pytest.mark.parametrize("in_bytes", [False, True])
def test_free_sizes(in_bytes, every_block):
    layers = Layers(in_bytes)
    data = layers.inverted_residual((1, 8, 9, 9), 5, dims=["n", 8, "h", "w"])
    model = minirt.load(data)
    for shape in [(1, 8, 9, 9), (2, 8, 30, 17), (1, 8, 1, 40), (3, 8, 64, 2), (1, 8, 14, 14)]:
        x = layers.net.random(*shape)
        assert "Block" in ops_of(model, {"input0": x})
        assert_close(model(x), *run_onnxruntime(data, {"input0": x}).values(), 0.03 if in_bytes else 1e-5)


@pytest.mark.parametrize("pinned", ["expand", "depthwise", "project"])
def test_a_pinned_layer_stays_out(pinned):
    data = Layers(True).inverted_residual((1, 8, 9, 9))
    nodes = minirt.load(data, kernels={pinned: "reference"}).explain().to_dict()["nodes"]
    (alone,) = [node for node in nodes if node["kernel"] == "reference" and "Conv" in node["op"]]
    assert alone["name"] == pinned


@pytest.mark.parametrize("precision", ["float32", "fast"])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -9999, 9.97e36])
def test_an_odd_value_stays_in_its_window(odd, precision, every_block, instruction_set):
    layers = Layers(False, "hard_swish")
    model = minirt.load(layers.inverted_residual((1, 64, 14, 14), wide=192), precision=precision)
    assert ops_of(model) == ["Block"]
    x = layers.net.feeds["input0"]
    clean = model(x)
    x[0, 5, 6, 6] = odd
    is_outside = np.ones((14, 14), bool)
    is_outside[5:8, 5:8] = False
    np.testing.assert_array_equal(model(x)[..., is_outside], clean[..., is_outside])
    assert (model(x) != clean)[..., ~is_outside].any(axis=1).all()


def test_floats_form_blocks_only_where_that_gains(instruction_set):
    model = minirt.load(Layers(False).inverted_residual((1, 8, 9, 9)))
    assert ("Block" in ops_of(model)) == (native.lanes() >= 16)
