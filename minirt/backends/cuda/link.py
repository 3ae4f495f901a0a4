"""Runs a plan's launches on a GPU.

A CUDA Graph replays many launches for the price of one, but its addresses are fixed. So the arena has a place for each
input and output too, and a run with arrays is one upload, one replay and one download, through pinned memory. A run
with tensors copies within the GPU instead; or, if it has few launches, points those straight at the tensors.

A timed run has its events inside the graph. Between launches that Python issues one by one, they would time Python.

arena: [activations][inputs][a fault word for each step that can fail][outputs]
"""

import contextlib
import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Callable, Mapping

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, as_bytes, empty, read, upload, write
from minirt.backends.cuda.compiler import load_functions
from minirt.backends.cuda.gpu import Event, Gpu, Queue
from minirt.backends.cuda.launch import Fault, Launch
from minirt.backends.cuda.memory import Allocation
from minirt.backends.cuda.views import VECTOR_BYTES
from minirt.core.dtypes import INT32, Array, on_cpu
from minirt.core.errors import InputError
from minirt.core.immutable import Record
from minirt.core.strides import round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.backend import Plan, bare_plan
from minirt.dispatch.workbench import PythonStep, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.movement import Reshape

WORD = INT32
ARENAS_REMEMBERED = 16  # a graph is for one arena, and there is an arena for each run at a time
FAULTS = -1  # the slot of the fault words

Addresses = Mapping[int, int]  # by slot
Arrays = Mapping[str, Array]


class CapturedRun(Record):
    segments: list[Callable[[], None]]
    spans: list[tuple[Event, Event]]  # around each step, if it is timed


def resident_constant(gpu: Gpu, data: np.ndarray) -> CudaArray:
    """The plans of a model share their weights' bytes on the host, and so their copy on the GPU."""
    array = gpu.constants.get(id(data))
    if array is None:
        array = gpu.constants[id(data)] = upload(data, gpu.device)
        array.owner = (array.owner, data)
    return array


