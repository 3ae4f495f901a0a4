"""What a user's kernel can take besides its op: `clamp(op(...) + residual)`, and quantized operands."""

from collections.abc import Collection
from typing import Any

from minirt.backends.quantized import split_clamp
from minirt.core.dtypes import FLOAT32, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Convolution
from minirt.opdefs.elementwise import Add
from minirt.opdefs.matmul import MatMul

CLAMP, RESIDUAL, QUANTIZATION = EXTRAS = ("clamp", "residual", "quantization")
BIAS = 2


def residual_of(node: Node) -> Value | None:
    first = node.epilogue[0] if node.epilogue else None
    operand = first.operand if first and isinstance(first.op, Add) else None
    return operand if operand and (operand.shape, operand.dtype) == (node.y.shape, node.y.dtype) else None


def has_bias(node: Node) -> bool:
    return isinstance(node.op, Convolution | MatMul) and node.optional_input(BIAS) is not None


def fusion_refusal(node: Node, taken: Collection[str]) -> str | None:
    residual = residual_of(node) if RESIDUAL in taken else None
    stages = node.epilogue[bool(residual) :]
    if rest := split_clamp(stages)[2] if CLAMP in taken else stages:
        return f"has no parameter for a fused {rest[0].op.name}"
    if not (scales := node.scales):
        return None
    if scales.shifted or not scales.output or node.y.dtype != node.x.dtype:
        return "takes only quantized nodes whose result has the dtype of their input"
    for position, (x, scale) in enumerate(zip(node.inputs, scales.inputs, strict=False)):
        if position == BIAS and has_bias(node):
            if node.input(BIAS).constant is None:
                return "needs a constant bias"
        elif x and (is_float(x.dtype) or (scale and x.dtype.itemsize > 1)):
            return "takes only operands that are quantized to bytes"
        elif x and scale and scale.axis not in (None, x.ndim - 1 if position else None):
            return "takes one scale for the input, and for weights one or one for each output channel"
    return None


def with_real_bias(node: Node) -> Node:
    """Files quantize a bias in several ways. A user's kernel gets the real numbers."""
    if not (node.scales and has_bias(node)):
        return node
    bias, scale = node.input(BIAS).constant, node.scales.inputs[BIAS]
    assert bias is not None
    real = Value.of((scale.dequantize(bias) if scale else bias).astype(FLOAT32))
    scales = replace(node.scales, inputs=(*node.scales.inputs[:BIAS], None))
    return replace(node, inputs=(*node.inputs[:BIAS], real), scales=scales)


def fused_arguments(node: Node, taken: Collection[str], residual: Any) -> dict[str, Any]:
    """`residual` is the array or the operand of `residual_of(node)`."""
    low, high, _ = split_clamp(node.epilogue[residual is not None :])
    found = {CLAMP: (float(low), float(high)), RESIDUAL: residual, QUANTIZATION: node.scales}
    return {name: found[name] for name in taken}
