"""Matmul, which is the convolution's GEMM without the window."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal
from minirt.backends.cpu.gemm import ONE_GROUP, Axes, Gemm, Weights, emit_float_gemm
from minirt.backends.cpu.kernels.conv import direct_cycles
from minirt.core.dtypes import Shape
from minirt.core.free_sizes import per_shape
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value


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


@(
    built_in("MatMul")
    .label("gemm")
    .dtype("float32")
    .fuses()
    .unless(epilogue_refusal)
    .cost(direct_cycles)
    .strides(matmul_strides)
    .register
)
def matmul(node: Node, bench: Workbench) -> None:
    emit_float_gemm(bench, matmul_gemm(node, bench.view(node.x), bench.view(node.y)), node.epilogue)
