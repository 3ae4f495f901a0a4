import json
from pathlib import Path

import numpy as np
import pytest

import minirt
from benchmarks.models import MODELS, write_model
from minirt.backends.cpu import indirection
from minirt.compiler import batches, pipelines
from minirt.dispatch.registry import kernels_of
from tests.onnx_models import Net

PLUGIN = """
import numpy as np
import minirt

@minirt.kernel("Relu").label("flawed").register
def flawed(x):
    y = np.maximum(x, 0)
    y.flat[-1] += {}
    return y
"""


@pytest.fixture(autouse=True)
def layers(cli):
    net = Net()
    x = net.input(1, 4, 6, 6)
    for name in ("first", "second", "third"):
        x = net.op("Relu", net.op("Conv", x, net.weights(4, 4, 3, 3), pads=[1] * 4), name=name)
    Path("model.onnx").write_bytes(net.serialize(x))
    yield
    kernels_of("Relu", "cpu").pop("flawed", None)


@pytest.mark.parametrize("flaw", ["0.01", "np.nan", "np.inf"])
def test_only_the_wrong_node_is_blamed(cli, flaw):
    Path("plugin.py").write_text(PLUGIN.format(flaw))
    outcome = cli("compare", "model.onnx", "--plugin", "plugin.py", "--kernel", "second=flawed", "--json")
    assert outcome.status == 1
    assert "the Relu 'second', on the kernel 'flawed': 1 of 144" in outcome.err
    facts = json.loads(outcome.out)
    assert [node["name"] for node in facts["nodes"] if node["wrong"]] == [facts["first_different"]] == ["second"]


def test_the_first_of_several_is_named(cli):
    Path("plugin.py").write_text(PLUGIN.format(1))
    outcome = cli("compare", "model.onnx", "--plugin", "plugin.py", "--kernel", "Relu=flawed")
    assert outcome.out.count("DIFFERS") == 3
    assert "'first'" in outcome.err


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("mobilenet_v2")])
def test_sound_kernels_agree(cli, name):
    outcome = cli("compare", write_model(name, Path(), (1, 3, 32, 32)), "--json")
    facts = json.loads(outcome.out)
    assert (outcome.status, facts["first_different"]) == (0, None)
    assert sum(node["op"] in ("DepthwiseConv", "Block") for node in facts["nodes"]) == 17


def test_a_model_in_several_sections(cli):
    net = Net()
    found = net.op("NonZero", net.op("Relu", net.feed(np.zeros(9, np.float32))))
    Path("model.onnx").write_bytes(net.serialize(net.op("Neg", net.op("Cast", found, to=1))))
    compared = [node["op"] for node in json.loads(cli("compare", "model.onnx", "--json").out)["nodes"]]
    assert (compared[0], compared[-1]) == ("Relu", "Neg")


def piped_model(monkeypatch):
    """Its three layers are a pipeline, and its batch runs in two turns."""
    monkeypatch.setattr(pipelines, "LARGE_MAP", 0)
    monkeypatch.setattr(batches, "images_at_once", lambda *_: 1)
    net = Net()
    x = net.op("Conv", net.input(2, 8, 16, 16), net.weights(16, 8, 1, 1), name="widen")
    x = net.op("Conv", x, net.weights(16, 1, 3, 3), pads=[1] * 4, group=16, name="filter")
    Path("model.onnx").write_bytes(net.serialize(net.op("Conv", x, net.weights(8, 16, 1, 1), name="narrow")))


def test_explain_shows_pipelines_and_turns_and_compare_sees_into_them(cli, monkeypatch, no_blocks):
    piped_model(monkeypatch)
    nodes = json.loads(cli("info", "model.onnx", "--threads", "1", "--json").out)["nodes"]
    assert [(node["pipeline"], node["turns"]) for node in nodes if "Conv" in node["op"]] == [(1, 2)] * 3
    assert {"pipeline", "turns"} <= set(cli("info", "model.onnx", "--threads", "1").out.split())
    outcome = cli("compare", "model.onnx", "--threads", "1", "--json")
    results = [node["results"] for node in json.loads(outcome.out)["nodes"] if "Conv" in node["op"]]
    assert (outcome.status, results) == (0, [2 * 16 * 256, 2 * 16 * 256, 2 * 8 * 256])


def test_a_fault_that_only_the_pipeline_has_is_found(cli, monkeypatch, no_blocks):
    piped_model(monkeypatch)
    bind = indirection.bind_by_rows
    monkeypatch.setattr(
        indirection, "bind_by_rows", lambda kernel, rows, *rest: bind(kernel, rows | {"before": (0, 1, 0)}, *rest)
    )
    outcome = cli("compare", "model.onnx", "--threads", "1", "--json")
    assert (outcome.status, json.loads(outcome.out)["first_different"]) == (1, "narrow")


def test_a_lower_precision_says_how_far_each_output_moves(cli):
    arguments = ("compare", "model.onnx", "--kernel", "Conv=direct")
    assert json.loads(cli(*arguments, "--json").out)["outputs"] == []
    net = Net()
    y = net.op("MatMul", net.input(64, 256), net.weights(256, 256))
    Path("model.onnx").write_bytes(net.serialize(y))
    np.save("x.npy", net.feeds["input0"])
    arguments = ("compare", "model.onnx", "-i", "x.npy", "--precision", "fast")
    (moved,) = json.loads(cli(*arguments, "--json").out)["outputs"]
    fast, full = (minirt.load("model.onnx", precision=each).run(net.feeds)[y] for each in ("fast", "float32"))
    assert moved == {"name": y, "error": pytest.approx(np.abs(fast - full).max() / np.abs(full).max())}
    assert f"output {y!r} moves by" in cli(*arguments).out
