"""What lies between a Model and its runner: the state that lasts from run to run, and outputs under other names."""

from collections.abc import Callable, Sequence
from typing import Any

from minirt._kernels import extension
from minirt.core.dtypes import Array, TensorType, on_cpu
from minirt.core.immutable import replace
from minirt.core.threads import Locks
from minirt.graph.control import untyped
from minirt.graph.program import Program, TensorSpec

Arrays = dict[str, Array]
Run = Callable[[Arrays], Any]


class State:
    """To a runner, and in `program`, a variable is one more input and one more output."""

    def __init__(self, program: Program, is_on_host: bool = True) -> None:
        self._variables = program.variables
        self._tensor_names = program.tensor_names
        self._updates = [(each.name, each.updated) for each in program.variables]
        self._is_on_host = is_on_host
        self._locks = Locks()
        self.reset()
        inputs = (TensorSpec(each.name, each.initial.shape, each.initial.dtype) for each in program.variables)
        outputs = self.tensors([spec.name for spec in program.outputs])
        self.program = replace(program, inputs=(*program.inputs, *inputs), outputs=untyped(outputs), variables=())

    def reset(self) -> None:
        with self._locks.own:
            self.values: Arrays = {each.name: each.initial for each in self._variables}

    def types(self) -> dict[str, TensorType]:
        return {name: TensorType(array.shape, array.dtype) for name, array in self.values.items()}

    def tensors(self, outputs: Sequence[str]) -> list[str]:
        """What a runner has to give for these outputs."""
        return [*(self._tensor_names.get(name, name) for name in outputs), *(each.updated for each in self._variables)]

    def around(self, run: Run, outputs: Sequence[str]) -> Run:
        """A runner's function as the model's. The state changes only once a run has succeeded."""
        sources = [(name, self._tensor_names.get(name, name)) for name in outputs]
        carry = extension("executor").run_with_state

        def in_turns(feeds: Arrays) -> Arrays | None:
            with self._locks.own:
                results = carry(run, feeds, self.values, self._updates, sources)
                if not self._is_on_host:
                    self.values = {name: on_cpu(x) for name, x in self.values.items()}
                return results

        if self._variables:
            return in_turns
        return (lambda feeds: carry(run, feeds, {}, [], sources)) if self._tensor_names else run
