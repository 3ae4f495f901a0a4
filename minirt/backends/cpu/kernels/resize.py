"""Resize."""

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.resample import Pick, emit_picks, emit_reordering_picks
from minirt.core.strides import Strides, is_dense, memory_order
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import reordered
from minirt.opdefs.resize import Resize


def resize_refusal(node: Node[Resize]) -> str | None:
    return (
        None if node.op.mode == "nearest" or node.x.dtype.name in UP_TO_FLOAT32 else "interpolates only up to float32"
    )


def resize_strides(node: Node, value: Value, strides: Strides) -> bool:
    """A segmentation model ends by enlarging its map for a caller who wants the channels first."""
    order = memory_order(strides)
    is_reordered = value is node.y and is_dense(reordered(value.shape, order), reordered(strides, order))
    return is_reordered or any_pixel_stride(node, value, strides)


@built_in("Resize").label("simd").unless(resize_refusal).strides(resize_strides).register
@in_float32
def resize(node: Node[Resize], bench: Workbench) -> None:
    op, x = node.op, bench.view(node.x)
    picks = []
    for axis in op.changed_axes(x.shape):
        cells, weights = op.taps(axis, x.shape[axis])
        picks.append(Pick(axis, cells, None if op.mode == "nearest" else weights))
    y = bench.view(node.y)
    (emit_picks if any_pixel_stride(node, node.y, y.strides) else emit_reordering_picks)(bench, x, y, picks)
