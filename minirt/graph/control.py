"""Control flow: instructions that hold programs of their own.

Each kind says once what it does, in terms of a `Machine`. `Inliner` is the machine of planning: its tensors are graph
values, so a branch whose condition follows from constants and shapes simply becomes part of the graph, and a short
loop is unrolled. Where that cannot be done the plan stops, and compiler/bodies.py does the same with arrays.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from minirt.core.dtypes import BOOL, FLOAT32, INT64, Shape, TensorType
from minirt.core.errors import MinirtError, NotKnownError
from minirt.core.free_sizes import Table, per_shape
from minirt.core.immutable import Record, replace
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.base import require
from minirt.opdefs.movement import Concat

MOST_NESTING = 24  # of bodies and functions within each other
MOST_INLINED = 4096  # instructions in one plan
MOST_UNROLLED = 64  # of a loop whose turns could all share one plan

Held = TypeVar("Held", bound=Value | np.ndarray)  # a machine's tensors


class Machine(Protocol[Held]):
    def call(self, body: Program, arguments: Sequence[Held]) -> Sequence[Held]: ...

    def constant(self, array: np.ndarray) -> Held: ...

    def is_true(self, condition: Held) -> bool: ...

    def count(self, scalar: Held) -> int:
        """For what decides the length of a loop."""

    def all_turns(self, loop: "Loop", arguments: Sequence[Held], most: float) -> Sequence[Held] | None:
        """The loop's results, given the arguments of its first turn, unless it has to go a turn at a time."""

    def keep(self, tensor: Held) -> Held:
        """For a tensor that will be stacked."""

    def stack(self, tensors: Sequence[Held]) -> Held: ...

    def result_types(self, body: Program, arguments: Sequence[Held]) -> Sequence[TensorType]:
        """Of a call that is not made. Raises a MinirtError if they cannot be told."""


class Control(Record, eq=False):
    def run(self, machine: Machine[Held], inputs: Sequence[Any]) -> Sequence[Held]:
        raise NotImplementedError


class Branch(Control, eq=False):
    """The first input chooses a body, which gets the others."""

    then: Program
    otherwise: Program

    def chosen(self, machine: Machine[Held], condition: Held) -> Program:
        return self.then if machine.is_true(condition) else self.otherwise

    def run(self, machine: Machine[Held], inputs: Sequence[Any]) -> Sequence[Held]:
        return machine.call(self.chosen(machine, inputs[0]), inputs[1:])


class Loop(Control, eq=False):
    """The inputs are the most iterations and a condition, either of which may be absent, and then the body's.

    body: (iteration, condition, *carried, *invariant) -> (condition, *carried, *results that are stacked)
    """

    body: Program
    carried: int
    counter_shape: Shape = ()  # a body may take these two as lists of one
    condition_shape: Shape = ()

    def run(self, machine: Machine[Held], inputs: Sequence[Any]) -> Sequence[Held]:
        limit, condition, *rest = inputs
        most = float("inf") if limit is None else machine.count(limit)
        carried = rest[: self.carried]
        invariant = rest[self.carried :]
        specs = self.body.outputs[1 + self.carried :]
        is_going = most > 0 and (condition is None or machine.count(condition))
        condition = machine.constant(np.ones(self.condition_shape, BOOL))
        arguments = [machine.constant(np.zeros(self.counter_shape, INT64)), condition, *rest]
        if not is_going:
            return [*carried, *map(machine.constant, self.empty_stacks(machine, arguments))]
        if (whole := machine.all_turns(self, arguments, most)) is not None:
            return whole
        stacks: list[list[Held]] = [[] for _ in specs]
        iteration = 0
        while is_going:
            counter = machine.constant(np.full(self.counter_shape, iteration, INT64))
            condition, *results = machine.call(self.body, [counter, condition, *carried, *invariant])
            carried = results[: self.carried]
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                stack.append(machine.keep(result))
            iteration += 1
            is_going = iteration < most and machine.count(condition)
        for stack, spec in zip(stacks, specs, strict=True):
            is_even = all((each.shape, each.dtype) == (stack[0].shape, stack[0].dtype) for each in stack)
            require(is_even, f"{spec.name!r} must have the same shape and type in each iteration")
        return [*carried, *map(machine.stack, stacks)]

    def changing(self) -> dict[int, str]:
        """By their place among the body's inputs, the results that take it in the next turn. The rest stay."""
        pairs = zip(self.body.inputs[1 : 2 + self.carried], self.body.outputs, strict=False)
        return {place: y.name for place, (x, y) in enumerate(pairs, 1) if x.name != y.name}

    def empty_stacks(self, machine: Machine[Held], arguments: Sequence[Held]) -> list[np.ndarray]:
        """With the types that a first iteration would give, or failing that with those that the body declares."""
        results: Sequence[TensorType | TensorSpec] = self.body.outputs
        if len(results) > 1 + self.carried:
            with contextlib.suppress(MinirtError):
                results = machine.result_types(self.body, arguments)
        return [empty_stack(y.shape or (), y.dtype or FLOAT32) for y in results[1 + self.carried :]]


