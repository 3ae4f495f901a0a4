import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.systems import needs_posix


def outputs(path="out.npz"):
    with np.load(path) as archive:
        return dict(archive)


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def refused(cli):
    """Asserts that `minirt run` fails with a message, and changes no file."""

    def check(message, *arguments):
        Path("out.npz").write_bytes(b"an older result")
        before = snapshot()
        outcome = cli("run", *arguments)
        assert (outcome.status, outcome.out) == (1, "")
        assert message in outcome.err
        assert snapshot() == before

    return check


def test_arrays_in_and_out(cli, x):
    assert cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz").status == 0
    np.testing.assert_array_equal(outputs()["y"], np.maximum(x, 0))


def test_without_an_output_file_it_only_summarises(cli, x):
    before = snapshot()
    assert cli("run", "model.onnx", "-i", "x.npy").out.split()[-6:] == ["y", "float32", "(2,", "3)", "0", "6"]
    assert snapshot() == before


def test_an_empty_batch(cli, x):
    np.save("x.npy", x[:0])
    assert cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz").status == 0
    assert outputs()["y"].shape == (0, 3)


@pytest.mark.parametrize(
    "inputs", [("x.npy", "lr=1.npy"), ("a=b=lr=1.npy", "a=x.npy"), ("lr=1.npy", "a=x.npy"), ("a=b=lr=1.npy", "x.npy")]
)
def test_inputs_go_by_name_or_by_order(cli, x, write_model, inputs):
    write_model("Sub", inputs=("a", "a=b"))
    np.save("lr=1.npy", 3 * x)
    assert cli("run", "model.onnx", "-i", inputs[0], "-i", inputs[1], "-o", "out.npz").status == 0
    np.testing.assert_array_equal(outputs()["y"], -2 * x)


def test_awkward_output_names_survive(cli, x, write_model):
    names = ("file", "allow_pickle", "/head/conv/Conv_output_0", "Identity:0", "a\\b".replace(os.sep, "/"), "größe")
    write_model(outputs=names)
    assert cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz").status == 0
    assert tuple(outputs()) == names


def test_a_name_that_an_archive_cannot_hold(refused, x, write_model):
    write_model(outputs=("a\0b",))
    refused("cannot hold the name", "model.onnx", "-i", "x.npy", "-o", "out.npz")


def test_bfloat16_is_written_as_float32(cli, x, write_model):
    write_model("Cast", to=onnx.TensorProto.BFLOAT16)
    assert cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz").status == 0
    np.testing.assert_array_equal(outputs()["y"], x, strict=True)


@needs_posix
def test_an_older_file_keeps_its_mode_and_its_links(cli, x):
    Path("real.npz").touch(mode=0o600)
    Path("out.npz").symlink_to("real.npz")
    assert cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz").status == 0
    assert list(outputs("real.npz")) == ["y"]
    assert Path("real.npz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "input 'x' is missing"),
        (["z=x.npy"], "no input named 'z'; the model's inputs are 'x'"),
        (["x=x.npy", "x=x.npy"], "given twice"),
        (["x.npy", "x.npy"], "no input is left"),
        (["absent.npy"], "absent.npy does not exist"),
        (["."], "cannot read the input file"),
        (["model.onnx"], "not an .npy file"),
        (["wide.npy"], "expects shape (?, 3), got (2, 4)"),
        (["integers.npy"], "expects dtype float32, got int32"),
        (["words.npy"], "not supported"),
        (["objects.npy"], "never unpickles"),
        (["archive.npz"], "an archive"),
    ],
)
def test_bad_inputs(refused, x, inputs, message):
    np.save("wide.npy", np.zeros((2, 4), np.float32))
    np.save("integers.npy", x.astype(np.int32))
    np.save("words.npy", x.astype(str))
    np.save("objects.npy", x.astype(object))
    np.savez("archive.npz", x=x)
    refused(message, "model.onnx", *(f"--input={argument}" for argument in inputs), "-o", "out.npz")


def test_an_input_file_cut_anywhere(refused, x):
    whole = Path("x.npy").read_bytes()
    for length in range(len(whole)):
        Path("x.npy").write_bytes(whole[:length])
        refused("truncated" if length else "empty", "model.onnx", "-i", "x.npy", "-o", "out.npz")


def test_limits(cli, refused, x):
    refused("--limit model_bytes=N", "model.onnx", "-i", "x.npy", "--limit", "model_bytes=10")
    refused("whole number", "model.onnx", "-i", "x.npy", "--limit", "nodes")
    assert not cli("run", "model.onnx", "-i", "x.npy", "--limit", "rank=8", "--limit", "nodes=8").err


def test_bad_models(refused, x):
    whole = Path("model.onnx").read_bytes()
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(whole[: len(whole) // 2])
    for name, message in {"absent.onnx": "does not exist", "empty.onnx": "empty", "cut.onnx": "truncated"}.items():
        refused(message, name, "-i", "x.npy", "-o", "out.npz")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("x.npy", "would overwrite x.npy"),
        ("./model.onnx", "would overwrite model.onnx"),
        ("link.npz", "would overwrite x.npy"),
        ("model.onnx.data", "must end in .npz"),
        ("", "must end in .npz"),
        ("folder.npz", "not a regular file"),
        ("pipe.npz", "not a regular file"),
        ("absent/out.npz", "cannot write the output file"),
        ("x.npy/out.npz", "cannot write the output file"),
    ],
)
def test_bad_destinations(refused, x, output, message):
    (os.symlink if os.name == "posix" else os.link)("x.npy", "link.npz")
    Path("folder.npz").mkdir()
    getattr(os, "mkfifo", os.mkdir)("pipe.npz")
    refused(message, "model.onnx", "-i", "x.npy", "-o", output)


def test_a_full_disk(refused, x, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    refused("No space left on device", "model.onnx", "-i", "x.npy", "-o", "out.npz")


def test_ctrl_c_while_writing_is_quiet_and_leaves_nothing(cli, x, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    before = snapshot()
    outcome = cli("run", "model.onnx", "-i", "x.npy", "-o", "out.npz")
    assert (outcome.status, outcome.err) == (130, "")
    assert snapshot() == before
