"""Max and average pooling."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.native import family, ref
from minirt.backends.cpu.sweep import emit_sweep
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.pool import AvgPool, MaxPool


@built_in("MaxPool").label("simd").dtype(*UP_TO_FLOAT32).strides(any_pixel_stride).register
@built_in("AvgPool").label("simd").dtype(*UP_TO_FLOAT32).strides(any_pixel_stride).register
@in_float32
def pool(node: Node, bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    assert isinstance(op, MaxPool | AvgPool)
    scales = bench.constant((1 / op.divisors(x.shape[1:-1])).astype(np.float32)) if isinstance(op, AvgPool) else None
    emit_sweep(bench, family("pooling").pooling, x, y, op.geometry, 0 if scales else -math.inf, scales=ref(scales))
