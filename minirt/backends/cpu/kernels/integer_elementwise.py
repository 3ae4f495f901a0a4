"""Elementwise ops on quantized bytes, and the conversions between bytes and float32."""

import numpy as np

from minirt.backends.cpu.epilogue import byte_operation, has_many_tables, is_gate, unsigned_reading
from minirt.backends.cpu.kernels.elementwise import adjacent_channels
from minirt.backends.cpu.loops import emit_loop, with_long_rows
from minirt.backends.cpu.native import lanes, operation
from minirt.backends.quantized import (
    BYTES,
    arithmetic_refusal,
    gives,
    integer_kernel,
)
from minirt.core.dtypes import FLOAT32, Quantization
from minirt.core.immutable import replace
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS
from minirt.opdefs.elementwise import Cast, Ceil, Floor, Not, Round, Unary
from minirt.opdefs.quantize import Dequantize, Quantize

# These jump at whole numbers, so it matters that Dequantize rounds: 10 units of 0.1 are 1 only in float32.
STEPWISE = (Ceil, Floor, Round)


def emit(node: Node, bench: Workbench, op: str, operands: list[View], cycles: float, *attributes: float) -> None:
    emit_loop(bench, operation("integer_elementwise", op, *attributes), bench.view(node.y), operands, cycles)


def on_bytes(node: Node, bench: Workbench) -> None:
    computed, constants = byte_operation(node, bench)
    operands = with_long_rows(bench, [bench.view(value) for value in node.reads()], node.y.shape, 4 * lanes())
    starts = (
        constants[:, :1].reshape(node.y.shape[-1:])
        if has_many_tables(node.op)
        else replace(constants, shape=(), strides=())
    )
    emit_loop(bench, computed, bench.view(node.y), [operands[0], operands[-1], starts], 0.5)


def binary_refusal(node: Node) -> str | None:
    return None if is_gate(node) else arithmetic_refusal(node)


for op, definition in OPS.items():
    if op in ("Add", "Sub", "Mul"):
        integer_kernel(op).unless(binary_refusal).strides(adjacent_channels).register(on_bytes)
    elif issubclass(definition, Unary) and definition not in (Cast, Not, *STEPWISE):
        integer_kernel(op).strides(adjacent_channels).register(on_bytes)


built_in("LookUp").label("integer").dtype(*BYTES).strides(adjacent_channels).register(on_bytes)


def scale_and_zero_point(bench: Workbench, quantization: Quantization, ndim: int, shift: int = 0) -> list[View]:
    scale, zero_point = quantization.arrays(ndim)
    with np.errstate(all="ignore"):
        return [bench.constant(np.asarray(array, FLOAT32)) for array in (scale, zero_point + shift)]


@built_in("Quantize").label("simd").dtype("float32").unless(gives(*BYTES, "int16")).strides(adjacent_channels).register
def quantize(node: Node[Quantize], bench: Workbench) -> None:
    operands = [bench.view(node.x), *scale_and_zero_point(bench, node.op.quantization, node.x.ndim)]
    limits = np.iinfo(node.y.dtype)
    emit(
        node, bench, "QUANTIZE" if node.y.dtype.name in BYTES else "QUANTIZE_INT16", operands, 1, limits.min, limits.max
    )


@built_in("DynamicQuantize").label("simd").dtype("float32").strides(adjacent_channels).register
def dynamic_quantize(node: Node, bench: Workbench) -> None:
    emit(node, bench, "QUANTIZE", [*map(bench.view, node.reads())], 1, 0, 255)


DEQUANTIZE = built_in("Dequantize").label("simd").dtype(*BYTES, "int16").unless(gives("float32"))


@DEQUANTIZE.strides(adjacent_channels).register
def dequantize(node: Node[Dequantize], bench: Workbench) -> None:
    is_byte = node.x.dtype.name in BYTES
    flip = unsigned_reading(node.x.dtype, 0)["flip"] if is_byte else 0
    operands = [bench.view(node.x), *scale_and_zero_point(bench, node.op.quantization, node.x.ndim, flip)]
    emit(node, bench, "DEQUANTIZE" if is_byte else "DEQUANTIZE_INT16", operands, 0.25, flip)
