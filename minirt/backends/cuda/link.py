"""Runs a plan's launches on a GPU.

A CUDA Graph replays many launches for the price of one, but its addresses are fixed. So the arena has a place for each
input and output too, and a run with arrays is one upload, one replay and one download, through pinned memory. A run
with tensors copies within the GPU instead; or, if it has few launches, points those straight at the tensors.

A timed run has its events inside the graph. Between launches that Python issues one by one, they would time Python.

arena: [activations][inputs][a fault word for each step that can fail][outputs]
"""

import functools
import itertools
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, as_bytes, empty, read, upload, write
from minirt.backends.cuda.compiler import load_functions
from minirt.backends.cuda.gpu import Event, Gpu
from minirt.backends.cuda.launch import Fault, Launch
from minirt.backends.cuda.memory import Block
from minirt.backends.cuda.views import VECTOR_BYTES
from minirt.core.dtypes import INT32
from minirt.core.errors import InputError, MinirtError, with_context
from minirt.core.immutable import Record
from minirt.core.rounding import round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.plan import Plan
from minirt.dispatch.steps import View

WORD = INT32
ARENAS_REMEMBERED = 16  # a graph is for one arena, and there is an arena for each run at a time

FAULTS = -1  # the slot of the fault words

Addresses = Mapping[int, int]  # by slot
Action = Callable[[Any], None]  # queues something on a stream


class Recording(Record):
    segments: list[Callable[[], None]]
    spans: list[tuple[Event, Event]]  # around each step, if it is timed


def resident_constant(gpu: Gpu, data: np.ndarray) -> CudaArray:
    """The plans of a model share their weights' bytes on the host, and so their copy on the GPU."""
    array = gpu.constants.get(id(data))
    if array is None:
        array = gpu.constants[id(data)] = upload(data, gpu.device)
        array.owner = (array.owner, data)
    return array


