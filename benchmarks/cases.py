"""A model file with seeded inputs and a peer's outputs for them. Speed counts only if minirt's outputs agree."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from benchmarks.engines import Arrays, open_litert

Shape = tuple[int, ...]

# The error that is allowed, as a share of the size of the expected output, both as root mean squares.
FLOAT_TOLERANCE = 1e-3
FAST_TOLERANCE = 1e-2
QUANTIZED_TOLERANCES = (1e-2, 1e-1)  # the least and the most
NUDGES = 4


@dataclass(frozen=True)
class Case:
    path: Path
    feeds: Arrays
    expected: Arrays
    tolerance: float

    def disagreement(self, results: Arrays, fast: bool = False) -> str | None:
        tolerance = max(self.tolerance, FAST_TOLERANCE if fast else 0)
        for name, expected in self.expected.items():
            result = results[name]
            if (result.shape, result.dtype) != (expected.shape, expected.dtype):
                return f"{name!r} is {result.dtype}{result.shape}, not {expected.dtype}{expected.shape}"
            exact = expected.astype(np.float64)
            error, size = np.linalg.norm(result - exact), np.linalg.norm(exact)
            if not error <= tolerance * size:  # NaN fails too
                return f"{name!r} is off by {error:.3g}, where {tolerance * size:.3g} is allowed"
        return None


def noise(shape: Shape, dtype: np.dtype) -> np.ndarray:
    rng = np.random.default_rng(1)
    if dtype in (np.int8, np.uint8):
        return rng.integers(0, 256, shape).astype(dtype)
    return rng.random(shape).astype(dtype)


def nudged(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One element in ten moves by a step of a byte."""
    picked = rng.random(x.shape) < 0.1
    return x ^ picked.astype(x.dtype) if x.dtype.kind in "iu" else x + picked.astype(x.dtype) / 256


def quantized_tolerance(run: Callable[[Arrays], Arrays], feeds: Arrays, expected: Arrays) -> float:
    """A rounding that falls the other way spreads through all later layers. The peer's own outputs show how far."""
    rng = np.random.default_rng(2)
    results = [run({name: nudged(x, rng) for name, x in feeds.items()}) for _ in range(NUDGES)]
    exact = {name: y.astype(np.float64) for name, y in expected.items()}
    errors = (
        np.linalg.norm(each[name] - y) / (np.linalg.norm(y) or 1) for each in results for name, y in exact.items()
    )
    return float(np.clip(1.5 * max(errors), *QUANTIZED_TOLERANCES))


def onnx_case(path: Path, shape: Shape | None) -> Case:
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    feeds = {}
    for port in (port for port in graph.input if port.name not in constants):
        kind = port.type.tensor_type
        declared = tuple(max(1, dim.dim_value) for dim in kind.shape.dim)
        feeds[port.name] = noise(shape or declared, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    # The optimised int8 kernels saturate their sums on AVX2, so they are no oracle.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(inputs: Arrays) -> Arrays:
        return dict(zip((port.name for port in graph.output), session.run(None, inputs), strict=True))

    expected = run(feeds)
    quantized = any("QuantizeLinear" in node.op_type or "QLinear" in node.op_type for node in graph.node)
    return Case(path, feeds, expected, quantized_tolerance(run, feeds, expected) if quantized else FLOAT_TOLERANCE)


def tflite_case(path: Path, shape: Shape | None) -> Case:
    interpreter = Interpreter(str(path))
    ports = interpreter.get_input_details()
    feeds = {port["name"]: noise(shape or tuple(port["shape"]), np.dtype(port["dtype"])) for port in ports}
    run = open_litert(path, 1, feeds)
    expected = run(feeds)
    quantized = any(tensor["dtype"] in (np.int8, np.uint8) for tensor in interpreter.get_tensor_details())
    return Case(path, feeds, expected, quantized_tolerance(run, feeds, expected) if quantized else FLOAT_TOLERANCE)


def make_case(path: Path, shape: Shape | None = None) -> Case:
    """Without a shape, free sizes are 1."""
    return (tflite_case if path.suffix == ".tflite" else onnx_case)(path, shape)
