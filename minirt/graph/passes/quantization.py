"""Turn Dequantize -> op -> Quantize into one node on integers.

TFLite's quantized ops and ONNX's QDQ and QLinear forms all arrive in that spelling. Where the back end has no
integer kernel the three nodes stay, which is slower and just as right. A layer whose result is not quantized still
multiplies integers. So do ONNX's ConvInteger and MatMulInteger, which arrive as a float64 layer between casts.
"""

import typing

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Quantization
from minirt.core.immutable import Record, replace
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Node, Scales, Stage, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, removable_op, scalar
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Cast, Clip, Relu, Sub
from minirt.opdefs.movement import Concat, Gather, Pad, Reshape, Transpose, Viewing
from minirt.opdefs.pool import MaxPool
from minirt.opdefs.quantize import Dequantize, Quantize
from minirt.opdefs.reduce import ReduceMax, ReduceMean, ReduceMin
from minirt.opdefs.resize import Resize

UNIT = Quantization(1.0)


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


def flipped(quantization: Quantization, dtype: np.dtype) -> Quantization:
    """For bytes that were of the other sign."""
    zero_points = np.add(quantization.zero_point, 128 if dtype == UINT8 else -128)
    return replace(quantization, zero_point=tuple(zero_points.tolist()) if zero_points.ndim else int(zero_points))


