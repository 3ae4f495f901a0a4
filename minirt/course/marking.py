"""Marks one exercise. `minirt grade` runs this as a process of its own, since a student's kernel may bring it down."""

import contextlib
import functools
import json
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import minirt
from minirt.compiler.timing import repeated
from minirt.core.dtypes import CPU, CUDA
from minirt.core.immutable import replace
from minirt.course import LESSONS, contracts, counting, evidence
from minirt.course.exercises import EXERCISES, Exercise
from minirt.emulator.rig import is_running
from minirt.graph.ir import Node
from minirt.plugins.build import native_module
from minirt.reports.roofline import bandwidth, peak_rate
from minirt.testing.case import Case
from minirt.testing.check import ATTEMPTS, Checker, Failure, named_kernel
from minirt.testing.compare import Finding
from minirt.testing.given import case_of, timer
from minirt.testing.suite import Trial, densely_placed
from minirt.testing.verdict import require_results

Facts = dict[str, Any]

LABEL = "yours"
CASES = {CPU: 40, CUDA: 16}
SECONDS = 0.5
SECTOR_BYTES = 32
# The kit's advice to the author of a plugin, which is not for a student.
NOT_SHOWN = re.compile(r"(?s)\n\nWith the kernel registered.*|\n  File .*?such cases are skipped\.")


def exercise_named(name: str) -> Exercise:
    return next(each for each in EXERCISES if each.name == name)


def register(exercise: Exercise, module: object, label: str = LABEL) -> Checker:
    node = exercise.layers[0]()
    dtypes = dict.fromkeys(node.op.input_names()[: 2 if node.scales else 1], node.x.dtype)
    declared = minirt.kernel(node.op.name).device(exercise.device).dtype(**dtypes).tolerance(exercise.tolerance)
    function = functools.partial(exercise.contract, contracts.Work(module))
    if exercise.contract is contracts.on_arrays:
        declared.label(label).register(function)
    else:
        declared.label(label).register_native(function)
    return Checker(named_kernel(node.op.name, label, exercise.device), isolate=True)


def trials_of(checker: Checker, cases: Sequence[Case]) -> list[Trial]:
    return [densely_placed(checker.subjects()[0], 0, case) for case in cases]


def check_results(exercise: Exercise, checker: Checker, cases: Sequence[Case], seed: int) -> None:
    (subject,) = checker.subjects()
    checker.check_drawn(replace(subject, odd_inputs=exercise.odd_inputs), CASES[exercise.device], seed * ATTEMPTS)
    for trial in trials_of(checker, cases):
        try:  # the kit's many runs of so large a case would take long, unless there is something to find
            require_results(trial, counting.plan_of(trial).run(threads=1, seed=0), trial.case.expected())
        except (Finding, minirt.MinirtError):
            checker.check_trials([trial])
            raise


def all_layers(cases: Sequence[Case], label: str | None, device: str, threads: int = 1) -> Callable[[], float]:
    timers = [timer(case, label, device, threads) for case in cases]
    return lambda: sum(each() for each in timers)


def least_seconds(timers: Sequence[Callable[[], float]]) -> list[float]:
    """They take turns. The roofline is a best time too, and a busy machine only ever adds."""
    return np.min(repeated(lambda: [each() for each in timers], SECONDS), axis=0).tolist()


def least_bytes(nodes: Sequence[Node]) -> int:
    return sum(value.nbytes for node in nodes for value in (*node.reads(), *node.outputs))


def shares(measure: str, best: float, costs: Sequence[float]) -> Facts:
    return {"measure": measure, "share": best / costs[0], "built_in_share": best / costs[1]}


