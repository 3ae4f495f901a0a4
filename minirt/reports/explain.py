"""`model.explain()`: what runs each node, what that costs, and why no other kernel does."""

from collections.abc import Iterator

from minirt.dispatch.registry import Kernel, find_kernel, kernels_of
from minirt.graph.ir import Node
from minirt.reports import Report, byte_size
from minirt.reports.nodes import node_cells, node_facts, setting
from minirt.runtime.plan import PlannedNode, Resources
from minirt.runtime.runner import Arrays, Runner, Timings


def why_not(other: Kernel, winner: Kernel, node: Node, resources: Resources) -> str:
    """It follows the order of selection: consent, pin, measurement, priority, cost."""
    if refusal := other.refusal(node):
        return refusal
    if node.pin:
        return f"{node.pin} was asked for"
    if not other.built_in:
        return "runs only when it is asked for"
    if resources.autotune and winner is not find_kernel(node, resources.backend):
        return "autotuning found it slower"
    if other.priority != winner.priority:
        return f"has a lower priority ({other.priority} against {winner.priority})"
    theirs, best = other.cost(node), winner.cost(node)
    if theirs == best:
        return "ties, and its label sorts later"
    return f"is estimated to take {theirs / best:.2f} times as long" if best else "has a higher estimated cost"


def losers(node: Node, label: str, resources: Resources) -> dict[str, str]:
    kernels = kernels_of(node.op.name, resources.backend)
    others = sorted(kernels.keys() - {label}, key=lambda other: (-kernels[other].priority, other))
    return {other: why_not(kernels[other], kernels[label], node, resources) for other in others}


def explained_nodes(runner: Runner, feeds: Arrays, arenas: list[int]) -> Iterator[tuple[PlannedNode, dict[str, str]]]:
    """A plan keeps no graph, so the passes run again here: only those who ask pay for the reasons."""
    for section, inputs in runner.walk(feeds):
        if section.immediate:
            timings: Timings = []
            runner.run_section(section, inputs, timings)
            yield from ((planned, {}) for planned, _ in timings)
            continue
        plan = runner.plan(section, inputs)
        arenas.append(plan.arena_bytes)
        for planned, node in zip(plan.nodes, runner.graph(section, inputs).nodes, strict=True):
            yield planned, losers(node, planned.kernel, runner.resources)


def explain(runner: Runner, feeds: Arrays) -> Report:
    arenas: list[int] = []
    nodes = list(explained_nodes(runner, feeds, arenas))
    facts, rows = [], []
    note_numbers: dict[tuple[tuple[str, str], ...], int] = {}
    for node, reasons in nodes:
        weights, memory = sum(node.constants.values()), sum(y.nbytes for y in node.outputs)
        facts.append(node_facts(node) | {"weight_bytes": weights, "output_bytes": memory, "rejected": reasons})
        note = f"[{note_numbers.setdefault(tuple(reasons.items()), len(note_numbers) + 1)}]" if reasons else ""
        costs = {"MFLOP": f"{node.flops / 1e6:,.2f}", "weights": byte_size(weights), "memory": byte_size(memory)}
        rows.append(node_cells(node, runner.resources.device) | costs | {"others": note})

    notes = ["Why the other kernels lost:"] if note_numbers else []
    for pairs, number in note_numbers.items():
        notes += [f"{'' if i else f'[{number}]':6}{label}: {reason}" for i, (label, reason) in enumerate(pairs)]
    flops = sum(int(node.flops) for node, _ in nodes)
    weights = sum({key: size for node, _ in nodes for key, size in node.constants.items()}.values())
    arena = int(max(arenas, default=0))
    summary = [
        f"{len(nodes)} nodes, {flops / 1e6:,.1f} MFLOP, {setting(runner.resources, feeds)}",
        f"{byte_size(weights)} of packed weights and tables, {byte_size(arena)} for the activations of a run",
    ]
    return Report(summary, {"flops": flops, "weight_bytes": weights, "arena_bytes": arena, "nodes": facts}, rows, notes)
