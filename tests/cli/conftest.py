from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper

from minirt.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for module in ("cli.bench", "reports.profile", "reports.roofline"):
        monkeypatch.setattr(f"minirt.{module}.SECONDS", 0)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def write_model(tmp_path):
    """Writes model.onnx, which by default is one node from float32 inputs of one shape to each output."""

    def write(op="Relu", inputs=("x",), outputs=("y",), shape=("batch", 3), **attributes):
        ports = [helper.make_tensor_value_info(name, 1, shape) for name in inputs]
        nodes = [helper.make_node(op, inputs, [name], **attributes) for name in outputs]
        graph = helper.make_graph(nodes, "test", ports, [helper.make_empty_tensor_value_info(name) for name in outputs])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    return write


@pytest.fixture
def x(tmp_path, write_model):
    """The array in x.npy, which fits the default model.onnx."""
    write_model()
    array = np.array([[-1, 2, 3], [4, -5, 6]], np.float32)
    np.save(tmp_path / "x.npy", array)
    return array
