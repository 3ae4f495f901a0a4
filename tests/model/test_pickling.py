import copy
import dataclasses
import multiprocessing
import pickle
import pickletools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import minirt
from minirt import ops
from minirt.formats import files
from minirt.opdefs.base import OPS
from tests import tflite_models as lite
from tests.model.releases import released
from tests.onnx_models import Net
from tests.ops.calls import traced_call
from tests.ops.support import FLOAT_TYPES, noise

X = noise(1, 16, 6, 6)


def conv_file():
    net = Net()
    return net.model(net.op("Conv", net.feed(X), net.weights(16, 16, 3, 3)))


def again(model):
    return pickle.loads(pickle.dumps(model))


def kernels(model):
    return [node["kernel"] for node in model.explain().to_dict()["nodes"]]


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_none_of_the_files(tmp_path, external):
    onnx.save(conv_file(), tmp_path / "model.onnx", save_as_external_data=external, location="weights")
    model = minirt.load(tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_array_equal(again(again(model))(X), model(X), strict=True)


def test_the_weights_are_held_and_stored_once():
    data = conv_file().SerializeToString()
    model = minirt.load(data)
    assert len(data) < len(pickle.dumps(model)) < len(data) + 300
    assert np.shares_memory(model._program.constants["constant0"], np.frombuffer(data, np.uint8))


def test_weights_that_begin_alike_stay_apart():
    net, weights = Net(), np.zeros((3, 2000), np.float32)
    weights[:, -1] = [1, 2, 3]
    names = [net.constant(row) for row in weights]
    model = net.model(*names)
    model.graph.initializer[0].doc_string = "\0" * 100  # which lies between the first two in the file
    np.testing.assert_array_equal(minirt.load(model.SerializeToString())(), weights)


def test_tflite():
    model = minirt.load(lite.build(lite.operator("MUL", lite.fed(X), lite.constant(X))))
    np.testing.assert_array_equal(again(model)(X), X * X)


def test_the_options_travel():
    choice = {"Conv": "reference"}
    model = minirt.load(conv_file().SerializeToString(), threads=1, kernels=choice)
    choice["Conv"] = "direct"
    for other in (again(model), copy.deepcopy(model)):
        assert "reference" in kernels(other)
        assert "1 thread(s)" in str(other.explain())


@pytest.mark.parametrize("name", ops.__all__)
def test_a_traced_op_names_no_class_of_ours_but_the_model(name):
    function, example = traced_call(name)
    model = minirt.trace(function, example)
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(model)) if isinstance(word, str)}
    assert {word for word in words if word.startswith("minirt")} == {"minirt.model"}
    np.testing.assert_equal(again(model)(example), model(example))


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_a_traced_model_keeps_its_types_and_pins(dtype):
    x = X.astype(dtype)
    model = again(minirt.trace(lambda a: ops.mul(a, x, kernel="reference"), x))
    assert [label for label in kernels(model) if label != "plain"] == ["reference"]  # halves are cast
    np.testing.assert_array_equal(model(x), x * x, strict=True)


def test_a_fresh_process_can_run_it():
    model = minirt.load(conv_file().SerializeToString())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(model, X).result(), model(X))


@pytest.mark.parametrize(
    "name, expected, labels",
    [
        ("onnx", [3, 0, 7, 0], {"direct"}),
        ("pinned", [3, 0, 7, 0], {"direct", "reference"}),
        ("traced", [3, 0, 7, 0], {"direct", "reference"}),
        ("tflite", [3, -6, 9, -12], {"simd"}),
    ],
)
def test_released_models_open_whole(name, expected, labels):
    for model in (released(name), again(released(name))):
        assert model(np.float32([1, -2, 3, -4]).reshape(1, 1, 2, 2)).ravel().tolist() == expected
        assert set(kernels(model)) - {"copy"} == labels


def test_released_options_are_kept():
    options = released("pinned").__getstate__()["options"]
    assert (options["threads"], options["limits"]["nodes"]) == (1, 50)


