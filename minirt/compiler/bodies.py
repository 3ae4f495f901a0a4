"""The machine of graph/control.py for a run: its tensors are arrays, and each body has a runner of its own."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import TensorType
from minirt.core.immutable import replace
from minirt.core.limits import MOST_AXES, Budget, Limits
from minirt.graph.builder import Builder
from minirt.graph.control import Inliner, Loop, single
from minirt.graph.ir import Value
from minirt.graph.program import Program

# Gives the runner of a body, given what tells it from any other and a function that makes the body.
RunnerOf = Callable[[Hashable, Callable[[], Program]], Any]
FIRST_STACK_BYTES = 1 << 16  # a loop may end at any turn, so its stacks start small and double
ARRAY_BYTES = 120  # about what NumPy needs besides the elements


def without_constants(body: Program, arguments: Sequence[np.ndarray], are_constant: Sequence[bool]) -> Program:
    """Weights that come from outside become the body's own. What it only hands back is left to its caller."""
    described = list(zip(body.inputs, arguments, are_constant, strict=True))
    constants = {spec.name: array for spec, array, is_constant in described if is_constant}
    inputs = tuple(spec for spec in body.inputs if spec.name not in constants)
    given = {spec.name for spec in body.inputs}
    outputs = tuple({spec.name: spec for spec in body.outputs if spec.name not in given}.values())
    return replace(body, inputs=inputs, outputs=outputs, constants={**body.constants, **constants})


class ArrayMachine:
    """For one run of one instruction. `constants` are those of its inputs that never change."""

    def __init__(self, runner_of: RunnerOf, constants: Sequence[np.ndarray], limits: Limits) -> None:
        self._runner_of = runner_of
        self._constants = {*map(id, constants)}
        self._memory = Budget(limits, "memory_bytes")

    def runner_and_feeds(self, body: Program, arguments: Sequence[np.ndarray]) -> tuple[Any, dict[str, np.ndarray]]:
        marks = [id(array) if id(array) in self._constants else 0 for array in arguments]
        runner = self._runner_of((id(body), *marks), lambda: without_constants(body, arguments, [*map(bool, marks)]))
        described = zip(body.inputs, arguments, marks, strict=True)
        return runner, {spec.name: array for spec, array, mark in described if not mark}

    def call(self, body: Program, arguments: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        runner, feeds = self.runner_and_feeds(body, arguments)
        values = feeds | runner.run(feeds)
        constants = runner.program.constants
        return [values[spec.name] if spec.name in values else constants[spec.name] for spec in body.outputs]

    def constant(self, array: np.ndarray) -> np.ndarray:
        return array

    def is_true(self, condition: np.ndarray) -> bool:
        return bool(self.count(condition))

    def count(self, scalar: np.ndarray) -> int:
        return int((scalar if scalar.size == 1 and scalar.dtype.kind in "biu" else single(scalar)).item())

    def all_turns(self, loop: Loop, arguments: Sequence[np.ndarray], most: float) -> list[np.ndarray] | None:
        """In the native executor, if one plan serves every turn."""
        changing = loop.changing()
        state = [np.array(x, order="C") if place in changing else x for place, x in enumerate(arguments)]
        runner, feeds = self.runner_and_feeds(loop.body, state)
        executable = runner.whole_executable(feeds)
        if not hasattr(executable, "repeat"):
            return None
        results = executable.empty_outputs()
        stacked = [spec.name for spec in loop.body.outputs[1 + loop.carried :]]
        if not results.keys() >= {*changing.values(), *stacked}:
            return None
        copies = [(results[name], state[place]) for place, name in changing.items()]
        if any((y.size, y.dtype) != (x.size, x.dtype) or (y.shape != x.shape and x is not state[1]) for y, x in copies):
            return None
        counter, condition = state[:2]
        parts: list[list[np.ndarray]] = []
        turn_bytes = sum(results[name].nbytes for name in stacked)
        while condition and (done := counter.item()) < most:
            count = int(min(most - done, max(done, 1 + FIRST_STACK_BYTES // (turn_bytes + 1))))
            self._memory.spend(2 * count * turn_bytes, "what the loop has stacked")
            stacks = [np.empty((count, *results[name].shape), results[name].dtype) for name in stacked]
            to_stacks = [(results[name], stack) for name, stack in zip(stacked, stacks, strict=True)]
            executable.repeat(feeds | results, copies + to_stacks, counter, condition, count)
            parts.append([stack[: counter.item() - done] for stack in stacks])
        return [*state[2 : 2 + loop.carried], *map(np.concatenate, zip(*parts, strict=True))]

    def keep(self, tensor: np.ndarray) -> np.ndarray:
        self._memory.spend(2 * tensor.nbytes + ARRAY_BYTES, "what the loop has stacked")
        return tensor

    def stack(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(tensors)

    def result_types(self, body: Program, arguments: Sequence[np.ndarray]) -> Sequence[TensorType]:
        """Only a few numbers can be sizes, so larger arrays are not computed with."""
        values = [Value(x.shape, x.dtype, x if x.size <= MOST_AXES else None) for x in arguments]
        return Inliner(Builder(limits=self._memory.limits)).result_types(body, values)
