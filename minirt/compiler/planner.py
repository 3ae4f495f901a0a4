"""Cuts a program into sections and makes their plans. It decides which sizes are free, and keeps their traces.

Nearly every CNN is one section. A Reshape to a computed shape starts a new one, whose plan is then specialised to
that shape's contents. An op such as NonZero, whose output size depends on its input, is a section of its own, and so
is a branch or a loop at which a plan has stopped.
"""

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from minirt.compiler.driver import Settings, make_plan
from minirt.core.dtypes import FLOAT32, Array, TensorType, is_half, on_cpu
from minirt.core.errors import InputError, MinirtError
from minirt.core.free_sizes import Trace
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import Plan
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Value
from minirt.graph.program import Instruction, Program

SIGNATURES_KEPT = 16  # the inputs' ranks, dtypes and sizes of 0 and 1 make one, and each is compiled on its own

BATCH_OF_ONE = (
    "The model works with a batch of 1, so that size is probably baked into a Reshape: "
    "run one input at a time, or export the model with a free batch axis."
)

BAKED_IN = "The file declares {!r} as {}, and that size seems to be baked in: export the model with the new one."

Inputs = Mapping[str, Array | TensorType]  # types will do for those that decide no shape
Values = Mapping[str, Value]


def checks_replays() -> bool:
    return os.environ.get("MINIRT_CHECK_REPLAYS") == "1"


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
    return program.needed_for(outputs)


class Planner:
    """For one section, and one thread at a time."""

    def __init__(self, sections: Sections, section: Section, settings: Settings) -> None:
        self.program = sections.program
        self.sections = sections
        self.section = section
        self.settings = settings
        self._declared = {spec.name: spec.shape for spec in self.program.inputs}
        self._has_planned = checks_replays()
        self._traces: dict[Hashable, Trace] = {}  # by signature, the latest last

    def plan(self, inputs: Inputs) -> tuple[Plan, int, bool]:
        """And the instruction at which it stops, and whether its nodes have free sizes."""
        values = self._values(inputs)
        shapes = {name: self._signature(name, x) for name, x in values.items()}
        free: list[int | np.ndarray] = []
        for name, x in values.items():
            free += [size for size, kept in zip(x.shape, shapes[name], strict=True) if kept is None]
            free += [] if x.constant is None else [x.constant]

        if free and not self._has_planned:  # recording costs as much again, and many programs see one shape
            graph, stop = self._expanded_with_hint(values, values)
            self._has_planned = True
            return make_plan(graph, self.settings), stop, False

        # A trace is taken out while it is in use, since a signal handler or a forked child may plan meanwhile.
        signature = (*shapes.values(), *(x.dtype for x in values.values()))
        root = self._traces.pop(signature, None) or Trace()
        symbols = iter(root.inputs(free))
        stand_ins = {}
        for name, x in values.items():
            shape = tuple(next(symbols) if size is None else size for size in shapes[name])
            stand_ins[name] = Value(shape, x.dtype, None if x.constant is None else next(symbols))
        try:
            (graph, stop), trace = root.stage(self._expanded_with_hint, stand_ins, values)
            return make_plan(graph, self.settings, trace), stop, bool(free)
        finally:
            if free:
                self._traces[signature] = root
            if len(self._traces) > SIGNATURES_KEPT:
                del self._traces[next(iter(self._traces))]

    def departures(self) -> Counter[str]:
        """Why it has compiled again, and how often."""
        others = Counter({"a rank or a type changed, or a size became 0 or 1": len(self._traces) - 1})
        return sum((trace.departures for trace in self._traces.values()), +others)

    def fresh_plan(self, inputs: Inputs, stop: int) -> Plan:
        """Of the same instructions, from plain numbers."""
        section = replace(self.section, instructions=self.section.instructions[: stop - self.section.start])
        return make_plan(self._expanded(section, self._values(inputs))[0], self.settings)

    def _values(self, inputs: Inputs) -> Values:
        deciding = self.section.deciding
        return {name: Value(x.shape, x.dtype, np.array(x) if name in deciding else None) for name, x in inputs.items()}

    def _signature(self, name: str, x: Value) -> tuple[int | None, ...]:
        """None where a size is free: wherever the file does not fix it. But 0 and 1 send most code another way."""
        declared = x.shape if x.constant is not None else self._declared.get(name) or (None,) * x.ndim
        return tuple(
            None if given is None and size > 1 else size for size, given in zip(x.shape, declared, strict=True)
        )

    def _expanded(self, section: Section, inputs: Values) -> tuple[Graph, int]:
        ports = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
        builder = Builder(limits=self.settings.limits)
        halves = self.sections.halves
        values = ports | {name: inputs[name] for name in section.deciding}
        values |= {name: builder.cast(x, halves[name]) for name, x in values.items() if name in halves}
        stop = section.start + self.program.expand(builder, section.instructions, values)
        outputs = {name: self.program.look_up(name, values) for name in self.sections.outputs_of(section.start, stop)}
        self._require_batch(inputs, outputs)
        for name, y in outputs.items():
            if self.settings.backend.widens_halves and is_half(y.dtype) and name not in self.sections.outputs:
                halves[name] = y.dtype
                outputs[name] = builder.cast(y, FLOAT32)
        return builder.finish(ports, outputs), stop

    def _require_batch(self, inputs: Values, outputs: Values) -> None:
        """A Reshape to [1, -1] takes any batch without complaint, and runs its images together."""
        declared = self.program.file_shapes
        names = {tensor: name for name, tensor in self.program.tensor_names.items()}
        for name, x in inputs.items():
            if name in self._declared and (before := declared.get(name)) and x.ndim > 1 and before[0] is not None:
                for tensor, y in outputs.items() if x.shape[0] != before[0] else ():
                    own = declared.get(names.get(tensor, tensor)) or ()
                    if len(own) > 1 and own[:1] == y.shape[:1] == before[:1] and y.shape[1:] != own[1:]:
                        raise InputError(f"a batch of {x.shape[0]} gives {tensor!r} the shape {y.shape}")

    def _expanded_with_hint(self, stand_ins: Values, inputs: Values) -> tuple[Graph, int]:
        try:
            return self._expanded(self.section, stand_ins)
        except InputError as error:
            for name, x in inputs.items():
                if name in self._declared and (shape := self.program.file_shapes.get(name)) and x.shape != shape:
                    raise InputError(f"{error}. {BAKED_IN.format(name, shape)}") from error.__cause__
            if self._takes_only_one_image(inputs):
                raise InputError(f"{error}. {BATCH_OF_ONE}") from error.__cause__
            raise

    def _takes_only_one_image(self, inputs: Values) -> bool:
        """Whether inputs that were refused would do, were they a batch of 1."""
        batched = {name for name, shape in self._declared.items() if shape and shape[0] is None} - self.section.deciding
        batches = {name: x for name, x in inputs.items() if name in batched and x.shape[0] > 1}
        if len({x.shape[0] for x in batches.values()}) != 1:
            return False
        single = {name: Value((1, *x.shape[1:]), x.dtype) for name, x in batches.items()}
        try:
            self._expanded(self.section, {**inputs, **single})
        except MinirtError:
            return False
        return True
