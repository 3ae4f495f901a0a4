"""`model.explain()`: what runs each node, what that costs, and why no other kernel does."""

from collections.abc import Iterator

from minirt.compiler.settings import Settings
from minirt.core.immutable import Record
from minirt.dispatch.backend import FAST
from minirt.dispatch.plan import Plan, PlannedNode, distinct_bytes
from minirt.dispatch.registry import Kernel, kernels_of, select_kernel
from minirt.reports import Report, byte_size
from minirt.reports.nodes import reported_sections, setting
from minirt.runtime.runner import Arrays, Runner

PIPELINE_NOTE = "The nodes of a pipeline take turns row by row, so the maps between them never exist whole."
TURNS_NOTE = "turns is how many parts the batch is run in, so that each part's maps stay in the cache."
OTHERS_NOTE = "Why the other kernels lost:"


class Decision(Record):
    """What the compiler chose for a node, besides its kernel."""

    weight_bytes: int
    pipeline: int | None  # they are numbered through the model, from 1
    turns: int
    rejected: dict[str, str]  # for each other kernel's label, why it lost


IN_PYTHON = Decision(weight_bytes=0, pipeline=None, turns=1, rejected={})


def why_not(other: Kernel, planned: PlannedNode, settings: Settings) -> str:
    """It follows the order of selection: consent, pin, measurement, priority, cost."""
    node = planned.node
    winner = planned.kernel
    if refusal := other.refusal(node) or planned.refusals.get(other.label):
        return refusal
    if node.pin:
        return f"{node.pin} was asked for"
    if not other.built_in:
        return "runs only when it is asked for"
    if not other.is_offered(node):
        return f"needs precision={FAST!r}"
    if settings.autotune and winner is not select_kernel(node, settings.backend.kind):
        return "autotuning found it slower"
    if other.priority != winner.priority:
        return f"has a lower priority ({other.priority} against {winner.priority})"
    best = winner.cost(node)
    if other.cost(node) == best:
        return "ties, and its label sorts later"
    return (
        f"is estimated to take {other.cost(node) / best:.2f} times as long" if best else "has a higher estimated cost"
    )


def decisions(plan: Plan, settings: Settings, earlier_pipelines: int) -> Iterator[Decision]:
    numbers = {step: number for number, steps in enumerate(plan.pipelines, earlier_pipelines + 1) for step in steps}
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        kernels = kernels_of(planned.node.op.name, settings.backend.kind)
        others = [kernel for label, kernel in kernels.items() if label != planned.kernel.label]
        rejected = {other.label: why_not(other, planned, settings) for other in others}
        pipeline = next((numbers[step] for step in steps if step in numbers), None)
        yield Decision(distinct_bytes(planned.constants.values()), pipeline, plan.turns, rejected)


def explain(runner: Runner, feeds: Arrays) -> Report:
    settings = runner.settings
    sections = reported_sections(runner, feeds)
    nodes = [node for section in sections for node in section.nodes]
    plans = [section.plan for section in sections if section.plan]
    decided: list[Decision] = []
    for section in sections:
        earlier_pipelines = max((each.pipeline or 0 for each in decided), default=0)
        decided += decisions(section.plan, settings, earlier_pipelines) if section.plan else [IN_PYTHON]

    has_pipelines = any(plan.pipelines for plan in plans)
    has_turns = any(plan.turns > 1 for plan in plans)
    facts = []
    rows = []
    note_numbers: dict[tuple[tuple[str, str], ...], int] = {}
    for node, decision in zip(nodes, decided, strict=True):
        memory = sum(y.nbytes for y in node.outputs)
        reasons = tuple(decision.rejected.items())
        facts.append(node.facts() | {"output_bytes": memory} | vars(decision))
        cells = {"MFLOP": f"{node.flops / 1e6:,.2f}", "weights": byte_size(decision.weight_bytes)}
        cells["memory"] = byte_size(memory)
        cells |= {"pipeline": str(decision.pipeline or "")} if has_pipelines else {}
        cells |= {"turns": str(decision.turns)} if has_turns else {}
        cells["others"] = f"[{note_numbers.setdefault(reasons, len(note_numbers) + 1)}]" if reasons else ""
        rows.append(node.cells(settings.backend.device) | cells)

    notes = [PIPELINE_NOTE] * has_pipelines + [TURNS_NOTE] * has_turns + [OTHERS_NOTE] * bool(note_numbers)
    for pairs, number in note_numbers.items():
        notes += [f"{'' if i else f'[{number}]':6}{label}: {reason}" for i, (label, reason) in enumerate(pairs)]
    flops = sum(int(node.flops) for node in nodes)
    weights = distinct_bytes(data for plan in plans for data in plan.constants.values())
    arena = int(max((plan.arena_bytes for plan in plans), default=0))
    summary = [
        f"{len(nodes)} nodes, {flops / 1e6:,.1f} MFLOP, {setting(settings, feeds)}",
        f"{byte_size(weights)} of packed weights and tables, {byte_size(arena)} for the activations of a run",
    ]
    return Report(summary, {"flops": flops, "weight_bytes": weights, "arena_bytes": arena, "nodes": facts}, rows, notes)
