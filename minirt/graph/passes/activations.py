"""Recognise activations that exporters spell in several ops."""

import math
from dataclasses import replace

from minirt.core.dtypes import is_float
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import Neighbourhood, both_orders, rewrite, scalar
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Add, Clip, Div, HardSigmoid, HardSwish, Mul, Sigmoid, Swish


def recognise_activations(graph: Graph) -> Graph:
    return rewrite(graph, recognise)


def recognise(node: Node, around: Neighbourhood) -> Node | None:
    if node.pin or node.scales or not isinstance(node.op, Mul | Div) or not is_float(node.y.dtype):
        return None
    found = gated(node, around) or scaled_ramp(node, around)
    if found is None or found[1].shape != node.y.shape:
        return None
    return replace(node, op=found[0], inputs=(found[1],))


def gated(node: Node, around: Neighbourhood) -> tuple[Op, Value] | None:
    """`x * sigmoid(x)` and `x * hard_sigmoid(x)`."""
    for x, gate in both_orders(node) if isinstance(node.op, Mul) else ():
        if (smooth := around.removable(gate, Sigmoid)) and smooth[0].x is x:
            return Swish(), x
        if (hard := around.removable(gate, HardSigmoid)) and hard[0].x is x:
            return HardSwish(hard[1].alpha, hard[1].beta), x
    return None


def scaled_ramp(node: Node, around: Neighbourhood) -> tuple[Op, Value] | None:
    """`clip(x + 3, 0, 6) / 6` and `x * clip(x + 3, 0, 6) / 6`, with any numbers that fit in place of 3 and 6."""
    for scaled, factor in both_orders(node)[: 2 if isinstance(node.op, Mul) else 1]:
        if not (number := scalar(factor)):
            continue
        height = 1 / number if isinstance(node.op, Mul) else number
        if found := ramp(scaled, height, around):
            return HardSigmoid(1 / height, found[1] / height), found[0]
        product = around.removable(scaled, Mul)
        for x, gate in both_orders(product[0]) if product else ():
            if (found := ramp(gate, height, around)) and found[0] is x:
                return HardSwish(1 / height, found[1] / height), x
    return None


def ramp(value: Value, height: float, around: Neighbourhood) -> tuple[Value, float] | None:
    """The x and the shift, if `value` is `clip(x + shift, 0, height)`."""
    clip = around.removable(value, Clip)
    rounding = 1e-15 if value.dtype == "float64" else 1e-7  # of the 1/6 that a file multiplies by
    if not clip or clip[1].low != 0 or not 0 < height < math.inf or abs(clip[1].high - height) > rounding * height:
        return None
    add = around.removable(clip[0].x, Add)
    for x, shift in both_orders(add[0]) if add else ():
        if (number := scalar(shift)) is not None and abs(number) <= height:  # a large one would cancel once divided
            return x, number
    return None
