"""Runs a program, making and keeping a plan for each set of input shapes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from minirt.compiler.driver import make_plan
from minirt.compiler.pins import Pins
from minirt.compiler.sections import Section, split_into_sections
from minirt.compiler.settings import Settings
from minirt.core.device import Array, on_cpu
from minirt.core.dtypes import TensorType
from minirt.core.errors import InputError, MinirtError
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import Executable
from minirt.dispatch.plan import Plan
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Value
from minirt.graph.program import Program
from minirt.runtime.cache import RecentlyUsed

PLANS_KEPT = 16  # for each section: a plan is small, since the weights and the arena are shared

BATCH_OF_ONE = (
    "The model works with a batch of 1, so that size is probably baked into a Reshape: "
    "run one input at a time, or export the model with a free batch axis."
)

Arrays = dict[str, Array]
Inputs = Mapping[str, Array | TensorType]  # types will do for those that decide no shape


class Linked(Record):
    plan: Plan
    executable: Executable


class Runner:
    """A program with one choice of outputs."""

    def __init__(self, program: Program, outputs: Sequence[str], settings: Settings) -> None:
        # Inner tensors need only a part of the model, so a key that matches nothing there is no mistake.
        if settings.pins and list(outputs) == [spec.name for spec in program.outputs]:
            settings = replace(settings, pins=Pins(settings.pins.labels, settings.backend.kind, checks_keys=True))
        self.program, self.outputs, self.settings = program, outputs, settings
        self.sections = split_into_sections(program, outputs)
        self._linked = {section: RecentlyUsed[Linked](PLANS_KEPT) for section in self.sections}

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
            return cast(Arrays, self.linked(section, inputs).executable.run(inputs))
        builder = Builder(fold_weights=True, limits=self.settings.limits)
        values = {name: Value.of(on_cpu(array)) for name, array in inputs.items()}
        self.program.expand(builder, section.instructions, values)
        return {name: np.array(builder.data(self.program.look_up(name, values)), order="C") for name in section.outputs}

    def linked(self, section: Section, inputs: Inputs) -> Linked:
        key = tuple(
            (x.shape, x.dtype, x.tobytes() if isinstance(x, np.ndarray) and name in section.deciding else None)
            for name, x in inputs.items()
        )
        return self._linked[section].get(key, lambda: self._link(section, inputs))

    def _link(self, section: Section, inputs: Inputs) -> Linked:
        plan = self.make_plan(section, inputs).without_unpacked_weights()
        return Linked(plan, self.settings.backend.link(plan))

    def make_plan(self, section: Section, inputs: Inputs) -> Plan:
        try:
            graph = self._expanded(section, inputs)
        except InputError as error:
            if self._takes_only_one_image(section, inputs):
                raise InputError(f"{error}. {BATCH_OF_ONE}") from error.__cause__
            raise
        plan = make_plan(graph, self.settings)
        if self.settings.pins and section is next(other for other in reversed(self.sections) if not other.immediate):
            self.settings.pins.check_used()
        return plan

    def _expanded(self, section: Section, inputs: Inputs) -> Graph:
        ports = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
        values = ports | {name: Value.of(np.array(inputs[name])) for name in section.deciding}
        builder = Builder(limits=self.settings.limits)
        self.program.expand(builder, section.instructions, values)
        return builder.finish(ports, {name: self.program.look_up(name, values) for name in section.outputs})

    def _takes_only_one_image(self, section: Section, inputs: Inputs) -> bool:
        """Whether inputs that were refused would do, were they a batch of 1."""
        batched = {spec.name for spec in self.program.inputs if spec.shape and spec.shape[0] is None}
        batches = {name: x for name, x in inputs.items() if name in batched - section.deciding and x.shape[0] > 1}
        singles = {name: TensorType((1, *x.shape[1:]), x.dtype) for name, x in batches.items()}
        if len({x.shape[0] for x in batches.values()}) != 1:
            return False
        try:
            self._expanded(section, {**inputs, **singles})
        except MinirtError:
            return False
        return True
