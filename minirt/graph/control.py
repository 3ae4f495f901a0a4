"""Control flow: instructions that hold programs of their own.

Each kind says once what it does, in terms of a `Machine`. `Inliner` is the machine of planning: its tensors are graph
values, so a branch whose condition follows from constants and shapes simply becomes part of the graph, and a short
loop is unrolled. Where that cannot be done it raises `NeedsRun`, and runtime/bodies.py does the same with arrays.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from minirt.core.dtypes import BOOL, FLOAT32, INT64
from minirt.core.errors import NotKnownError
from minirt.core.free_sizes import Table, per_shape
from minirt.core.immutable import Record, replace
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.base import require
from minirt.opdefs.movement import Concat

MOST_NESTING = 24  # of bodies and functions within each other
MOST_INLINED = 4096  # instructions in one plan, beyond which a loop runs as a loop


class NeedsRun(Exception):
    """`control` depends on what only a run can tell, or is too long to unroll."""

    def __init__(self, control: "Control | None" = None) -> None:
        self.control = control


class Machine(Protocol):
    def call(self, body: Program, arguments: Sequence[Any]) -> Sequence[Any]: ...

    def constant(self, array: np.ndarray) -> Any: ...

    def is_true(self, condition: Any) -> bool: ...

    def count(self, scalar: Any) -> int:
        """For what decides the length of a loop."""

    def keep(self, tensor: Any) -> Any:
        """For a tensor that will be stacked."""

    def stack(self, tensors: Sequence[Any]) -> Any: ...


class Control(Record, eq=False):
    def run(self, machine: Machine, inputs: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError


class Branch(Control, eq=False):
    """The first input chooses a body, which gets the others."""

    then: Program
    otherwise: Program

    def chosen(self, machine: Machine, condition: Any) -> Program:
        return self.then if machine.is_true(condition) else self.otherwise

    def run(self, machine: Machine, inputs: Sequence[Any]) -> Sequence[Any]:
        return machine.call(self.chosen(machine, inputs[0]), inputs[1:])


class Loop(Control, eq=False):
    """The inputs are the most iterations and a condition, either of which may be absent, and then the body's.

    body: (iteration, condition, *carried, *invariant) -> (condition, *carried, *results that are stacked)
    """

    body: Program
    carried: int

    def run(self, machine: Machine, inputs: Sequence[Any]) -> Sequence[Any]:
        limit, condition, *rest = inputs
        most = float("inf") if limit is None else machine.count(limit)
        condition = machine.constant(np.ones((), BOOL)) if condition is None else condition
        carried, invariant, specs = rest[: self.carried], rest[self.carried :], self.body.outputs[1 + self.carried :]
        stacks: list[list[Any]] = [[] for _ in specs]
        iteration = 0
        while iteration < most and machine.count(condition):
            arguments = [machine.constant(np.array(iteration, INT64)), condition, *carried, *invariant]
            condition, *results = machine.call(self.body, arguments)
            carried = results[: self.carried]
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack.append(machine.keep(result))
            iteration += 1
        if not iteration:
            return [*carried, *(machine.constant(empty_stack(spec)) for spec in specs)]
        for stack, spec in zip(stacks, specs, strict=True):
            is_even = all((each.shape, each.dtype) == (stack[0].shape, stack[0].dtype) for each in stack)
            require(is_even, f"{spec.name!r} must have the same shape and type in each iteration")
        return [*carried, *map(machine.stack, stacks)]


class Evaluation(Control, eq=False):
    """A function of arrays whose results' shapes depend on their contents."""

    function: Callable[..., Sequence[np.ndarray]]

    def run(self, machine: Machine, inputs: Sequence[Any]) -> Sequence[Any]:
        return self.function(*inputs)


def empty_stack(spec: TensorSpec) -> np.ndarray:
    return np.zeros((0, *(size or 0 for size in spec.shape or ())), FLOAT32 if spec.dtype is None else spec.dtype)


def single(scalar: Any) -> Any:
    is_whole = scalar.size == 1 and scalar.dtype.kind in "biu"
    require(is_whole, f"a condition or a count must be one bool or integer, got {scalar.dtype}{list(scalar.shape)}")
    return scalar


@per_shape
def truth_of(array: np.ndarray) -> bool:
    return bool(array.item())


class Inliner:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.name = builder, builder.name

    def call(self, body: Program, arguments: Sequence[Value]) -> Sequence[Value]:
        self.builder.inlined += 1 + len(body.instructions)
        if self.builder.inlined > MOST_INLINED:
            raise NeedsRun
        values = {spec.name: value for spec, value in zip(body.inputs, arguments, strict=True)}
        body.expand(self.builder, body.instructions, values)
        self.builder.name = self.name
        return [body.look_up(spec.name, values) for spec in body.outputs]

    def constant(self, array: np.ndarray) -> Value:
        return self.builder.constant(array)

    def is_true(self, condition: Value) -> bool:
        return truth_of(self.builder.data(single(condition)))

    def count(self, scalar: Value) -> int:
        data = self.builder.data(single(scalar))
        if isinstance(data, Table):  # unrolling anew for each length would cost more than it saves
            raise NeedsRun
        return int(data.item())

    def keep(self, tensor: Value) -> Value:
        return tensor

    def stack(self, tensors: Sequence[Value]) -> Value:
        return self.builder.emit(Concat(0), *(self.builder.reshape(x, (1, *x.shape)) for x in tensors))


def inline(control: Control, builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value]:
    if isinstance(control, Evaluation):
        arrays = (value and builder.data(value) for value in inputs)
        return [*map(builder.constant, control.function(*arrays))]
    try:
        return control.run(Inliner(builder), inputs)
    except (NeedsRun, NotKnownError):
        raise NeedsRun(control) from None


def controlled(name: str, kind: str, inputs: Iterable[str], outputs: Iterable[str], control: Control) -> Instruction:
    bodies = [part for part in vars(control).values() if isinstance(part, Program)]
    needs_run = not bodies or any(each.data_dependent for body in bodies for each in body.instructions)
    expand = functools.partial(inline, control)
    return Instruction(name, kind, tuple(inputs), tuple(outputs), expand, data_dependent=needs_run, control=control)


def renaming(name: str, inputs: Iterable[str], outputs: Iterable[str]) -> list[Instruction]:
    pairs = zip(inputs, outputs, strict=False)
    return [Instruction(name, "Identity", (old,), (new,), same_values) for old, new in pairs if new]


def same_values(builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value]:
    return [value for value in inputs if value]


def untyped(names: Iterable[str]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name, None, None) for name in names)


def spliced(body: Program, prefix: str, inputs: Sequence[str]) -> Program:
    """A call of `body`, ready to stand in another program: it reads `inputs`, and its own names get a prefix."""
    given = {"": ""} | {spec.name: name for spec, name in zip(body.inputs, inputs, strict=False)}

    def outer(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(given.get(name, prefix + name) for name in names)

    instructions = (
        replace(each, name=prefix + each.name, inputs=outer(each.inputs), outputs=outer(each.outputs))
        for each in body.instructions
    )
    constants = {prefix + name: array for name, array in body.constants.items()}
    return Program((), untyped(outer(spec.name for spec in body.outputs)), constants, tuple(instructions))
