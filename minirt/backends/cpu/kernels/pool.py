"""Max and average pooling. On bytes a maximum needs no scales, since larger integers stand for larger numbers."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.native import family, ref
from minirt.backends.quantized import BYTES, finite_float32, integer_kernel, output_range_of, output_scale, per_tensor
from minirt.core.dtypes import Shape
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.pool import AvgPool, MaxPool
from minirt.opdefs.reduce import ReduceMax, Reduction

MOST_CELLS = 2**31 // 256  # in a sum of bytes that 32 bits always hold


def reciprocals(op: AvgPool, extent: Shape) -> np.ndarray:
    return (1 / op.divisors(extent)).astype(np.float32)


@built_in("MaxPool").label("simd").dtype("float32").strides(any_pixel_stride).register
@built_in("AvgPool").label("simd").dtype("float32").strides(any_pixel_stride).register
def pool(node: Node[MaxPool | AvgPool], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    scales = bench.table(reciprocals, op, x.shape[1:-1]) if isinstance(op, AvgPool) else None
    emit_windowed(bench, family("pooling").pooling, x, y, op.geometry, 0 if scales else -math.inf, scales=ref(scales))


def cell_factors(scale: float, op: AvgPool, extent: Shape) -> np.ndarray:
    return finite_float32(scale / op.divisors(extent))


def emit_pool(node: Node, bench: Workbench, op: MaxPool | AvgPool, x: View, y: View) -> None:
    scales, output_range = None, {"low": 0, "high": 0, "zero_point": 0}
    padding = start = np.iinfo(x.dtype).min
    if isinstance(op, AvgPool):
        scale, padding = per_tensor(node)
        scales = bench.table(cell_factors, scale / output_scale(node), op, x.shape[1:-1])
        start = -padding * op.geometry.taps
        output_range = output_range_of(node) if y.dtype.itemsize == 1 else output_range
    params: Params = {
        "scales": ref(scales),
        "start": start,
        "is_signed": x.dtype.kind == "i",
        "gives_floats": y.dtype.itemsize > 1,
        "output_range": output_range,
    }
    emit_windowed(
        bench, family("pooling").integer_pooling, x, y, op.geometry, padding, keeps_padding_lines=True, **params
    )


def window_refusal(node: Node[AvgPool]) -> str | None:
    return f"sums at most {MOST_CELLS} cells" if node.op.geometry.taps > MOST_CELLS else None


@built_in("MaxPool").label("integer").dtype(*BYTES).strides(any_pixel_stride).register
@integer_kernel("AvgPool").unless(window_refusal).strides(any_pixel_stride).register
def integer_pool(node: Node[MaxPool | AvgPool], bench: Workbench) -> None:
    emit_pool(node, bench, node.op, bench.view(node.x), bench.view(node.y))


def reduced_span(node: Node[Reduction]) -> tuple[int, int]:
    return min(node.op.axes, default=0), max(node.op.axes, default=-1) + 1


def reduction_refusal(node: Node[Reduction]) -> str | None:
    first, end = reduced_span(node)
    if node.epilogue and node.y.dtype.itemsize > 1:
        return "clamps only bytes"
    if node.y.shape[first:end] != (1,) * (end - first):
        return "needs neighbouring axes"
    return None if 0 < math.prod(node.x.shape[first:end]) <= MOST_CELLS else f"takes 1 to {MOST_CELLS} cells"


@built_in("ReduceMax").label("integer").dtype(*BYTES).unless(reduction_refusal).register
@integer_kernel("ReduceMean", "float32").unless(reduction_refusal).register
def global_pool(node: Node[Reduction], bench: Workbench) -> None:
    """As a one-dimensional pool whose window is everything."""
    first, end = reduced_span(node)
    shape = node.x.shape
    outer, count, inner = math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])
    op = (MaxPool if isinstance(node.op, ReduceMax) else AvgPool)((count,), (1,), (1,), ((0, 0),))
    x, y = bench.view(node.x).reshape((outer, count, inner)), bench.view(node.y).reshape((outer, 1, inner))
    emit_pool(node, bench, op, x, y)
