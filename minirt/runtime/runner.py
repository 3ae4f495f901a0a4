"""Runs a program, making and keeping a plan for each set of input shapes."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from minirt.compiler.pins import Pins
from minirt.compiler.planner import Inputs, Planner
from minirt.compiler.sections import Section, split_into_sections
from minirt.compiler.settings import Settings
from minirt.core.device import Array, on_cpu
from minirt.core.errors import MinirtError, with_context
from minirt.core.free_sizes import bound
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import Executable
from minirt.dispatch.plan import Plan, distinct_bytes
from minirt.graph.builder import Builder
from minirt.graph.control import Branch, Loop, NeedsRun
from minirt.graph.ir import Value
from minirt.graph.program import Program
from minirt.runtime.bodies import Interpreter
from minirt.runtime.cache import RecentlyUsed
from minirt.runtime.collector import collector_paused

STEP_BYTES = 1000  # about what a linked step holds
NODE_BYTES = 4000  # and a node of a plan that is kept
BODIES_KEPT = 4  # for each instruction: a loop's first iteration may see other constants than the rest
Arrays = dict[str, Array]
Result = TypeVar("Result")


class Linked(Record):
    executable: Executable
    plan: Plan | None = None  # kept only if it cannot be had again by binding
    nbytes: int = 0


def has_bodies(program: Program) -> bool:
    return any(isinstance(each.control, Branch | Loop) for each in program.instructions)


class Runner:
    """A program with one choice of outputs."""

    def __init__(
        self,
        program: Program,
        outputs: Sequence[str],
        settings: Settings,
        after_planning: Callable[[], None],
        is_body: bool = False,
    ) -> None:
        # Inner tensors and branches need only a part of the model, so a key that matches nothing there is no mistake.
        is_whole = list(outputs) == [spec.name for spec in program.outputs] and not has_bodies(program)
        if settings.pins and is_whole and not is_body:
            settings = replace(settings, pins=Pins(settings.pins.labels, settings.backend.kind, checks_keys=True))
        self.outputs, self.settings, self._after_planning = outputs, settings, after_planning
        self._linked = RecentlyUsed[Linked](settings.limits.plan_cache_bytes, lambda linked: linked.nbytes)
        self._planners: dict[Section, Planner] = {}
        self._counted = weakref.WeakValueDictionary[int, np.ndarray]()  # the constants that some plan was charged for
        self._bodies = RecentlyUsed[Runner](BODIES_KEPT * len(program.instructions))
        self._cut(program)

    def _cut(self, program: Program) -> None:
        sections = split_into_sections(program, self.outputs)
        self._planners |= {each: Planner(program, each, self.settings) for each in sections if not each.immediate}
        self.program, self.sections = program, sections

    def _settled(self, work: Callable[..., Result], argument: Any) -> Result:
        """Control flow is first taken for something that planning can settle. If not, it gets a section of its own."""
        while True:
            try:
                return work(argument)
            except NeedsRun as need:
                with self._linked.lock:
                    instructions = [
                        replace(each, data_dependent=True) if each.control is need.control else each
                        for each in self.program.instructions
                    ]
                    self._cut(replace(self.program, instructions=tuple(instructions)))

    def shortcut(self, types: Inputs) -> Callable[[Arrays], Arrays | None] | None:
        """If the shapes alone decide everything, the entry point of their plan, which gives None for other inputs."""

        def find(types: Inputs) -> Any:
            first, *others = self.sections
            return None if others or first.deciding else self.executable(first, types).run

        return self._settled(find, types)

    def run(self, feeds: Arrays) -> Arrays:
        """`feeds` are dense arrays."""
        return self._settled(self._run, feeds)

    def _run(self, feeds: Arrays) -> Arrays:
        values = dict(feeds)
        for section in self.sections:
            if section.outputs or self.settings.pins:
                values |= self.run_section(section, section.inputs_from(values))
        return {name: values[name] for name in self.outputs}

    def walk(self, feeds: Arrays) -> list[tuple["Runner", Section, Arrays]]:
        """Each section with its inputs, a branch's in its place. The last one, often the only one, is not run."""
        return self._settled(self._walk, feeds)

    def _walk(self, feeds: Arrays) -> list[tuple["Runner", Section, Arrays]]:
        values, sections, visited = dict(feeds), self.sections, list[tuple[Runner, Section, Arrays]]()
        for section in sections:
            inputs = section.inputs_from(values)
            if section.immediate and isinstance(branch := section.instructions[0].control, Branch):
                machine, (condition, *arguments) = self._interpreter(section, inputs)
                runner, own_feeds = machine.runner_and_feeds(branch.chosen(machine, condition), arguments)
                visited += runner.walk(own_feeds)
            else:
                visited.append((self, section, inputs))
            if section is not sections[-1]:
                values |= self.run_section(section, inputs)
            elif not section.immediate:
                self.executable(section, inputs)
        return visited

    def run_section(self, section: Section, inputs: Arrays) -> Arrays:
        if not section.immediate:
            return cast(Arrays, self.executable(section, inputs).run(inputs))
        (instruction,) = section.instructions
        if instruction.control:
            try:
                results = instruction.control.run(*self._interpreter(section, inputs))
            except MinirtError as error:
                raise with_context(error, str(instruction)) from error.__cause__
            arrays = {**self.program.constants, **inputs} if section.outputs.keys() - instruction.outputs else {}
            arrays.update(zip(instruction.outputs, results, strict=False))
            return {name: np.array(on_cpu(arrays[name]), order="C") for name in section.outputs}
        builder = Builder(fold_weights=True, limits=self.settings.limits)
        values = {name: Value.of(on_cpu(array)) for name, array in inputs.items()}
        self.program.expand(builder, section.instructions, values)
        return {name: np.array(builder.data(self.program.look_up(name, values)), order="C") for name in section.outputs}

    def _interpreter(self, section: Section, inputs: Arrays) -> tuple[Interpreter, list[Any]]:
        """And the arguments of the section's instruction."""
        names, constants = section.instructions[0].inputs, self.program.constants
        arguments = [on_cpu(inputs[name]) if name in inputs else constants.get(name) for name in names]
        fixed = [constants[name] for name in names if name in constants]
        return Interpreter(self._body_runner, fixed, self.settings.limits), arguments

    def _body_runner(self, key: Any, make_body: Callable[[], Program]) -> "Runner":
        def make() -> Runner:
            body = make_body()
            return Runner(body, [spec.name for spec in body.outputs], self.settings, self._after_planning, is_body=True)

        return self._bodies.get(key, make)

    def executable(self, section: Section, inputs: Inputs) -> Executable:
        return self._cached(section, inputs).executable

    def plan(self, section: Section, inputs: Inputs, with_weights: bool = False) -> Plan:
        """The one that `executable` runs, for reports."""
        if not with_weights and (plan := self._cached(section, inputs).plan):
            return plan
        with self._linked.lock:
            return bound(self._make_plan(section, inputs)[0])

    def _cached(self, section: Section, inputs: Inputs) -> Linked:
        key: list[Any] = [section]
        for name, x in inputs.items():
            key += x.shape, x.dtype, cast(np.ndarray, x).tobytes() if name in section.deciding else None
        return self._linked.get(tuple(key), lambda: self._link(section, inputs))

    @collector_paused()
    def _link(self, section: Section, inputs: Inputs) -> Linked:
        plan, is_bound = self._make_plan(section, inputs)
        plan = plan if is_bound else plan.without_unpacked_weights()
        # The first plan's constants are the model's weights, which no eviction would free.
        own = [data for data in plan.constants.values() if id(data) not in self._counted]
        nbytes = STEP_BYTES * len(plan.steps) + (distinct_bytes(own) if self._counted else 0)
        self._counted.update((id(data), data) for data in own)
        executable = self.settings.backend.link(plan)
        self._after_planning()
        return (
            Linked(executable, None, nbytes)
            if is_bound
            else Linked(executable, plan, nbytes + NODE_BYTES * len(plan.nodes))
        )

    def _make_plan(self, section: Section, inputs: Inputs) -> tuple[Plan, bool]:
        found = self._planners[section].plan(inputs)
        if self.settings.pins and section is [each for each in self.sections if not each.immediate][-1]:
            self.settings.pins.check_used()
        return found
