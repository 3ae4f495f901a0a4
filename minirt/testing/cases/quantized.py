"""Turns a float32 case into a node on integers with the same op and shapes.

A few are odd in ways that files can be, such as 16-bit results or a scale for each row. A kernel may refuse those.
"""

import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.quantized import BYTES
from minirt.core.dtypes import FLOAT32, INT32, Quantization, as_dtype, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.graph.passes.quantization import UNIT
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Add, Binary, Clip, HardSwish, Mul, Sigmoid, Sub, Swish, Unary
from minirt.opdefs.reduce import ReduceMean
from minirt.testing.case import EXACT, ONE_STEP, Accuracy, Case, Draw
from minirt.testing.cases.elementwise import random_tables, with_attributes
from minirt.testing.cases.epilogues import LARGEST_RESULT, clamps, stage

ODD = 0.04  # the chance of each oddity
FOLLOWERS = (Add, Add, Sub, Mul, HardSwish, Sigmoid, Clip)

Kinds = Sequence[type[Unary | Binary]]
Operand = tuple[np.ndarray, Quantization | None]


def any_integer_type(draw: Draw, usual: np.dtype) -> np.dtype:
    return as_dtype("int16" if draw.chance(ODD) else draw.pick(BYTES)) if draw.chance(0.3) else usual


def integers(draw: Draw, value: Value, dtype: np.dtype, largest: float, axis: int | None) -> Operand:
    """Integers over the whole range, which stand for numbers up to about `largest`."""
    count = 1 if axis is None else max(1, value.shape[axis])
    limits = np.iinfo(dtype)
    scales = draw.scales(largest * draw.rng.uniform(0.3, 2, count) / 2 ** (limits.bits - 1))
    if count > 1 and draw.chance(0.1):
        scales[0] = 0  # what some converters give a channel of zeros
    middle, anywhere = (limits.min + limits.max + 1) // 2, draw.numbers((count,), dtype)
    zero_points = draw.pick((middle, middle, limits.min, anywhere, anywhere))
    return draw.numbers(value.shape, dtype), Quantization.of(scales, zero_points, axis or 0)


def activation(draw: Draw, value: Value, dtype: np.dtype) -> Operand:
    axis = draw.between(0, value.ndim - 1) if value.ndim and draw.chance(ODD) else None
    return integers(draw, value, dtype, 3, axis)


def weights(draw: Draw, node: Node, dtype: np.dtype) -> Operand:
    w = node.input(1)
    terms = w.shape[-2] if isinstance(node.op, MatMul) else math.prod(w.shape[:-1])
    axis = w.ndim - 2 if draw.chance(ODD) else draw.pick((None, w.ndim - 1))
    return integers(draw, w, any_integer_type(draw, dtype), max(1, terms) ** -0.5, axis)


def bias(draw: Draw, value: Value, x: Quantization | None, w: Quantization | None) -> Operand:
    reals = draw.numbers(value.shape, FLOAT32)
    if draw.chance(0.2) and not draw.is_dyadic:
        return reals, None
    own = Quantization(float(draw.scales(2**-12 * draw.pick((1, 1.375)))), draw.pick((0, 0, -77)))
    if x and w and x.axis is None and np.size(w.scale) in (1, value.size) and np.all(w.scale) and draw.chance(0.8):
        own = Quantization.of(np.multiply(x.scale, w.scale).astype(FLOAT32), 0, 0)
    return own.quantize(reals, as_dtype("int32")), own


def quantized(draw: Draw, node: Node, dtype: np.dtype, fuses: bool) -> Case:
    """The output's scale is only a stand-in until `calibrated`, which is slow, and wasted on a refused case."""
    is_layer = isinstance(node.op, Convolution | MatMul)
    operands: list[Operand] = [activation(draw, node.x, dtype)]
    inputs: list[Value | None] = []
    for position, value in enumerate(node.inputs):
        if value is None or not is_float(value.dtype):
            operands.append((np.zeros(0), None))
            inputs.append(value)
            continue
        if position == 2 and is_layer:
            operands.append(bias(draw, value, operands[0][1], operands[1][1]))
        elif position and draw.chance(0.3 if isinstance(node.op, Mul) else ODD):
            operands.append((draw.numbers(value.shape, FLOAT32, spread=0.3), None))
        elif position == 1 and is_layer:
            operands.append(weights(draw, node, dtype))
        elif position:
            operands.append(activation(draw, value, any_integer_type(draw, dtype)))
        inputs.append(draw.value(operands[-1][0], constant=value.constant is not None))
    scales = Scales(tuple(quantization for _, quantization in operands), UNIT)
    y = Value(node.y.shape, any_integer_type(draw, dtype))
    node, accuracy = Node(node.op, tuple(inputs), (y,), "", clamps(draw) if fuses else (), scales), ONE_STEP
    if is_layer and draw.chance(0.2):
        node, accuracy = bare_sums(draw, node), EXACT
    elif is_layer and fuses and draw.chance(0.15):
        factors = Value.of(np.abs(draw.numbers(y.shape[-1:], FLOAT32)))
        activation_stage = Stage(with_attributes(draw, draw.pick((HardSwish, Swish))))
        node = replace(node, epilogue=(activation_stage, *[Stage(Mul(), factors)] * draw.between(0, 1)))
    elif (is_layer or isinstance(node.op, ReduceMean)) and draw.chance(0.25):
        y = Value(y.shape, FLOAT32)
        stages = (*node.epilogue, *(stage(draw, node.x, y) for _ in range(draw.pick((0, 1, 3)) * fuses)))
        node = replace(node, outputs=(y,), epilogue=stages, scales=replace(scales, output=None))
        accuracy = Accuracy("largest", floor=4 * LARGEST_RESULT)  # these integers reach further than normal floats
    return Case(node, {value: draw.feeds[value] for value in node.reads() if value.constant is None}, accuracy)