def test_released_tensors_open_whole():
    found = [(x.dtype.name, x.numpy().tolist()) for x in released("tensors")]
    assert found == [("float32", [[1, -2]]), ("bfloat16", [1, -2]), ("int8", 3)]


def test_released_models_with_external_data_and_several_ops_open():
    from_file, traced = released("first")
    assert from_file(np.float32([1, -3])).tolist() == [2, -6]
    x = np.float32([[1, -2], [3, -40]]).reshape(1, 2, 2, 1)
    assert traced.run({"image": x})["output"].tolist() == [[[[7]]]]  # max_pool(relu(conv2d(x, 2) + 1), 2)


def test_models_of_format_2_keep_their_free_batch():
    x = np.float32([[1, -2], [3, 4], [-5, 6], [7, 8], [9, 0]])
    assert released("shapes", 2)(x).tolist() == (-x).tolist()
    for model in (released("free_batch", 2), again(released("free_batch", 2))):
        for batch in (1, 2, 5):
            flat, rest = model(x[:batch])
            assert flat.tolist() == [1, 0, 3, 40, 0, 60, 7, 80, 9, 0][: 2 * batch]
            assert rest.tolist() == [[-3, -40], [5, -60], [-7, -80], [-9, 0]][: batch - 1]
        assert "reference" in kernels(model)


def test_models_of_format_3_keep_their_arithmetic_guards_and_inner_models():
    """With scaled = negating_model(x) * [1, 10]: relu(scaled).reshape(2 * len(x)), and scaled[len(x) // 2 :]."""
    x = np.float32([[1, -2], [3, 4], [-5, 6], [7, 8], [9, 0]])
    for model in (released("free_sizes", 3), again(released("free_sizes", 3))):
        for batch in (2, 4, 5):
            flat, rest = model(x[:batch])
            assert flat.tolist() == [0, 20, 0, 0, 5, 0, 0, 0, 0, 0][: 2 * batch]
            assert rest.tolist() == [[-1, 20], [-3, -40], [5, -60], [-7, -80], [-9, 0]][batch // 2 : batch]
        assert "reference" in kernels(model)
        with pytest.raises(minirt.MinirtError, match="trace it again"):
            model(x[:1])


def test_traced_pickles_keep_the_attributes_that_they_were_stored_with():
    """An op that loses or renames one of these needs a new format, and a way to read the old."""
    stored = Path(__file__).with_name("format_1").joinpath("ops.txt").read_text().splitlines()
    for op, *attributes in map(str.split, stored):
        defaults = {field.name: field.default for field in dataclasses.fields(OPS[op])}
        required = {name for name, default in defaults.items() if default is dataclasses.MISSING}
        assert required <= set(attributes) <= set(defaults), op


def test_a_later_format_is_refused_by_number(monkeypatch):
    model = minirt.trace(ops.neg, X)
    with monkeypatch.context() as patch:
        patch.setattr("minirt.model.FORMAT", 99)
        data = pickle.dumps(model)
    with pytest.raises(minirt.MinirtError, match="has format 99"):
        pickle.loads(data)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_large_file_may_change_after_it_is_loaded(tmp_path, monkeypatch, kind, has_room):
    monkeypatch.setattr(files, "WORTH_MAPPING", 0)
    monkeypatch.setenv("TMPDIR", str(tmp_path if has_room else tmp_path / "absent"))
    data = (
        conv_file().SerializeToString()
        if kind == "onnx"
        else lite.build(lite.operator("MUL", lite.fed(X), lite.constant(X)))
    )
    (tmp_path / "model").write_bytes(data)
    model = minirt.load(tmp_path / "model")
    (tmp_path / "model").write_bytes(b"overwritten in place")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert model.__getstate__()["source"]["file"] == data
    (inner,) = model.run({model.inputs[0].name: X}, outputs=[model.outputs[0].name]).values()
    np.testing.assert_array_equal(inner, minirt.load(data)(X))