class Program:
    """Any number of threads may call `run` at once."""

    def __init__(self, gpu: Gpu, plan: Plan, arenas: list[Block]) -> None:
        """`arenas` holds those that no run is using; plans may share it."""
        self.gpu, self.inputs, self.outputs, self.arenas = gpu, plan.inputs, plan.outputs, arenas
        self.steps: list[tuple[str, Any]] = [(str(each.node), step) for each in plan.nodes for step in each.steps]
        launches = [step for _, step in self.steps if isinstance(step, Launch)]
        load_functions(gpu, (step.function for step in launches))
        self.constants = {slot: resident_constant(gpu, data) for slot, data in plan.constants.items()}
        self.fallible = [index for index, (_, step) in enumerate(self.steps) if getattr(step, "failure", "")]
        self.sizes = {**plan.sizes, FAULTS: len(self.fallible) * WORD.itemsize}

        inputs, outputs = ([view.slot for view in ports.values()] for ports in (plan.inputs, plan.outputs))
        self.start = self.end = round_up(plan.arena_bytes, ALIGNMENT)
        self.offsets = {slot: plan.offsets.get(slot, 0) for slot in plan.sizes}
        for slot in (*inputs, FAULTS, *outputs):
            self.offsets[slot] = self.end
            self.end += round_up(self.sizes[slot], ALIGNMENT)
        self.worth_copying = len(launches) > len(inputs) + len(outputs) + 1
        self.recordings: dict[tuple[int, bool], Recording] = {}  # by the address of the arena, and whether timed

    def run(self, feeds: dict[str, Any], seconds: np.ndarray | None = None) -> dict[str, Any] | None:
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

    def fits(self, feed: Any, port: View) -> bool:
        usable = type(feed) is np.ndarray or (isinstance(feed, CudaArray) and feed.gpu is self.gpu)
        return usable and feed.shape == port.shape and feed.dtype == port.dtype

    def take_arena(self) -> Block:
        try:
            arena = self.arenas.pop()
        except IndexError:
            return self.gpu.memory.take(self.end)
        if arena.nbytes >= self.end:
            return arena
        del arena  # so that the pool can free it, if it needs the room
        return self.gpu.memory.take(self.end)

    def run_arrays(self, feeds: dict[str, np.ndarray], arena: int, seconds: np.ndarray | None) -> dict[str, Any]:
        gpu, block = self.gpu, self.gpu.staging.take(self.end - self.start)

        def staged(slot: int) -> np.ndarray:
            return block.memory[self.offsets[slot] - self.start : self.end - self.start]

        for name, view in self.inputs.items():
            np.copyto(view.array(staged(view.slot)), feeds[name])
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

    def run_tensors(self, feeds: dict[str, Any], arena: int, seconds: np.ndarray | None) -> dict[str, Any]:
        gpu = self.gpu
        tensors = {name: x if isinstance(x, CudaArray) else upload(x, gpu.device) for name, x in feeds.items()}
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
            for index in range(len(self.steps)):
                self.action(index, addresses)(gpu.stream)
        if not all(isinstance(x.owner, Block) for x in tensors.values()):
            gpu.wait()  # once a borrowed array is dropped, its library may reuse it on another stream
        read(gpu, arena + self.offsets[FAULTS], faults)
        self.raise_faults(faults)
        return results

    def copy(self, target: int, source: int, slot: int) -> None:
        if self.sizes[slot]:
            self.gpu.cuda.memcpy_dtod_async(target, source, self.sizes[slot], self.gpu.stream)

    def raise_faults(self, words: np.ndarray) -> None:
        for index in itertools.compress(self.fallible, words.view(WORD)):
            node, step = self.steps[index]
            raise InputError(f"{node}: {step.failure}")

    def addresses(self, arena: int) -> dict[int, int]:
        placed = {slot: arena + offset for slot, offset in self.offsets.items()}
        return placed | {slot: array.address for slot, array in self.constants.items()}

    def run_in_arena(self, arena: int, seconds: np.ndarray | None) -> None:
        key = arena, seconds is not None
        recording = self.recordings.get(key)
        if recording is None:
            if len(self.recordings) >= ARENAS_REMEMBERED:
                self.recordings.clear()
            recording = self.recordings[key] = self.record(self.addresses(arena), is_timed=key[1])
        for segment in recording.segments:
            segment()
        if seconds is not None:
            self.gpu.wait()
            seconds[:] = [start.seconds_until(end) for start, end in recording.spans]

    def record(self, addresses: Addresses, is_timed: bool) -> Recording:
        """A graph for each run of launches, between the steps on the CPU."""
        gpu, recording = self.gpu, Recording([], [])
        for on_gpu, run in itertools.groupby(range(len(self.steps)), lambda i: isinstance(self.steps[i][1], Launch)):
            actions = [self.action(index, addresses) for index in run]
            if is_timed:
                first, *later = events = [Event(gpu) for _ in range(len(actions) + 1)]
                recording.spans.extend(itertools.pairwise(events))
                pairs = zip(actions, (event.record for event in later), strict=True)
                actions = [first.record, *itertools.chain(*pairs)]
            if on_gpu:
                recording.segments.append(gpu.capture(actions))
            else:
                recording.segments.extend(functools.partial(action, gpu.stream) for action in actions)
        return recording

    def action(self, index: int, addresses: Addresses) -> Action:
        node, step = self.steps[index]
        if isinstance(step, Launch):
            return functools.partial(self.launch, index, addresses)
        return functools.partial(run_on_cpu, self.gpu, node, step, addresses)

    def launch(self, index: int, addresses: Addresses, stream: Any) -> None:
        step = self.steps[index][1]
        arguments = bytearray(step.arguments)
        for offset, target in step.pointers:
            if isinstance(target, Fault):
                address = addresses[FAULTS] + self.fallible.index(index) * WORD.itemsize
            else:
                address = addresses[target.slot] + target.offset * target.dtype.itemsize
            struct.pack_into("Q", arguments, offset, address % 2**64)
        self.gpu.functions[step.function].prepared_async_call(step.grid, step.block, stream, bytes(arguments))


def run_on_cpu(gpu: Gpu, node: str, step: Any, addresses: Addresses, stream: Any) -> None:
    """Download the inputs, call the function, and upload its results. Each is dense."""

    def address_of(view: View) -> int:
        return addresses[view.slot] + view.offset * view.dtype.itemsize

    inputs = [view and CudaArray(gpu, address_of(view), view.shape, view.dtype, None).numpy() for view in step.inputs]
    try:
        results = step.function(inputs)
    except MinirtError as error:
        raise with_context(error, node) from error.__cause__
    for view, result in zip(step.outputs, results, strict=True):
        write(gpu, address_of(view), as_bytes(np.asarray(result, view.dtype)))
