"""What the integer kernels share: which nodes they take, and the numbers that requantize.pxd needs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import epilogue_refusal, only_clamps, split_clamp
from minirt.core.dtypes import FLOAT32, INT16, INT32, Quantization
from minirt.dispatch.registry import BuiltIn, Refusal, built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Scales

BYTES = ("int8", "uint8")
MOST_TERMS = 2**31 // 255**2  # in a sum of products of bytes that 32 bits always hold


def integer_kernel(op: str) -> BuiltIn:
    """A kernel from bytes to bytes, with one scale for its first input, that clamps as it requantizes."""
    declared = built_in(op).label("integer").dtype(*BYTES).quantized().fuses().unless(only_clamps)
    return declared.unless(gives(*BYTES)).unless(lambda node: operand_refusal(node, 0))


def integer_layer(op: str) -> BuiltIn:
    """A kernel that ends in the epilogue of integer_epilogue.pxd."""
    declared = built_in(op).label("integer").dtype(*BYTES).quantized().fuses()
    return declared.unless(lambda node: operand_refusal(node, 0)).unless(result_refusal)


def result_refusal(node: Node) -> str | None:
    assert node.scales
    if node.y.dtype == INT32:
        units = all(each and np.all(np.equal(each.scale, 1)) for each in (*node.scales.inputs[:2], node.scales.output))
        is_bare = not (
            node.epilogue or node.optional_input(2) or (node.scales.output and node.scales.output.zero_point)
        )
        return None if units and is_bare else "gives int32 only as the bare sums"
    if node.scales.output:
        return gives(*BYTES)(node) or only_clamps(node)
    return gives("float32")(node) or epilogue_refusal(node)


def gives(*dtypes: str) -> Refusal:
    return lambda node: None if node.y.dtype.name in dtypes else f"gives {' or '.join(dtypes)}, not {node.y.dtype.name}"


def operand_refusal(node: Node, position: int, axis: int | None = None) -> str | None:
    """The input must be quantized bytes, with one scale or with one for each index along `axis`."""
    assert node.scales
    name, quantization = node.op.input_names()[position], node.scales.inputs[position]
    if quantization is None or node.input(position).dtype.name not in BYTES:
        return f"needs {name} as quantized int8 or uint8"
    return (
        None if quantization.axis in (None, axis) else f"cannot take {name} with scales along axis {quantization.axis}"
    )


def layer_refusal(node: Node, terms: int) -> str | None:
    """For a convolution or a matmul that sums this many products."""
    w, bias = node.input(1), node.optional_input(2)
    if bias and bias.constant is None:
        return "needs a constant bias"
    if terms > MOST_TERMS:
        return f"sums at most {MOST_TERMS} products in 32 bits"
    return operand_refusal(node, 1, w.ndim - 1 if w.constant is not None else None)


def quantization_of(node: Node, position: int) -> Quantization:
    quantization = node.scales and node.scales.inputs[position]
    assert quantization
    return quantization


def per_tensor(node: Node, position: int = 0) -> tuple[float, int]:
    """An input's scale and zero point."""
    quantization = quantization_of(node, position)
    assert not isinstance(quantization.scale, tuple) and not isinstance(quantization.zero_point, tuple)
    return quantization.scale, quantization.zero_point


def zero_point_of(node: Node, bench: Workbench) -> int | View:
    """That of x. A node that gets one at run time has no other."""
    assert node.scales
    return bench.view(node.input(len(node.inputs) - 1)) if node.scales.shifted else per_tensor(node)[1]


def centred_weights(w: np.ndarray, zero_point: Any) -> np.ndarray:
    return np.subtract(w, np.asarray(zero_point, INT16), dtype=INT16)


def largest_sum(node: Node) -> int:
    """A bound on the sums of a convolution with constant weights, and on their parts, for any input and zero point."""
    w = node.input(1).constant
    assert w is not None
    units, axes = centred_weights(w, quantization_of(node, 1).zero_point), tuple(range(w.ndim - 1))
    # The positive weights meet one end of the range, and the negative ones the other.
    both, surplus = np.abs(units).sum(axes, np.int32), np.abs(units.sum(axes, np.int32))
    return 255 * int((both + surplus).max(initial=0)) // 2


def output_scale(node: Node) -> float:
    assert node.scales
    scale = node.scales.output.scale if node.scales.output else 1
    assert not isinstance(scale, tuple)
    return scale


def output_range_of(node: Node) -> dict[str, Any]:
    """The `OutputRange` of requantize.pxd. Rounding keeps order, so a clamp before it is a clamp to rounded bounds."""
    assert node.scales and node.scales.output
    output = node.scales.output
    low, high = output.quantize(np.array(split_clamp(node.epilogue)[:2], np.float64), node.y.dtype).astype(int)
    return {"low": low - output.zero_point, "high": high - output.zero_point, "zero_point": output.zero_point}


def layer_factors(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """For each output channel, the units of the output in one unit of its sum, and in its bias."""
    assert node.scales
    channels = node.y.shape[-1:]
    scales = per_tensor(node)[0] * np.asarray(quantization_of(node, 1).scale)
    bias = node.optional_input(2)
    biases: Any = Scales(node.scales.inputs[2:3], None).reals([bias.constant])[0] if bias else 0
    scales, biases = (np.broadcast_to(np.divide(real, output_scale(node)), channels) for real in (scales, biases))
    return finite_float32(scales), finite_float32(biases)


def finite_float32(factors: np.ndarray | Sequence[float]) -> np.ndarray:
    """An infinite factor would turn a sum of zero into NaN."""
    limit = math.ldexp(1, 90)
    return np.clip(factors, -limit, limit).astype(FLOAT32)


def unsigned_reading(dtype: np.dtype, zero_point: Any) -> tuple[int, Any]:
    """The `Bytes` of integer_elementwise.pyx: the bits to flip to make a byte unsigned, and its zero point then."""
    flip = 128 if dtype.kind == "i" else 0
    return flip, zero_point + flip
