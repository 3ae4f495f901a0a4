"""`model.explain()`: what runs each node, what that costs, and why no other kernel does."""

from minirt.compiler.driver import Settings
from minirt.compiler.runner import Arrays, Runner
from minirt.dispatch.backend import FAST, PlannedNode, distinct_bytes
from minirt.dispatch.registry import Kernel, kernels_of, select_kernel
from minirt.reports import Report, byte_size
from minirt.reports.nodes import reported_sections, setting

PIPELINE_NOTE = "The nodes of a pipeline take turns row by row, so the maps between them never exist whole."
TURNS_NOTE = "turns is how many parts the batch is run in, so that each part's maps stay in the cache."
FREE_NOTE = "It compiles for its first shape, and once more for all others, which then only repeat the arithmetic."
OTHERS_NOTE = "Why the other kernels lost:"


def why_not(other: Kernel, planned: PlannedNode, settings: Settings) -> str:
    """It follows the order of selection: consent, pin, measurement, priority, cost."""
    node = planned.node
    winner = planned.kernel
    if refusal := other.refusal(node):
        return refusal
    if node.pin:
        return f"{node.pin} was asked for"
    if not other.built_in:
        return "runs only when it is asked for"
    if not other.is_offered(node):
        return f"needs precision={FAST!r}"
    if settings.winners is not None and winner is not select_kernel(node, settings.backend.kind):
        return "autotuning found it slower"
    if other.priority != winner.priority:
        return f"has a lower priority ({other.priority} against {winner.priority})"
    best = winner.cost(node)
    if other.cost(node) == best:
        return "ties, and its label sorts later"
    return (
        f"is estimated to take {other.cost(node) / best:.2f} times as long" if best else "has a higher estimated cost"
    )


def rejections(planned: PlannedNode, settings: Settings) -> dict[str, str]:
    rivals = kernels_of(planned.node.op.name, settings.backend.kind).values()
    return {other.label: why_not(other, planned, settings) for other in rivals if other.label != planned.kernel.label}


def planning_notes(runner: Runner) -> list[str]:
    """When a request needs more than a plan that is there."""
    notes = []
    if any(spec.shape is None or None in spec.shape for spec in runner.program.inputs):
        notes.append(FREE_NOTE)
    for section, planner in list(runner.planners.items()):
        first = section.instructions[0] if section.instructions else "the start"
        if section.deciding:
            names = ", ".join(map(repr, sorted(section.deciding)))
            notes.append(f"From {first} on, each new value of {names} needs a new plan, since shapes follow from it.")
        notes += [f"It has compiled again {count} time(s): {why}." for why, count in planner.departures().items()]
    return notes


def explain(runner: Runner, feeds: Arrays) -> Report:
    settings = runner.settings
    sections = reported_sections(runner, feeds)
    planning = planning_notes(runner)
    nodes = [(index, node) for index, section in enumerate(sections) for node in section.nodes]
    plans = [section.plan for section in sections if section.plan]
    has_pipelines = any(plan.pipelines for plan in plans)
    has_turns = any(plan.turns > 1 for plan in plans)
    facts = []
    rows = []
    pipelines: dict[tuple[int, range], int] = {}  # their numbers, which run through all the sections
    note_numbers: dict[tuple[tuple[str, str], ...], int] = {}
    for section_index, node in nodes:
        memory = sum(y.nbytes for y in node.outputs)
        pipeline = node.pipeline and pipelines.setdefault((section_index, node.pipeline), len(pipelines) + 1)
        rejected = rejections(node.planned, settings) if node.planned else {}
        reasons = tuple(rejected.items())
        sizes = {"output_bytes": memory, "weight_bytes": node.weight_bytes}
        facts.append(node.facts() | sizes | {"pipeline": pipeline, "turns": node.turns, "rejected": rejected})
        cells = {"MFLOP": f"{node.flops / 1e6:,.2f}", "weights": byte_size(node.weight_bytes)}
        cells["memory"] = byte_size(memory)
        cells |= {"pipeline": str(pipeline or "")} if has_pipelines else {}
        cells |= {"turns": str(node.turns)} if has_turns else {}
        cells["others"] = f"[{note_numbers.setdefault(reasons, len(note_numbers) + 1)}]" if reasons else ""
        rows.append(node.cells(settings.backend.device) | cells)

    notes = planning + [PIPELINE_NOTE] * has_pipelines + [TURNS_NOTE] * has_turns + [OTHERS_NOTE] * bool(note_numbers)
    for pairs, number in note_numbers.items():
        notes += [f"{'' if i else f'[{number}]':6}{label}: {reason}" for i, (label, reason) in enumerate(pairs)]
    flops = sum(int(node.flops) for _, node in nodes)
    weights = distinct_bytes(data for plan in plans for data in plan.constants.values())
    arena = int(max((plan.arena_bytes for plan in plans), default=0))
    summary = [
        f"{len(nodes)} nodes, {flops / 1e6:,.1f} MFLOP, {setting(settings, feeds)}",
        f"{byte_size(weights)} of packed weights and tables, {byte_size(arena)} for the activations of a run",
    ]
    return Report(summary, {"flops": flops, "weight_bytes": weights, "arena_bytes": arena, "nodes": facts}, rows, notes)
