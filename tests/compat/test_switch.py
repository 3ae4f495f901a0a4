"""What keeps a switched program safe: its children, its precision, and the real packages behind the stand-ins."""

import os
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest

import minirt
from minirt.cli import digits
from minirt.compat import litert, onnxruntime, peers
from tests.compat.test_stand_ins import python
from tests.formats.tflite.test_control_flow import with_signatures
from tests.systems import IS_WINDOWS, needs_fork
from tests.tflite_models import Tensor, build, fed, operator

STRINGS = """<ir_version: 10, opset_import: ["": 20]> words (float[2] x) => (string[2] y)
{ text = Cast<to=8>(x) y = StringConcat(text, text) }"""


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=needs_fork)])
def test_children_are_switched(tmp_path, method):
    (script := tmp_path / "parent.py").write_text(
        f"""import multiprocessing, onnxruntime
def name():
    return onnxruntime.__name__
if __name__ == "__main__":
    if {method!r} == "forkserver":
        multiprocessing.set_forkserver_preload(["onnxruntime"])
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply(name))"""
    )
    assert python("-m", "minirt.compat", script).strip() == "minirt.compat.onnxruntime"


def test_a_child_keeps_its_own_sitecustomize(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """if True:
        import minirt.compat, subprocess, sys
        minirt.compat.install()
        subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__name__)"])"""
    assert sorted(python("-c", script).split()) == ["mine", "mine", "minirt.compat.onnxruntime"]


def test_a_command_is_found_on_the_path(tmp_path, monkeypatch):
    command = tmp_path / ("blur.exe" if IS_WINDOWS else "blur")
    command.write_text("import onnxruntime, sys; print(onnxruntime.__name__, sys.argv[1])")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert python("-m", "minirt.compat", "blur", "a.png").split() == ["minirt.compat.onnxruntime", "a.png"]
    lost = subprocess.run([sys.executable, "-m", "minirt.compat", "lost"], capture_output=True, text=True)
    assert "no script lost, here or on the PATH" in lost.stderr
    command.write_text('#!/bin/sh\nexec other "$@"')
    shim = subprocess.run([sys.executable, "-m", "minirt.compat", "blur"], capture_output=True, text=True)
    assert "is no Python script" in shim.stderr


def test_the_environment_sets_the_precision(monkeypatch):
    monkeypatch.setenv("MINIRT_PRECISION", "fast")
    assert onnxruntime.InferenceSession(digits.MODEL)._minirt_model._settings.precision == "fast"
    assert litert.Interpreter(model_content=with_signatures())._main.model._settings.precision == "fast"
    monkeypatch.setenv("MINIRT_PRECISION", "quick")
    with pytest.raises(minirt.MinirtError, match="MINIRT_PRECISION must be"):
        onnxruntime.InferenceSession(digits.MODEL)


def test_the_real_quantizer_still_works(tmp_path):
    script = f"""if True:
        import minirt.compat, numpy as np
        minirt.compat.install()
        import onnxruntime
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        class Reader(CalibrationDataReader):
            feeds = iter([{{"image": np.ones((1, 1, 8, 8), np.float32)}}])
            def get_next(self):
                return next(self.feeds, None)
        quantize_static({str(digits.MODEL)!r}, {str(tmp_path / "int8.onnx")!r}, Reader())
        print(onnxruntime.__name__, onnxruntime.quantization.__name__)"""
    assert python("-c", script).split() == ["minirt.compat.onnxruntime", "onnxruntime.quantization"]
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}


def test_a_refused_model_runs_on_the_real_package_with_one_warning(tmp_path):
    onnx.save(onnx.parser.parse_model(STRINGS), path := tmp_path / "words.onnx")
    script = f"""if True:
        import minirt.compat, numpy as np, sys, warnings
        minirt.compat.install()
        import onnxruntime
        with warnings.catch_warnings(record=True) as caught:
            session = onnxruntime.InferenceSession({str(path)!r})
            for _ in range(2):
                (y,) = session.run(None, {{"x": np.float32([1, 2])}})
        import onnxruntime as again
        print(*y, session.get_outputs()[0].type, again.__name__, len(caught), caught[0].message)"""
    printed = python("-c", script)
    assert printed.split()[:5] == ["11", "22", "tensor(string)", "minirt.compat.onnxruntime", "1"]
    assert "StringConcat" in printed


def test_a_refused_tflite_model_runs_on_litert():
    x = np.float32([[1, 2], [3, 4]])
    with pytest.warns(UserWarning, match="real ai_edge_litert.*MATRIX_SET_DIAG"):
        y = operator("MATRIX_SET_DIAG", fed(x), np.float32([7, 8]), output=Tensor(shape=(2, 2)))
        interpreter = litert.Interpreter(model_content=build(y))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [[7, 2], [3, 8]]


def test_without_the_real_package_the_refusal_stands(monkeypatch):
    monkeypatch.setattr(peers, "real_module", lambda name: None)
    with warnings.catch_warnings(action="error"), pytest.raises(NotImplementedError, match="StringConcat"):
        onnxruntime.InferenceSession(onnx.parser.parse_model(STRINGS).SerializeToString())
