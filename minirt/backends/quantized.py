"""What the integer kernels of any device need to know about a quantized node, and about the clamps that end one."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOAT32, INT16, Quantization
from minirt.dispatch.registry import BuiltIn, Refusal, built_in
from minirt.graph.ir import Node, Scales, Stage
from minirt.opdefs.elementwise import Clip, Mul, Relu

BYTES = ("int8", "uint8")
MOST_TERMS = 2**31 // 255**2  # in a sum of products of bytes that 32 bits always hold
MOST_UNITS_IN_ONE = 1 << 14  # of the output in one of an input: float32 then holds a term to a quarter of a unit


def split_clamp(stages: Sequence[Stage]) -> tuple[float, float, Sequence[Stage]]:
    """The bounds of the leading clamps, which a microkernel applies in registers, and the stages after them."""
    low, high = -math.inf, math.inf
    while stages and isinstance(op := stages[0].op, Relu | Clip) and not stages[0].quantized:
        floor, ceiling = (op.low, op.high) if isinstance(op, Clip) else (0, math.inf)
        low, high = (min(max(bound, floor), ceiling) for bound in (low, high))
        stages = stages[1:]
    return low, high, stages


def only_clamps(node: Node) -> str | None:
    return "fuses only ReLU and Clip" if split_clamp(node.epilogue)[2] else None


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


def integer_kernel(op: str, *other_results: str) -> BuiltIn:
    """A kernel from bytes to bytes, with one scale for its first input, that clamps as it requantizes."""
    declared = built_in(op).label("integer").dtype(*BYTES).quantized().fuses().unless(only_clamps)
    return declared.unless(gives(*BYTES, *other_results)).unless(lambda node: operand_refusal(node, 0))


def result_refusal(node: Node, epilogue_refusal: Refusal) -> str | None:
    """A layer gives float32, or bytes with only clamps before their rounding. Its device may fuse more."""
    assert node.scales
    if node.scales.output:
        rest = split_clamp(node.epilogue)[2]
        return gives(*BYTES)(node) or (epilogue_refusal if rest and rest[0].quantized else only_clamps)(node)
    return gives("float32")(node) or epilogue_refusal(node)


def layer_refusal(node: Node, terms: int) -> str | None:
    """For a convolution or a matmul that sums this many products."""
    w, bias = node.input(1), node.optional_input(2)
    if bias and bias.constant is None:
        return "needs a constant bias"
    if terms > MOST_TERMS:
        return f"sums at most {MOST_TERMS} products in 32 bits"
    return operand_refusal(node, 1, w.ndim - 1 if w.constant is not None else None)


def arithmetic_refusal(node: Node) -> str | None:
    if refusal := operand_refusal(node, 1):
        return refusal
    coarsest = max(per_tensor(node, position)[0] for position in (0, 1))
    cancels = not isinstance(node.op, Mul) and coarsest > MOST_UNITS_IN_ONE * output_scale(node)
    return f"needs an output scale at most {MOST_UNITS_IN_ONE} times finer than its inputs'" if cancels else None


def quantization_of(node: Node, position: int) -> Quantization:
    quantization = node.scales and node.scales.inputs[position]
    assert quantization
    return quantization


def per_tensor(node: Node, position: int = 0) -> tuple[float, int]:
    """An input's scale and zero point."""
    quantization = quantization_of(node, position)
    assert not isinstance(quantization.scale, tuple) and not isinstance(quantization.zero_point, tuple)
    return quantization.scale, quantization.zero_point


def centred_weights(w: np.ndarray, zero_point: int | tuple[int, ...] | np.ndarray) -> np.ndarray:
    return np.subtract(w, np.asarray(zero_point, INT16), dtype=INT16)


def centred_filter(node: Node) -> np.ndarray:
    """A layer's constant weights, less their zero point."""
    w = node.input(1).constant
    assert w is not None
    return centred_weights(w, quantization_of(node, 1).zero_point)


def output_scale(node: Node) -> float:
    assert node.scales
    scale = node.scales.output.scale if node.scales.output else 1
    assert not isinstance(scale, tuple)
    return scale


def output_range_of(node: Node) -> dict[str, int]:
    """Bounds around the zero point. Rounding keeps order, so a clamp before it is a clamp to rounded bounds."""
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
    (biases,) = Scales(node.scales.inputs[2:3], None).reals([bias.constant]) if bias else (None,)
    reals = (scales, 0 if biases is None else biases)
    scales, biases = (np.broadcast_to(np.divide(real, output_scale(node)), channels) for real in reals)
    return finite_float32(scales), finite_float32(biases)


def finite_float32(factors: np.ndarray | Sequence[float]) -> np.ndarray:
    """An infinite factor would turn a sum of zero into NaN."""
    limit = math.ldexp(1, 90)  # times any sum of 32 bits, it is still finite
    return np.clip(factors, -limit, limit).astype(FLOAT32)
