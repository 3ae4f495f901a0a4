"""`model.profile()`: where the time goes, and how far each node is from what the machine can do."""

import numpy as np

from minirt.compiler.driver import Settings
from minirt.compiler.runner import Arrays, Runner
from minirt.compiler.timing import repeated
from minirt.dispatch.registry import REFERENCE
from minirt.reports import Facts, Report, Row, byte_size
from minirt.reports.nodes import ReportedNode, reported_sections, setting, shortened
from minirt.reports.roofline import bandwidth, peak_rate

SECONDS = 0.5
NOTABLE_SHARE = 0.1  # of the time, from which a node that runs as NumPy is named in the summary

NOTES = (
    "GFLOP/s counts the arithmetic that is executed, and nominal that of the op's definition where it differs.",
    "moved is the size of a node's inputs, packed weights and outputs.",
)
LOOPS = ("Loop", "Scan", "WHILE")  # whose bodies have kernels of their own
ROOFLINE_NOTE = (
    "roofline is the least time that the peak rate or the bandwidth for that size allows, over the time taken."
)


class TimedNode:
    def __init__(self, node: ReportedNode, steps: np.ndarray, settings: Settings) -> None:
        self.node = node
        self.steps = steps
        self.seconds = float(steps.sum())
        self.least_seconds: dict[str, float] = {}  # that each roof allows, on a device that has roofs
        if settings.backend.caches and self.seconds:
            machine = (settings.backend.device, settings.threads)
            on_bytes = bool(node.inputs) and node.inputs[0].dtype.itemsize == 1
            self.least_seconds["memory"] = node.bytes_moved / bandwidth(*machine, node.bytes_moved)
            self.least_seconds["compute"] = node.executed_flops / peak_rate(*machine, on_bytes)
        self.bound = max(self.least_seconds, key=self.least_seconds.__getitem__, default=None)
        self.roofline_share = self.least_seconds[self.bound] / self.seconds if self.bound else None

    def facts(self) -> Facts:
        measured = {"seconds": self.seconds, "step_seconds": self.steps.tolist()}
        work = {"executed_flops": int(self.node.executed_flops), "bytes_moved": int(self.node.bytes_moved)}
        return self.node.facts() | measured | work | {"roofline_share": self.roofline_share, "bound": self.bound}

    def rate(self, flops: int) -> str:
        return f"{flops / self.seconds / 1e9:.1f}" if flops and self.seconds else ""

    def cells(self, total: float, device: str) -> Row:
        node = self.node
        return {
            "ms": f"{1e3 * self.seconds:.3f}",
            "share": f"{self.seconds / total:.1%}" if total else "",
            "GFLOP/s": self.rate(node.executed_flops),
            "nominal": self.rate(node.flops) if node.flops != node.executed_flops else "",
            "moved": byte_size(node.bytes_moved),
            "roofline": f"{self.roofline_share:.0%}" if self.bound else "",
            "bound": self.bound or "",
            **node.cells(device),
            "steps (ms)": " + ".join(f"{1e3 * lap:.3f}" for lap in self.steps) if node.steps > 1 else "",
        }


def profile(runner: Runner, feeds: Arrays) -> Report:
    settings = runner.settings
    sections = reported_sections(runner, feeds)
    nodes = [node for section in sections for node in section.nodes]
    runs = repeated(lambda: [laps for section in sections for laps in section.timer()], SECONDS)
    timed = [TimedNode(node, np.median(laps, axis=0), settings) for node, *laps in zip(nodes, *runs, strict=True)]
    total = sum(each.seconds for each in timed)

    summary = [f"{1e3 * total:.3f} ms in kernels, {setting(settings, feeds)}"]
    notes = list(NOTES)
    peak = peak_rate(settings.backend.device, settings.threads, False) if settings.backend.caches else None
    if peak and total:
        share = sum(each.least_seconds[each.bound] for each in timed if each.bound) / total
        summary.append(f"{share:.0%} of this machine's roofline, whose float32 peak measures {peak / 1e9:.0f} GFLOP/s")
        notes.append(ROOFLINE_NOTE)
    for node, each in zip(nodes, timed, strict=True):
        if node.kernel == REFERENCE and node.op not in LOOPS and each.seconds > NOTABLE_SHARE * total:
            share = each.seconds / total
            summary.append(f"{node.op} {shortened(node.name)!r} runs as NumPy, and takes {share:.0%} of the time")
    facts: Facts = {"seconds": total, "peak_flops_per_second": peak, "nodes": [each.facts() for each in timed]}
    rows = [each.cells(total, settings.backend.device) for each in timed if each.node.steps]
    return Report(summary, facts, rows, notes)
