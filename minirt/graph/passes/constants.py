"""Fold the nodes whose inputs are all constant: what the builder left for the quantization pass."""

from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Value


def fold_constants(graph: Graph) -> Graph:
    folded: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(value and folded.get(value, value) for value in node.inputs)
        if all(value is None or value.constant is not None for value in inputs):
            results = node.evaluate([value.constant if value else None for value in inputs])
            folded.update(zip(node.outputs, map(Value.of, results), strict=True))
        else:
            nodes.append(replace(node, inputs=inputs))
    return Graph(graph.inputs, {name: folded.get(value, value) for name, value in graph.outputs.items()}, nodes)
