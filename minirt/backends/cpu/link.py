"""Hands a plan's steps and memory layout to the native executor."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.backends.cpu.native import extension
from minirt.core.allocation import ALIGNMENT, allocate
from minirt.core.errors import InputError, MinirtError, with_context
from minirt.core.immutable import replace
from minirt.core.rounding import round_up
from minirt.dispatch.backend import Executable
from minirt.dispatch.plan import Plan
from minirt.dispatch.steps import NativeStep, PythonStep, View

# Handing a step to a second core and hearing back takes about a microsecond, and its data is in the wrong cache.
PARALLEL_CYCLES = 2_500
# A longer step is run in portions of about this much for each thread, so that Ctrl-C can stop it between two.
PORTION_CYCLES = 200_000_000
POINTER_BYTES = np.dtype(np.intp).itemsize


def link(plan: Plan, arenas: list[np.ndarray]) -> Executable:
    """`arenas` holds those that no run is using; plans may share it."""
    native, steps = extension("executor"), list[Any](plan.steps)
    threads, slot_count = min(plan.threads, native.THREAD_LIMIT), max(plan.sizes, default=0) + 1
    scratch_start = round_up(POINTER_BYTES * slot_count, ALIGNMENT)
    scratch = round_up(max((step.scratch for step in steps if type(step) is NativeStep), default=0), ALIGNMENT)
    pipes, scratch = pipe_steps(
        steps, plan.pipelines, scratch, round_up(native.PROGRESS_BYTES + scratch_start, ALIGNMENT)
    )
    start = scratch_start + threads * scratch
    offsets, constants = plan.offsets, plan.constants
    ports = {view.slot: index for index, view in enumerate([*plan.inputs.values(), *plan.outputs.values()])}

    def array_of(view: View, arena: np.ndarray, arrays: list[np.ndarray]) -> np.ndarray:
        if view.slot in ports:
            return view.array(arrays[ports[view.slot]].reshape(-1).view(np.uint8))
        return view.array(constants[view.slot] if view.slot in constants else arena[start + offsets[view.slot] :])

    def entry(index: int, step: Any, node: str) -> tuple[Any, ...]:
        if type(step) is PythonStep:
            return 0, b"", 0, 0, False, python_handler(node, step, array_of), None
        portion = min(step.items, threads * (1 + int(step.items * PORTION_CYCLES / max(step.cycles, 1))))
        is_shared = step.items > 1 and (step.cycles >= PARALLEL_CYCLES or index in pipes)
        handler = functools.partial(fail, node, step.failure)
        return step.function, step.params, step.items, portion, is_shared, handler, pipes.get(index)

    def port_list(views: Mapping[str, View]) -> list[Any]:
        return [native.Port(name, v.slot, np.array(v.shape, np.intp), v.dtype) for name, v in views.items()]

    names = [str(planned.node) for planned in plan.nodes for _ in planned.steps]
    return native.Executor(
        list(map(entry, range(len(steps)), steps, names)),
        slot_count,
        offsets,
        constants,
        port_list(plan.inputs),
        port_list(plan.outputs),
        threads,
        scratch_start,
        scratch,
        start + plan.arena_bytes,
        arenas,
        allocate,
    )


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
        scratch = max(scratch, ring)
    return pipes, scratch


def fail(node: str, failure: str) -> None:
    raise InputError(f"{node}: {failure}")


def python_handler(node: str, step: PythonStep, array_of: Callable[..., np.ndarray]) -> Callable[..., None]:
    def read_only(array: np.ndarray) -> np.ndarray:
        dense = np.asarray(array, order="C")
        dense.flags.writeable = False
        return dense

    def run(arena: np.ndarray, arrays: list[np.ndarray]) -> None:
        try:
            results = step.function([read_only(array_of(x, arena, arrays)) if x else None for x in step.inputs])
        except MinirtError as error:
            raise with_context(error, node) from error.__cause__
        for view, result in zip(step.outputs, results, strict=True):
            np.copyto(array_of(view, arena, arrays), result)

    return run
