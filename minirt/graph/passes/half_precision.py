"""`precision="float16"`: keeps a float32 model's weights and activations in half precision. Sums stay float32.

The layers change type, and so does whatever reads only their results. Casts go in wherever the two types meet, so the
model's inputs and outputs stay as they are. This comes after the other passes, so each weight is rounded only once.
"""

import numpy as np

from minirt.core.dtypes import FLOAT16, FLOAT32
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel
from minirt.graph.passes.widening import GROWING, Retyping
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Cast

# The first leave the range of float16 too easily. The last reads positions, which need every bit.
KEPT_FULL = {*GROWING, "Softmax", "LogSoftmax", "Resampler"}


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
