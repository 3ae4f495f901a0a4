"""A test case, and the random choices that cases are made of."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from minirt.core.dtypes import FLOAT64, Shape, is_float
from minirt.core.errors import MinirtError
from minirt.core.immutable import Record, replace
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import Op

Choice = TypeVar("Choice")

# Below, at and above one, two and three vectors of 4, 8 and 16 lanes.
EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49)
# The same around the blocks that kernels cut channels and columns into.
BLOCK_EDGES = (63, 64, 65, 71, 95, 96, 97, 127, 128, 129, 161, 255, 256, 257)


class Accuracy(Record):
    """What an error is measured against. Integers are exact, unless `steps` says that they are rounded."""

    relative_to: Literal["nothing", "element", "largest", "window"]
    floor: float = 0  # a result that is smaller than this got so by cancellation, and is measured against this
    steps: int = 0


EXACT = Accuracy("nothing")
ONE_STEP = Accuracy("nothing", steps=1)
SUMMED = Accuracy("largest", floor=1)  # for sums of terms that are drawn so as to give results of about 1


class Case(Record):
    """A node, and the data of what it reads at run time."""

    node: Node
    feeds: Mapping[Value, np.ndarray]
    accuracy: Accuracy

    def data(self, value: Value) -> np.ndarray:
        """A feed comes before a constant, which is how shrinking changes one."""
        return self.feeds[value] if value in self.feeds or value.constant is None else value.constant

    def inputs(self) -> list[np.ndarray | None]:
        return [self.data(value) if value else None for value in self.node.inputs]

    def expected(self) -> list[np.ndarray]:
        return self.node.evaluate(self.inputs(), [self.data(s.operand) for s in self.node.epilogue if s.operand])

    def unrounded(self) -> np.ndarray | None:
        """The integer results before they are rounded and saturated."""
        node = self.node
        if node.scales and node.scales.output:
            exact = replace(node, outputs=(Value(node.y.shape, FLOAT64),), scales=replace(node.scales, output=None))
            scale, zero_point = node.scales.output.arrays(node.y.ndim)
            return replace(self, node=exact).expected()[0] / scale + zero_point
        if node.scales or node.x.dtype != node.y.dtype:
            return None
        return node.op.reference(*(x and self.data(x).astype(FLOAT64) for x in node.inputs))

    def window_lengths(self) -> np.ndarray:
        """For each output of a convolution, the length of the inputs that it sees, times the largest weight."""
        x, w = (self.data(self.node.input(position)).astype(FLOAT64) for position in range(2))
        squares = np.nan_to_num(x * x, posinf=math.inf)
        return np.sqrt(self.node.op.evaluate([squares, np.ones(w.shape)])[0]) * np.abs(w).max(initial=0)

    def __str__(self) -> str:
        def describe(value: Value | None) -> str:
            return f"constant {value}" if value and value.constant is not None else str(value)

        node = self.node
        lines = [f"{node.op} of {', '.join(map(describe, node.inputs))} -> {', '.join(map(str, node.outputs))}"]
        for stage in node.epilogue:
            side = "before" if stage.operand_first else "after"
            lines.append(f"then {stage.op}" + (f" with {describe(stage.operand)} {side} it" if stage.operand else ""))
        if node.scales:
            lines.append(f"{node.scales!s:.600}")
        return "\n".join(lines)


def to_scale(case: Case) -> Case:
    """A floor suits numbers that are drawn to give results of about 1. A user's may give far smaller ones."""
    sizes = [np.abs(x) if x is not None and is_float(x.dtype) else x for x in case.inputs()]
    with contextlib.suppress(MinirtError, ValueError, IndexError), np.errstate(all="ignore"):
        terms = max(float(np.abs(y).max(initial=0)) for y in case.node.evaluate(sizes))
        if terms < case.accuracy.floor:
            return replace(case, accuracy=replace(case.accuracy, floor=terms))
    return case


