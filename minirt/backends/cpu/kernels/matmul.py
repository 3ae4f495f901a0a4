"""Matmul, which is the convolution's GEMM without the window."""

import math
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal, stages_refusal
from minirt.backends.cpu.gemm import Axes, Gemm, Weights, emit_float_gemm
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.kernels.conv import direct_cycles
from minirt.core.dtypes import Shape
from minirt.core.free_sizes import per_shape
from minirt.core.rounding import even_block
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.elementwise import Add

PART_DEPTH = 1024
MOST_PARTS = 512


def matmul_strides(node: Node, value: Value, strides: Strides) -> bool:
    if value is node.input(1) and value.ndim > 2:
        return dense_only(node, value, strides)
    is_only_weights = value is node.input(1) and node.reads().count(value) == 1
    return is_only_weights or any_pixel_stride(node, value, strides)


def matmul_gemm(node: Node, a: View, y: View, start: int = 0) -> Gemm:
    """`a` may be only a part of the depth, from `start` on. The first part has the bias."""
    b = node.input(1)
    count, depth, columns = math.prod(b.shape[:-2]), a.shape[-1], b.shape[-1]

    bias = None if start else node.optional_input(2)
    if b.constant is not None and depth != b.shape[-2]:  # or each part would digest all the weights
        b, start = Value.of(b.constant[..., start : start + depth, :]), 0

    def matrices(array: Any) -> Any:
        return array.reshape((count, b.shape[-2], columns))[:, start : start + depth]

    weights = Weights(b, bias, matrices, ("matrix", start), count, columns)
    columns_of_a = Axes((depth,), a.strides[-1:])
    if count == 1:  # the whole batch is then one tall matrix
        return Gemm(a, Axes(a.shape[:-1], a.strides[:-1]), columns_of_a, weights, y, np.zeros((1, 4), np.intp))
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


@(
    built_in("MatMul")
    .label("gemm")
    .dtype(*UP_TO_FLOAT32)
    .fuses()
    .unless(epilogue_refusal)
    .cost(direct_cycles)
    .strides(matmul_strides)
    .register
)
@in_float32
def matmul(node: Node, bench: Workbench) -> None:
    """A deep product goes in parts, which each add to the sum so far. They fit the cache, and their sums drift less."""
    a, y, stages = bench.view(node.x), bench.view(node.y), node.epilogue
    if a.shape[-1] <= 2 * PART_DEPTH or not y.size or stages_refusal(stages, node.y):
        emit_float_gemm(bench, matmul_gemm(node, a, y), stages)
        return
    depth = int(a.shape[-1])
    part, total = even_block(depth, max(PART_DEPTH, depth // MOST_PARTS)), bench.temporary(y.shape, y.dtype)
    for start in range(0, depth, part):
        is_last = start + part >= depth
        gemm = matmul_gemm(node, a.narrow(len(a.shape) - 1, start, part), y if is_last else total, start)
        so_far = [Stage(Add(), bench.value_in(total))] if start else []
        emit_float_gemm(bench, gemm, (*so_far, *(stages if is_last else ())))
