"""Max and average pooling."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.native import family, ref
from minirt.core.dtypes import Shape
from minirt.core.free_sizes import per_shape
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.pool import AvgPool, MaxPool


@per_shape
def reciprocals(op: AvgPool, extent: Shape) -> np.ndarray:
    return (1 / op.divisors(extent)).astype(np.float32)


@built_in("MaxPool").label("simd").dtype("float32").strides(any_pixel_stride).register
@built_in("AvgPool").label("simd").dtype("float32").strides(any_pixel_stride).register
def pool(node: Node[MaxPool | AvgPool], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    scales = bench.constant(reciprocals(op, x.shape[1:-1])) if isinstance(op, AvgPool) else None
    emit_windowed(bench, family("pooling").pooling, x, y, op.geometry, 0 if scales else -math.inf, scales=ref(scales))
