"""Quantized convolution, transposed convolution, depthwise convolution and matmul."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.integer_gemm import IntegerLayer
from minirt.backends.cpu.kernels.conv import window_gemm
from minirt.backends.cpu.kernels.conv_transpose import phase_border, phase_gemms
from minirt.backends.cpu.kernels.depthwise import into_vectors, with_multiplier
from minirt.backends.cpu.kernels.matmul import matmul_gemm
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.packing import pack
from minirt.backends.cpu.quantized import (
    integer_kernel,
    layer_factors,
    layer_refusal,
    output_range_of,
    per_tensor,
    quantization_of,
)
from minirt.core.rounding import ceil_div
from minirt.core.strides import Strides
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, ConvTranspose, DepthwiseConv


def filter_refusal(node: Node) -> str | None:
    return layer_refusal(node, math.prod(node.input(1).shape[:-1]))


def widening_strides(node: Node, value: Value, strides: Strides) -> bool:
    """The inputs are copied as they are widened, so they may lie any way."""
    return value is not node.y or any_pixel_stride(node, value, strides)


@integer_kernel("Conv").unless(filter_refusal).strides(widening_strides).register
def conv(node: Node[Conv], bench: Workbench) -> None:
    border = node.op.window_of(node.input(1).shape).reach(node.x.shape[1:-1])
    layer = IntegerLayer.of(node, bench)
    layer.emit(window_gemm(layer.node, layer.input(border), bench.view(node.y)))


@integer_kernel("ConvTranspose").unless(filter_refusal).strides(widening_strides).register
def transposed_conv(node: Node[ConvTranspose], bench: Workbench) -> None:
    border = phase_border(node)
    layer = IntegerLayer.of(node, bench)
    for gemm in phase_gemms(layer.node, border, layer.input(border), bench.view(node.y)):
        layer.emit(gemm)


@integer_kernel("MatMul").unless(lambda node: layer_refusal(node, node.x.shape[-1])).strides(widening_strides).register
def matmul(node: Node, bench: Workbench) -> None:
    layer = IntegerLayer.of(node, bench)
    layer.emit(matmul_gemm(layer.node, layer.input(), bench.view(node.y)))


def constant_filter(node: Node) -> str | None:
    return "needs constant weights" if node.input(1).constant is None else None


@integer_kernel("DepthwiseConv").unless(constant_filter).unless(filter_refusal).strides(any_pixel_stride).register
def depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    w, (_, zero_point) = node.input(1), per_tensor(node)
    assert w.constant is not None
    window, channels = node.op.window_of(w.shape), w.shape[-1]
    taps = w.constant.reshape(-1, channels).astype(np.int32) - np.array(quantization_of(node, 1).zero_point, np.int32)
    header = [-zero_point * taps.sum(axis=0, dtype=np.int32), *(row.view(np.int32) for row in layer_factors(node))]
    rows = np.vstack([*header, taps & 0xFFFF])[None]

    shape = (1, ceil_div(channels, lanes()), rows.shape[1], lanes())
    emit_windowed(
        bench,
        family("integer_depthwise").depthwise,
        with_multiplier(bench, bench.view(node.x), channels),
        bench.view(node.y),
        window,
        zero_point,
        keeps_padding_lines=True,
        weights=pack(bench, "integer depthwise", [Value.of(rows)], shape, into_vectors, rows.dtype).ref,
        is_signed=node.x.dtype.kind == "i",
        output_range=output_range_of(node),
    )
