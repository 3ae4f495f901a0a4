"""What `load` takes, other shapes for its inputs, and what a file says about itself."""

import io
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import minirt
from minirt.cli import digits, main
from tests import tflite_models as lite
from tests.closeness import assert_close
from tests.onnx_models import Net, ints, run_onnxruntime

IMAGE = np.ones((1, 1, 8, 8), np.float32)


def test_files_messages_and_exported_programs_load():
    data, filled = Path(digits.MODEL).read_bytes(), io.BytesIO()
    filled.write(data)
    message = onnx.load_from_string(data)
    with open(digits.MODEL, "rb") as file:
        for source in (file, filled, message, SimpleNamespace(model_proto=message)):
            np.testing.assert_array_equal(minirt.load(source)(IMAGE), minirt.load(data)(IMAGE))


def test_what_does_not_load_says_what_would():
    module = type("Mine", (type("Module", (), {"__module__": "torch.nn.modules.module"}),), {})()
    for source, cause in ((module, r"torch\.onnx\.export\(module"), (io.StringIO("x"), "'rb'"), (None, "NoneType")):
        with pytest.raises(TypeError, match=cause):
            minirt.load(source)


def convolution(*shape, flat=None):
    net = Net()
    y = net.op("Conv", net.input(*shape), Net().weights(2, 3, 3, 3))
    y = net.op("Reshape", y, ints(*flat)) if flat else y
    return onnx.shape_inference.infer_shapes(net.model(y)).SerializeToString(), net.feeds


@pytest.mark.parametrize(
    ("shape", "output"), [((2, 3, 9, 6), (2, 2, 7, 4)), ((None, 3, -1, 6), (None, None, None, None))]
)
def test_an_input_gets_another_shape(shape, output):
    model = minirt.load(convolution(1, 3, 5, 5)[0], shapes={"input0": shape})
    data, feeds = convolution(2, 3, 9, 6)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.outputs[0].shape == output
        assert_close(each(*feeds.values()), *run_onnxruntime(data, feeds).values())


@pytest.mark.parametrize(("flat", "shape"), [((1, 18), (1, 3, 6, 6)), ((1, 18), (2, 3, 5, 5)), ((1, -1), (2, 3, 5, 5))])
def test_a_size_that_is_baked_in_is_an_error(flat, shape):
    data, cause = convolution(1, 3, 5, 5, flat=flat)[0], r"'input0' as \(1, 3, 5, 5\).*baked in"
    with pytest.raises(ValueError, match=cause):
        minirt.load(data, shapes={"input0": shape})
    with pytest.raises(ValueError, match=cause):
        minirt.load(data, shapes={"input0": (None, 3, None, None)})(np.ones(shape, np.float32))


def test_a_size_that_is_baked_into_a_tflite_file_is_an_error():
    data = lite.build(lite.operator("RESHAPE", lite.fed(lite.noise(1, 6), name="x"), [1, 2, 3]))
    with pytest.raises(ValueError, match="baked in"):
        minirt.load(data, shapes={"x": (1, 8)})


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"x": (1,)}, "no input named 'x'"),
        ({"image": "1x8"}, "integers"),
        ({"image": (-2,)}, "negative"),
        ((1,), "dict"),
    ],
)
def test_wrong_shapes_are_refused(shapes, cause):
    with pytest.raises(minirt.MinirtError, match=cause):
        minirt.load(digits.MODEL, shapes=shapes)


def description():
    """A metadata flatbuffer with a name, a mean and a deviation of 100, and a file of labels."""
    builder = flatbuffers.Builder(0)

    def table(*fields, byte=None):
        builder.StartObject(8)
        for slot, offset in fields:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        if byte:
            builder.PrependInt8Slot(*byte, 0)
        return builder.EndObject()

    def only(entry):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(entry)
        return builder.EndVector()

    numbers = builder.CreateNumpyVector(np.float32([100]))
    x = table((4, only(table((1, table((0, numbers), (1, numbers))), byte=(0, 1)))))
    y = table((6, only(table((0, builder.CreateString("kinds.txt")), byte=(2, 2)))))
    builder.Finish(table((0, builder.CreateString("Colours")), (3, only(table((2, only(x)), (3, only(y)))))), b"M001")
    return bytes(builder.Output())


def described_tflite():
    model = lite.describe(lite.operator("MEAN", lite.fed(lite.noise(1, 4, 4, 3)), [1, 2], keepDims=False))
    entries = {"TFLITE_METADATA": description(), "min_runtime_version": b"1.5\0\0", "binary": b"\x01\xff"}
    model.metadata = []
    for name, data in entries.items():
        model.metadata.append(lite.filled(schema.MetadataT(), name=name, buffer=len(model.buffers)))
        model.buffers.append(lite.filled(schema.BufferT(), data=np.frombuffer(data, np.uint8)))
    whole = io.BytesIO(lite.pack(model))
    with zipfile.ZipFile(whole, "a") as archive:
        archive.writestr("kinds.txt", "red\ngreen\nblue\n")
    return whole.getvalue()


def described_onnx():
    net = Net()
    model = net.model(net.op("GlobalAveragePool", net.input(1, 3, 4, 4)))
    numbers = str([100 / 255] * 3)
    onnx.helper.set_model_props(model, {"names": "{0: 'red', 1: 'green', 2: 'blue'}", "mean": numbers, "std": numbers})
    return model.SerializeToString()


def test_metadata_and_files():
    model = pickle.loads(pickle.dumps(minirt.load(described_tflite())))
    numbers = {"input_mean": "100.0", "input_std": "100.0"}
    assert model.metadata == {"name": "Colours", "labels_file": "kinds.txt", "min_runtime_version": "1.5", **numbers}
    assert model.files == {"kinds.txt": b"red\ngreen\nblue\n"}
    model = minirt.load(described_onnx())
    assert set(model.metadata) == {"names", "mean", "std"} and not model.files


def test_damaged_files_do_not_stop_the_model():
    model = minirt.load(described_tflite().replace(b"green", b"GREEN"))
    with pytest.raises(ValueError, match="cannot be unpacked"):
        dict(model.files)


@pytest.mark.parametrize(("make", "shown"), [(described_tflite, "kinds.txt, 15 bytes"), (described_onnx, "names: {0:")])
def test_the_commands_use_them(make, shown, tmp_path, capsys):
    (path := tmp_path / "model").write_bytes(make())
    Image.new("RGB", (4, 4), (0, 200, 0)).save(tmp_path / "lawn.png")
    assert main(["info", str(path)]) == main(["classify", str(path), str(tmp_path / "lawn.png")]) == 0
    text = capsys.readouterr().out
    assert shown in text and "78.7%  green" in text  # the softmax of -1, 1, -1
