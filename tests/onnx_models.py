"""Builds small ONNX models for tests, and runs them in minirt and in onnxruntime.

net = Net(seed=1)
y = net.op("Conv", net.input(1, 3, 8, 8), net.weights(4, 3, 3, 3), pads=[1, 1, 1, 1])
net.check(net.op("Relu", y))
"""

import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import minirt
from minirt.formats.onnx import parse
from tests.closeness import assert_close
from tests.programs import by_references

MICROSOFT = "com.microsoft"

onnxruntime.set_default_logger_severity(4)  # fatal errors only


def run_minirt(data, feeds):
    """The outputs of a serialised model, by name. Every end-to-end test of the importer goes through here."""
    return minirt.load(data).run(feeds)


def run_references(data, feeds):
    """The same by the ops' references alone, with no pass and no plan."""
    return by_references(parse(data, None), feeds)


def run_onnxruntime(data, feeds):
    """The same from onnxruntime, with its graph optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Net:
    """A graph in the making. A tensor is its name; an array given to `op` becomes an initializer, and None a gap."""

    def __init__(self, seed=0, opset=21):
        self.rng = np.random.default_rng(seed)
        self.opsets = {"": opset}
        self.nodes, self.inputs, self.initializers = [], [], []
        self.feeds = {}

    def random(self, *shape, dtype=np.float32):
        """Standard normal floats, integers over the whole range of a byte, or coin flips."""
        dtype = np.dtype(dtype)
        if dtype.kind in "iub":
            low, high = {"i": (-128, 128), "u": (0, 256), "b": (0, 2)}[dtype.kind]
            return np.asarray(self.rng.integers(low, high, shape)).astype(dtype)
        return np.asarray(self.rng.standard_normal(shape)).astype(dtype)

    def weights(self, *shape, dtype=np.float32):
        """An array [out, ...] scaled so that a layer's outputs are as large as its inputs."""
        return (self.random(*shape) / math.sqrt(max(1, math.prod(shape[1:])))).astype(dtype)

    def feed(self, array, dims=None):
        """A new input that is fed `array`. `dims` declares another shape, such as ["batch", 3, 8, 8]."""
        array, name = np.asarray(array), f"input{len(self.inputs)}"
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element_type, array.shape if dims is None else dims))
        self.feeds[name] = array
        return name

    def input(self, *shape, dtype=np.float32, dims=None):
        return self.feed(self.random(*shape, dtype=dtype), dims)

    def constant(self, array):
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def op(self, op_type, *operands, outputs=1, name=None, domain="", **attributes):
        """The new node's output, or a list of several. Attributes that are None are left out."""
        inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        first = f"{op_type.lower()}{len(self.nodes)}"
        results = [first, *(f"{first}_{index}" for index in range(1, outputs))]
        self.opsets.setdefault(domain, 1)
        self.nodes.append(helper.make_node(op_type, inputs, results, name, domain=domain, **attributes))
        return first if outputs == 1 else results

    def model(self, *outputs):
        """The ModelProto. Its outputs declare neither shape nor type."""
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def serialize(self, *outputs):
        return self.model(*outputs).SerializeToString()

    def run(self, *outputs):
        """minirt's outputs, as a list."""
        results = run_minirt(self.serialize(*outputs), self.feeds)
        return [results[name] for name in outputs]

    def expected(self, *outputs):
        """onnxruntime's outputs, as a list."""
        results = run_onnxruntime(self.serialize(*outputs), self.feeds)
        return [results[name] for name in outputs]

    def check(self, *outputs, tolerance=1e-5, steps=0):
        """Assert that minirt and its references agree with onnxruntime. A failure shows the output's node."""
        by_references = run_references(self.serialize(*outputs), self.feeds)
        makers = {name: node for node in self.nodes for name in node.output}
        for name, got, expected in zip(outputs, self.run(*outputs), self.expected(*outputs), strict=True):
            label = onnx.printer.to_text(makers[name]) if name in makers else name
            assert_close(by_references[name], expected, tolerance, steps, f"by the references: {label}")
            assert_close(got, expected, tolerance, steps, label)
