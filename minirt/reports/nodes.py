"""Walks a model's sections for the reports, and says what all of them say about a node and about the run."""

import functools
import timeit
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from minirt.compiler.driver import Settings
from minirt.compiler.planner import Section
from minirt.compiler.runner import Arrays, Runner
from minirt.compiler.timing import run_timed
from minirt.core.dtypes import CPU, TensorType
from minirt.core.immutable import Record
from minirt.dispatch.backend import Plan, PlannedNode, distinct_bytes
from minirt.dispatch.registry import REFERENCE
from minirt.graph.ir import Value
from minirt.reports import Facts, Row

LONGEST_NAME = 60  # TFLite joins the names of all that it fused, which can fill several lines


class ReportedNode(Record):
    """A node of a plan, for the whole batch."""

    name: str
    op: str
    kernel: str
    device: str  # where it runs: a step in Python takes a GPU's node to the CPU, between a download and an upload
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    steps: int = 1
    fused: tuple[str, ...] = ()
    flops: int = 0
    executed_flops: int = 0  # fewer than `flops` for Winograd
    bytes_moved: int = 0
    weight_bytes: int = 0
    turns: int = 1
    pipeline: range | None = None  # the steps of the one that it is part of
    planned: PlannedNode | None = None

    def facts(self) -> Facts:
        labels = {"name": self.name, "op": self.op, "kernel": self.kernel, "device": self.device}
        types = {"inputs": type_facts(self.inputs), "outputs": type_facts(self.outputs)}
        return {**labels, "fused": list(self.fused), **types, "flops": int(self.flops)}

    def cells(self, device: str) -> Row:
        shown = self.inputs if len(self.inputs) <= 3 else self.inputs[:2]
        hidden = [f"and {len(self.inputs) - len(shown)} more"] if len(shown) < len(self.inputs) else []
        remark = " (no work)" if not self.steps else " (on the CPU, between copies)" if self.device != device else ""
        return {
            "node": shortened(self.name),
            "op": self.op,
            "kernel": self.kernel + remark,
            "fused": ", ".join(self.fused),
            "inputs": " ".join([*map(str, shown), *hidden]),
            "output": " ".join(map(str, self.outputs)),
        }


class ReportedSection(Record):
    plan: Plan | None  # None for an instruction that runs in Python
    inputs: Arrays
    nodes: list[ReportedNode]
    timer: Callable[[], list[np.ndarray]]  # runs it, and gives for each node the seconds of its steps


def reported_sections(runner: Runner, feeds: Arrays) -> list[ReportedSection]:
    """Those that these feeds go through."""
    return [reported_section(*visit) for visit in runner.walk(feeds)]


def reported_section(runner: Runner, section: Section, inputs: Arrays) -> ReportedSection:
    if not section.immediate:
        plan = runner.plan(section, inputs)
        executable = runner.settings.backend.link(plan)
        nodes = list(reported_nodes(plan, runner.settings.backend.device))
        return ReportedSection(plan, inputs, nodes, lambda: run_timed(plan, executable, inputs)[1])
    (instruction,) = section.instructions
    run = functools.partial(runner.run_section, section, inputs)
    reads = tuple(TensorType(x.shape, x.dtype) for x in inputs.values())
    writes = tuple(TensorType(y.shape, y.dtype) for y in run().values())
    node = ReportedNode(instruction.name, instruction.kind, REFERENCE, CPU, reads, writes)
    return ReportedSection(None, inputs, [node], lambda: [np.array([timeit.timeit(run, number=1)])])


def reported_nodes(plan: Plan, device: str) -> Iterator[ReportedNode]:
    def whole(value: Value) -> TensorType:
        is_split = plan.turns > 1 and value.constant is None
        return TensorType((plan.turns * value.shape[0], *value.shape[1:]) if is_split else value.shape, value.dtype)

    pipelines = {step: steps for steps in plan.pipelines for step in steps}
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        node = planned.node
        flops = node.op.flops(node.inputs, node.y)
        activations = sum(whole(value).nbytes for value in {*node.reads(), *node.outputs} if value.constant is None)
        weights = distinct_bytes(planned.constants.values())
        yield ReportedNode(
            node.name,
            node.op.name,
            planned.kernel.label,
            CPU if planned.runs_in_python else device,
            tuple(whole(value) for value in node.inputs if value),
            tuple(map(whole, node.outputs)),
            len(planned.steps),
            node.fused,
            plan.turns * flops,
            plan.turns * (sum(getattr(step, "flops", 0) for step in planned.steps) or flops),
            activations + weights if planned.steps else 0,
            weights,
            plan.turns,
            next((pipelines[step] for step in steps if step in pipelines), None),
            planned,
        )


def setting(settings: Settings, feeds: Arrays) -> str:
    shapes = ", ".join(f"{name!r} {array.shape}" for name, array in feeds.items())
    threads = f" with {settings.threads} thread(s)" if settings.backend.is_host else ""
    return f"on {settings.backend.device}{threads}, for {shapes or 'no inputs'}"


def type_facts(types: Sequence[TensorType]) -> list[Facts]:
    return [{"shape": list(map(int, kind.shape)), "dtype": kind.dtype.name} for kind in types]


def shortened(name: str) -> str:
    kept = (LONGEST_NAME - len("...")) // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:kept]}...{name[-kept:]}"
