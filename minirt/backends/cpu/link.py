"""Hands a plan's steps and memory layout to the native executor."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt._kernels import extension
from minirt.core.dtypes import Array
from minirt.core.immutable import replace
from minirt.core.strides import round_up
from minirt.core.system import ALIGNMENT, POINTER_BYTES, allocate
from minirt.dispatch.backend import Executable, Plan
from minirt.dispatch.workbench import NativeStep, PythonStep, View

# A longer step is run in portions of about this much for each thread, so that Ctrl-C can stop it between two.
PORTION_CYCLES = 200_000_000


def link(plan: Plan, arenas: list[Array]) -> Executable:
    """`arenas` holds those that no run is using; plans may share it."""
    native = extension("executor")
    steps = list[Any](plan.steps)
    threads = min(plan.threads, native.THREAD_LIMIT)
    slot_count = max(plan.sizes, default=0) + 1
    table = round_up(POINTER_BYTES * slot_count, ALIGNMENT)
    scratch = round_up(max([0, *(step.scratch for step in steps if type(step) is NativeStep)]), ALIGNMENT)
    pipes, scratch = pipe_steps(steps, plan.pipelines, scratch, round_up(native.PROGRESS_BYTES + table, ALIGNMENT))
    start = table + threads * scratch
    ports = {view.slot: index for index, view in enumerate([*plan.inputs.values(), *plan.outputs.values()])}

    def array_of(view: View, arena: np.ndarray, arrays: list[np.ndarray]) -> np.ndarray:
        if (slot := view.slot) in ports:
            return view.array(arrays[ports[slot]].reshape(-1).view(np.uint8))
        return view.array(plan.constants[slot] if slot in plan.constants else arena[start + plan.offsets[slot] :])

    def run_python(step: PythonStep, arena: np.ndarray, arrays: list[np.ndarray]) -> None:
        for view, result in step.run(array_of(x, arena, arrays) if x else None for x in step.inputs):
            np.copyto(array_of(view, arena, arrays), result)

    steps = [functools.partial(run_python, step) if type(step) is PythonStep else step for step in steps]
    return native.Executor(plan, steps, pipes, PORTION_CYCLES, slot_count, threads, table, scratch, arenas, allocate)


def pipe_steps(
    steps: list[Any], pipelines: Sequence[range], progress: int, tables: int
) -> tuple[dict[int, dict[str, int]], int]:
    """Rebinds the pipelines' steps to work by rows. Gives the executor's `Pipe` for each, and the scratch for all."""
    pipes, scratch = {}, progress
    for pipeline in pipelines:
        chain, ring = steps[pipeline.start : pipeline.stop], progress + tables
        # The first step stands for all, and its work items are the last one's rows.
        whole = {"items": chain[-1].rows.y.images * chain[-1].rows.y.height, "cycles": sum(s.cycles for s in chain)}
        for position, step in enumerate(chain):
            rows, ring_rows = step.rows, 0 if step is chain[-1] else chain[position + 1].rows.span
            steps[pipeline[position]] = replace(step, params=rows.bind(position > 0), **whole)
            pipes[pipeline[position]] = {
                "followers": 0 if position else len(chain) - 1,
                "progress": progress,
                "ring": ring,
                "ring_rows": ring_rows,
                "slot": rows.y.slot or 0,
                "row_bytes": rows.y.row_bytes,
                "height": rows.y.height,
                "items_per_row": rows.items_per_row,
                "stride": rows.stride,
                "before": rows.before,
                "wraps": rows.wraps,
            }
            ring += round_up(ring_rows * rows.y.row_bytes, ALIGNMENT)
        scratch = max(scratch, ring + ALIGNMENT)  # a step may read a vector past a row that is not its map's last
    return pipes, scratch
