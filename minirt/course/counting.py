"""Counts what a kernel does. An exercise's pass marks are bounds on these counts."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

from minirt import emulator
from minirt.graph.ir import Node
from minirt.testing.guarded import GuardedPlan
from minirt.testing.probes import Probe
from minirt.testing.suite import Trial

Counts = dict[str, float]

COUNTING_FLAGS = ("-O1", "-include", str(Path(__file__).with_name("counting.h")))
MEANINGS = {
    "products": "multiply-adds in vfma, for each that the direct way needs",
    "vector loads": "floats read by vload, for each of the input",
    "unpacked": "copies of B that the step gets as it was given",
    "largest item": "share of the output that the largest work item writes",
    "sectors": "sectors for each of a warp's requests",
    "global loads": "floats loaded from global memory for each multiply-add",
    "shared loads": "loads from shared memory for each multiply-add",
    "shuffles": "shuffles",
}


def multiply_adds(nodes: Sequence[Node]) -> float:
    return sum(node.op.flops(node.inputs, node.y) for node in nodes) / 2


def plan_of(trial: Trial) -> GuardedPlan:
    return GuardedPlan(trial.subject.kernel, trial.case, trial.places)


def cpu_counts(library: str, trials: Sequence[Trial]) -> Counts:
    """`library` was built with COUNTING_FLAGS, and holds the trials' kernel."""
    lanes = (ctypes.c_int64 * 2).in_dll(ctypes.CDLL(library), "minirt_lanes_counted")
    lanes[:] = [0, 0]
    plans = [*map(plan_of, trials)]
    for plan in plans:
        plan.run(threads=1, seed=0)
    nodes = [trial.case.node for trial in trials]
    weights = [x.constant.tobytes() for x in nodes[0].inputs[1:2] if x and x.constant is not None]
    return {
        "products": lanes[0] / multiply_adds(nodes),
        "vector loads": lanes[1] / sum(node.x.size for node in nodes),
        "unpacked": sum(data.tobytes() in weights for data in plans[0].constants.values()),
    }


def largest_item(trial: Trial) -> float:
    probe = Probe(plan_of(trial))
    memory = probe.roomy_memory()
    (slot,) = probe.plan.output_slots
    items = ((step, item) for step in probe.steps for item in range(step.items))
    return max(probe.written(step, memory, [(item, item + 1)])[slot].mean() for step, item in items)


def traffic_of(run: Callable[[], object]) -> dict[str, int]:
    before = emulator.traffic()
    run()
    return {name: count - before[name] for name, count in emulator.traffic().items()}


def gpu_counts(traffic: dict[str, int], nodes: Sequence[Node]) -> Counts:
    return {
        "sectors": traffic["sectors"] / traffic["requests"],
        "global loads": traffic["loaded_bytes"] / 4 / multiply_adds(nodes),
        "shared loads": traffic["shared_loads"] / multiply_adds(nodes),
        "shuffles": traffic["shuffles"],
    }
