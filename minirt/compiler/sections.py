"""Cuts a program wherever a shape depends on data that only a run can produce.

Nearly every CNN is one section. A Reshape to a computed shape starts a new one, whose plan is then specialised to
that shape's contents. An op such as NonZero, whose output size depends on its input, is a section of its own, and so
is a branch or a loop at which a plan has stopped.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from minirt.core.device import Array, on_cpu
from minirt.core.errors import InputError
from minirt.core.immutable import Record
from minirt.graph.program import Instruction, Program


class Section(Record, eq=False):
    """As many instructions as one plan may cover, or one that is run with no plan."""

    start: int
    instructions: tuple[Instruction, ...]
    inputs: tuple[str, ...]  # from the caller or from earlier sections
    deciding: frozenset[str]  # the inputs whose contents a plan is specialised to
    immediate: bool

    @property
    def end(self) -> int:
        return self.start + len(self.instructions)

    def inputs_from(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return {name: on_cpu(values[name]) if name in self.deciding else values[name] for name in self.inputs}


class Sections:
    """Of the instructions that some outputs need. A section follows from where it starts, never from an earlier run."""

    def __init__(self, program: Program, outputs: Sequence[str]) -> None:
        self.program = program
        self.instructions = needed_instructions(program, outputs)
        self.outputs = outputs
        self.halves: dict[str, np.dtype] = {}  # the types of the 16-bit floats that a plan hands on as float32
        self._found: dict[tuple[int, bool], Section] = {}
        computed = {name for each in self.instructions for name in each.outputs}
        self._handed_back = [name for name in dict.fromkeys(outputs) if name not in computed]
        self._last_use = {name: index for index, each in enumerate(self.instructions) for name in each.inputs if name}
        self._last_use |= dict.fromkeys(outputs, len(self.instructions))

    def starting_at(self, start: int, immediate: bool = False) -> Section:
        key = start, immediate
        return self._found.get(key) or self._found.setdefault(key, self._scan(start, immediate))

    def _scan(self, start: int, immediate: bool) -> Section:
        inputs = dict.fromkeys(spec.name for spec in self.program.inputs if start == 0 and not immediate)
        deciding: set[str] = set()
        computed: set[str] = set()
        known: set[str] = set()  # what the section can work out before it runs
        end = start
        for instruction in self.instructions[start : start + 1 if immediate else None]:
            variables = [name for name in instruction.inputs if name and name not in self.program.constants]
            wanted = {instruction.inputs[position] for position in instruction.needs_data}.intersection(variables)
            if not immediate and (instruction.data_dependent or (wanted & computed) - known):
                break
            inputs |= dict.fromkeys(name for name in variables if name not in computed)
            deciding |= wanted - computed
            known |= wanted
            if instruction.reads_only_shapes or known.issuperset(variables):
                known.update(instruction.outputs)
            computed.update(instruction.outputs)
            end += 1
        if end == len(self.instructions):
            inputs |= dict.fromkeys(name for name in self._handed_back if name not in self.program.constants)
        return Section(start, self.instructions[start:end], tuple(inputs), frozenset(deciding), immediate)

    def outputs_of(self, start: int, stop: int) -> list[str]:
        """What the instructions in that range leave for later ones, and for the caller."""
        computed = (name for each in self.instructions[start:stop] for name in each.outputs)
        results = [name for name in computed if self._last_use.get(name, -1) >= stop]
        return results + self._handed_back if stop == len(self.instructions) else results


def needed_instructions(program: Program, outputs: Sequence[str]) -> tuple[Instruction, ...]:
    defined = {*program.constants, *(spec.name for spec in program.inputs)}
    defined.update(name for instruction in program.instructions for name in instruction.outputs if name)
    for name in outputs:
        if name not in defined:
            known = ", ".join(repr(spec.name) for spec in program.outputs)
            raise InputError(f"the model has no tensor named {name!r}; its outputs are {known}")
    needed = set(outputs)
    kept = []
    for instruction in reversed(program.instructions):
        if needed.intersection(instruction.outputs):
            needed.update(filter(None, instruction.inputs))
            kept.append(instruction)
    return tuple(reversed(kept))
