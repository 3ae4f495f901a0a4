"""What the convolutions and MatMul share: a kernel for each kind of core, and their estimates."""

import functools
import math
from collections.abc import Callable
from typing import Any

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.tiles import Cores
from minirt.backends.cuda.views import adjacent_channels
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node

TENSOR_CORES = "tensor_cores"
TF32_TOLERANCE = 2e-3  # each factor is off by up to 2**-11

Layer = Callable[[Node[Any], Workbench, Cores], None]


def layer_cycles(node: Node, tensor_cores: bool) -> float:
    groups, rows, channels = getattr(node.op, "groups", 1), math.prod(node.y.shape[:-1]), node.input(1).shape[-1]
    depth = node.op.flops(node.inputs, node.y) // max(1, 2 * rows * channels)
    return Cores(node.cores, tensor_cores).best_schedule(groups, rows, channels // groups, depth, node.x.dtype).cycles


def on_all_cores(op: str, plain_label: str) -> Callable[[Layer], Layer]:
    def register(layer: Layer) -> Layer:
        def prepare(node: Node, bench: Workbench, tensor_cores: bool) -> None:
            layer(node, bench, Cores(node.cores, tensor_cores))

        rounding = fusing(op, TENSOR_CORES).dtype("float16", "float32").rounds().tolerance(TF32_TOLERANCE)
        for kernel, tensor_cores in ((fusing(op, plain_label), False), (rounding, True)):
            cost = functools.partial(layer_cycles, tensor_cores=tensor_cores)
            kernel.strides(adjacent_channels).cost(cost).register(functools.partial(prepare, tensor_cores=tensor_cores))
        return layer

    return register
