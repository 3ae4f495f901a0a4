"""`model.explain()`: what runs each node, what that costs, and why no other kernel does."""

from collections.abc import Iterator
from typing import Any

from minirt.compiler.driver import Settings
from minirt.compiler.runner import Arrays, Runner
from minirt.dispatch.backend import FAST
from minirt.dispatch.plan import Plan, PlannedNode, distinct_bytes
from minirt.dispatch.registry import Kernel, kernels_of, select_kernel
from minirt.reports import Report, byte_size
from minirt.reports.nodes import ReportedNode, immediate_node, node_cells, node_facts, reported_nodes, setting

PIPELINE_NOTE = "The nodes of a pipeline take turns row by row, so the maps between them never exist whole."
TURNS_NOTE = "turns is how many parts the batch is run in, so that each part's maps stay in the cache."


def why_not(other: Kernel, planned: PlannedNode, settings: Settings) -> str:
    """It follows the order of selection: consent, pin, measurement, priority, cost."""
    node, winner = planned.node, planned.kernel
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
    theirs, best = other.cost(node), winner.cost(node)
    if theirs == best:
        return "ties, and its label sorts later"
    return f"is estimated to take {theirs / best:.2f} times as long" if best else "has a higher estimated cost"


def decisions(plan: Plan, settings: Settings, earlier_pipelines: int) -> Iterator[dict[str, Any]]:
    numbers = {step: number for number, steps in enumerate(plan.pipelines, earlier_pipelines + 1) for step in steps}
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        kernels = kernels_of(planned.node.op.name, settings.backend.kind)
        others = [kernel for label, kernel in kernels.items() if label != planned.kernel.label]
        yield {
            "weight_bytes": distinct_bytes(planned.constants.values()),
            "pipeline": next((numbers[step] for step in steps if step in numbers), None),
            "turns": plan.turns,
            "rejected": {other.label: why_not(other, planned, settings) for other in others},
        }


def explain(runner: Runner, feeds: Arrays) -> Report:
    settings, plans = runner.settings, list[Plan]()
    nodes: list[tuple[ReportedNode, dict[str, Any]]] = []
    for owner, section, inputs in runner.walk(feeds):
        if section.immediate:
            node = immediate_node(section, inputs, owner.run_section(section, inputs))
            nodes.append((node, {"weight_bytes": 0, "pipeline": None, "turns": 1, "rejected": {}}))
        else:
            plan = owner.plan(section, inputs)
            decided = decisions(plan, settings, sum(len(earlier.pipelines) for earlier in plans))
            nodes += zip(reported_nodes(plan, settings.backend.device), decided, strict=True)
            plans.append(plan)

    has_pipelines, has_turns = any(plan.pipelines for plan in plans), any(plan.turns > 1 for plan in plans)
    facts, rows = [], []
    note_numbers: dict[tuple[tuple[str, str], ...], int] = {}
    for node, found in nodes:
        memory, reasons = sum(y.nbytes for y in node.outputs), tuple(found["rejected"].items())
        facts.append(node_facts(node) | {"output_bytes": memory} | found)
        cells = {"MFLOP": f"{node.flops / 1e6:,.2f}", "weights": byte_size(found["weight_bytes"])}
        cells["memory"] = byte_size(memory)
        cells |= {"pipeline": str(found["pipeline"] or "")} if has_pipelines else {}
        cells |= {"turns": str(found["turns"])} if has_turns else {}
        cells["others"] = f"[{note_numbers.setdefault(reasons, len(note_numbers) + 1)}]" if reasons else ""
        rows.append(node_cells(node, settings.backend.device) | cells)

    notes = (
        [PIPELINE_NOTE] * has_pipelines
        + [TURNS_NOTE] * has_turns
        + ["Why the other kernels lost:"] * bool(note_numbers)
    )
    for pairs, number in note_numbers.items():
        notes += [f"{'' if i else f'[{number}]':6}{label}: {reason}" for i, (label, reason) in enumerate(pairs)]
    flops = sum(int(node.flops) for node, _ in nodes)
    weights = distinct_bytes(data for plan in plans for data in plan.constants.values())
    arena = int(max((plan.arena_bytes for plan in plans), default=0))
    summary = [
        f"{len(nodes)} nodes, {flops / 1e6:,.1f} MFLOP, {setting(settings, feeds)}",
        f"{byte_size(weights)} of packed weights and tables, {byte_size(arena)} for the activations of a run",
    ]
    return Report(summary, {"flops": flops, "weight_bytes": weights, "arena_bytes": arena, "nodes": facts}, rows, notes)
