"""Layers with integer products: quantized ones, float ones under precision="fast", and FusedConv."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minirt.backends.convolution import as_conv, depth_refusal
from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_refusal
from minirt.backends.cpu.gemm import gemm_shapes
from minirt.backends.cpu.integer_gemm import IntegerLayer, integer_weights, product_cycles, quantized_layer
from minirt.backends.cpu.kernels.conv import conv_strides, matmul_gemm, matmul_strides, window_gemm
from minirt.backends.cpu.kernels.conv_transpose import phase_border, phase_gemms
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.quantized import (
    ToBytes,
    integer_layer,
)
from minirt.backends.cpu.rounding import TOLERANCE, RoundedLayer, rounded_cycles, rounding_refusal
from minirt.backends.quantized import MOST_TERMS, layer_refusal, only_clamps
from minirt.backends.winograd import TOLERANCES
from minirt.core.dtypes import CPU, FLOAT32
from minirt.core.immutable import replace
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, FusedConv

MakeLayer = Callable[[Node, Workbench], IntegerLayer | RoundedLayer]


def filter_refusal(node: Node) -> str | None:
    return layer_refusal(node, math.prod(node.input(1).shape[:-1]))


def packing_strides(node: Node, value: Value, strides: Strides) -> bool:
    """The inputs are copied if need be, so they may lie any way."""
    is_output_like = value is node.y or any(value is stage.operand for stage in node.epilogue)
    return not is_output_like or any_pixel_stride(node, value, strides)


def conv(make_layer: MakeLayer, node: Node[Conv], bench: Workbench) -> None:
    border = node.op.window_of(node.input(1).shape).reach(node.x.shape[1:-1])
    layer = make_layer(node, bench)
    layer.emit(window_gemm(layer.node, layer.input(border), bench.view(node.y)))


def transposed_conv(make_layer: MakeLayer, node: Node[Any], bench: Workbench) -> None:
    border, layer = phase_border(node), make_layer(node, bench)
    for gemm in phase_gemms(layer.node, border, layer.input(border), bench.view(node.y)):
        layer.emit(gemm)


def matmul(make_layer: MakeLayer, node: Node, bench: Workbench) -> None:
    layer = make_layer(node, bench)
    layer.emit(matmul_gemm(layer.node, layer.input(), bench.view(node.y)))


def conv_cycles(node: Node[Conv]) -> float:
    (count, m, n, k), packing = gemm_shapes(node), 4 if family("integer_gemm").TAKES_BYTES else 2
    return count * (product_cycles(m, n, k, packing) + m * k / (packing * lanes()))


QUANTIZED = {
    conv: integer_layer("Conv").unless(filter_refusal).cost(conv_cycles),
    transposed_conv: integer_layer("ConvTranspose").unless(filter_refusal).unless(only_clamps),
    matmul: integer_layer("MatMul").unless(lambda node: layer_refusal(node, node.x.shape[-1])),
}
ROUNDED = {
    conv: built_in("Conv").unless(epilogue_refusal).strides(conv_strides),
    transposed_conv: built_in("ConvTranspose").unless(only_clamps).strides(conv_strides),
    matmul: built_in("MatMul").unless(epilogue_refusal).strides(matmul_strides),
}

for prepare in QUANTIZED:
    QUANTIZED[prepare].strides(packing_strides).register(functools.partial(prepare, quantized_layer))
    declared = ROUNDED[prepare].label("int16").dtype("float32").rounds().fuses().unless(rounding_refusal)
    declared.tolerance(TOLERANCE).cost(rounded_cycles).register(functools.partial(prepare, RoundedLayer))


def fused_conv(pin: str | None, node: Node[FusedConv], bench: Workbench) -> None:
    conv = as_conv(node)
    select_kernel(replace(conv, pin=pin), CPU).prepare(conv, bench)


FLOAT = built_in("FusedConv").dtype("float32")
FLOAT.label("simd").priority(1).tolerance(max(TOLERANCES.values())).register(functools.partial(fused_conv, None))
FLOAT.label("direct").register(functools.partial(fused_conv, "direct"))


@built_in("FusedConv").label("integer").dtype("int8").unless(lambda node: depth_refusal(node, MOST_TERMS)).register
def integer_fused_conv(node: Node[FusedConv], bench: Workbench) -> None:
    op = node.op
    w = node.input(1)
    bias, scale, side = map(node.optional_input, (2, 3, 4))
    low, high = np.clip(op.bounds, -128, 127).astype(int)
    output_range = {"low": low, "high": high, "zero_point": 0}
    scale = scale or Value.of(np.ones((), FLOAT32))
    epilogue = ToBytes(scale, bias, output_range, (), bench.view(side) if side else None, op.side_scale)
    layer = IntegerLayer(bench, replace(node, op=as_conv(node).op), integer_weights(bench, w, 0), 0, epilogue)
    x = layer.input(op.window_of(w.shape).reach(node.x.shape[1:-1]))
    layer.emit(window_gemm(layer.node, x, bench.view(node.y)))