class QuantizationPass:
    def __init__(self, graph: Graph, has_kernel: HasKernel, preferred: np.dtype | None) -> None:
        self.has_kernel = has_kernel
        self.preferred = preferred
        self.around = Neighbourhood(graph)
        self.builder = Builder()
        # The float values that are known to be dequantized integers. Those nodes that nothing needs are dropped later.
        self.integers: dict[Value, Integers] = {}
        self.sums: dict[Value, Node] = {}  # the int32 values that an integer layer makes
        self.retyped: dict[Value, Value] = {}

    def with_preferred_bytes(self, node: Node) -> Node:
        """Bytes that only go from a Quantize to Dequantizes may as well have the sign that the device multiplies."""
        op = node.op
        if isinstance(op, Dequantize) and (x := self.retyped.get(node.x)):
            return replace(node, op=replace(op, quantization=flipped(op.quantization, x.dtype)), inputs=(x,))
        if not isinstance(op, Quantize) or node.y.dtype.itemsize != 1 or self.preferred is None:
            return node
        source = self.integers.get(node.x)
        dtype = source.value.dtype if source and source.value.dtype.itemsize == 1 else self.preferred
        is_inner = all(reader and isinstance(reader.op, Dequantize) for reader in self.around.readers[node.y])
        if dtype == node.y.dtype or not is_inner:
            return node
        y = self.retyped[node.y] = Value(node.y.shape, dtype)
        self.around.readers[y] = self.around.readers[node.y]
        return replace(node, op=Quantize(flipped(op.quantization, dtype), dtype.name), outputs=(y,))

    def visit(self, node: Node) -> None:
        node = self.with_preferred_bytes(node)
        self.builder.name = node.name
        self.around.producers.update(dict.fromkeys(node.outputs, node))
        op = removable_op(node)
        if isinstance(op, Dequantize) and is_ordinary(op.quantization):
            self.integers[node.y] = Integers(node.x, op.quantization)
        elif op and node.x in self.integers and only_selects(node) and (selected := self.select(node)):
            self.integers[node.y] = selected
        elif isinstance(op, Quantize) and self.quantize(node, op.quantization):
            return
        elif isinstance(op, Cast):
            node = self.cast_sums(node) or node
        elif isinstance(op, Convolution | MatMul | ReduceMean) and node.y.dtype == FLOAT32:
            node = self.on_integers(node, node.y, (), None) or node
        self.builder.nodes.append(node)

    def cast_sums(self, cast: Node) -> Node | None:
        """The integer layer that gives what `cast` makes of a layer's whole sums."""
        layer = self.around.producer(cast.x)
        if layer and cast.x in self.sums and cast.y.dtype == FLOAT32:
            layer = self.sums[cast.x]
            return replace(layer, outputs=cast.outputs, scales=replace(typing.cast(Scales, layer.scales), output=None))
        if not layer or not isinstance(removable_op(layer), Convolution | MatMul) or len(layer.inputs) != 2:
            return None
        (x, zero_point), (w, w_zero_point) = map(self.whole_numbers, layer.reads())
        if not (x and w) or w_zero_point or (cast.x.dtype, cast.y.dtype) != (FLOAT64, INT32):
            return None
        inputs = (x.value, w.value, None, zero_point) if zero_point else (x.value, w.value)
        scales = Scales((x.quantization, w.quantization, None)[: len(inputs)], UNIT, shifted=bool(zero_point))
        node = replace(layer, inputs=inputs, outputs=cast.outputs, scales=scales)
        return self.sums.setdefault(cast.y, node) if self.has_kernel(node) else None

    def whole_numbers(self, value: Value) -> tuple[Integers | None, Value | None]:
        """The integers that a float is, less a constant zero point or less one that is known only at run time."""
        if known := self.integers.get(value):
            return known, None
        node, zero = self.around.producers.get(value), None
        if node and isinstance(removable_op(node), Transpose | Reshape) and node.x not in self.integers:
            source, zero_point = self.whole_numbers(node.x)
            return source and replace(source, value=self.builder.emit(node.op, source.value)), zero_point
        if node and isinstance(removable_op(node), Sub) and node.input(1).size == 1 and node.x.shape == value.shape:
            value, zero = node.x, node.input(1)
        if not (x := self.before_cast(value)):
            return None, None
        if zero and zero.constant is None:
            zero_point = self.before_cast(zero)
            if zero_point and zero_point.dtype == x.dtype:
                return Integers(x, UNIT), self.builder.reshape(zero_point, ())
            return None, None
        number, limits = scalar(zero) if zero else 0, np.iinfo(x.dtype)
        fits = number is not None and limits.min <= number <= limits.max and number % 1 == 0
        return Integers(x, Quantization(1.0, int(number or 0))) if fits else None, None

    def before_cast(self, value: Value) -> Value | None:
        """The integers that a float was cast from. Views of a single element do not hide them."""
        node = self.around.producers.get(value)
        while node and isinstance(removable_op(node), Reshape) and value.size == 1:
            node = self.around.producers.get(node.x)
        return node.x if node and isinstance(removable_op(node), Cast) and node.x.dtype.kind in "iu" else None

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
            scales = Scales((source.quantization,), output)
            node = Node(Clip(), (source.value,), (y,), self.builder.name, stages, scales)
            return node if self.has_kernel(node) else None
        producer = self.around.producer(x)
        if producer and isinstance(removable_op(producer), Concat) and self.integers.keys() >= {*producer.inputs}:
            parts = [self.integer_node(part, Value(part.shape, y.dtype), stages, output) for part in producer.reads()]
            if len(found := [*filter(None, parts)]) == len(parts):  # each part is rescaled on its own
                self.builder.nodes += found
                return replace(producer, inputs=tuple(part.y for part in found), outputs=(y,))
        return producer and self.on_integers(producer, y, stages, output)

    def on_integers(
        self, producer: Node, y: Value, stages: tuple[Stage, ...], output: Quantization | None
    ) -> Node | None:
        if producer.x not in self.integers:
            return None
        sources = [self.integers.get(value) if value else None for value in producer.inputs]
        inputs = tuple(each.value if each else x for each, x in zip(sources, producer.inputs, strict=True))
        scales = Scales(tuple(each.quantization if each else None for each in sources), output)
        node = replace(producer, inputs=inputs, outputs=(y,), epilogue=stages, scales=scales)
        return node if self.has_kernel(node) else None


def use_integers(graph: Graph, has_kernel: HasKernel, preferred_bytes: np.dtype | None = None) -> Graph:
    starts = (isinstance(n.op, Dequantize) or (type(n.op) is Cast and n.y.dtype == INT32) for n in graph.nodes)
    if not any(starts):
        return graph
    quantization = QuantizationPass(graph, has_kernel, preferred_bytes)
    for node in graph.nodes:
        quantization.visit(node)
    return quantization.builder.finish(graph.inputs, graph.outputs)