class CudaExecutable:
    """Any number of threads may call `run` at once."""

    def __init__(self, gpu: Gpu, plan: Plan, arenas: list[Allocation]) -> None:
        """`arenas` holds those that no run is using; plans may share it."""
        self.gpu = gpu
        self.inputs = plan.inputs
        self.outputs = plan.outputs
        self.arenas = arenas
        self.steps = list[object](plan.steps)  # launches, and steps in Python
        launches = [step for step in self.steps if isinstance(step, Launch)]
        load_functions(gpu, (step.function for step in launches))
        self.constants = {slot: resident_constant(gpu, data) for slot, data in plan.constants.items()}
        self.faults = [target for step in launches for _, target in step.pointers if isinstance(target, Fault)]
        self.sizes = {**plan.sizes, FAULTS: len(self.faults) * WORD.itemsize}

        inputs, outputs = ([view.slot for view in ports.values()] for ports in (plan.inputs, plan.outputs))
        self.start = self.end = round_up(plan.arena_bytes, ALIGNMENT)
        self.offsets = {slot: plan.offsets.get(slot, 0) for slot in plan.sizes}
        for slot in (*inputs, FAULTS, *outputs):
            self.offsets[slot] = self.end
            self.end += round_up(self.sizes[slot], ALIGNMENT)
        self.worth_copying = len(launches) > len(inputs) + len(outputs) + 1
        self.captured: dict[tuple[int, bool], CapturedRun] = {}  # by the address of the arena, and whether timed

    def run(self, feeds: Arrays, seconds: np.ndarray | None = None) -> dict[str, Array] | None:
        """The outputs, which stay on the GPU if any feed is there. None unless the feeds have the planned types."""
        ports = self.inputs
        if len(feeds) != len(ports) or not all(self.fits(feeds.get(name), view) for name, view in ports.items()):
            return None
        on_gpu = any(isinstance(feed, CudaArray) for feed in feeds.values())
        with self.gpu:
            arena = self.take_arena()
            try:
                return (self.run_tensors if on_gpu else self.run_arrays)(feeds, int(arena.memory), seconds)
            finally:
                self.arenas.append(arena)

    def fits(self, feed: object, port: View) -> bool:
        if type(feed) is np.ndarray or (isinstance(feed, CudaArray) and feed.gpu is self.gpu):
            return feed.shape == port.shape and feed.dtype == port.dtype
        return False

    def take_arena(self) -> Allocation:
        with contextlib.suppress(IndexError):
            if (arena := self.arenas.pop()).nbytes >= self.end:
                return arena
            del arena  # so that the pool can free it, if it needs the room
        return self.gpu.memory.take(self.end)

    def run_arrays(self, feeds: Arrays, arena: int, seconds: np.ndarray | None) -> dict[str, Array]:
        gpu = self.gpu
        block = gpu.staging.take(self.end - self.start)

        def staged(slot: int) -> np.ndarray:
            return block.memory[self.offsets[slot] - self.start : self.end - self.start]

        for name, view in self.inputs.items():
            np.copyto(view.array(staged(view.slot)), on_cpu(feeds[name]))
        results = staged(FAULTS)
        results[: self.sizes[FAULTS]] = 0
        sent = block.memory[: self.offsets[FAULTS] - self.start + self.sizes[FAULTS]]
        try:
            if sent.size:
                gpu.cuda.memcpy_htod_async(arena + self.start, sent, gpu.stream)
            self.run_in_arena(arena, seconds)
            if results.size:
                gpu.cuda.memcpy_dtoh_async(results, arena + self.offsets[FAULTS], gpu.stream)
        finally:
            gpu.wait()  # the block must not be lent again while a copy is under way
        self.raise_faults(results[: self.sizes[FAULTS]])
        return {name: view.array(staged(view.slot)).copy() for name, view in self.outputs.items()}

    def run_tensors(self, feeds: Arrays, arena: int, seconds: np.ndarray | None) -> dict[str, Array]:
        gpu = self.gpu
        tensors = {name: x if isinstance(x, CudaArray) else upload(on_cpu(x), gpu.device) for name, x in feeds.items()}
        results = {name: empty(gpu, view.shape, view.dtype) for name, view in self.outputs.items()}
        inputs = {view.slot: tensors[name].address for name, view in self.inputs.items()}
        outputs = {view.slot: results[name].address for name, view in self.outputs.items()}
        faults = np.zeros(self.sizes[FAULTS], np.uint8)
        write(gpu, arena + self.offsets[FAULTS], faults)
        is_misaligned = any(address % VECTOR_BYTES for address in inputs.values())  # as a borrowed tensor may be
        if self.worth_copying or seconds is not None or is_misaligned:
            for slot, address in inputs.items():
                self.copy(arena + self.offsets[slot], address, slot)
            self.run_in_arena(arena, seconds)
            for slot, address in outputs.items():
                self.copy(address, arena + self.offsets[slot], slot)
        else:
            addresses = self.addresses(arena) | inputs | outputs
            for step in self.steps:
                self.issue(step, addresses, gpu.stream)
        if not all(isinstance(x.owner, Allocation) for x in tensors.values()):
            gpu.wait()  # once a borrowed array is dropped, its library may reuse it on another stream
        read(gpu, arena + self.offsets[FAULTS], faults)
        self.raise_faults(faults)
        return dict(results)

    def copy(self, target: int, source: int, slot: int) -> None:
        if self.sizes[slot]:
            self.gpu.cuda.memcpy_dtod_async(target, source, self.sizes[slot], self.gpu.stream)

    def raise_faults(self, words: np.ndarray) -> None:
        for fault in itertools.compress(self.faults, words.view(WORD)):
            raise InputError(fault.message)

    def addresses(self, arena: int) -> dict[int, int]:
        placed = {slot: arena + offset for slot, offset in self.offsets.items()}
        return placed | {slot: array.address for slot, array in self.constants.items()}

    def run_in_arena(self, arena: int, seconds: np.ndarray | None) -> None:
        is_timed = seconds is not None
        run = self.captured.get((arena, is_timed))
        if run is None:
            if len(self.captured) >= ARENAS_REMEMBERED:
                self.captured.clear()
            run = self.captured[arena, is_timed] = self.capture(self.addresses(arena), is_timed)
        for segment in run.segments:
            segment()
        if seconds is not None:
            self.gpu.wait()
            seconds[:] = [start.seconds_until(end) for start, end in run.spans]

    def capture(self, addresses: Addresses, is_timed: bool) -> CapturedRun:
        """A graph for each run of launches, between the steps on the CPU."""
        run = CapturedRun([], [])
        for on_gpu, steps in itertools.groupby(self.steps, lambda step: isinstance(step, Launch)):
            actions: list[Callable[[Queue], None]] = [functools.partial(self.issue, step, addresses) for step in steps]
            if is_timed:
                first, *later = events = [Event(self.gpu) for _ in range(len(actions) + 1)]
                run.spans.extend(itertools.pairwise(events))
                pairs = zip(actions, (event.record for event in later), strict=True)
                actions = [first.record, *itertools.chain(*pairs)]
            if on_gpu:
                run.segments.append(self.gpu.capture(actions))
            else:
                run.segments.extend(functools.partial(action, self.gpu.stream) for action in actions)
        return run

    def issue(self, step: object, addresses: Addresses, stream: Queue) -> None:
        def address_of(target: View | Fault) -> int:
            if isinstance(target, Fault):
                return addresses[FAULTS] + self.faults.index(target) * WORD.itemsize
            return addresses[target.slot] + target.offset * target.dtype.itemsize

        if isinstance(step, Launch):
            arguments = bytearray(step.arguments)
            for offset, target in step.pointers:
                struct.pack_into("Q", arguments, offset, address_of(target) % 2**64)
            for name, (_, view) in zip(step.names if self.gpu.is_emulated else (), step.pointers, strict=False):
                assert isinstance(view, View)
                extent = map(ctypes.c_size_t, (address_of(view), math.prod(view.shape), view.dtype.itemsize))
                self.gpu.driver.library.mock_operand(name.encode(), *extent)
            self.gpu.functions[step.function].prepared_async_call(step.grid, step.block, stream, bytes(arguments))
        else:
            assert isinstance(step, PythonStep)
            run_on_cpu(self.gpu, step, address_of)


def run_on_cpu(gpu: Gpu, step: PythonStep, address_of: Callable[[View], int]) -> None:
    """Download the inputs, call the function, and upload its results. Each is dense."""
    inputs = [CudaArray(gpu, address_of(x), x.shape, x.dtype, None).numpy() if x else None for x in step.inputs]
    for view, result in step.run(inputs):
        write(gpu, address_of(view), as_bytes(np.asarray(result, view.dtype)))


def run_once(gpu: Gpu, bench: Workbench, inputs: dict[str, View], outputs: dict[str, View], feeds: Arrays) -> Arrays:
    """For steps that were put together by hand."""
    assert len(bench.buffers) == len(inputs) + len(outputs), "there is no arena for temporaries"
    plan = bare_plan(Node(Reshape(()), (), (), ""), bench, inputs, outputs)
    results = CudaExecutable(gpu, plan, []).run(feeds)
    assert results is not None
    return results
