"""Random epilogues. Their stages are smooth, so that none turns a rounding error into a large one."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import Shape, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs import elementwise as ops
from minirt.testing.case import Case, Draw
from minirt.testing.cases.elementwise import with_attributes

CLAMPS = (ops.Relu, ops.Clip)
ACTIVATIONS = (ops.LeakyRelu, ops.HardSwish, ops.HardSigmoid, ops.Swish, ops.Sigmoid, ops.Tanh, ops.Elu, ops.Gelu)
WITH_OPERAND = (ops.Add, ops.Add, ops.Sub, ops.Sub, ops.Mul, ops.Div, ops.PRelu, ops.Maximum, ops.Minimum)
POSITIVE_ONLY = (ops.Log, ops.Sqrt, ops.Rsqrt, ops.Pow)
LARGEST_RESULT = 4  # of a layer. Its error stays as large when a stage shrinks the result


def clamps(draw: Draw) -> tuple[Stage, ...]:
    return tuple(Stage(with_attributes(draw, draw.pick(CLAMPS))) for _ in range(draw.pick((0, 0, 1, 1, 1, 2))))


def near_one(draw: Draw, shape: Shape, dtype: np.dtype, signs: Sequence[int] = (-1, 1)) -> np.ndarray:
    return np.asarray(draw.rng.uniform(0.7, 1.4, shape) * draw.rng.choice(signs, shape)).astype(dtype)


def tamed(draw: Draw, node: Node) -> tuple[Value | None, ...]:
    """An elementwise op's floats span their whole range. After 1e36, a stage such as Sub would leave only rounding."""
    signs = (1,) if isinstance(node.op, POSITIVE_ONLY) else (-1, 1)
    floats = [x for x in dict.fromkeys(node.reads()) if is_float(x.dtype)]
    tame = {x: draw.value(near_one(draw, x.shape, x.dtype, signs), constant=x.constant is not None) for x in floats}
    return tuple(x and tame.get(x, x) for x in node.inputs)


def stage(draw: Draw, x: Value, y: Value) -> Stage:
    if draw.chance(0.4):
        return Stage(with_attributes(draw, draw.pick((*CLAMPS, *ACTIVATIONS, ops.Neg, ops.Abs))))
    kind = draw.pick(WITH_OPERAND)
    if kind is ops.Add and (x.shape, x.dtype) == (y.shape, y.dtype) and draw.chance():  # a residual connection
        return Stage(kind(), x, draw.chance())
    ones = (1,) * (y.ndim - 1)
    shape = draw.pick((y.shape, y.shape, y.shape[-1:], (*ones, *y.shape[-1:]), (), draw.broadcastable(y.shape)))
    numbers = near_one(draw, shape, y.dtype)
    share = draw.pick((0, 0, 0, 0.05)) * (kind is not ops.PRelu)  # a slope of NaN would make it jump at zero
    operand = draw.value(draw.sprinkle(numbers, (math.nan,), share), constant=0.5)
    return Stage(kind(), operand, operand_first=kind is not ops.Div and draw.chance(0.4))


def with_epilogue(draw: Draw, case: Case) -> Case:
    node = case.node
    if not is_float(node.y.dtype):
        return case
    stages, count = clamps(draw), draw.pick((0, 0, 0, 1, 1, 2, 3, 4, 5))
    if count and isinstance(node.op, ops.Elementwise):
        node = replace(node, inputs=tamed(draw, node))
    stages += tuple(stage(draw, node.x, node.y) for _ in range(count))
    if not count and not isinstance(node.op, ops.Elementwise) and draw.chance(0.4):  # the end of a residual block
        stages = (Stage(ops.Add(), draw.value(near_one(draw, node.y.shape, node.y.dtype))), *stages)
    if not stages:
        return case
    accuracy = case.accuracy
    if accuracy.relative_to == "largest" or any(not isinstance(s.op, CLAMPS) for s in stages):
        accuracy = replace(accuracy, relative_to="largest", floor=max(accuracy.floor, LARGEST_RESULT))
    return draw.case(node.op, node.inputs, accuracy, stages)
