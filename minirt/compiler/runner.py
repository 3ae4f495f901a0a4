"""Runs a program, making and keeping a plan for each set of input shapes."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from minirt.compiler.bodies import ArrayMachine
from minirt.compiler.driver import Settings
from minirt.compiler.pins import Pins
from minirt.compiler.planner import Inputs, Planner, Section, Sections, checks_replays
from minirt.core.dtypes import Array, on_cpu
from minirt.core.errors import MinirtError, with_context
from minirt.core.free_sizes import bound
from minirt.core.immutable import Record, replace
from minirt.core.threads import RecentlyUsed, collector_paused
from minirt.dispatch.backend import Executable, Plan, distinct_bytes
from minirt.graph.control import Branch, Loop
from minirt.graph.program import Program

STEP_BYTES = 1000  # about what a linked step holds
BODIES_KEPT = 4  # for each instruction: a loop's first iteration may see other constants than the rest
Arrays = dict[str, Array]


class Cached(Record):
    executable: Executable
    stop: int  # the first instruction that it leaves for later
    nbytes: int


class CheckedReplay(Record):
    """MINIRT_CHECK_REPLAYS=1: each plan that was bound to its sizes runs beside one that was compiled for them."""

    replayed: Executable
    fresh: Executable

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["replayed"], name)

    def run(self, feeds: dict[str, Array], seconds: np.ndarray | None = None) -> dict[str, Array] | None:
        results = self.replayed.run(feeds, seconds)
        for name, expected in ((results and self.fresh.run(feeds)) or {}).items():
            if results and bits_of(results[name]) != bits_of(expected):
                shapes = {name: x.shape for name, x in feeds.items()}
                raise AssertionError(f"a replay and a fresh compile give other bits for {name!r}, with inputs {shapes}")
        return results


def bits_of(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, on_cpu(array).tobytes()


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
        self.program = program
        self.outputs = outputs
        self.settings = settings
        self._after_planning = after_planning
        self._sections = Sections(program, outputs)
        self._cache = RecentlyUsed[Cached](settings.limits.plan_cache_bytes, lambda cached: cached.nbytes)
        self.planners: dict[Section, Planner] = {}
        self._counted = weakref.WeakValueDictionary[int, np.ndarray]()  # the constants that some plan was charged for
        self._bodies = RecentlyUsed[Runner](BODIES_KEPT * len(program.instructions))

    def _first(self, types: Inputs) -> Cached | None:
        """The first plan, if the shapes alone decide it."""
        first = self._sections.starting_at(0)
        return None if first.deciding else self._cached(first, {name: types[name] for name in first.inputs})

    def whole_executable(self, types: Inputs) -> Executable | None:
        first = self._first(types)
        return first.executable if first and first.stop == len(self._sections.instructions) else None

    def shortcut(self, types: Inputs) -> Callable[[Arrays], Arrays | None] | None:
        """A `run` for inputs of just these types, which checks them in compiled code and gives None for any other."""
        if whole := self.whole_executable(types):
            return whole.run
        first = self._first(types)
        return functools.partial(self._run_on, first) if first else None

    def _run_on(self, first: Cached, feeds: Arrays) -> Arrays | None:
        results = first.executable.run(feeds)
        following = self._following(self._sections.starting_at(0), first.stop)
        return None if results is None else self.run(feeds | results, following)

    def run(self, feeds: Arrays, start: Section | None = None) -> Arrays:
        """`feeds` are dense arrays."""
        values = dict(feeds)
        for section, inputs, cached in self._route(values, start):
            values |= cast(Arrays, cached.executable.run(inputs)) if cached else self.run_section(section, inputs)
        return {name: values[name] for name in self.outputs}

    def walk(self, feeds: Arrays) -> list[tuple["Runner", Section, Arrays]]:
        """Each section with its inputs, a branch's in its place. The last one, often the only one, is not run."""
        values = dict(feeds)
        visited: list[tuple[Runner, Section, Arrays]] = []
        for section, inputs, cached in self._route(values):
            if section.immediate and isinstance(branch := section.instructions[0].control, Branch):
                machine, (condition, *arguments) = self._machine(section, inputs)
                runner, own_feeds = machine.runner_and_feeds(branch.chosen(machine, condition), arguments)
                visited += runner.walk(own_feeds)
            else:
                visited.append((self, section, inputs))
            if (cached.stop if cached else section.end) < len(self._sections.instructions):
                values |= self.run_section(section, inputs)
        return visited

    def _route(self, values: Arrays, start: Section | None = None) -> Iterator[tuple[Section, Arrays, Cached | None]]:
        """The sections in turn, with their inputs and their plans. The caller adds each one's results to `values`."""
        sections = self._sections
        section = start or sections.starting_at(0)
        while True:
            inputs = section.inputs_from(values)
            cached = None if section.immediate else self._cached(section, inputs)
            stop = cached.stop if cached else section.end
            if stop > section.start or not sections.instructions:
                yield section, inputs, cached
            if stop == len(sections.instructions):
                return
            section = self._following(section, stop)

    def _following(self, section: Section, stop: int) -> Section:
        return self._sections.starting_at(stop, stop < section.end or self._sections.instructions[stop].data_dependent)

    def run_section(self, section: Section, inputs: Arrays) -> Arrays:
        if not section.immediate:
            return cast(Arrays, self._cached(section, inputs).executable.run(inputs))
        (instruction,) = section.instructions
        try:
            results = instruction.control.run(*self._machine(section, inputs))
        except MinirtError as error:
            raise with_context(error, str(instruction)) from error.__cause__
        arrays = inputs | dict(zip(instruction.outputs, results, strict=False))
        return {
            name: np.array(on_cpu(arrays[name]) if name in arrays else self.program.constants[name], order="C")
            for name in self._sections.outputs_of(section.start, section.end)
        }

    def _machine(self, section: Section, inputs: Arrays) -> tuple[ArrayMachine, list[Any]]:
        """And the arguments of the section's instruction."""
        names = section.instructions[0].inputs
        constants = self.program.constants
        halves = self._sections.halves
        arrays = {name: np.asarray(on_cpu(x), halves.get(name)) for name, x in inputs.items()}
        arguments = [arrays[name] if name in arrays else constants.get(name) for name in names]
        fixed = [constants[name] for name in names if name in constants]
        return ArrayMachine(self._body_runner, fixed, self.settings.limits), arguments

    def _body_runner(self, key: Hashable, make_body: Callable[[], Program]) -> "Runner":
        def make() -> Runner:
            body = make_body()
            return Runner(body, [spec.name for spec in body.outputs], self.settings, self._after_planning, is_body=True)

        return self._bodies.get(key, make)

    def plan(self, section: Section, inputs: Inputs) -> Plan:
        """For reports. A run keeps only the executable, so the plan is made again."""
        with self._cache.locks.own:
            return bound(self._make_plan(section, inputs)[0])

    def _cached(self, section: Section, inputs: Inputs) -> Cached:
        key: list[Hashable] = [section]
        for name, x in inputs.items():
            key += x.shape, x.dtype, cast(np.ndarray, x).tobytes() if name in section.deciding else None
        return self._cache.get(tuple(key), lambda: self._link(section, inputs))

    @collector_paused()
    def _link(self, section: Section, inputs: Inputs) -> Cached:
        plan, stop, is_bound = self._make_plan(section, inputs)
        # The first plan's constants are the model's weights, which no eviction would free.
        own = [data for data in plan.constants.values() if id(data) not in self._counted]
        nbytes = STEP_BYTES * len(plan.steps) + (distinct_bytes(own) if self._counted else 0)
        self._counted.update((id(data), data) for data in own)
        executable = self.settings.backend.link(plan)
        if is_bound and checks_replays():
            fresh = self.planners[section].fresh_plan(inputs, stop)
            executable = CheckedReplay(executable, self.settings.backend.link(fresh))
        self._after_planning()
        return Cached(executable, stop, nbytes)

    def _make_plan(self, section: Section, inputs: Inputs) -> tuple[Plan, int, bool]:
        if section not in self.planners:
            self.planners[section] = Planner(self._sections, section, self.settings)
        found = self.planners[section].plan(inputs)
        if self.settings.pins and all(each.data_dependent for each in self._sections.instructions[section.end :]):
            self.settings.pins.check_used()
        return found
