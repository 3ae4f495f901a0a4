"""Direct convolution: an implicit GEMM whose rows are the windows, read where they lie. A matmul has no window."""

import math
import operator

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal
from minirt.backends.cpu.gemm import ONE_GROUP, Axes, Gemm, Weights, emit_float_gemm, gemm_shapes, least_cycles
from minirt.backends.cpu.loops import padded
from minirt.backends.cpu.native import family
from minirt.backends.cpu.packing import Arranged
from minirt.core.dtypes import Shape
from minirt.core.free_sizes import per_shape
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv

# An image's few channels can each be a stream of their own. Many planes would thrash the cache.
MOST_PLANES = 4


def conv_strides(node: Node, value: Value, strides: Strides) -> bool:
    """It reads in place the caller's channels-first image, and every other channel as a shuffle leaves them.

    Values are placed before the choice by cost, so its rivals share this rule, and make a copy where they must.
    """
    if value is node.y or any(value is stage.operand for stage in node.epilogue):
        return any_pixel_stride(node, value, strides)
    return value is not node.x or value.shape[-1] <= MOST_PLANES or strides[-1] in (1, 2)


def filter_matrices(node: Node, groups: int, taps: tuple[slice, ...] = ()) -> Weights:
    """A matrix for each group, of all the filter's taps or of some."""
    w = node.input(1)
    columns = w.shape[-1] // groups

    def matrices(filters: Arranged) -> Arranged:
        picked = filters[taps]
        by_group = picked.reshape((*picked.shape[:-1], groups, columns))
        return by_group.transpose((w.ndim - 1, *range(w.ndim - 1), w.ndim))

    packing = ("filter", groups, *((cut.start, cut.stop, cut.step) for cut in taps))
    return Weights(w, node.optional_input(2), matrices, packing, groups, columns)


def channel_groups(x: View, weights: Weights) -> np.ndarray:
    stride = x.shape[-1] // weights.count * x.strides[-1] if weights.count > 1 else 0
    return per_shape(np.outer)(range(weights.count), (stride, 1, 0, weights.n))


def window_gemm(node: Node[Conv], x: View, y: View) -> Gemm:
    """`x` is already padded."""
    op, (batch, *spatial, channel) = node.op, x.strides
    rows = Axes(y.shape[:-1], (batch, *map(operator.mul, spatial, op.stride)))
    depth = Axes(node.input(1).shape[:-1], (*map(operator.mul, spatial, op.dilation), channel))
    weights = filter_matrices(node, op.groups)
    return Gemm(x, rows, depth, weights, y, channel_groups(x, weights))


def direct_cycles(node: Node) -> float:
    count, m, n, k = gemm_shapes(node)
    return count * least_cycles(m, n, k, family("gemm")) + node.x.size / 4


DIRECT = built_in("Conv").label("direct").dtype("float32").fuses().unless(epilogue_refusal).strides(conv_strides)


@DIRECT.cost(direct_cycles).register
def direct_conv(node: Node[Conv], bench: Workbench) -> None:
    x = padded(bench, bench.view(node.x), node.op.window_of(node.input(1).shape).reach(node.x.shape[1:-1]))
    emit_float_gemm(bench, window_gemm(node, x, bench.view(node.y)), node.epilogue)


def matmul_strides(node: Node, value: Value, strides: Strides) -> bool:
    if value is node.input(1) and value.ndim > 2:
        return dense_only(node, value, strides)
    is_only_weights = value is node.input(1) and node.reads().count(value) == 1
    return is_only_weights or any_pixel_stride(node, value, strides)


def matmul_gemm(node: Node, a: View, y: View) -> Gemm:
    b = node.input(1)
    count = math.prod(b.shape[:-2])
    depth, columns = b.shape[-2:]
    weights = Weights(b, node.optional_input(2), lambda w: w.reshape((count, depth, columns)), "matrix", count, columns)
    columns_of_a = Axes((depth,), a.strides[-1:])
    if count == 1:  # the whole batch is then one tall matrix
        return Gemm(a, Axes(a.shape[:-1], a.strides[:-1]), columns_of_a, weights, y, ONE_GROUP)
    batch, rows = y.shape[:-2], y.shape[-2]
    a_strides = a.broadcast_to((*batch, rows, depth)).strides[:-2]
    groups = batch_groups(batch, a_strides, b.shape[:-2], rows)
    return Gemm(a, Axes((rows,), a.strides[-2:-1]), columns_of_a, weights, y, groups)


@per_shape
def batch_groups(batch: Shape, a_strides: Strides, b_batch: Shape, rows: int) -> np.ndarray:
    groups = np.zeros((math.prod(batch), 4), np.intp)
    groups[:, 0] = np.array(a_strides, np.intp) @ np.indices(batch).reshape(len(batch), -1)
    groups[:, 1] = np.broadcast_to(np.arange(math.prod(b_batch)).reshape(b_batch), batch).reshape(-1)
    groups[:, 2] = np.arange(len(groups)) * rows
    return groups


MATMUL = built_in("MatMul").label("gemm").dtype("float32").fuses().unless(epilogue_refusal).strides(matmul_strides)


@MATMUL.cost(direct_cycles).register
def matmul(node: Node, bench: Workbench) -> None:
    emit_float_gemm(bench, matmul_gemm(node, bench.view(node.x), bench.view(node.y)), node.epilogue)
