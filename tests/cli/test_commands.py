import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import minirt
from minirt.cli import digits
from minirt.cli.arguments import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert cli(command, "--help").status == 0


def test_version(cli):
    assert cli("--version").out == f"minirt {minirt.__version__}\n"


@pytest.mark.parametrize("arguments", [[], ["walk"], ["run"], ["bench", "model.onnx", "--prof"], ["--vers"]])
def test_wrong_usage_and_abbreviations_exit_with_2(cli, arguments):
    assert cli(*arguments).status == 2


def test_info_shows_ports_and_kernels(cli):
    out = cli("info", digits.MODEL, "--shape", "5x1x8x8").out
    assert re.search(r"input +image +float32 +\(\?, 1, 8, 8\)", out)
    assert re.search(r"conv1 +Conv .* float32\[5, 8, 8, 16\]", out)


def test_info_survives_a_wrong_guess_at_free_sizes(cli, write_model):
    write_model("MaxPool", shape=(1, 1, "width"), kernel_shape=[1000])
    guessed = cli("info", "model.onnx")
    assert guessed.status == 0
    assert "Give --shape" in guessed.out
    assert cli("info", "model.onnx", "--shape", "1x1x5").status == 1
    assert "MaxPool" in cli("info", "model.onnx", "--shape", "x=1x1x1000").out


def test_info_does_not_blame_a_wrong_kernel_on_its_guess(cli):
    outcome = cli("info", digits.MODEL, "--kernel", "Cnov=direct")
    assert (outcome.status, "Cnov" in outcome.err) == (1, True)


def test_bench_mixes_arrays_and_shapes(cli, x, write_model):
    write_model("Sub", inputs=("a", "b"))
    out = cli("bench", "model.onnx", "-i", "x.npy", "--shape", "1x3", "--threads", 1, "--profile").out
    assert "1 thread(s), for 'a' (2, 3), 'b' (1, 3)" in out
    assert "median" in out
    assert "Sub" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "1,3"], "sizes joined by x"),
        (["--shape", "1x4"], "expects shape (?, 3), got (1, 4)"),
        (["--shape", "z=1x3"], "no input named 'z'"),
        (["--shape", "999999999999999999x3"], "noise of shape"),
        (["--shape", "1x3", "-i", "x.npy"], "both an array and a --shape"),
        (["--threads", "0"], "threads must be at least 1"),
        (["--device", "abacus"], "unknown device"),
    ],
)
def test_bench_refuses(cli, x, arguments, message):
    outcome = cli("bench", "model.onnx", *arguments)
    assert outcome.status == 1
    assert message in outcome.err


def test_json(cli):
    info = json.loads(cli("info", digits.MODEL, "--json").out)
    assert info["inputs"] == [{"name": "image", "shape": [None, 1, 8, 8], "dtype": "float32", "quantization": None}]
    assert info["nodes"] == minirt.load(digits.MODEL).explain().to_dict()["nodes"]
    bench = json.loads(cli("bench", digits.MODEL, "--json", "--profile").out)
    assert bench["fastest_seconds"] <= bench["median_seconds"]
    assert len(bench["profile"]["nodes"]) == len(info["nodes"])


def test_a_plugin_runs_once_though_the_model_is_loaded_twice(cli, x):
    Path("plugin.py").write_text("print('the plugin ran')")
    assert cli("compare", "model.onnx", "--plugin", "plugin.py", "--precision", "fast").out.count("the plugin ran") == 1


def test_kernels(cli):
    assert re.search(r"^DepthwiseConv +cpu +grouped_convolution", cli("kernels").out, re.MULTILINE)
    assert {line.split()[0] for line in cli("kernels", "Conv").out.splitlines()} == {"op", "Conv"}
    assert "there is no op 'conv'" in cli("kernels", "conv").err


def test_the_demo_reports_the_accuracy_that_a_peer_measures(cli):
    images, labels = digits.held_out_samples()
    (probabilities,) = onnxruntime.InferenceSession(digits.MODEL).run(None, {"image": images})
    right = np.sum(probabilities.argmax(axis=1) == labels)
    assert right > 0.97 * len(labels)
    out = cli("demo").out
    assert f"{right} of {len(labels)} held-out digits" in out
    assert "Alpaydin" in out


def test_the_demo_stays_small():
    assert sum(file.stat().st_size for file in Path(digits.MODEL).parent.iterdir() if file.is_file()) < 200_000
