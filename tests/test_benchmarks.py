"""The benchmarks work, and their models come out right. Nothing here judges a time."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import minirt
from benchmarks.cases import make_case
from benchmarks.models import MODELS, write_model
from benchmarks.rounds import Contestant, EngineError
from minirt.cli import digits
from tests.systems import linux_only

ROOT = Path(__file__).parent.parent


def benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize("name", MODELS)
def test_minirt_agrees_with_a_peer(name, tmp_path):
    case = make_case(write_model(name, tmp_path, (2, MODELS[name].input_shape[1], 64, 96)))
    model = minirt.load(case.path)
    case.path.unlink()
    assert case.disagreement(model.run(case.feeds)) is None
    # The check means something only if the output depends on the input.
    assert case.disagreement(model.run({"input": case.feeds["input"] / 8}))


def test_models_are_the_same_each_time(tmp_path):
    first, second = (write_model("fsrcnn.onnx", tmp_path / folder).read_bytes() for folder in "ab")
    assert first == second


def test_nan_and_a_wrong_shape_disagree():
    case = make_case(digits.MODEL)
    ((name, expected),) = case.expected.items()
    assert case.disagreement({name: np.full_like(expected, np.nan)})
    assert case.disagreement({name: expected[0]})


def test_an_engine_that_fails_says_why(tmp_path):
    with pytest.raises(EngineError, match="does not exist"):
        Contestant("minirt", tmp_path / "absent.onnx", 1, {})


@linux_only
def test_a_race_and_its_chart(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    models = [f"{digits.MODEL}@4x1x8x8", "mobilenet_v2.tflite"]
    benchmark("race", *models, "--peer", "onnxruntime", "--peer", "litert", "--rounds", 1, "--json", results)
    assert [model["best_peer"] for model in json.loads(results.read_text())["models"]] == ["onnxruntime", "litert"]
    benchmark("chart", results, chart)
    assert len(ElementTree.parse(chart).findall("{*}rect")) == len(models)


def test_overhead():
    assert "ops.relu" in benchmark("overhead", "--rounds", 1)


@linux_only
def test_scaling():
    assert "mobilenet_v3_small" in benchmark("scaling", "mobilenet_v3_small.onnx", "--rounds", 1)


@linux_only
def test_startup():
    assert "onnxruntime" in benchmark("startup", "mobilenet_v3_small.onnx", "--rounds", 1)


@linux_only
def test_planning():
    assert "refusing U-Net" in benchmark("planning", "detections", "refusal")
