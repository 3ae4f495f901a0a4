"""Passes that change a graph's float type. Both keep the types of the model's inputs and outputs.

`widen_halves` keeps float32 between the nodes of a float16 or bfloat16 model. A sum may then pass 65,504 on its way to
a result that fits. A device whose kernels compute in float32 does so everywhere, and spends no time converting. Any
other does from an op whose results easily leave that range up to the next layer. A cast that is asked for still rounds.

`in_half_precision` is `precision="float16"`: a float32 model's layers change type, and so does whatever reads only
their results. Sums stay float32. It comes after the other passes, so each weight is rounded only once.
"""

from collections.abc import Callable, Iterable

import numpy as np

from minirt.core.dtypes import FLOAT16, FLOAT32, dtype_name, is_half
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel
from minirt.opdefs.base import CustomOp
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Cast, Mul
from minirt.opdefs.movement import Movement
from minirt.opdefs.quantize import Dequantize

GROWING = {"Exp", "Pow", "Reciprocal", "Square", "SquaredDifference", "ReduceProd", "ReduceSum"}
# The first leave the range of float16 too easily. The last reads positions, which need every bit.
KEPT_FULL = {*GROWING, "Softmax", "LogSoftmax", "Resampler"}


def grows(node: Node) -> bool:
    return node.op.name in GROWING or (isinstance(node.op, Mul) and node.x is node.input(1))


class Retyping:
    """Rebuilds a graph with some values in another float type, and casts them back where a node needs that."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.twins: dict[Value, Value] = {}  # for a value, the one in the other type that stands for it
        self.missing: dict[Value, str] = {}  # the values that no node makes yet, and the names of their nodes

    def restore(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.missing:
                cast = Cast(dtype_name(value.dtype))
                self.nodes.append(Node(cast, (self.twins[value],), (value,), self.missing.pop(value)))

    def keep(self, node: Node) -> None:
        self.restore(node.reads())
        self.nodes.append(node)


class Widening(Retyping):
    def wide(self, value: Value, name: str) -> Value:
        if is_half(value.dtype) and value not in self.twins:
            constant = None if value.constant is None else value.constant.astype(FLOAT32)
            self.twins[value] = Value(value.shape, FLOAT32, constant)
            if constant is None:
                self.nodes.append(Node(Cast(FLOAT32.name), (value,), (self.twins[value],), name))
        return self.twins.get(value, value)

    def widened(self, node: Node) -> Node:
        op = node.op
        rounds = type(op) is Cast and node.x.dtype.itemsize > 1  # any byte fits a half
        if isinstance(op, Cast | Dequantize) and is_half(node.y.dtype) and not rounds:
            op = replace(op, to=FLOAT32.name)
        inputs = tuple(x and self.wide(x, node.name) for x in node.inputs)
        outputs = tuple(Value(y.shape, FLOAT32) if is_half(y.dtype) and not rounds else y for y in node.outputs)
        return replace(node, op=op, inputs=inputs, outputs=outputs)

    def add(self, node: Node) -> None:
        wide = self.widened(node)
        is_idle = isinstance(wide.op, Cast) and wide.x.dtype == wide.y.dtype and not wide.pin
        self.nodes += [] if is_idle else [wide]
        for y, twin in zip(node.outputs, (wide.x,) if is_idle else wide.outputs, strict=True):
            if twin is not y:
                self.twins[y] = twin
                self.missing[y] = node.name


def widen_halves(graph: Graph, everywhere: bool, wants_halves: Callable[[Node], bool]) -> Graph:
    """`wants_halves` tells the nodes that a user's kernel is to run as they are."""
    has_halves = any(is_half(value.dtype) for node in graph.nodes for value in (*node.reads(), *node.outputs))
    if not has_halves or all(isinstance(node.op, Movement | Cast) for node in graph.nodes):
        return graph
    widening = Widening()
    readers = graph.readers()
    for node in graph.nodes:
        follows = any(x in widening.missing for x in node.reads()) and not isinstance(node.op, Convolution | MatMul)
        starts = grows(node) and any(readers[node.y])
        if (everywhere or follows or starts) and not isinstance(node.op, CustomOp) and not wants_halves(node):
            widening.add(node)
        else:
            widening.keep(node)
    outputs = {name: widening.twins.get(y, y) if y.dtype == FLOAT32 else y for name, y in graph.outputs.items()}
    widening.restore(outputs.values())
    return replace(graph, outputs=outputs).with_nodes(widening.nodes)


def overflows(value: Value) -> bool:
    if value.constant is None:
        return False
    return bool((np.abs(value.constant[np.isfinite(value.constant)]) > np.finfo(FLOAT16).max).any())


class Halving(Retyping):
    def suits(self, node: Node) -> bool:
        floats = [value for value in node.reads() if value.dtype == FLOAT32]
        ops = {node.op.name, *(stage.op.name for stage in node.epilogue)}
        if node.x.dtype != FLOAT32 or node.y.dtype != FLOAT32 or isinstance(node.op, Cast) or ops & KEPT_FULL:
            return False
        follows_a_layer = {value in self.missing for value in floats if value.constant is None} == {True}
        return (follows_a_layer or isinstance(node.op, Convolution | MatMul)) and not any(map(overflows, floats))

    def twin(self, value: Value, fresh: dict[Value, Value]) -> Value:
        if value.dtype != FLOAT32:
            return value
        if value not in self.twins and value not in fresh:
            constant = None if value.constant is None else value.constant.astype(FLOAT16)
            fresh[value] = Value(value.shape, FLOAT16, constant)
        return self.twins.get(value) or fresh[value]

    def halve(self, node: Node, has_kernel: HasKernel) -> bool:
        fresh: dict[Value, Value] = {}
        halved = replace(
            node,
            inputs=tuple(value and self.twin(value, fresh) for value in node.inputs),
            outputs=tuple(self.twin(value, fresh) for value in node.outputs),
            epilogue=tuple(replace(s, operand=s.operand and self.twin(s.operand, fresh)) for s in node.epilogue),
        )
        if not has_kernel(halved):
            return False
        for value, twin in fresh.items():
            if value in node.outputs:
                self.missing[value] = node.name
            elif value.constant is None:
                self.nodes.append(Node(Cast(FLOAT16.name), (value,), (twin,), node.name))
        self.twins |= fresh
        self.nodes.append(halved)
        return True


def in_half_precision(graph: Graph, has_kernel: HasKernel) -> Graph:
    halving = Halving()
    for node in graph.nodes:
        if not (halving.suits(node) and halving.halve(node, has_kernel)):
            halving.keep(node)
    halving.restore(graph.outputs.values())
    return replace(graph, nodes=halving.nodes)
