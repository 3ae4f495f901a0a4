"""`model.profile()`: where the time goes, and how far each node is from what the machine can do."""

import functools
import timeit
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minirt.compiler.driver import Settings
from minirt.compiler.runner import Arrays, Runner
from minirt.compiler.sections import Section
from minirt.compiler.timing import repeated, run_timed
from minirt.dispatch.registry import REFERENCE
from minirt.reports import Report, byte_size
from minirt.reports.nodes import (
    ReportedNode,
    immediate_node,
    node_cells,
    node_facts,
    reported_nodes,
    setting,
    shortened,
)
from minirt.reports.roofline import bandwidth, peak_rate

SECONDS = 0.5

Timer = Callable[[], list[np.ndarray]]

NOTES = (
    "GFLOP/s counts the arithmetic that is executed, and nominal that of the op's definition where it differs.",
    "moved is the size of a node's inputs, packed weights and outputs.",
)
LOOPS = ("Loop", "Scan", "WHILE")  # whose bodies have kernels of their own
ROOFLINE_NOTE = (
    "roofline is the least time that the peak rate or the bandwidth for that size allows, over the time taken."
)


def roofline_facts(node: ReportedNode, seconds: float, settings: Settings) -> dict[str, Any]:
    if not settings.backend.caches or not seconds:
        return {"roofline_share": None, "bound": None}
    on_bytes = bool(node.inputs) and node.inputs[0].dtype.itemsize == 1
    computing = node.executed_flops / peak_rate(settings.backend.device, settings.threads, on_bytes)
    moving = node.bytes_moved / bandwidth(settings.backend.device, settings.threads, node.bytes_moved)
    return {"roofline_share": max(computing, moving) / seconds, "bound": "compute" if computing > moving else "memory"}


def timed_facts(node: ReportedNode, steps: np.ndarray, settings: Settings) -> dict[str, Any]:
    seconds = float(steps.sum())
    measured = {"seconds": seconds, "step_seconds": steps.tolist()}
    work = {"executed_flops": int(node.executed_flops), "bytes_moved": int(node.bytes_moved)}
    return node_facts(node) | measured | work | roofline_facts(node, seconds, settings)


def timed_cells(facts: dict[str, Any], total: float) -> dict[str, str]:
    def rate(flops: int) -> str:
        return f"{flops / facts['seconds'] / 1e9:.1f}" if flops and facts["seconds"] else ""

    return {
        "ms": f"{1e3 * facts['seconds']:.3f}",
        "share": f"{facts['seconds'] / total:.1%}" if total else "",
        "GFLOP/s": rate(facts["executed_flops"]),
        "nominal": rate(facts["flops"]) if facts["flops"] != facts["executed_flops"] else "",
        "moved": byte_size(facts["bytes_moved"]),
        "roofline": f"{facts['roofline_share']:.0%}" if facts["bound"] else "",
        "bound": facts["bound"] or "",
    }


def timed_section(runner: Runner, section: Section, inputs: Arrays) -> tuple[Iterable[ReportedNode], Timer]:
    """Its nodes, and a function that runs it and gives for each node the seconds of its steps."""
    if section.immediate:
        run = functools.partial(runner.run_section, section, inputs)
        return [immediate_node(section, inputs, run())], lambda: [np.array([timeit.timeit(run, number=1)])]
    plan, executable = runner.plan(section, inputs), runner.executable(section, inputs)
    return reported_nodes(plan, runner.settings.backend.device), lambda: run_timed(plan, executable, inputs)[1]


def profile(runner: Runner, feeds: Arrays) -> Report:
    sections, settings = [timed_section(*each) for each in runner.walk(feeds)], runner.settings
    runs = repeated(lambda: [laps for _, timer in sections for laps in timer()], SECONDS)
    nodes = [node for own, _ in sections for node in own]
    medians = [np.median(laps, axis=0) for laps in zip(*runs, strict=True)]
    facts = [timed_facts(node, steps, settings) for node, steps in zip(nodes, medians, strict=True)]
    total = sum(fact["seconds"] for fact in facts)
    rows = []
    for node, fact in zip(nodes, facts, strict=True):
        if node.steps:
            steps = " + ".join(f"{1e3 * lap:.3f}" for lap in fact["step_seconds"]) if node.steps > 1 else ""
            rows.append(timed_cells(fact, total) | node_cells(node, settings.backend.device) | {"steps (ms)": steps})

    summary, notes = [f"{1e3 * total:.3f} ms in kernels, {setting(settings, feeds)}"], list(NOTES)
    peak = peak_rate(settings.backend.device, settings.threads, False) if settings.backend.caches else None
    if peak and total:
        share = sum((fact["roofline_share"] or 0) * fact["seconds"] for fact in facts) / total
        summary.append(f"{share:.0%} of this machine's roofline, whose float32 peak measures {peak / 1e9:.0f} GFLOP/s")
        notes.append(ROOFLINE_NOTE)
    slow = [fact for fact in facts if fact["kernel"] == REFERENCE and fact["seconds"] > total / 10]
    summary += [
        f"{fact['op']} {shortened(fact['name'])!r} runs as NumPy, and takes {fact['seconds'] / total:.0%} of the time"
        for fact in slow
        if fact["op"] not in LOOPS
    ]
    return Report(summary, {"seconds": total, "peak_flops_per_second": peak, "nodes": facts}, rows, notes)
