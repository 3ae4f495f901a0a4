"""How files spell their inputs, constants and node order."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from minirt.core.dtypes import ALL_TYPES
from minirt.core.errors import MissingFileError, ModelError
from minirt.formats.onnx import parse
from tests.onnx_models import Net, floats, ints, run_minirt
from tests.systems import needs_posix


def test_importing_needs_neither_onnx_nor_ml_dtypes():
    code = "import sys, minirt.formats.onnx; sys.exit(bool({'onnx', 'ml_dtypes'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_free_dimensions_are_none():
    net = Net()
    y = net.op("Relu", net.input(1, 1, 1, 1, 0, 3, dims=["batch", -1, "?", None, 0, 3]))
    assert parse(net.serialize(y)).inputs[0].shape == (None, None, None, None, 0, 3)


def test_outputs_carry_what_the_file_declares():
    net = Net()
    x = net.input(2, 3)
    model = net.model(net.op("Relu", x))
    model.graph.output.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 3]))
    undeclared, declared = parse(model.SerializeToString()).outputs
    assert (undeclared.shape, undeclared.dtype) == (None, None)
    assert (declared.shape, declared.dtype) == ((None, 3), np.float32)


def test_initializers_listed_as_inputs_are_constants():
    net = Net()
    x, w = net.input(3), net.constant(floats(1, 2, 3))
    net.inputs.insert(0, helper.make_tensor_value_info(w, TensorProto.FLOAT, [3]))
    program = parse(net.serialize(net.op("Add", x, w)))
    assert [spec.name for spec in program.inputs] == [x]
    assert not program.constants[w].flags.writeable


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_tensors_in_raw_bytes_and_typed_fields(dtype, raw):
    array = np.array([[-3, 0, 1], [100, 2.5, -1]]).astype(np.float32 if "float" in dtype else np.int64)
    array = array.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    net = Net()
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    net.initializers.append(helper.make_tensor("w", code, array.shape, array.tobytes() if raw else array, raw=raw))
    np.testing.assert_array_equal(parse(net.serialize("w")).constants["w"], array, strict=True)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"value": numpy_helper.from_array(np.zeros((0, 2), np.int8))}, np.zeros((0, 2), np.int8)),
        ({"value_float": 1.5}, np.float32(1.5)),
        ({"value_floats": [1.0, 2.0]}, floats(1, 2)),
        ({"value_int": -7}, np.int64(-7)),
        ({"value_ints": [3, 4]}, ints(3, 4)),
    ],
)
def test_constant_nodes_become_constants(attributes, expected):
    net = Net()
    name = net.op("Constant", **attributes)
    program = parse(net.serialize(name))
    assert not program.instructions
    assert not program.constants[name].flags.writeable
    np.testing.assert_array_equal(program.constants[name], expected, strict=True)


@pytest.mark.parametrize("indices", [ints(1, 5), np.array([[0, 1], [1, 2]])])
def test_sparse_tensors(indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(floats(7, 8), "w"), numpy_helper.from_array(indices), [2, 3]
    )
    net = Net()
    from_node = net.op("Constant", sparse_value=sparse)
    model = net.model("w", from_node)
    model.graph.sparse_initializer.append(sparse)
    constants = parse(model.SerializeToString()).constants
    assert constants["w"].tolist() == constants[from_node].tolist() == [[0, 7, 0], [0, 0, 8]]


def test_nodes_are_sorted_and_named():
    net = Net()
    x = net.feed(floats(-1, 2))
    relu = net.op("Relu", x)
    y = net.op("Add", net.op("Neg", relu, name="negate"), x)
    net.nodes.reverse()
    assert [step.name for step in parse(net.serialize(y)).instructions] == [relu, "negate", y]
    assert net.run(y)[0].tolist() == [-1, 0]


def test_the_default_domain_may_be_spelt_out():
    net = Net()
    model = net.model(net.op("Relu", net.feed(floats(-1, 2))))
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert run_minirt(model.SerializeToString(), net.feeds)["relu0"].tolist() == [0, 2]


def test_instructions_say_what_a_plan_depends_on():
    net = Net()
    x, w = net.input(1, 2, 3, 3), net.input(2, 2, 1, 1)
    outputs = [
        net.op("Conv", x, w),
        net.op("Clip", x, None, net.input()),
        net.op("Reshape", x, net.op("Shape", x)),
        net.op("Resize", x, None, floats(1, 1, 2, 2)),
        net.op("NonZero", x),
    ]
    steps = parse(net.serialize(*outputs)).instructions
    assert {step.kind: step.needs_data for step in steps if step.needs_data} == {"Reshape": (1,), "Resize": (2,)}
    assert [step.kind for step in steps if step.reads_only_shapes] == ["Shape"]
    assert [step.kind for step in steps if step.data_dependent] == ["NonZero"]


class TestExternalData:
    WEIGHTS = (floats(1, 2, 3), floats(4, 5, 6))

    @pytest.fixture
    def folder(self, tmp_path):
        net = Net()
        model = net.model(net.op("Add", *self.WEIGHTS))
        (tmp_path / "model").mkdir()
        onnx.save(model, tmp_path / "model/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
        return tmp_path / "model"

    def parse_with(self, folder, **place):
        model = onnx.load(folder / "m.onnx", load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            entry.value = place.get(entry.key, entry.value)
        return parse(model.SerializeToString(), folder)

    def test_is_read(self, folder):
        np.testing.assert_array_equal(list(self.parse_with(folder).constants.values()), self.WEIGHTS)

    def test_needs_a_path(self, folder):
        with pytest.raises(ModelError, match=r"m\.data.*by its path"):
            parse((folder / "m.onnx").read_bytes(), None)

    def test_missing_file(self, folder):
        (folder / "m.data").unlink()
        with pytest.raises(MissingFileError, match=r"m\.data is missing"):
            self.parse_with(folder)

    def test_short_file(self, folder):
        (folder / "m.data").write_bytes((folder / "m.data").read_bytes()[:-1])
        with pytest.raises(ModelError, match=r"m\.data is truncated"):
            self.parse_with(folder)

    @needs_posix
    def test_stays_inside_the_folder(self, folder):
        outside = folder.parent / "outside.data"
        outside.write_bytes(bytes(64))
        (folder / "link.data").symlink_to(outside)
        for location in ("../outside.data", str(outside), "link.data", ""):
            with pytest.raises(ModelError, match="inside the model's folder"):
                self.parse_with(folder, location=location)
        with pytest.raises(ModelError, match="is a link to somewhere else; copy"):
            self.parse_with(folder, location="link.data")

    @pytest.mark.parametrize("place", [{"offset": "-4"}, {"offset": "x"}, {"length": "8"}, {"location": "a\0b"}])
    def test_senseless_place(self, folder, place):
        with pytest.raises(ModelError):
            self.parse_with(folder, **place)
