"""Calls a user's native steps directly, to see what a run on the pool shows only by luck.

Each buffer has pages of its own here, so one of them can be put against a page that cannot be read.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from minirt.core.strides import round_up
from minirt.core.system import fenced_pages
from minirt.dispatch.workbench import NativeStep
from minirt.testing.compare import Finding
from minirt.testing.guarded import GUARD_BYTES, GuardedPlan, poison

MOST_ITEMS = 2048  # of a step, that are told apart
NEARLY_ALL = 0.9  # of the bytes that an item writes: one that held the same value already does not show
Memory = dict[int, np.ndarray]  # by slot
Forewarn = Callable[[str], None]  # in a process that may die, tells its parent what a crash would mean now


class Frame(ctypes.Structure):
    """As in step.pxd, as far as a plugin reads it."""

    _fields_ = (("buffers", ctypes.c_void_p), ("scratch", ctypes.c_void_p), ("resumes", ctypes.c_int))


STEP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(Frame), ctypes.c_ssize_t, ctypes.c_ssize_t)


def fenced(contents: np.ndarray, at_end: bool, margin: int = 0) -> np.ndarray:
    """A copy between two unreadable pages, `margin` bytes from one of them."""
    room = round_up(contents.size + 2 * margin + 1, mmap.PAGESIZE)
    copy = fenced_pages(room)[room - contents.size - margin if at_end else margin :][: contents.size]
    copy[:] = contents
    return copy


class Probe:
    def __init__(self, plan: GuardedPlan) -> None:
        self.plan = plan
        self.steps = [step for step in plan.own_steps if isinstance(step, NativeStep)]
        block = plan.filled(poison(plan.nbytes, seed=1))
        self.start = {slot: plan.bytes_of(slot, block) for slot in plan.roles}
        self.read_only = [slot for slot in plan.roles if slot not in (*plan.output_slots, *plan.temporary_slots)]

    def roomy_memory(self) -> Memory:
        """Stray reads near a buffer are harmless in it, since they are found in another way."""
        return {slot: fenced(data, False, 256 * GUARD_BYTES) for slot, data in self.start.items()}

    def call(self, step: NativeStep, memory: Memory, ranges: Iterable[tuple[int, int]]) -> None:
        addresses = np.zeros(max(memory) + 1, np.uintp)
        addresses[list(memory)] = [data.ctypes.data for data in memory.values()]
        scratch = fenced(np.zeros(step.scratch, np.uint8), False, GUARD_BYTES)
        frame = Frame(addresses.ctypes.data, scratch.ctypes.data, 0)
        for begin, end in ranges:
            STEP(step.function)(step.params, frame, begin, end)

    def written(self, step: NativeStep, memory: Memory, ranges: Iterable[tuple[int, int]]) -> Memory:
        """The bytes that these items change. The memory is then put back."""
        before = {slot: data.copy() for slot, data in memory.items() if slot not in self.read_only}
        self.call(step, memory, ranges)
        masks = {slot: memory[slot] != data for slot, data in before.items()}
        for slot, data in before.items():
            memory[slot][:] = data
        return masks

    def check_items(self) -> None:
        """Any two items differ in some bit of their numbers. So for each bit, those with it run apart from the rest."""
        memory = self.roomy_memory()
        for step in self.steps:
            count = min(step.items, MOST_ITEMS)
            for bit in range((count - 1).bit_length() if count else 0):
                halves = [self.written(step, memory, runs(count, 1 << bit, half)) for half in (0, 1)]
                for slot, mask in halves[0].items():
                    if (both := mask & halves[1][slot]).any():
                        raise self.overlap(step, memory, count, slot, int(both.argmax()))
            self.call(step, memory, [(0, step.items)])

    def overlap(self, step: NativeStep, memory: Memory, count: int, slot: int, byte: int) -> Finding:
        def writes(item: int) -> np.ndarray:
            return self.written(step, memory, [(item, item + 1)])[slot]

        role = self.plan.roles[slot]
        first = writes(0)
        is_repeated = (first & writes(count - 1)).sum() > NEARLY_ALL * first.sum()
        if count > 2 and slot in self.plan.output_slots and is_repeated:
            message = f"it ignores `begin`: asked for item {count - 1} alone, it writes what item 0 does, in {role}"
            return Finding(message, "ignored begin")
        writers = (str(item) for item in range(count) if writes(item)[byte])
        hint = ". Memory of a thread's own is `scratch`" * (slot in self.plan.temporary_slots)
        hint += ". Does it start at `begin`?" * (count == 2 and not hint)
        pair = " and ".join(next(writers, "another") for _ in range(2))
        message = f"work items {pair} both write byte {byte} of {role}, which is a race between threads{hint}"
        return Finding(message, "race")

    def check_reads(self, forewarn: Forewarn) -> None:
        """A stray read is a crash here."""
        memory = self.roomy_memory()
        for slot in self.read_only:
            for at_end, where in ((True, "past the end"), (False, "before the start")):
                hint = ". At a tail, use vload_up_to" * at_end
                forewarn(f"it reads outside an input: {where} of {self.plan.roles[slot]}{hint}")
                own = memory | {slot: fenced(self.start[slot], at_end)}
                for step in self.steps:
                    self.call(step, own, [(0, step.items)])


def runs(count: int, length: int, half: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + length, count)) for start in range(half * length, count, 2 * length))