class Draw:
    """Makes one case, whose first input has `dtype`."""

    def __init__(self, seed: Sequence[int], dtype: np.dtype) -> None:
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.feeds: dict[Value, np.ndarray] = {}
        self.is_dyadic = False  # scales are powers of two, so that float32 is exact and every rounding has one answer

    def scales(self, wanted: np.ndarray | float) -> np.ndarray:
        return np.asarray(2 ** np.rint(np.log2(wanted)) if self.is_dyadic else wanted, np.float32)

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[self.between(0, len(choices) - 1)]

    def order(self, ndim: int) -> tuple[int, ...]:
        return tuple(self.rng.permutation(ndim).tolist())

    def batch(self) -> int:
        return 0 if self.chance(0.03) else self.pick((1, 1, 1, 2, 3))

    def shape(self, least_axes: int = 0, may_be_empty: bool = True) -> Shape:
        """Mostly small. Now and then it is empty, has many axes, or is large enough to be cut into blocks."""
        if self.chance(0.08):
            return tuple(self.between(1, 3) for _ in range(self.between(6, 8)))
        sizes = [self.pick((1, 2, 3, 4, 5)) for _ in range(max(least_axes, self.pick((0, 1, 2, 2, 3, 3, 4, 4, 4, 5))))]
        if sizes:
            sizes[-1] = self.pick(EDGES)
            axis = self.between(0, len(sizes) - 1)
            if may_be_empty and self.chance(0.05):
                sizes[axis] = 0
            elif self.chance(0.1):
                sizes[axis] *= self.pick((2_100, 9_000, 70_000)) // math.prod(sizes) + 1
            elif self.chance(0.3):
                sizes[axis] = self.pick(EDGES + BLOCK_EDGES)
        return tuple(sizes)

    def broadcastable(self, shape: Shape) -> Shape:
        """The shape itself, one entry for each channel, a scalar, or anything else that broadcasts to it."""
        holes = tuple(1 if self.chance() else size for size in shape)
        return self.pick((shape, shape, shape[-1:], (), holes, holes[self.between(0, len(shape)) :]))

    def numbers(self, shape: Shape, dtype: np.dtype | None = None, spread: float = 1) -> np.ndarray:
        """Normal floats, coin flips, or integers over their whole range and at times only at its two ends."""
        dtype = self.dtype if dtype is None else dtype
        if is_float(dtype):
            return np.asarray(self.rng.standard_normal(shape) * spread).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        limits = np.iinfo(dtype)
        if self.chance(0.15):
            return np.asarray(self.rng.choice(np.array([limits.min, limits.max], dtype), shape))
        return np.asarray(self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def sprinkle(self, array: np.ndarray, specials: Sequence[float], share: float = 0.1) -> np.ndarray:
        """A float array with some elements replaced. Any other stays as it is."""
        if not is_float(array.dtype):
            return array
        replacements = np.asarray(self.rng.choice(specials, array.shape)).astype(array.dtype)
        return np.where(self.rng.random(array.shape) < share, replacements, array)

    def with_ties_and_nan(self, shape: Shape) -> np.ndarray:
        """For ops that select: at times all below zero, which padding must not beat, or with ties or NaN."""
        x = self.numbers(shape)
        if not is_float(self.dtype):
            return x
        x = np.asarray(self.pick((x, x, -np.abs(x), np.rint(x))))
        return self.sprinkle(x, (math.nan, math.inf, -math.inf, -math.inf), self.pick((0, 0, 0.01, 0.2)))

    def value(self, array: np.ndarray, constant: float = 0) -> Value:
        """`constant` is the chance that the kernel knows the data when it prepares."""
        if self.chance(constant):
            return Value.of(array)
        value = Value(array.shape, array.dtype)
        self.feeds[value] = array
        return value

    def case(self, op: Op, inputs: Sequence[Value | None], accuracy: Accuracy, stages: Sequence[Stage] = ()) -> Case:
        while inputs[-1] is None:
            inputs = inputs[:-1]
        outputs = tuple(Value(kind.shape, kind.dtype) for kind in op.output_types(inputs))
        node = Node(op, tuple(inputs), outputs, "", tuple(stages))
        return Case(node, {value: self.feeds[value] for value in node.reads() if value.constant is None}, accuracy)


Generator = Callable[[Draw, Any], Case]  # its second argument is the op's class
GENERATORS: dict[type[Op], Generator] = {}


def generator(function: Generator) -> Generator:
    """Registers `function(draw, kind: type[A | B])` as what makes the cases of A, B and their subclasses."""
    (named,) = get_args(function.__annotations__["kind"])
    GENERATORS.update(dict.fromkeys(get_args(named) or [named], function))
    return function
