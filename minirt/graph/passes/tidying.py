"""Tidy up after the other passes: constants that are left to fold, and outputs that no node of their own writes."""

import numpy as np

from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.movement import Concat, Reshape, Viewing
from minirt.opdefs.quantize import Dequantize


def steps_of(node: Node) -> np.ndarray | None:
    """Of the result of a node on constants."""
    op = node.op
    if isinstance(op, Dequantize) and node.x.dtype.itemsize == 1:
        return np.broadcast_to(op.quantization.arrays(node.x.ndim)[0].astype(FLOAT32), node.x.shape)
    steps = [x.steps for x in node.reads()]
    is_moved = isinstance(op, Viewing | Concat) and all(each is not None for each in steps)
    return node.evaluate(steps)[0] if is_moved else None


def fold_constants(graph: Graph) -> Graph:
    """The builder leaves some nodes whose inputs are all constant for the quantization pass."""
    folded: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(value and folded.get(value, value) for value in node.inputs)
        if all(value is None or value.constant is not None for value in inputs):
            results = node.evaluate([value.constant if value else None for value in inputs])
            folded.update(zip(node.outputs, map(Value.of, results), strict=True))
            folded[node.y] = replace(folded[node.y], steps=steps_of(replace(node, inputs=inputs)))
        else:
            nodes.append(replace(node, inputs=inputs))
    return Graph(graph.inputs, {name: folded.get(value, value) for name, value in graph.outputs.items()}, nodes)


def separate_outputs(graph: Graph) -> Graph:
    """The caller owns each output, so one that is also an input, a constant or another output is copied."""
    nodes, outputs, taken = list(graph.nodes), {}, set(graph.inputs.values())
    for name, value in graph.outputs.items():
        outputs[name] = value
        if value in taken or value.constant is not None:
            outputs[name] = Value(value.shape, value.dtype)
            nodes.append(Node(Reshape(value.shape), (value,), (outputs[name],), name))
        taken.add(value)
    return replace(graph, outputs=outputs, nodes=nodes)
