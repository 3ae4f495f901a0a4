"""Matmul, which is the convolution's matrix product without the window."""

import math
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal
from minirt.backends.cpu.gemm import Products, Weights, emit_products, grid, steps_along
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, dense_only
from minirt.dispatch.steps import View, Workbench
from minirt.graph.ir import Node, Value


def matmul_strides(node: Node, value: Value, strides: Strides) -> bool:
    if value is node.input(1) and value.ndim > 2:
        return dense_only(node, value, strides)
    is_only_weights = value is node.input(1) and list(node.reads()).count(value) == 1
    return is_only_weights or any_pixel_stride(node, value, strides)


def matrix_products(node: Node, a: View, y: View) -> Products:
    b = node.input(1)
    count, depth, columns = math.prod(b.shape[:-2]), *b.shape[-2:]

    def matrices(array: Any) -> Any:
        return array.reshape((count, depth, columns))

    weights = Weights(b, node.optional_input(2), matrices, "matrix", count, columns)
    offsets = np.arange(depth, dtype=np.intp) * a.strides[-1]
    if count == 1:  # the whole batch is then one tall matrix
        return Products(a, grid(*steps_along(a.shape[:-1], a.strides[:-1])), offsets, weights, y, [(0, 0, 0, 0)])
    batch, rows = y.shape[:-2], y.shape[-2]
    starts = grid(*steps_along(batch, a.broadcast_to((*batch, rows, depth)).strides[:-2]))
    chosen = np.broadcast_to(np.arange(count).reshape(b.shape[:-2]), batch).reshape(-1).tolist()
    parts = [(start, matrix, index * rows, 0) for index, (start, matrix) in enumerate(zip(starts, chosen, strict=True))]
    return Products(a, np.arange(rows, dtype=np.intp) * a.strides[-2], offsets, weights, y, parts)


@(
    built_in("MatMul")
    .label("gemm")
    .dtype(*UP_TO_FLOAT32)
    .fuses()
    .unless(epilogue_refusal)
    .strides(matmul_strides)
    .register
)
@in_float32
def matmul(node: Node, bench: Workbench) -> None:
    emit_products(bench, matrix_products(node, bench.view(node.x), bench.view(node.y)), node.epilogue)
