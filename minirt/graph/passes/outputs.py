"""Give each output a node of its own to write it."""

from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.movement import Reshape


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
