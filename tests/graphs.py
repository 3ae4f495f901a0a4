"""Builds small graphs for tests, and compares their optimised plans with the references.

sketch = Sketch()
y = sketch.emit(Relu(), sketch.layer(sketch.input(1, 8, 8, 3), 4))
assert outline(sketch.after(some_pass, y)) == ["Conv+Relu"]
"""

import math
from types import SimpleNamespace

import numpy as np

from minirt.compiler.driver import Settings, make_plan
from minirt.compiler.pins import Pins
from minirt.core.dtypes import FLOAT32, Quantization, is_float
from minirt.core.system import allocate
from minirt.dispatch.backend import open_backend
from minirt.dispatch.weight_cache import WeightCache
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.quantize import Dequantize, Quantize
from minirt.testing.case import Accuracy, Draw
from minirt.testing.compare import require_right, tolerance_for, wrong_elements

POISONED_ARENA_BYTES = 1 << 19


def evaluate(graph, feeds):
    """A graph's outputs by the references, node by node."""
    arrays = {value: feeds[name] for name, value in graph.inputs.items()}

    def data(value):
        return value and (arrays[value] if value.constant is None else value.constant)

    for node in graph.nodes:
        results = node.evaluate(list(map(data, node.inputs)), [data(s.operand) for s in node.epilogue if s.operand])
        assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in node.outputs]
        arrays.update(zip(node.outputs, results, strict=True))
    return {name: data(value) for name, value in graph.outputs.items()}


def outline(graph):
    """A word for each node, such as "Conv+Add+Relu", or "int:Conv" for one on quantized values."""
    return [
        "int:" * bool(node.scales) + "+".join(part.op.name for part in (node, *node.epilogue)) for node in graph.nodes
    ]


class Sketch(Builder):
    """A builder that has data for its inputs."""

    def __init__(self, seed=0, dtype=FLOAT32):
        super().__init__()
        self.draw = Draw([seed], np.dtype(dtype))
        self.inputs, self.feeds = {}, {}

    def feed(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.feeds[name] = Value(array.shape, array.dtype), array
        return self.inputs[name]

    def input(self, *shape, dtype=None):
        return self.feed(self.draw.numbers(shape, dtype and np.dtype(dtype)))

    def weights(self, *shape, dtype=None):
        spread = max(1, math.prod(shape[:-1])) ** -0.5
        return self.constant(self.draw.numbers(shape, dtype and np.dtype(dtype), spread))

    def number(self, number):
        return self.constant(number, self.draw.dtype)

    def layer(self, x, channels, size=3, padding=0):
        """A convolution with a bias."""
        axes = x.ndim - 2
        w, ones = self.weights(*(size,) * axes, x.shape[-1], channels), (1,) * axes
        return self.conv(x, w, self.weights(channels), ones, ones, ((padding, padding),) * axes, 1)

    def quantize(self, x, scale=0.05, zero_point=3, to="int8"):
        return self.emit(Quantize(Quantization(scale, zero_point), to), x)

    def dequantize(self, x, scale=0.05, zero_point=3, axis=None):
        return self.emit(Dequantize(Quantization(scale, zero_point, axis), self.draw.dtype.name), x)

    def graph(self, *outputs):
        return self.finish(self.inputs, {f"y{index}": value for index, value in enumerate(outputs)})

    def assert_same(self, got, expected, steps=0, floor=1):
        assert [(name, y.shape, y.dtype) for name, y in got.items()] == [
            (name, y.shape, y.dtype) for name, y in expected.items()
        ]
        for name, y in expected.items():
            tolerance = tolerance_for(y.dtype, 1e-4, roundings=8) if is_float(y.dtype) else 0
            require_right(got[name], y, wrong_elements(got[name], y, Accuracy("largest", floor, steps), tolerance))

    def after(self, graph_pass, *outputs, steps=0):
        """The graph that a pass makes, once it has been seen to give the same results."""
        graph = self.graph(*outputs)
        changed = graph_pass(graph)
        self.assert_same(evaluate(changed, self.feeds), evaluate(graph, self.feeds), steps)
        return changed

    def linked(self, *outputs, kernels=None, threads=1, floor=1):
        """The plan and its executable, which has been seen to give the references' results in a poisoned arena."""
        graph, backend = self.graph(*outputs), open_backend("cpu")
        backend.idle_arenas.append(allocate(POISONED_ARENA_BYTES))
        backend.idle_arenas[0].fill(0xFF)
        plan = make_plan(graph, Settings(backend, threads, WeightCache(), Pins(kernels, "cpu")))
        executable = backend.link(plan)
        feeds = {name: array.copy() for name, array in self.feeds.items()}
        self.assert_same(executable.run(feeds), evaluate(graph, self.feeds), floor=floor)
        assert all(feeds[name].tobytes() == array.tobytes() for name, array in self.feeds.items())
        return SimpleNamespace(executable=executable, plan=plan)

    def plan(self, *outputs, **options):
        return self.linked(*outputs, **options).plan
