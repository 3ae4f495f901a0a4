"""What users write for onnxruntime and for LiteRT. It prints all that it learns, to be run on each and on minirt."""

import json
import queue
import sys

import numpy as np


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def failure(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("it did not fail")


def with_onnxruntime(path):
    import onnxruntime as ort
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, sess_options=options, providers=[("CPUExecutionProvider", {})])
    yield [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    meta = session.get_modelmeta()
    yield meta.custom_metadata_map, meta.graph_name, meta.producer_name, meta.description, meta.version
    yield session.get_providers(), session.get_session_options().intra_op_num_threads
    feeds = {"x": noise(2, 3), "shift": np.array(2, np.int64)}
    yield session.run(None, feeds)
    yield session.run(["best", "y"], {"x": [[1, 2, 3]], "shift": np.array([1])})
    with open(path, "rb") as file:
        yield ort.InferenceSession(file.read()).run(["best"], input_feed=feeds)
    for wrong in (noise(2, 4), np.ones((2, 3), np.int32)):
        yield isinstance(failure(session.run, None, feeds | {"x": wrong}), InvalidArgument)
    yield isinstance(failure(session.run, ["other"], feeds), InvalidArgument)
    yield isinstance(failure(ort.InferenceSession, f"{path}.lost"), NoSuchFile)
    binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_cpu_input("shift", feeds["shift"])
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(feeds["x"]))
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("best")
    session.run_with_iobinding(binding)
    yield y, binding.copy_outputs_to_cpu(), binding.get_outputs()[1].data_type()
    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], 1)
    binding.bind_input("x", "cpu", 0, 1, [2, 3], feeds["x"].ctypes.data)
    binding.bind_output("y", "cpu", 0, 1, [2, 3], value.data_ptr())
    session.run_with_iobinding(binding)
    yield value.numpy(), value.element_type(), ort.OrtValue.ortvalue_from_numpy(y).data_ptr() == y.ctypes.data
    yield ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint16), 10).data_type()
    cpu = "CPUExecutionProvider"
    for providers, given in (([cpu], [{"a": 1}]), (None, [{}, {}]), ((cpu, cpu), ({}, {})), ([(cpu, {1: 2})], None)):
        yield ort.InferenceSession(path, None, providers, given).get_providers()
    options.intra_op_num_threads = 2
    session, answers = ort.InferenceSession(path, options), queue.Queue()
    for each in (feeds, feeds | {"x": noise(2, 4)}):
        session.run_async(["y"], each, lambda results, data, error: answers.put((results, data, bool(error))), "mine")
        yield answers.get(timeout=60)


def with_litert(convolution, lstm, accumulator, signatures):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=convolution, num_threads=1, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    yield x, y, interpreter.get_signature_list()
    yield isinstance(failure(interpreter.set_tensor, x["index"], noise(*x["shape"])), ValueError)
    yield isinstance(failure(interpreter.resize_tensor_input, x["index"], [2, 9, 7, 3], True), RuntimeError)
    for shape in ([2, 9, 7, 3], [1, 5, 5, 3]):
        interpreter.resize_tensor_input(x["index"], shape)
        interpreter.allocate_tensors()
        yield interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.tensor(x["index"])()[...] = noise(*shape) * 30
        interpreter.invoke()
        yield (
            [interpreter.get_tensor(index) for index in range(y["index"] + 1)],
            interpreter.tensor(y["index"])().copy(),
        )
    for path in (lstm, accumulator):
        interpreter = Interpreter(path)
        interpreter.allocate_tensors()
        for step in range(4):
            if step == 2:
                interpreter.reset_all_variables()
            for x in interpreter.get_input_details():
                interpreter.set_tensor(x["index"], np.ones(x["shape"], x["dtype"]))
            interpreter.invoke()
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    interpreter = Interpreter(lstm)
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    hidden, cell = (
        each["index"] for each in interpreter.get_tensor_details() if each["name"] in ("variable h", "variable c")
    )
    for _ in range(2):
        interpreter.set_tensor(x["index"], noise(*x["shape"]))
        interpreter.set_tensor(hidden, interpreter.get_tensor(hidden) / 2 + 0.25)
        interpreter.tensor(cell)()[...] -= 1
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in (hidden, cell, y["index"])]
    interpreter = Interpreter(signatures)
    yield interpreter.get_signature_list(), isinstance(failure(interpreter.get_signature_runner), ValueError)
    for key in ("serving_default", "negate"):
        runner = interpreter.get_signature_runner(key)
        yield runner.get_input_details(), runner(x=noise(5)), runner.get_output_details()


def plain(value):
    return {"dtype": value.dtype.name, "array": value.tolist()} if isinstance(value, np.ndarray) else str(value)


if __name__ == "__main__":
    answers = list({"onnxruntime": with_onnxruntime, "litert": with_litert}[sys.argv[1]](*sys.argv[2:]))
    print(json.dumps({"answers": answers, "on_minirt": "minirt" in sys.modules}, default=plain))
