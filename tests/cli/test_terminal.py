import os
import subprocess
import sys
from pathlib import Path

import pytest

import minirt


def in_a_process(*arguments, stdout=subprocess.PIPE, **environment):
    command = [sys.executable, "-m", "minirt", *map(str, arguments)]
    folder = Path(minirt.__file__).parent.parent
    environment = os.environ | environment
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=folder, env=environment)


def test_an_error_is_a_message_and_no_traceback():
    process = in_a_process("info", "absent.onnx")
    assert (process.returncode, process.stderr) == (1, "minirt: the model file absent.onnx does not exist\n")


@pytest.mark.parametrize("command", ["kernels", "demo", "--version"])
def test_a_closed_pipe_is_quiet(command):
    reading, writing = os.pipe()
    os.close(reading)
    process = in_a_process(command, stdout=writing, PYTHONUNBUFFERED="")
    os.close(writing)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_message():
    with open("/dev/full", "w") as full:
        process = in_a_process("kernels", stdout=full)
    assert (process.returncode, process.stderr) == (1, "minirt: cannot write the output: No space left on device\n")


def test_an_ascii_terminal(write_model, tmp_path):
    write_model(outputs=("größe",))
    assert "gr\\xf6\\xdfe" in in_a_process("info", tmp_path / "model.onnx", PYTHONIOENCODING="ascii").stdout
    assert "##" in in_a_process("demo", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize("op", ["Relu", "Unknown\x1b[2J"])
@pytest.mark.parametrize("command", [["info"], ["run", "-i", "x.npy"], ["run"], ["compare"], ["bench", "--profile"]])
def test_names_stay_plain_text(cli, x, write_model, command, op):
    name = "[bold]:smile:\x1b[2J\r\x9b[/nothing]"
    write_model(op, inputs=(name,), outputs=(f"{name}2",))
    outcome = cli(*command, "model.onnx")
    assert (outcome.out + outcome.err).replace("\n", "").isprintable()
    assert op != "Relu" or "[bold]:smile:" in outcome.out + outcome.err
