"""Marks one exercise. `minirt grade` runs this as a process of its own, since a student's kernel may bring it down."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import minirt
from minirt import emulator
from minirt.core.dtypes import CPU, CUDA
from minirt.core.immutable import replace
from minirt.core.system import usable_cores
from minirt.course.exercises import EXERCISES, Exercise
from minirt.emulator.rig import is_running
from minirt.graph.ir import Node
from minirt.reports.roofline import bandwidth, peak_rate
from minirt.testing.check import Checker, Failure, named_kernel
from minirt.testing.given import case_of, median_seconds, timer
from minirt.testing.suite import densely_placed

LABEL = "student"
CASES = {CPU: 40, CUDA: 16}


def least_bytes(node: Node) -> int:
    return sum(value.nbytes for value in (*node.reads(), *node.outputs))


def against_the_peak(node: Node, timers: list[Callable[[], float]], threads: int) -> dict[str, object]:
    """The share is of the roofline: the least time that arithmetic or memory allows, over the time taken."""
    seconds, flops = median_seconds(timers), node.op.flops(node.inputs, node.y)
    computing = flops / peak_rate(CPU, threads, node.x.dtype.itemsize == 1)
    moving = least_bytes(node) / bandwidth(CPU, threads, least_bytes(node))
    measure = "peak arithmetic" if computing > moving else "peak bandwidth"
    return facts(measure, max(computing, moving), seconds) | {"seconds": seconds[0], "flops": flops}


def by_traffic(node: Node, timers: list[Callable[[], float]]) -> dict[str, object]:
    def moved(run: Callable[[], float]) -> int:
        before, _, after = emulator.traffic(), run(), emulator.traffic()
        return sum(after[name] - before[name] for name in ("loaded_bytes", "stored_bytes"))

    counts = [*map(moved, timers)]
    return facts("least traffic", least_bytes(node), counts) | {"bytes": counts[0], "least_bytes": least_bytes(node)}


def facts(measure: str, best: float, costs: Sequence[float]) -> dict[str, object]:
    return {"measure": measure, "share": best / costs[0], "built_in_share": best / costs[1]}


def mark(exercise: Exercise, folder: Path) -> dict[str, object]:
    node, device = exercise.layer(), CUDA if exercise.launch else CPU
    case, threads = case_of(node), usable_cores() if exercise.all_cores else 1
    module = minirt.build(folder / exercise.file)
    function = functools.partial(exercise.launch, module) if exercise.launch else module.kernel
    dtypes = dict.fromkeys(node.op.input_names()[:2] if node.scales else node.op.input_names()[:1], node.x.dtype)
    declared = minirt.kernel(node.op.name).device(device).dtype(**dtypes).tolerance(exercise.tolerance)
    declared.label(LABEL).register_native(function)
    checker = Checker(named_kernel(node.op.name, LABEL, device), isolate=True)
    (subject,) = checker.subjects()
    checker.check_drawn(replace(subject, odd_inputs=exercise.odd_inputs), CASES[device], 0)
    checker.check_trials([densely_placed(subject, 0, case)])
    timers = [timer(case, label, device, threads) for label in (LABEL, None)]
    if device == CPU:
        return against_the_peak(node, timers, threads)
    if is_running():
        return by_traffic(node, timers)
    seconds = median_seconds(timers)
    return facts("built-in speed", seconds[1], seconds) | {"seconds": seconds[0]}


def main(folder: str, name: str, report: str) -> None:
    try:
        result = {"right": True, **mark(next(each for each in EXERCISES if each.name == name), Path(folder))}
    except (Failure, minirt.MinirtError) as error:
        result = {"right": False, "finding": str(error).partition("\n\nWith the kernel registered")[0]}
    except AttributeError as error:
        result = {"right": False, "finding": f"the file must keep the function that the starter has: {error}"}
    Path(report).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
