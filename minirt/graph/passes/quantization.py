"""Turn Dequantize -> op -> Quantize into one node on integers.

TFLite's quantized ops and ONNX's QDQ and QLinear forms all arrive in that spelling. Where the back end has no
integer kernel the three nodes stay, which is slower and just as right.
"""

import numpy as np

from minirt.core.dtypes import Quantization
from minirt.core.immutable import Record, replace
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Node, Scales, Stage, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, removable_op
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Clip, Relu
from minirt.opdefs.movement import Concat, Gather, Pad, Reshape, Viewing
from minirt.opdefs.pool import MaxPool
from minirt.opdefs.quantize import Dequantize, Quantize
from minirt.opdefs.reduce import ReduceMax, ReduceMin
from minirt.opdefs.resize import Resize


class Integers(Record):
    value: Value
    quantization: Quantization


def only_selects(node: Node) -> bool:
    """Whether each result is one of the inputs' elements, so that the op works on the integers as they are.

    The maximum of nothing is not: it is minus infinity, which no integer stands for.
    """
    op = node.op
    if isinstance(op, MaxPool):
        return op.geometry.always_meets(node.x.shape[1:-1])
    if isinstance(op, ReduceMax | ReduceMin):
        return node.x.size > 0
    return op.mode == "nearest" if isinstance(op, Resize) else isinstance(op, Viewing | Concat | Pad | Gather)


def is_ordinary(quantization: Quantization) -> bool:
    """Integer kernels rely on larger integers standing for larger numbers. A channel of zeros may have scale 0."""
    scales = np.asarray(quantization.scale)
    return bool(np.isfinite(scales).all() and scales.min() >= 0 and scales.max() > 0)


class QuantizationPass:
    def __init__(self, graph: Graph, has_kernel: HasKernel) -> None:
        self.has_kernel = has_kernel
        self.around = Neighbourhood(graph)
        self.builder = Builder()
        # The float values that are known to be dequantized integers. Those nodes that nothing needs are dropped later.
        self.integers: dict[Value, Integers] = {}

    def visit(self, node: Node) -> None:
        self.builder.name = node.name
        self.around.producers.update(dict.fromkeys(node.outputs, node))
        op = removable_op(node)
        if isinstance(op, Dequantize) and is_ordinary(op.quantization):
            self.integers[node.y] = Integers(node.x, op.quantization)
        elif op and node.x in self.integers and only_selects(node) and (selected := self.select(node)):
            self.integers[node.y] = selected
        elif isinstance(op, Quantize) and self.quantize(node, op.quantization):
            return
        self.builder.nodes.append(node)

    def select(self, node: Node) -> Integers | None:
        """Repeat a selecting op on the integers behind its inputs."""
        count = node.op.ordered_inputs or len(node.inputs)
        sources = [self.integers[value] for value in node.inputs[:count] if value in self.integers]
        if len(sources) < count or len({(each.value.dtype, each.quantization) for each in sources}) > 1:
            return None
        op, first, quantization = node.op, sources[0].value, sources[0].quantization
        if quantization.axis is not None:
            return self.view_per_axis(op, sources[0]) if node.y.size else None
        if isinstance(op, Pad) and op.mode == "constant":
            if op.value != 0:
                return None
            op = replace(op, value=int(quantization.quantize(np.zeros(()), first.dtype)))
        inputs = (*(each.value for each in sources), *node.inputs[count:])
        if not self.has_kernel(Node(op, inputs, (Value(node.y.shape, first.dtype),), node.name)):
            return None
        return Integers(self.builder.emit(op, *inputs), quantization)

    def view_per_axis(self, op: Op, weights: Integers) -> Integers | None:
        """Follow the quantized axis of constant weights through a view, by viewing each element's index along it."""
        value, quantization = weights.value, weights.quantization
        if not isinstance(op, Viewing) or value.constant is None:
            return None
        scale, zero_point = quantization.arrays(value.ndim)
        index = op.reference(np.broadcast_to(np.arange(scale.size, dtype=np.int32).reshape(scale.shape), value.shape))
        for axis in reversed(range(index.ndim)):
            line = index[tuple(slice(None if other == axis else 1) for other in range(index.ndim))]
            if (index == line).all():
                moved = Quantization.of(scale.ravel()[line], zero_point.ravel()[line], axis)
                return Integers(self.builder.emit(op, value), moved)
        return None

    def quantize(self, node: Node, quantization: Quantization) -> bool:
        """Emit integer nodes that give what the Quantize `node` gives, if there are any."""
        if quantization.axis is not None or not is_ordinary(quantization):
            return False
        x = node.x
        views: list[Node] = []
        stages: list[Stage] = []
        while x not in self.integers and (producer := self.around.producer(x)) and removable_op(producer):
            if isinstance(producer.op, Viewing):
                views.insert(0, producer)
            elif isinstance(producer.op, Relu | Clip):
                stages.insert(0, Stage(producer.op))
            else:
                break
            x = producer.x
        y = Value(x.shape, node.y.dtype) if views else node.y
        core = self.integer_node(x, y, tuple(stages), quantization)
        if core is None:
            return False
        self.builder.nodes.append(core)
        for view in views:
            viewed = node.y if view is views[-1] else Value(view.y.shape, y.dtype)
            self.builder.nodes.append(replace(view, inputs=(y,), outputs=(viewed,)))
            y = viewed
        return True

    def integer_node(self, x: Value, y: Value, stages: tuple[Stage, ...], output: Quantization) -> Node | None:
        """The node that computes the float `x` from integers, applies the stages and quantizes into `y`."""
        if source := self.integers.get(x):
            if not stages and (source.quantization, source.value.dtype) == (output, y.dtype):
                return Node(Reshape(y.shape), (source.value,), (y,), self.builder.name)
            # Only the scale changes, and a Clip without bounds is the op that does nothing.
            node: Node = Node(
                Clip(), (source.value,), (y,), self.builder.name, stages, Scales((source.quantization,), output)
            )
            return node if self.has_kernel(node) else None
        producer = self.around.producer(x)
        if producer is None or producer.x not in self.integers:
            return None
        sources = [self.integers.get(value) if value else None for value in producer.inputs]
        inputs = tuple(
            source.value if source else value for source, value in zip(sources, producer.inputs, strict=True)
        )
        scales = Scales(tuple(source.quantization if source else None for source in sources), output)
        node = replace(producer, inputs=inputs, outputs=(y,), epilogue=stages, scales=scales)
        return node if self.has_kernel(node) else None


def use_integers(graph: Graph, has_kernel: HasKernel) -> Graph:
    if not any(isinstance(node.op, Dequantize) for node in graph.nodes):
        return graph
    quantization = QuantizationPass(graph, has_kernel)
    for node in graph.nodes:
        quantization.visit(node)
    return quantization.builder.finish(graph.inputs, graph.outputs)
