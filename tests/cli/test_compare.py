import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import MODELS, write_model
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
    assert sum(node["op"] == "Conv" for node in facts["nodes"]) > 30


def test_a_model_in_several_sections(cli):
    net = Net()
    found = net.op("NonZero", net.op("Relu", net.feed(np.zeros(9, np.float32))))
    Path("model.onnx").write_bytes(net.serialize(net.op("Neg", net.op("Cast", found, to=1))))
    compared = [node["op"] for node in json.loads(cli("compare", "model.onnx", "--json").out)["nodes"]]
    assert (compared[0], compared[-1]) == ("Relu", "Neg")
