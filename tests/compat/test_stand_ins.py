import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import minirt
from minirt.cli import digits
from minirt.compat import litert, onnxruntime
from tests.formats.tflite.test_control_flow import accumulator, sequence_lstm, with_signatures
from tests.tflite_models import VALID, Tensor, build, fed, noise, operator, pack

CLIENT = str(Path(__file__).with_name("client.py"))


def python(*arguments):
    process = subprocess.run([sys.executable, *arguments], cwd=Path(CLIENT).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def assert_same(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(expected, abs=1e-5) if isinstance(expected, float) else expected)


def compare_with_the_peer(tmp_path, peer, *files):
    paths = [tmp_path / f"model{index}" for index in range(len(files))]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    theirs, ours = (json.loads(python(*first, CLIENT, peer, *paths)) for first in ([], ["-m", "minirt.compat"]))
    assert ours["on_minirt"] and not theirs["on_minirt"]
    assert_same(ours["answers"], theirs["answers"])


def test_one_script_gives_the_same_on_onnxruntime_and_on_its_stand_in(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21], producer_name: "hand", metadata_props: ["letters": "aé"]>
        shifted (float[batch,3] x, int64 shift) => (float[batch,3] y, int64[batch] best)
        { real = Cast<to=1>(shift) y = Add(x, real) best = ArgMax<axis=1, keepdims=0>(y) }"""
    )
    compare_with_the_peer(tmp_path, "onnxruntime", model.SerializeToString())


def test_one_script_gives_the_same_on_litert_and_on_its_stand_in(tmp_path):
    x = operator("DEQUANTIZE", fed(noise(1, 4, 4, 3, dtype="int8"), 1 / 64, 3), output=Tensor(shape=(1, 4, 4, 3)))
    window = {"strideH": 1, "strideW": 1, "padding": VALID}
    y = operator("CONV_2D", x, noise(2, 3, 3, 3), noise(2), output=Tensor(shape=(1, 2, 2, 2)), **window)
    stateful = pack(sequence_lstm(False, False, False, 0)[0]), pack(accumulator())
    compare_with_the_peer(tmp_path, "litert", build(y), *stateful, with_signatures())


def test_only_install_takes_the_names():
    script = """if True:
        import importlib.metadata, importlib.util, sys
        import minirt, minirt.compat, minirt.compat.onnxruntime
        assert "onnxruntime" not in sys.modules
        minirt.compat.install(), minirt.compat.install()
        import onnxruntime, tflite_runtime.interpreter as lite
        from ai_edge_litert import interpreter, schema_py_generated
        assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("tflite_runtime")
        print(onnxruntime.__name__, lite.__name__, interpreter.__name__)"""
    assert python("-c", script).split() == ["minirt.compat.onnxruntime", *["minirt.compat.litert"] * 2]


def test_threads_are_obeyed_and_a_missing_provider_is_passed_over():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session = onnxruntime.InferenceSession(digits.MODEL, options, ["CoreMLExecutionProvider"])
    assert session._minirt_model._settings.threads == 1 and session.get_providers() == ["CPUExecutionProvider"]
    assert litert.Interpreter(model_content=with_signatures(), num_threads=1)._main.model._settings.threads == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: onnxruntime.SessionOptions().register_custom_ops_library("ops.so"), "define_op"),
        (lambda: onnxruntime.SessionOptions().add_initializer("w", np.ones(1)), "weights"),
        (lambda: onnxruntime.InferenceSession(pack(accumulator())), "TFLite file"),
        (lambda: litert.load_delegate("libedgetpu.so.1"), "delegate libedgetpu"),
        (lambda: litert.Interpreter(digits.MODEL), "not a TFLite file"),
        (lambda: litert.Interpreter(model_content=with_signatures()).set_tensor(1, noise(3)), "not an input"),
        (lambda: litert.Interpreter(model_content=with_signatures()).get_tensor(9), "no tensor 9"),
    ],
)
def test_what_cannot_be_done_says_so(call, cause):
    with pytest.raises(minirt.MinirtError, match=cause):
        call()