def bare_sums(draw: Draw, node: Node) -> Node:
    """As ONNX's ConvInteger gives them, which shows every last bit. The zero point of x may come at run time."""
    assert node.scales
    x, w = (
        scale and Quantization.of(np.ones(np.size(scale.scale)), scale.zero_point, scale.axis or 0)
        for scale in node.scales.inputs[:2]
    )
    inputs, scales = node.inputs[:2], Scales((x, w), UNIT)
    if draw.chance():
        inputs, scales = (
            (*inputs, None, draw.value(draw.numbers((), node.x.dtype))),
            Scales((UNIT, w, None), UNIT, shifted=True),
        )
    return replace(node, inputs=inputs, outputs=(Value(node.y.shape, INT32),), epilogue=(), scales=scales)


def calibrated(draw: Draw, case: Case) -> Case:
    """Choose the output's scale as a converter would, but at times so that both ends saturate."""
    node = case.node
    assert node.scales
    if node.y.dtype in (FLOAT32, INT32):
        return case
    (reals,) = node.op.evaluate(node.scales.reals(case.inputs()))
    reals = np.clip(reals[np.isfinite(reals)], -1000, 1000)
    low, high, limits = reals.min(initial=0), reals.max(initial=0), np.iinfo(node.y.dtype)
    span = max(high - low, 0.1) * draw.pick((1, 1, 1.5, 0.4))
    scale = float(draw.scales(span / (limits.max - limits.min)))
    centred = round((limits.min + limits.max) / 2 - (low + high) / 2 / scale)
    centred = limits.min if node.epilogue and draw.chance() else centred  # as after a ReLU
    output = Quantization(scale, min(max(centred, limits.min), limits.max))
    same = node.scales.inputs[0]
    if same and same.axis is None and node.x.dtype == node.y.dtype and draw.chance(0.15):
        output = same
    return replace(case, node=replace(node, scales=replace(node.scales, output=output)))


def follower(draw: Draw, kind: type[Unary | Binary], y: Value, quantization: Quantization) -> Stage:
    """A quantized node on a layer's rounded result."""
    operand = None
    pairs: list[tuple[Value, Quantization | None]] = [(y, quantization)]
    if issubclass(kind, Binary):
        like = Value(draw.pick((y.shape, y.shape, y.shape, y.shape[-1:], ())), y.dtype)
        numbers, own = integers(draw, like, as_dtype(draw.pick(BYTES)), 3, None)
        operand = draw.value(numbers, constant=0.2)
        pairs.insert(draw.between(0, 1), (operand, own))
    inputs, scales = zip(*pairs, strict=True)
    output = Quantization(2.0 ** draw.between(-7, -5), int(draw.numbers((), y.dtype)))
    node = Node(with_attributes(draw, kind), inputs, (y,), "", clamps(draw), Scales(scales, output))
    return Stage(node.op, operand, inputs[0] is operand, node)


def with_followers(draw: Draw, case: Case, kinds: Kinds = FOLLOWERS) -> Case:
    """One step in a rounding could become many in the next, so the scales must be dyadic, and the results are exact."""
    node = case.node
    is_exact = draw.is_dyadic and not any(isinstance(stage.op, HardSwish | Swish) for stage in node.epilogue)
    if not (is_exact and node.scales and node.y.dtype.name in BYTES):
        return case
    for _ in range(draw.pick((0, 1, 1, 2))):
        stage = follower(draw, draw.pick(kinds), node.y, last_quantization(node))
        node = replace(node, epilogue=(*node.epilogue, stage))
    if draw.chance(0.1):
        table = Node(random_tables(draw, node.y.shape, node.y.dtype), (node.y,), (node.y,), "")
        node = replace(node, epilogue=(*node.epilogue, Stage(table.op, quantized=table)))
    return Case(node, {value: draw.feeds[value] for value in node.reads() if value.constant is None}, EXACT)


def last_quantization(layer: Node) -> Quantization:
    *_, last = (node for node in (layer, *(stage.quantized for stage in layer.epilogue)) if node and node.scales)
    assert last.scales and last.scales.output
    return last.scales.output
