"""The order of the graph passes."""

from dataclasses import replace

from minirt.core.limits import Limits
from minirt.dispatch.registry import REFERENCE, find_kernel
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.activations import recognise_activations
from minirt.graph.passes.affine import fold_affine
from minirt.graph.passes.constants import fold_constants
from minirt.graph.passes.fusion import fuse_epilogues
from minirt.graph.passes.quantization import use_integers
from minirt.graph.passes.windows import simplify_windows
from minirt.opdefs.movement import Reshape


def optimize(graph: Graph, device: str, limits: Limits) -> Graph:
    """Everything after the layout pass and the user's pins."""

    def has_kernel(node: Node) -> bool:
        kernel = find_kernel(node, device)
        return kernel is not None and kernel.built_in and kernel.label != REFERENCE

    graph = fold_constants(use_integers(graph, has_kernel))
    graph = recognise_activations(graph)  # before the affine pass, which would fold the x + 3 of a hard-sigmoid
    graph = fold_affine(simplify_windows(graph, has_kernel), has_kernel, limits.memory_bytes)
    return separate_outputs(fuse_epilogues(graph, has_kernel))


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
