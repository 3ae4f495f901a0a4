"""`minirt compare`: runs each node's kernel beside its reference, and names the first that differs.

It watches the plan that really runs. Both get the inputs that the fast kernels before them gave, so one
wrong node does not make the rest look wrong.
"""

import functools
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.cli.loading import example_feeds, load_model
from minirt.compiler.driver import Settings
from minirt.compiler.pipelines import streamed_slots
from minirt.compiler.runner import Arrays, Runner
from minirt.core.dtypes import UINT8
from minirt.core.errors import KernelError
from minirt.core.immutable import Record, replace
from minirt.core.strides import round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.backend import FULL, Plan, PlannedNode
from minirt.dispatch.registry import REFERENCE
from minirt.dispatch.workbench import PythonStep, View
from minirt.graph.ir import Value
from minirt.graph.passes.blocks import layers_in
from minirt.opdefs.conv import FusedConv
from minirt.opdefs.quantize import Quantize
from minirt.reports import Report, json_text
from minirt.reports.nodes import reported_sections, setting
from minirt.testing.case import Accuracy
from minirt.testing.compare import tolerance_for, wrong_elements

# A kernel's tolerance is for noise. In a trained model sums cancel, and clamps hide how large they were.
SLACK = 10
ROUNDINGS = 2  # of a 16-bit result
# In a node that rounds to bytes more than once, a near tie can grow into several steps, in this share of the results.
MOVED_BY_TIES = 0.002

Sighting = dict[Value, np.ndarray]  # what a node read and wrote, but for constants and what a pipeline hides


class Difference(Record):
    error: float
    wrong: int  # of the results
    results: int


def compare_command(arguments: Namespace) -> None:
    if arguments.others:
        from minirt.cli.quantize import compare_models

        compare_models(arguments)
        return
    model = load_model(arguments)
    feeds = model._dense(example_feeds(model, arguments.input, arguments.shape))
    moved = []
    if arguments.precision != FULL:
        full = load_model(arguments, precision=FULL).run(feeds)
        moved = [(name, movement(y, full[name])) for name, y in model.run(feeds).items()]
    report, verdict = compare(model._runner, model._example(feeds), moved)
    print(json_text(report.to_dict()) if arguments.json else report)
    if verdict:
        raise KernelError(verdict)


def movement(got: np.ndarray, full: np.ndarray) -> float | None:
    """How far an output is from that in float32. None if even its shape or its NaNs are not the same."""
    return largest_error(got, full) if np.array_equal(np.isfinite(got), np.isfinite(full)) else None


def compare(runner: Runner, feeds: Arrays, moved: Sequence[tuple[str, float | None]] = ()) -> tuple[Report, str | None]:
    """The report, and what is wrong if anything is."""
    settings = runner.settings
    facts = []
    rows = []
    verdict = None
    for section in reported_sections(runner, feeds):
        differences = compared_nodes(section.plan, section.inputs, settings) if section.plan else [None]
        for node, found in zip(section.nodes, differences, strict=True):
            if not found:
                continue
            facts.append(node.facts() | vars(found))
            cells = {"verdict": "DIFFERS" if found.wrong else "agrees", "error": f"{found.error:.2g}"}
            rows.append(cells | node.cells(settings.backend.device))
            if found.wrong and not verdict:
                verdict = (
                    f"the first node that differs from its reference is the {node.op} {node.name!r}, "
                    f"on the kernel {node.kernel!r}: {found.wrong:,} of {found.results:,} results are wrong"
                )
    summary = [f"{len(facts)} nodes compared, {setting(settings, feeds)}", verdict or "Each agrees with its reference."]
    for name, error in moved:
        how = "changes its shape, or which numbers are finite" if error is None else f"moves by {error:.2g}"
        summary.append(f"Against {FULL}, output {name!r} {how}.")
    notes = ["error is the largest difference: relative to the largest output for floats, and in steps for integers."]
    first = next((fact["name"] for fact in facts if fact["wrong"]), None)
    outputs = [{"name": name, "error": error} for name, error in moved]
    return Report(summary, {"first_different": first, "nodes": facts, "outputs": outputs}, rows, notes), verdict


