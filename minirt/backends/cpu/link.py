"""Hands a plan's steps and memory layout to the native executor."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.backends.cpu.native import extension
from minirt.core.allocation import ALIGNMENT, allocate
from minirt.core.errors import InputError, MinirtError, with_context
from minirt.core.rounding import round_up
from minirt.dispatch.steps import Executable, Layout, NativeStep, PythonStep, Step, View

# Handing a step to a second core and hearing back takes about a microsecond, and its data is in the wrong cache.
PARALLEL_CYCLES = 2_500
# A longer step is run in portions of about this much for each thread, so that Ctrl-C can stop it between two.
PORTION_CYCLES = 200_000_000


def link(steps: Sequence[tuple[str, Step]], layout: Layout, threads: int, arenas: list[np.ndarray]) -> Executable:
    """Each step comes with the name of its node. `arenas` holds those that no run is using; plans may share it."""
    native = extension("executor")
    threads = min(threads, native.THREAD_LIMIT)
    scratch_start = round_up(np.dtype(np.intp).itemsize * len(layout.buffers), ALIGNMENT)
    scratch = round_up(max((step.scratch for _, step in steps if isinstance(step, NativeStep)), default=0), ALIGNMENT)
    links, scratch = link_structs(
        [step for _, step in steps], scratch, round_up(native.PROGRESS_BYTES + scratch_start, ALIGNMENT)
    )
    start = scratch_start + threads * scratch
    slots = [
        (start + layout.offsets.get(buffer, 0), True) if buffer.data is None else (buffer.data.ctypes.data, False)
        for buffer in layout.buffers
    ]
    ports = {view.buffer: index for index, view in enumerate([*layout.inputs.values(), *layout.outputs.values()])}

    def array_of(view: View, arena: np.ndarray, arrays: list[np.ndarray]) -> np.ndarray:
        if view.buffer in ports:
            return view.array(arrays[ports[view.buffer]].reshape(-1).view(np.uint8))
        return view.array(arena[slots[view.buffer.slot][0] :] if view.buffer.data is None else view.buffer.data)

    def entry(index: int, node: str, step: Step) -> tuple[Any, ...]:
        if isinstance(step, PythonStep):
            return 0, b"", 0, 0, False, python_handler(node, step, array_of), None
        items, cycles, is_large = step.items, step.cycles, step.cycles >= PARALLEL_CYCLES
        if step.link and step.link.followers:  # the first step of a pipeline stands for all
            chain = [s for _, s in steps[index : index + 1 + step.link.followers] if isinstance(s, NativeStep)]
            assert chain[-1].link
            items, cycles, is_large = math.prod(chain[-1].link.rows.y.shape[:2]), sum(s.cycles for s in chain), True
        portion = min(items, threads * (1 + int(items * PORTION_CYCLES / max(cycles, 1))))
        handler = failure_handler(f"{node}: {step.failure}")
        return step.function, step.params, items, portion, is_large and items > 1, handler, links.get(index)

    def port_list(views: Mapping[str, View]) -> list[Any]:
        return [native.Port(name, v.buffer.slot, np.array(v.shape, np.intp), v.dtype) for name, v in views.items()]

    return native.Executor(
        [entry(index, node, step) for index, (node, step) in enumerate(steps)],
        slots,
        port_list(layout.inputs),
        port_list(layout.outputs),
        threads,
        scratch_start,
        scratch,
        start + layout.arena_size,
        arenas,
        allocate,
        layout.buffers,
    )


def link_structs(steps: Sequence[Step], progress: int, tables: int) -> tuple[dict[int, dict[str, int]], int]:
    """The executor's `Link` for each step in a pipeline, and the scratch that all need: the rings follow `tables`."""
    structs, scratch, ring = {}, progress, 0
    for index, step in enumerate(steps):
        if isinstance(step, NativeStep) and step.link:
            rows, items_per_row, ring_rows, followers = step.link
            ring = progress + tables if followers else ring
            structs[index] = {
                "followers": followers,
                "progress": progress,
                "ring": ring,
                "ring_rows": ring_rows,
                "slot": rows.y.buffer.slot,
                "row_bytes": rows.y.row_bytes,
                "height": rows.y.shape[1],
                "items_per_row": items_per_row,
                "stride": rows.stride,
                "before": rows.before,
                "wraps": rows.wraps,
            }
            ring += round_up(ring_rows * rows.y.row_bytes, ALIGNMENT)
            scratch = max(scratch, ring)
    return structs, scratch


def failure_handler(message: str) -> Callable[[], None]:
    def fail() -> None:
        raise InputError(message)

    return fail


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
