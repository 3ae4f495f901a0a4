"""Graphs of ops on values whose shapes are all known."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic

import numpy as np

from minirt.core.dtypes import Quantization, TensorType, is_float
from minirt.core.immutable import Record, replace
from minirt.opdefs.base import Op

if TYPE_CHECKING:  # a bare `Node` is a `Node[Op]`, which Python can say only from 3.13 on
    from typing_extensions import TypeVar

    Kind = TypeVar("Kind", bound=Op, covariant=True, default=Op)
else:
    from typing import TypeVar

    Kind = TypeVar("Kind")


class Value(TensorType, eq=False):
    """A tensor in a graph. Two values are equal only if they are the same object."""

    constant: np.ndarray | None = None
    steps: np.ndarray | None = None  # if the constant was made of bytes: what 1 stood for, in each element

    @classmethod
    def of(cls, array: np.ndarray) -> "Value":
        return cls(array.shape, array.dtype, array)


class Stage(Record):
    """An elementwise op that a kernel applies to its result before that leaves the cache."""

    op: Op
    operand: Value | None = None
    operand_first: bool = False
    quantized: "Node | None" = None  # if it comes after the result's rounding: the node that it was, which rounds again

    def evaluate(self, y: np.ndarray, operand: np.ndarray | None) -> np.ndarray:
        arguments = [y] if operand is None else [y, operand if self.quantized else operand.astype(y.dtype)]
        return (self.quantized or self.op).evaluate(arguments[::-1] if self.operand_first else arguments)[0]


class Scales(Record):
    """What the integer inputs and the integer output of a quantized node stand for."""

    inputs: tuple[Quantization | None, ...]
    output: Quantization | None  # None for a float result
    shifted: bool = False  # the last input is a further zero point of the first, which is known only at run time

    def reals(self, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
        """The inputs as float64. One with no scale is a float already, such as a bias, or holds indices."""

        def real(x: np.ndarray, scale: Quantization | None) -> np.ndarray:
            return scale.dequantize(x) if scale else x.astype(np.float64) if is_float(x.dtype) else x

        if self.shifted:
            inputs = [np.subtract(inputs[0], inputs[-1], dtype=np.int64), *inputs[1:-1]]  # type: ignore[arg-type]
        return [None if x is None else real(x, scale) for x, scale in zip(inputs, self.inputs, strict=True)]


class Node(Record, Generic[Kind], eq=False):
    """An op on values. With `scales` it means: dequantize, apply the op and the epilogue exactly, quantize."""

    op: Kind
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    name: str
    epilogue: tuple[Stage, ...] = ()
    scales: Scales | None = None
    absorbed: tuple[str, ...] = ()  # the ops that passes merged into this one, for reports
    pin: str | None = None  # the label of the kernel that the user asked for
    may_round: bool = False  # a kernel may round its operands, as under precision="fast"
    cores: int | None = None  # of a device whose kernels cut their work to fit, as a GPU's multiprocessors

    @property
    def x(self) -> Value:
        return self.inputs[0]  # type: ignore[return-value]

    @property
    def y(self) -> Value:
        return self.outputs[0]

    @property
    def weights(self) -> np.ndarray:
        """The second input, for a kernel that takes only a constant one."""
        w = self.input(1).constant
        assert w is not None
        return w

    @property
    def fused(self) -> tuple[str, ...]:
        """The names of the ops that it stands for, beside its own."""
        return (*self.absorbed, *(stage.op.name for stage in self.epilogue))

    def input(self, index: int) -> Value:
        value = self.inputs[index]
        assert value is not None
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def reads(self) -> list[Value]:
        """The inputs, and the operands of the epilogue."""
        values = [*filter(None, self.inputs)]
        return values + [stage.operand for stage in self.epilogue if stage.operand] if self.epilogue else values

    def evaluate(self, inputs: Sequence[np.ndarray | None], operands: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        """What the node means, by the references. `operands` has an array for each stage that takes one."""
        y, *others = self.op.evaluate(self.scales.reals(inputs) if self.scales else inputs)
        pending = iter(operands)
        for stage in (stage for stage in self.epilogue if not stage.quantized):
            y = stage.evaluate(y, next(pending) if stage.operand else None)
        if self.scales:
            y = self.scales.output.quantize(y, self.y.dtype) if self.scales.output else y.astype(self.y.dtype)
        for stage in (stage for stage in self.epilogue if stage.quantized):
            y = stage.evaluate(y, next(pending) if stage.operand else None)
        return [y, *others]

    def __str__(self) -> str:
        return f"{self.op.name} node {self.name!r}" if self.name else self.op.name


class Graph(Record, eq=False):
    """Nodes in an order in which they can run."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]
    nodes: Sequence[Node]

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once for each use. None stands for the caller, who reads the outputs."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.reads():
                readers[value].append(node)
        for value in self.outputs.values():
            readers[value].append(None)
        return readers

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        """This graph with other nodes, less those that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for node in reversed(nodes):
            if needed.intersection(node.outputs):
                needed.update(node.reads())
                kept.append(node)
        return replace(self, nodes=kept[::-1])
