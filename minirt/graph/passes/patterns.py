"""Recognise the activations, and the heart of a layer normalization, where exporters spell them in several ops."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minirt.core.dtypes import is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Value
from minirt.graph.passes.rewrite import Neighbourhood, both_orders, removable_op, scalar
from minirt.opdefs import elementwise as defs
from minirt.opdefs.base import Op
from minirt.opdefs.reduce import ReduceMean, Standardize

SMOOTH = (defs.Add, defs.Mul, defs.Div, defs.Pow, defs.Square, defs.Erf, defs.Tanh)
MOST_GELU_NODES = 10
PROBES = np.array([*np.linspace(-6, 6, 25) + 0.1, 30, 1e3, 1e6])  # the bend, off its exact zero, and the far end


def activations(node: Node, around: Neighbourhood) -> Iterator[Node]:
    if isinstance(node.op, defs.Mul | defs.Div) and not node.scales and is_float(node.y.dtype):
        found = gated(node, around) or scaled_ramp(node, around) or gelu(node, around)
        if found and found[1].shape == node.y.shape:
            yield replace(node, op=found[0], inputs=(found[1],))


def gated(node: Node, around: Neighbourhood) -> tuple[Op, Value] | None:
    """`x * sigmoid(x)` and `x * hard_sigmoid(x)`."""
    for x, gate in both_orders(node) if isinstance(node.op, defs.Mul) else ():
        if (smooth := around.plain_producer(gate, defs.Sigmoid)) and smooth.x is x:
            return defs.Swish(), x
        if (hard := around.plain_producer(gate, defs.HardSigmoid)) and hard.x is x:
            return defs.HardSwish(hard.op.alpha, hard.op.beta), x
    return None


def scaled_ramp(node: Node, around: Neighbourhood) -> tuple[Op, Value] | None:
    """`clip(x + 3, 0, 6) / 6` and `x * clip(x + 3, 0, 6) / 6`, with any numbers that fit in place of 3 and 6."""
    for scaled, factor in both_orders(node):
        if not around.plain_producer(scaled, defs.Clip) and not around.plain_producer(scaled, defs.Mul):
            continue  # before the factor is read, since it may follow from free sizes
        if not (number := scalar(factor)):
            continue
        height = 1 / number if isinstance(node.op, defs.Mul) else number
        if found := ramp(scaled, height, around):
            return defs.HardSigmoid(1 / height, found[1] / height), found[0]
        for x, gate in both_orders(around.plain_producer(scaled, defs.Mul)):
            if (found := ramp(gate, height, around)) and found[0] is x:
                return defs.HardSwish(1 / height, found[1] / height), x
    return None


def ramp(value: Value, height: float, around: Neighbourhood) -> tuple[Value, float] | None:
    """The x and the shift, if `value` is `clip(x + shift, 0, height)`."""
    clip = around.plain_producer(value, defs.Clip)
    if not clip or clip.op.low != 0 or not 0 < height < math.inf:
        return None
    if abs(clip.op.high - height) > rounding_of(value, clip.op.high, 1 / height) * height:  # a file's 1/6 is rounded
        return None
    for x, shift in both_orders(around.plain_producer(clip.x, defs.Add)):
        if (number := scalar(shift)) is not None and abs(number) <= height:  # a large one would cancel once divided
            return x, number
    return None


def gelu(node: Node, around: Neighbourhood) -> tuple[Op, Value] | None:
    """Exporters order its products in every way. So a formula in one tensor is known by its values."""
    formula, tensors, numbers = [node], set[Value](), set[Value]()
    for member in formula:
        for value in member.reads():
            producer = around.producer(value)
            if value.constant is not None and value.size == 1:
                numbers.add(value)
            elif producer and isinstance(producer.op, SMOOTH) and not (producer.epilogue or producer.scales):
                formula.append(producer)
            else:
                tensors.add(value)
        if len(formula) > MOST_GELU_NODES or len(tensors) > 1:
            return None
    curves = [member.op for member in formula if isinstance(member.op, defs.Erf | defs.Tanh)]
    if len(curves) != 1 or not tensors:
        return None
    op, x = defs.Gelu(approximate=isinstance(curves[0], defs.Tanh)), tensors.pop()
    values = {x: PROBES} | {value: np.array(scalar(value)) for value in numbers}
    with np.errstate(all="ignore"):
        for member in reversed(formula):
            values[member.y] = member.op.reference(*(values[value] for value in member.reads()))
    rounding = rounding_of(x, *(values[value] for value in numbers))
    return (op, x) if np.allclose(values[node.y], op.reference(PROBES), rounding, rounding) else None


def rounding_of(x: Value, *constants: float | np.ndarray) -> float:
    """How far from their meaning a file's constants may be. Those of a float16 file have been widened by now."""
    if x.dtype == "float64":
        return 1e-15
    with np.errstate(over="ignore"):
        are_halves = np.array_equal(np.array(constants, np.float16).astype(np.float32), np.array(constants, np.float32))
    return 2.0**-11 if are_halves else 1e-7


def standardizations(node: Node, around: Neighbourhood) -> Iterator[Node]:
    """`centred / sqrt(mean(centred^2) + epsilon)`, where `centred` is `x - mean(x)`."""

    def made_by(value: Value, kind: type[Op]) -> Node[Any] | None:
        maker = around.producers.get(value)
        return maker if maker and isinstance(removable_op(maker), kind) and not maker.scales else None

    def is_square(value: Value, base: Value) -> bool:
        if power := made_by(value, defs.Pow):
            return power.x is base and scalar(power.input(1)) == 2
        product = made_by(value, defs.Mul) or made_by(value, defs.Square)
        return product is not None and set(product.inputs) == {base}

    for centred, deviation in both_orders(node) if isinstance(node.op, defs.Mul | defs.Div) and not node.scales else ():
        difference = made_by(centred, defs.Sub)
        mean = difference and made_by(difference.input(1), ReduceMean)
        root = made_by(deviation, defs.Sqrt if isinstance(node.op, defs.Div) else defs.Rsqrt)
        if not (difference and mean and root and mean.x is difference.x and len(mean.op.axes) == 1):
            continue
        for mean_square, addend in both_orders(made_by(root.x, defs.Add)):
            variance = made_by(mean_square, ReduceMean)
            is_variance = variance and variance.op == mean.op and is_square(variance.x, centred)
            if is_variance and node.y.ndim == mean.x.ndim and (epsilon := scalar(addend)) is not None:
                yield replace(node, op=Standardize(mean.op.axes[0], epsilon), inputs=(mean.x,))