def on_the_cpu(exercise: Exercise, source: Path, cases: Sequence[Case]) -> Facts:
    """The share is of the roofline: the least time that arithmetic or memory allows, over the time taken."""
    nodes = [case.node for case in cases]
    labels = [LABEL, None]
    if exercise.rival:
        rival = exercise_named(exercise.rival)
        labels.append(register(rival, minirt.build(LESSONS / rival.file), "rival").kernel.label)
    seconds = least_seconds([all_layers(cases, label, CPU) for label in labels])
    flops = 2 * counting.multiply_adds(nodes)
    computing = flops / peak_rate(CPU, 1, nodes[0].x.dtype.itemsize == 1)
    moving = least_bytes(nodes) / bandwidth(CPU, 1, least_bytes(nodes))
    measure = "peak arithmetic" if computing > moving else "peak bandwidth"
    facts = shares(measure, max(computing, moving), seconds)
    facts.update(seconds=seconds[0], flops=flops, counts={})
    if exercise.pass_marks:
        module = native_module(source, *counting.COUNTING_FLAGS)
        counted = [case_of(exercise.example())] if exercise.example else cases
        trials = trials_of(register(exercise, module, "counted"), counted)
        facts["counts"] = counting.cpu_counts(str(module.__file__), trials)
        facts["counts"] |= {"largest item": counting.largest_item(trials[0])} if exercise.example else {}
    return facts | ({"seconds_to_beat": seconds[2]} if exercise.rival else {})


def on_the_emulator(cases: Sequence[Case]) -> Facts:
    nodes = [case.node for case in cases]
    traffic = [counting.traffic_of(all_layers(cases, label, CUDA)) for label in (LABEL, None)]
    moved = [each["sectors"] * SECTOR_BYTES for each in traffic]
    facts = {"bytes": moved[0], "least_bytes": least_bytes(nodes), "counts": counting.gpu_counts(traffic[0], nodes)}
    return shares("least traffic", least_bytes(nodes), moved) | facts


def missed_marks(exercise: Exercise, counts: counting.Counts) -> list[str]:
    return [
        f"its results are right, but this count is {counts[each.count]:.3g}: {counting.MEANINGS[each.count]}. It must "
        + (f"be at least {each.least}." if counts[each.count] < each.least else f"be at most {each.most}.")
        + f" {each.hint}"
        for each in exercise.pass_marks
        if not each.least <= counts[each.count] <= each.most
    ]


def mark(exercise: Exercise, folder: Path, seed: int) -> Facts:
    checker = register(exercise, minirt.build(folder / exercise.file))
    cases = [case_of(layer()) for layer in exercise.layers]
    pictures = []
    if exercise.example and exercise.device == CUDA and is_running():
        example = case_of(exercise.example())
        with contextlib.suppress(minirt.MinirtError):  # the kit will say why
            pictures.append(evidence.accesses(example.node, timer(example, LABEL, CUDA, 1)))
    try:
        check_results(exercise, checker, cases, seed)
    except Failure as failure:
        lines, drawn = evidence.post_mortem(checker, failure.smallest) if failure.smallest else ([], [])
        finding = "\n".join([NOT_SHOWN.sub("", str(failure)), *lines])
        return {"right": False, "finding": finding, "pictures": drawn + pictures}
    if exercise.device == CUDA and not is_running():
        seconds = least_seconds([all_layers(cases, label, CUDA) for label in (LABEL, None)])
        return {"right": True, **shares("built-in speed", seconds[1], seconds), "seconds": seconds[0]}
    facts = on_the_cpu(exercise, folder / exercise.file, cases) if exercise.device == CPU else on_the_emulator(cases)
    missed = missed_marks(exercise, facts["counts"])
    facts["counts"] = {counting.MEANINGS[each.count]: facts["counts"][each.count] for each in exercise.pass_marks}
    return {"right": not missed, **({"finding": "\n".join(missed)} if missed else facts), "pictures": pictures}


def main(folder: str, name: str, seed: str, report: str) -> None:
    try:
        result = mark(exercise_named(name), Path(folder), int(seed))
    except (Finding, minirt.MinirtError) as error:
        result = {"right": False, "finding": str(error)}
    Path(report).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