class Evaluation(Control, eq=False):
    """A function of arrays whose results' shapes depend on their contents."""

    function: Callable[..., Sequence[np.ndarray]]

    def run(self, machine: Machine[Held], inputs: Sequence[Any]) -> Sequence[Any]:
        return self.function(*inputs)


@per_shape
def empty_stack(shape: Sequence[int | None], dtype: np.dtype) -> np.ndarray:
    return np.zeros((0, *(size or 0 for size in shape)), dtype)


def single(scalar: Held) -> Held:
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
        instructions = body.needed_for(spec.name for spec in body.outputs)
        self.builder.inlined += 1 + len(instructions)
        values = {spec.name: value for spec, value in zip(body.inputs, arguments, strict=True)}
        is_short = self.builder.inlined <= MOST_INLINED
        if not is_short or body.expand(self.builder, instructions, values) < len(instructions):
            raise NotKnownError("a body is too long to unroll, or depends on data")
        self.builder.name = self.name
        return [body.look_up(spec.name, values) for spec in body.outputs]

    def constant(self, array: np.ndarray) -> Value:
        return self.builder.constant(array)

    def is_true(self, condition: Value) -> bool:
        return truth_of(self.builder.data(single(condition)))

    def count(self, scalar: Value) -> int:
        data = self.builder.data(single(scalar))
        if isinstance(data, Table):  # unrolling anew for each length would cost more than it saves
            raise NotKnownError("the length of a loop is free")
        return int(data.item())

    def all_turns(self, loop: Loop, arguments: Sequence[Value], most: float) -> None:
        """Unrolling pays for a few turns, for constants, and where each turn would need a plan of its own."""
        if most * len(loop.body.instructions) <= MOST_UNROLLED or all(map(self.builder.is_known, arguments)):
            return
        changing = [0, *loop.changing()]
        typed = [Value(x.shape, x.dtype) if place in changing else x for place, x in enumerate(arguments)]
        try:
            results = Inliner(self.builder.scratch()).call(loop.body, typed)
        except MinirtError:
            return
        pairs = zip(typed[2 : 2 + loop.carried], results[1:], strict=False)
        if all((x.shape, x.dtype) == (y.shape, y.dtype) for x, y in pairs):
            raise NotKnownError("the loop runs as a loop")

    def keep(self, tensor: Value) -> Value:
        return tensor

    def stack(self, tensors: Sequence[Value]) -> Value:
        return self.builder.emit(Concat(0), *(self.builder.reshape(x, (1, *x.shape)) for x in tensors))

    def result_types(self, body: Program, arguments: Sequence[Value]) -> Sequence[TensorType]:
        """A first iteration may not exist, as over no rows. So its number is used only where a shape needs it."""
        counter, *others = arguments
        try:
            return self.call(body, [Value(counter.shape, counter.dtype), *others])
        except NotKnownError:
            return self.call(body, arguments)


def inline(control: Control, builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
    try:
        if isinstance(control, Evaluation):
            return [*map(builder.constant, control.function(*(x and builder.data(x) for x in inputs)))]
        return control.run(Inliner(builder), inputs)
    except NotKnownError:
        return None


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
