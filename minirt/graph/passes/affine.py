"""Fold per-channel constants that follow a convolution or a matmul into its weights. Batch norm is two of those."""

from collections.abc import Iterator

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOAT64
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, both_orders, per_channel, rewrite
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, ConvTranspose, DepthwiseConv, MatMul
from minirt.opdefs.elementwise import Add, Div, Mul, Sub

LAYERS = (Conv, DepthwiseConv, ConvTranspose, MatMul)
# 16-bit weights would lose precision, or overflow, if they were rounded a second time.
FOLDED_TYPES = (FLOAT32, FLOAT64)


def fold_affine(graph: Graph, has_kernel: HasKernel, spare_bytes: int) -> Graph:
    """Each factor makes a copy of the weights, so folding stops once the copies have taken `spare_bytes`."""

    def fold(node: Node, around: Neighbourhood) -> Iterator[Node]:
        nonlocal spare_bytes
        if not isinstance(node.op, Add | Sub | Mul | Div) or node.y.dtype not in FOLDED_TYPES or spare_bytes <= 0:
            return
        for result, other in both_orders(node):
            layer = around.plain_producer(result, Op)
            if layer and isinstance(layer.op, LAYERS) and result.shape == node.y.shape:
                numbers = per_channel(other, result.shape[-1])
                if numbers is not None and (merged := absorb(layer, node, numbers)):
                    spare_bytes -= merged.input(1).nbytes if isinstance(node.op, Mul | Div) else 0
                    yield merged

    return rewrite(graph, fold, has_kernel)


def absorb(layer: Node, node: Node, numbers: np.ndarray) -> Node | None:
    w, old_bias = layer.input(1), layer.optional_input(2)
    bias = np.zeros_like(numbers) if old_bias is None else old_bias.constant
    if bias is None:
        return None
    with np.errstate(all="ignore"):
        if isinstance(node.op, Mul | Div):
            if w.constant is None:
                return None
            scaled = node.op.reference(w.constant, numbers)
            if not np.isfinite(scaled).all():  # inf * (a - b) is not inf * a - inf * b
                return None
            w = Value.of(scaled)
        inputs = (layer.x, w, Value.of(node.op.reference(bias, numbers)))
    return replace(layer, inputs=inputs, outputs=node.outputs, absorbed=(*layer.absorbed, node.op.name))
