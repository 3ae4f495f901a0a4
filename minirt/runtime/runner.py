"""Runs a program, making and keeping a plan for each set of input shapes."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from minirt.compiler.pins import Pins
from minirt.compiler.planner import Inputs, Planner
from minirt.compiler.sections import Section, split_into_sections
from minirt.compiler.settings import Settings
from minirt.core.device import Array, on_cpu
from minirt.core.free_sizes import bound
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import Executable
from minirt.dispatch.plan import Plan, distinct_bytes
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import Program
from minirt.runtime.cache import RecentlyUsed
from minirt.runtime.collector import collector_paused

STEP_BYTES = 1000  # about what a linked step holds
NODE_BYTES = 4000  # and a node of a plan that is kept
Arrays = dict[str, Array]


class Linked(Record):
    executable: Executable
    plan: Plan | None = None  # kept only if it cannot be had again by binding
    nbytes: int = 0


class Runner:
    """A program with one choice of outputs."""

    def __init__(
        self, program: Program, outputs: Sequence[str], settings: Settings, after_planning: Callable[[], None]
    ) -> None:
        # Inner tensors need only a part of the model, so a key that matches nothing there is no mistake.
        if settings.pins and list(outputs) == [spec.name for spec in program.outputs]:
            settings = replace(settings, pins=Pins(settings.pins.labels, settings.backend.kind, checks_keys=True))
        self.program, self.outputs, self.settings = program, outputs, settings
        self._after_planning = after_planning
        self.sections = split_into_sections(program, outputs)
        self._linked = RecentlyUsed[Linked](settings.limits.plan_cache_bytes, lambda linked: linked.nbytes)
        self._planners = {each: Planner(program, each, settings) for each in self.sections if not each.immediate}
        self._counted = weakref.WeakValueDictionary[int, np.ndarray]()  # the constants that some plan was charged for

    @property
    def is_one_plan(self) -> bool:
        """Whether the shapes of the inputs alone decide everything."""
        return len(self.sections) == 1 and not self.sections[0].deciding

    def run(self, feeds: Arrays) -> Arrays:
        """`feeds` are dense arrays."""
        values = dict(feeds)
        for section in self.sections:
            values |= self.run_section(section, section.inputs_from(values))
        return {name: values[name] for name in self.outputs}

    def walk(self, feeds: Arrays) -> Iterator[tuple[Section, Arrays]]:
        """Each section with its inputs. The last one, which is usually the only one, is not run."""
        values = dict(feeds)
        for section in self.sections:
            inputs = section.inputs_from(values)
            yield section, inputs
            if section is not self.sections[-1]:
                values |= self.run_section(section, inputs)

    def run_section(self, section: Section, inputs: Arrays) -> Arrays:
        if not section.immediate:
            return cast(Arrays, self.executable(section, inputs).run(inputs))
        builder = Builder(fold_weights=True, limits=self.settings.limits)
        values = {name: Value.of(on_cpu(array)) for name, array in inputs.items()}
        self.program.expand(builder, section.instructions, values)
        return {name: np.array(builder.data(self.program.look_up(name, values)), order="C") for name in section.outputs}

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
        if self.settings.pins and section is next(reversed(self._planners)):
            self.settings.pins.check_used()
        return found
