"""Runs a program, making and keeping a plan for each set of input shapes."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from minirt.compiler.batches import plan_in_turns
from minirt.compiler.pins import Pins
from minirt.compiler.sections import Section, split_into_sections
from minirt.core.device import CPU, Array, on_cpu
from minirt.core.dtypes import TensorType
from minirt.core.errors import InputError, MinirtError
from minirt.dispatch.registry import REFERENCE
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.layout import cancel_transposes
from minirt.graph.program import Program
from minirt.runtime.cache import RecentlyUsed
from minirt.runtime.optimize import optimize
from minirt.runtime.plan import Plan, PlannedNode, Resources, make_plan
from minirt.runtime.precision import HALF, in_half_precision

PLANS_KEPT = 16  # for each section: a plan is small, since the weights and the arena are shared

BATCH_OF_ONE = (
    "The model works with a batch of 1, so that size is probably baked into a Reshape: "
    "run one input at a time, or export the model with a free batch axis."
)

Arrays = dict[str, Array]
Timings = list[tuple[PlannedNode, np.ndarray]]  # each node with the seconds of its steps


def optimized(graph: Graph, pins: Pins, resources: Resources, seen: list[Node]) -> Graph:
    """After all the passes. `seen` gets the nodes that pins can name."""
    graph = cancel_transposes(graph)
    seen += graph.nodes
    graph = optimize(pins.apply(graph), resources.backend, resources.limits)
    return in_half_precision(graph, resources.backend) if resources.precision == HALF else graph


def plan_graph(graph: Graph, pins: Pins, resources: Resources, seen: list[Node]) -> Plan:
    """The one way from a graph to a plan, for models and eager ops alike."""

    def plan(part: Graph) -> Plan:
        if not resources.autotune:
            return make_plan(part, resources)
        from minirt.compiler.autotune import tuned_kernels

        return make_plan(part, resources, tuned_kernels(part, resources))

    graph = optimized(graph, pins, resources, seen)
    # Whole, even if the batch is run in turns.
    resources.limits.check("memory_bytes", sum(y.nbytes for y in graph.outputs.values()), "the plan needs")
    return plan_in_turns(graph, resources.device, plan)


def inputs_of(section: Section, values: Arrays) -> Arrays:
    return {name: on_cpu(values[name]) if name in section.deciding else values[name] for name in section.inputs}


class Runner:
    """A program with one choice of outputs."""

    def __init__(self, program: Program, outputs: Sequence[str], pins: Pins, resources: Resources) -> None:
        self.program, self.outputs, self.pins, self.resources = program, outputs, pins, resources
        self.sections = split_into_sections(program, outputs)
        self._plans = {section: RecentlyUsed[Plan](PLANS_KEPT) for section in self.sections}
        # Inner tensors need only a part of the model, so a key that matches nothing there is no mistake.
        self._pins_unchecked = bool(pins) and list(outputs) == [spec.name for spec in program.outputs]
        self._seen: list[Node] = []

    @property
    def is_one_plan(self) -> bool:
        """Whether the shapes of the inputs alone decide everything."""
        return len(self.sections) == 1 and not self.sections[0].deciding

    def plan(self, section: Section, inputs: Mapping[str, Array | TensorType]) -> Plan:
        key = tuple(
            (x.shape, x.dtype, x.tobytes() if isinstance(x, np.ndarray) and name in section.deciding else None)
            for name, x in inputs.items()
        )
        return self._plans[section].get(key, lambda: self._make_plan(section, inputs))

    def graph(self, section: Section, inputs: Arrays) -> Graph:
        """The graph that `plan` is made from, node for node."""
        return optimized(self._expanded(section, inputs), self.pins, self.resources, [])

    def _expanded(self, section: Section, inputs: Mapping[str, Array | TensorType]) -> Graph:
        ports = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
        values = ports | {name: Value.of(np.array(inputs[name])) for name in section.deciding}
        builder = Builder(limits=self.resources.limits)
        self.program.expand(builder, section.instructions, values)
        return builder.finish(ports, {name: self.program.look_up(name, values) for name in section.outputs})

    def _make_plan(self, section: Section, inputs: Mapping[str, Array | TensorType]) -> Plan:
        try:
            graph = self._expanded(section, inputs)
        except InputError as error:
            if self._takes_only_one_image(section, inputs):
                raise InputError(f"{error}. {BATCH_OF_ONE}") from error.__cause__
            raise
        plan = plan_graph(graph, self.pins, self.resources, self._seen if self._pins_unchecked else [])
        if section is next(other for other in reversed(self.sections) if not other.immediate):
            self._check_pins()
        return plan

    def _takes_only_one_image(self, section: Section, inputs: Mapping[str, Array | TensorType]) -> bool:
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

    def _check_pins(self) -> None:
        if self._pins_unchecked:
            self.pins.check_used(self._seen)
            self._pins_unchecked, self._seen = False, []

    def run(self, feeds: Arrays, timings: Timings | None = None) -> Arrays:
        """`feeds` are dense arrays. `timings`, if given, is filled."""
        values = dict(feeds)
        for section in self.sections:
            values |= self.run_section(section, inputs_of(section, values), timings)
        return {name: values[name] for name in self.outputs}

    def walk(self, feeds: Arrays) -> Iterator[tuple[Section, Arrays]]:
        """Each section with its inputs. The last one, which is usually the only one, is not run."""
        values = dict(feeds)
        for section in self.sections:
            inputs = inputs_of(section, values)
            yield section, inputs
            if section is not self.sections[-1]:
                values |= self.run_section(section, inputs, None)

    def run_section(self, section: Section, inputs: Arrays, timings: Timings | None) -> Arrays:
        if section.immediate:
            return self._evaluate(section, inputs, timings)
        plan = self.plan(section, inputs)
        if timings is None:
            return cast(Arrays, plan.executable.run(inputs))
        results, seconds = plan.run_timed(inputs)
        timings += zip(plan.nodes, seconds, strict=True)
        return results

    def _evaluate(self, section: Section, inputs: Arrays, timings: Timings | None) -> Arrays:
        start = time.perf_counter()
        builder = Builder(fold_weights=True, limits=self.resources.limits)
        values = {name: Value.of(on_cpu(array)) for name, array in inputs.items()}
        self.program.expand(builder, section.instructions, values)
        results: Arrays = {
            name: np.array(builder.data(self.program.look_up(name, values)), order="C") for name in section.outputs
        }
        if timings is not None:
            (instruction,) = section.instructions
            types = [tuple(TensorType(x.shape, x.dtype) for x in arrays.values()) for arrays in (inputs, results)]
            node = PlannedNode(
                instruction.name, instruction.kind, REFERENCE, (), types[0], types[1], 0, 1, CPU, 0, 0, {}
            )
            timings.append((node, np.array([time.perf_counter() - start])))
        return results
