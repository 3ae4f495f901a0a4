"""One way to open a model in each runtime: NumPy in, NumPy out, float32 arithmetic, a given number of threads.

With `fast`, minirt gets precision="fast" and OpenVINO keeps its own default. Each imports its runtime only when called,
so a process holds no engine but its own.
"""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Any]


def open_minirt(path: Path, threads: int, feeds: Arrays, fast: bool = False) -> Run:
    import minirt

    return minirt.load(path, threads=threads, precision="fast" if fast else "float32").run


def open_onnxruntime(path: Path, threads: int, feeds: Arrays, fast: bool = False) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(path: Path, threads: int, feeds: Arrays, fast: bool = False) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({position: list(x.shape) for position, x in enumerate(feeds.values())})  # fixed shapes run faster
    # Left to itself, it computes in bfloat16 on CPUs that have it.
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {} if fast else {"INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(list(feeds.values()), share_inputs=True)


def open_litert(path: Path, threads: int, feeds: Arrays, fast: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    inputs = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    outputs = {port["name"]: port["index"] for port in interpreter.get_output_details()}
    for name, index in inputs.items():
        interpreter.resize_tensor_input(index, feeds[name].shape)
    interpreter.allocate_tensors()

    def run(feeds: Arrays) -> Arrays:
        for name, index in inputs.items():
            interpreter.set_tensor(index, feeds[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return run


@dataclass(frozen=True)
class Engine:
    open: Callable[..., Run]
    module: str
    suffixes: tuple[str, ...]

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


ENGINES = {
    "minirt": Engine(open_minirt, "minirt", (".onnx", ".tflite")),
    "onnxruntime": Engine(open_onnxruntime, "onnxruntime", (".onnx",)),
    "openvino": Engine(open_openvino, "openvino", (".onnx", ".tflite")),
    "litert": Engine(open_litert, "ai_edge_litert", (".tflite",)),
}
PEERS = [name for name in ENGINES if name != "minirt"]
