"""Direct convolution: a matrix product whose rows are the windows, read where they lie."""

import math
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal
from minirt.backends.cpu.gemm import Products, Weights, emit_products, grid, panel_width, product_cycles, steps_along
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.loops import padded
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv

# An image's few channels can each be a stream of their own. Many planes would thrash the cache.
MOST_PLANES = 4


def conv_strides(node: Node, value: Value, strides: Strides) -> bool:
    """It reads in place the caller's channels-first image, and every other channel as a shuffle leaves them."""
    if value is node.y or any(value is stage.operand for stage in node.epilogue):
        return any_pixel_stride(node, value, strides)
    return value is not node.x or value.shape[-1] <= MOST_PLANES or strides[-1] in (1, 2)


def filter_matrices(node: Node, groups: int, taps: tuple[slice, ...] = ()) -> Weights:
    """A matrix for each group, of all the filter's taps or of some."""
    w = node.input(1)
    columns = w.shape[-1] // groups

    def matrices(filters: Any) -> Any:
        picked = filters[taps]
        by_group = picked.reshape((*picked.shape[:-1], groups, columns))
        return by_group.transpose((w.ndim - 1, *range(w.ndim - 1), w.ndim))

    packing = ("filter", groups, repr(taps))
    return Weights(w, node.optional_input(2), matrices, packing, groups, columns, groups == 1 and not taps)


def group_parts(x: View, weights: Weights) -> list[tuple[int, int, int, int]]:
    step = x.shape[-1] // weights.products * x.strides[-1]
    return [(group * step, group, 0, group * weights.columns) for group in range(weights.products)]


def window_products(node: Node, x: View, y: View) -> Products:
    """`x` is already padded."""
    op, w = node.op, node.input(1)
    assert isinstance(op, Conv)
    batch, *spatial, channel = x.strides
    origins = grid(*steps_along(y.shape[:-1], (batch, *np.multiply(spatial, op.stride))))
    offsets = grid(*steps_along(w.shape[:-1], (*np.multiply(spatial, op.dilation), channel)))
    weights = filter_matrices(node, op.groups)
    return Products(x, origins, offsets, weights, y, group_parts(x, weights))


def direct_cycles(node: Node) -> float:
    assert isinstance(node.op, Conv)
    rows, columns = max(1, math.prod(node.y.shape[:-1])), max(1, node.y.shape[-1] // node.op.groups)
    depth = math.prod(node.input(1).shape[:-1])
    return node.op.groups * product_cycles(rows, columns, depth, panel_width(rows, columns)) + node.x.size / 4


DIRECT = built_in("Conv").label("direct").dtype(*UP_TO_FLOAT32).fuses().unless(epilogue_refusal).strides(conv_strides)


@DIRECT.cost(direct_cycles).register
@in_float32
def direct_conv(node: Node, bench: Workbench) -> None:
    assert isinstance(node.op, Conv)
    x = padded(bench, bench.view(node.x), node.op.window_of(node.input(1).shape).reach(node.x.shape[1:-1]))
    emit_products(bench, window_products(node, x, bench.view(node.y)), node.epilogue)
