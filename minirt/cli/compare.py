"""`minirt compare`: runs each node's kernel beside its reference, and names the first that differs.

It watches the plan that really runs. Both get the inputs that the fast kernels before them gave, so one
wrong node does not make the rest look wrong.
"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minirt.cli.inputs import example_feeds
from minirt.cli.loading import load_model
from minirt.cli.printing import print_report
from minirt.compiler.driver import Settings
from minirt.compiler.runner import Arrays, Runner
from minirt.core.errors import KernelError
from minirt.dispatch.backend import FULL
from minirt.dispatch.plan import Plan
from minirt.dispatch.registry import REFERENCE
from minirt.graph.ir import Node
from minirt.opdefs.conv import FusedConv
from minirt.opdefs.quantize import Quantize
from minirt.reports import Report
from minirt.reports.nodes import node_cells, node_facts, reported_nodes, setting
from minirt.reports.observe import observe, unpiped
from minirt.testing.case import Accuracy
from minirt.testing.compare import tolerance_for, wrong_elements

# A kernel's tolerance is for noise. In a trained model sums cancel, and clamps hide how large they were.
SLACK = 10
ROUNDINGS = 2  # of a 16-bit result


def main(arguments: Namespace) -> None:
    model = load_model(arguments)
    feeds = model._dense(example_feeds(model, arguments.input, arguments.shape))
    moved = []
    if arguments.precision != FULL:
        full = load_model(Namespace(**vars(arguments) | {"precision": FULL})).run(feeds)
        moved = [movement(name, y, full[name]) for name, y in model.run(feeds).items()]
    report, verdict = compare(model._runner, model._example(feeds), moved)
    print_report(report, arguments.json)
    if verdict:
        raise KernelError(verdict)


def movement(name: str, got: np.ndarray, full: np.ndarray) -> dict[str, Any]:
    """How far an output is from that in float32. The error is None if even its shape or its NaNs are not the same."""
    is_alike = got.shape == full.shape and np.array_equal(np.isfinite(got), np.isfinite(full))
    return {"name": name, "error": largest_error(got, full) if is_alike else None}


def movement_line(moved: dict[str, Any]) -> str:
    how = (
        "changes its shape, or which numbers are finite" if moved["error"] is None else f"moves by {moved['error']:.2g}"
    )
    return f"Against {FULL}, output {moved['name']!r} {how}."


def compare(runner: Runner, feeds: Arrays, moved: Sequence[dict[str, Any]] = ()) -> tuple[Report, str | None]:
    """The report, and what is wrong if anything is."""
    settings, facts, rows = runner.settings, [], []
    for owner, section, inputs in runner.walk(feeds):
        if not section.immediate:
            plan, device = owner.plan(section, inputs, with_weights=True), settings.backend.device
            for node, found in zip(reported_nodes(plan, device), compared_nodes(plan, inputs, settings), strict=True):
                if found:
                    facts.append(node_facts(node) | found)
                    rows.append(verdict_cells(found) | node_cells(node, device))
    wrong = next((fact for fact in facts if fact["wrong"]), None)
    verdict = complaint(wrong) if wrong else None
    summary = [
        f"{len(facts)} nodes compared, {setting(settings, feeds)}",
        verdict or "Each agrees with its reference.",
        *map(movement_line, moved),
    ]
    notes = ["error is the largest difference: relative to the largest output for floats, and in steps for integers."]
    whole = {"first_different": wrong and wrong["name"], "nodes": facts, "outputs": list(moved)}
    return Report(summary, whole, rows, notes), verdict


def complaint(node: dict[str, Any]) -> str:
    return (
        f"the first node that differs from its reference is the {node['op']} {node['name']!r}, "
        f"on the kernel {node['kernel']!r}: {node['wrong']:,} of {node['results']:,} results are wrong"
    )


def compared_nodes(plan: Plan, inputs: Arrays, settings: Settings) -> Iterator[dict[str, Any] | None]:
    """For each node how far it is from its reference, or None if it is that.

    The maps within a pipeline never exist whole, so they are taken from a second run, of the same steps one by one.
    """
    seen = observe(plan, inputs, settings)
    one_by_one = observe(unpiped(plan), inputs, settings) if plan.pipelines else seen
    for planned, turns, fallbacks in zip(plan.nodes, seen, one_by_one, strict=True):
        node, results, expected = planned.node, [], []
        for turn, fallback in zip(turns, fallbacks, strict=True):
            found = (other if array is None else array for array, other in zip(turn, fallback, strict=True))
            arrays = dict(zip((*node.reads(), *node.outputs), found, strict=True))
            arrays |= {value: value.constant for value in node.reads() if value.constant is not None}
            if planned.kernel.label != REFERENCE:
                operands = [arrays[stage.operand] for stage in node.epilogue if stage.operand]
                expected += node.evaluate([arrays[x] if x else None for x in node.inputs], operands)
                results += [arrays[y] for y in node.outputs]
        yield differences(node, results, expected, planned.kernel.tolerance) if results else None


def differences(
    node: Node, results: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float
) -> dict[str, Any]:
    rounds = node.scales is not None or isinstance(node.op, Quantize | FusedConv)
    accuracy = Accuracy(relative_to="largest", steps=int(rounds))
    wrong = errors = 0.0
    for got, wanted in zip(results, expected, strict=True):
        allowed = tolerance_for(wanted.dtype, SLACK * tolerance, ROUNDINGS)
        wrong += np.count_nonzero(wrong_elements(got, wanted, accuracy, allowed))
        errors = max(errors, largest_error(got, wanted))
    return {"error": errors, "wrong": int(wrong), "results": sum(y.size for y in results)}


def largest_error(got: np.ndarray, expected: np.ndarray) -> float:
    """Among the finite numbers. Any others are only counted."""
    have, want = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(have) & np.isfinite(want)
    scale = 1 if expected.dtype.kind in "iub" else np.abs(want[finite]).max(initial=0) or 1
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(have[finite] - want[finite]).max(initial=0) / scale))


def verdict_cells(found: dict[str, Any]) -> dict[str, str]:
    return {"verdict": "DIFFERS" if found["wrong"] else "agrees", "error": f"{found['error']:.2g}"}