def compared_nodes(plan: Plan, inputs: Arrays, settings: Settings) -> Iterator[Difference | None]:
    """For each node how far it is from its reference, or None if it is that.

    The maps within a pipeline never exist whole, so they are taken from a second run, of the same steps one by one.
    """
    seen = observe(plan, inputs, settings)
    one_by_one = observe(unpiped(plan), inputs, settings) if plan.pipelines else seen
    for planned, turns, fallbacks in zip(plan.nodes, seen, one_by_one, strict=True):
        node = planned.node
        pairs: list[tuple[np.ndarray, np.ndarray]] = []
        for turn, fallback in zip(turns, fallbacks, strict=True) if planned.kernel.label != REFERENCE else ():
            arrays = fallback | turn | {x: x.constant for x in node.reads() if x.constant is not None}
            operands = [arrays[stage.operand] for stage in node.epilogue if stage.operand]
            expected = node.evaluate([arrays[x] if x else None for x in node.inputs], operands)
            pairs += zip((arrays[y] for y in node.outputs), expected, strict=True)
        yield difference(planned, pairs) if pairs else None


def difference(planned: PlannedNode, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Difference:
    """Each pair is a result, and what it should be."""
    node = planned.node
    roundings = sum(layer.scales is not None for layer in layers_in(node))
    rounds = roundings > 0 or isinstance(node.op, Quantize | FusedConv)
    accuracy = Accuracy(relative_to="largest", steps=int(rounds))
    wrong = 0
    for got, wanted in pairs:
        allowed = tolerance_for(wanted.dtype, SLACK * planned.kernel.tolerance, ROUNDINGS)
        wrong += int(np.count_nonzero(wrong_elements(got, wanted, accuracy, allowed)))
    results = sum(got.size for got, _ in pairs)
    if (roundings > 1 or any(stage.quantized for stage in node.epilogue)) and wrong <= MOVED_BY_TIES * results:
        wrong = 0
    return Difference(max(largest_error(*pair) for pair in pairs), wrong, results)


def largest_error(got: np.ndarray, expected: np.ndarray) -> float:
    """Among the finite numbers. Any others are only counted."""
    have = got.astype(np.float64)
    want = expected.astype(np.float64)
    finite = np.isfinite(have) & np.isfinite(want)
    scale = 1 if expected.dtype.kind in "iub" else np.abs(want[finite]).max(initial=0) or 1
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(have[finite] - want[finite]).max(initial=0) / scale))


def unpiped(plan: Plan) -> Plan:
    """The same steps one after the other, with room at the end of the arena for the maps that they now make whole."""
    offsets = dict(plan.offsets)
    end = plan.arena_bytes
    for slot in streamed_slots(plan.steps, plan.pipelines):
        offsets[slot] = round_up(end, ALIGNMENT)
        end = offsets[slot] + plan.sizes[slot]
    return replace(plan, offsets=offsets, arena_bytes=end, pipelines=())


def observe(plan: Plan, inputs: Arrays, settings: Settings) -> list[list[Sighting]]:
    """Run a plan as it is, with its views, pipelines and turns. Gives for each node a sighting for each turn."""
    hidden = streamed_slots(plan.steps, plan.pipelines)
    feeding = {step for pipeline in plan.pipelines for step in pipeline[:-1]}
    sightings: list[list[Sighting]] = []
    nodes = []
    moved_to: list[int] = []  # each step's index, with the observers among them
    observers = 0
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        moved_to += [step + observers for step in steps]
        if feeding.intersection(steps):  # nothing can come between it and the next node
            sightings.append([{}] * plan.turns)
            nodes.append(planned)
            continue
        placed = zip((*planned.node.reads(), *planned.node.outputs), planned.views, strict=True)
        views = {value: view for value, view in placed if view and view.slot not in hidden}
        buffers = tuple(View(view.slot, UINT8, (plan.sizes[view.slot],), (1,)) for view in views.values())
        sightings.append([])
        observer = PythonStep(functools.partial(record, views, sightings[-1]), buffers, ())
        nodes.append(replace(planned, node=replace(planned.node, pin="observed"), steps=[*planned.steps, observer]))
        observers += 1
    pipelines = [range(moved_to[steps[0]], moved_to[steps[-1]] + 1) for steps in plan.pipelines]
    settings.backend.link(replace(plan, nodes=nodes, pipelines=pipelines)).run(dict(inputs))
    return sightings


def record(views: Mapping[Value, View], sightings: list[Sighting], buffers: Sequence[Any]) -> Sequence[np.ndarray]:
    sightings.append({x: view.array(memory).copy() for (x, view), memory in zip(views.items(), buffers, strict=True)})
    return ()
