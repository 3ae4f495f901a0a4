"""Keeps float32 between the nodes of a float16 or bfloat16 model.

A sum may then pass 65,504 on its way to a result that fits. A device whose kernels compute in float32 does so
everywhere, and spends no time converting. Any other does from an op whose results easily leave that range up to the
next layer. The model's inputs and outputs keep their types, and a cast that it asks for still rounds.
"""

from collections.abc import Callable, Iterable

from minirt.core.dtypes import FLOAT32, dtype_name, is_half
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.base import CustomOp
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Cast, Mul
from minirt.opdefs.movement import Movement
from minirt.opdefs.quantize import Dequantize

GROWING = {"Exp", "Pow", "Reciprocal", "Square", "SquaredDifference", "ReduceProd", "ReduceSum"}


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
