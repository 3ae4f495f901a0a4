"""The files that are taken for a model are called by their names."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import minirt
from minirt.cli import digits
from minirt.core.errors import ModelError
from tests.onnx_models import Net

MODEL = Path(digits.MODEL).read_bytes()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 13964571\n"


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, MODEL)
    return stream.getvalue()


def tarred():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.add(digits.MODEL, "model.onnx")
    return stream.getvalue()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


FILES = [
    (POINTER, "Git LFS pointer.*git lfs pull"),
    (POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
    (b"\n\n<!DOCTYPE html>\n<html></html>", "HTML page"),
    (b"\xef\xbb\xbf<html><body>404</body></html>", "HTML page"),
    (b'<?xml version="1.0"?><Error/>', "XML"),
    (zipped("resnet/data.pkl"), "PyTorch checkpoint.*torch.onnx.export"),
    *((pickle.dumps(minirt.Tensor([1.0]), protocol), "minirt's own.*pickle.load") for protocol in (2, 3, 5)),
    (pickle.dumps(Trap(), 2), "pickle.*PyTorch checkpoint"),
    (zipped("model.onnx"), "zip archive"),
    (gzip.compress(MODEL), "gzip archive"),
    (bz2.compress(MODEL), "compressed archive"),
    (lzma.compress(MODEL), "compressed archive"),
    (tarred(), "tar archive"),
    (b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
    ((12).to_bytes(8, "little") + b'{"w": {}}   ', "safetensors"),
    (b"\x14\0\0\0ORTM" + bytes(64), "onnxruntime's own format"),
    (b"\x93NUMPY\1\0" + bytes(64), "NumPy array"),
    (b"\x89PNG\r\n\x1a\n" + bytes(64), "picture"),
    (b'{"error": "not found"}', "JSON"),
]


@pytest.mark.parametrize("data, name", FILES, ids=[name for _, name in FILES])
def test_a_stranger_is_named(tmp_path, data, name):
    paths = [tmp_path / "model.onnx", tmp_path / "model.tflite"]
    for path in paths:
        path.write_bytes(data)
    for source in (data, *paths):
        with pytest.raises(minirt.MinirtError, match=f"not an ONNX or TFLite model: it is .*{name}"):
            minirt.load(source)


@pytest.mark.parametrize("floats", [4, 4000], ids=["shorter than the pointer", "longer"])
def test_a_pointer_in_place_of_external_data(tmp_path, floats):
    net = Net()
    model = net.model(net.op("Add", net.input(1), np.ones(floats, np.float32)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    (tmp_path / "model.onnx.data").write_bytes(POINTER)
    with pytest.raises(minirt.MinirtError, match=r"model\.onnx\.data is a Git LFS pointer"):
        minirt.load(tmp_path / "model.onnx")


def test_an_error_that_quotes_the_file_cannot_steer_a_terminal():
    net = Net()
    with pytest.raises(minirt.MinirtError, match="Wipe") as caught:
        minirt.load(net.serialize(net.op("Wipe\x1b[2J\n", net.input(1))))
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_an_empty_file(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ModelError, match=r"empty \(0 bytes\)"):
        minirt.load(tmp_path / name)
