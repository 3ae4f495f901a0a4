"""Runs one node in memory where every stray read or write shows.

All that the kernel can name (operands, results, packed weights and temporaries) lies in one block of the arena, with
poison around each buffer and in each gap between pixels. The plan copies the whole block in from its one input, runs
the kernel's steps, and copies the block out again, so nothing here depends on the device.

block: [guard][buffer][guard][buffer] ... [guard]
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from minirt.backends.cuda.launch import Launch
from minirt.core.dtypes import INT64
from minirt.core.immutable import replace
from minirt.core.strides import round_up
from minirt.core.system import allocate
from minirt.dispatch.backend import bare_plan, open_backend
from minirt.dispatch.registry import Kernel, select_kernel
from minirt.dispatch.workbench import NativeStep, Step, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Reshape
from minirt.testing.case import Case
from minirt.testing.compare import Finding
from minirt.testing.suite import Place

GUARD_BYTES = 256  # a few of the widest vectors, and a multiple of any device's alignment
NAN_BYTE = 0xFF  # repeated, it is NaN in every float type
# What it means if the results depend on what a kind of memory held beforehand.
CAUSES = {
    "outputs": "it reads the output before it has written it, as `+=` does",
    "temporaries": "it reads a temporary before it has written it",
    "scratch": "it reads its scratch before it has written it",
    "surroundings": "it reads outside an input",
}


def poison(nbytes: int, seed: int) -> np.ndarray:
    """NaN for seed 0, which spoils whatever it is added to. Otherwise noise, which integers notice too."""
    if seed == 0:
        return np.full(nbytes, NAN_BYTE, np.uint8)
    return np.resize(np.frombuffer(np.random.default_rng(seed).bytes(4099), np.uint8), nbytes)


def differ(results: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> bool:
    return [y.tobytes() for y in results] != [y.tobytes() for y in others]


def holds_only(byte: int, array: np.ndarray) -> np.ndarray:
    """For each element, whether all its bytes are that one."""
    return (np.frombuffer(array.tobytes(), np.uint8).reshape(array.size, array.itemsize) == byte).all(1)


class GuardedPlan:
    def __init__(self, kernel: Kernel, case: Case, places: Mapping[Value, Place]) -> None:
        self.kernel = kernel
        self.case = case
        self.bench = bench = Workbench(threads=2)
        for value, place in places.items():
            slot = bench.temporary((place.size,), value.dtype).slot
            bench.views[value] = View(slot, value.dtype, value.shape, place.strides, place.offset)
        if any(value.size for value in case.node.outputs):
            kernel.prepare(case.node, bench)
        # Any step is then worth the pool's while, however small.
        self.own_steps = [replace(s, cycles=math.inf) if isinstance(s, NativeStep) else s for s in bench.steps]

        # The order of atomic sums, and so their rounding, may change from run to run.
        self.adds_atomically = any(isinstance(s, Launch) and "atomicAdd" in s.function.source for s in self.own_steps)

        self.offsets = {}
        self.nbytes = GUARD_BYTES
        for slot, nbytes in bench.buffers.items():
            self.offsets[slot] = self.nbytes
            self.nbytes += round_up(nbytes, GUARD_BYTES) + GUARD_BYTES
        self.constants = bench.constants
        bench.constants = {}  # they travel in the block too
        self.output_slots = [bench.views[value].slot for value in case.node.outputs]
        self.roles = dict.fromkeys(self.constants, "a constant")
        for value in places:
            self.roles[bench.views[value].slot] = f"the {'input' if value in case.feeds else 'output'} {value}"
        self.temporary_slots = [slot for slot in self.offsets if slot not in self.roles]
        self.roles |= dict.fromkeys(self.temporary_slots, "a temporary")

        before, block, after = (bench.temporary((self.nbytes // INT64.itemsize,), INT64) for _ in range(3))
        bench.steps = [*self.copy(before, block), *self.own_steps, *self.copy(block, after)]
        plan = bare_plan(replace(case.node, pin=kernel.label), bench, {"before": before}, {"after": after})
        self.plan = replace(plan, offsets=self.offsets | {block.slot: 0}, arena_bytes=self.nbytes)

    def copy(self, source: View, target: View) -> list[Step]:
        """The steps of the device's own copy kernel."""
        node = Node(Reshape(target.shape), (self.bench.value_in(source),), (self.bench.value_in(target),), "")
        self.bench.steps = []
        select_kernel(node, self.kernel.device).prepare(node, self.bench)
        return self.bench.steps

    def bytes_of(self, slot: int, block: np.ndarray) -> np.ndarray:
        return block[self.offsets[slot] :][: self.bench.buffers[slot]]

    def array_of(self, value: Value, block: np.ndarray) -> np.ndarray:
        view = self.bench.views[value]
        return view.array(self.bytes_of(view.slot, block))

    def poisoned_arena(self, threads: int, seed: int | None) -> np.ndarray:
        """The CPU keeps its threads' scratch in the arena, just below the block, whose first guard sees an overrun."""
        scratch = max(step.scratch for step in self.plan.steps if isinstance(step, NativeStep)) + GUARD_BYTES
        arena = allocate(self.nbytes + threads * scratch + len(self.bench.buffers) * INT64.itemsize + GUARD_BYTES)
        arena[:] = 0 if seed is None else poison(arena.size, seed)
        return arena

    def filled(self, block: np.ndarray) -> np.ndarray:
        """With the inputs and the constants put in."""
        for slot, data in self.constants.items():
            self.bytes_of(slot, block)[:] = data
        for value, array in self.case.feeds.items():
            self.array_of(value, block)[...] = array
        return block

    def run(self, threads: int, seed: int, cleared: str = "") -> list[np.ndarray]:
        """The node's results. Raises a Finding if anything changed that the kernel has no right to change.

        `cleared` is the kind of memory, from CAUSES, that holds zeros and not poison.
        """
        before = poison(self.nbytes, seed) * np.uint8(cleared != "surroundings")
        for name, slots in (("outputs", self.output_slots), ("temporaries", self.temporary_slots)):
            for slot in slots if cleared else ():
                self.bytes_of(slot, before)[:] = 0 if cleared == name else NAN_BYTE
        self.filled(before)
        backend = open_backend(self.kernel.device)
        if backend.is_host:
            backend.idle_arenas.append(self.poisoned_arena(threads, None if cleared == "scratch" else seed))
        outputs = backend.link(replace(self.plan, threads=threads)).run({"before": before.view(INT64)})
        assert outputs is not None
        after = np.array(outputs["after"]).view(np.uint8)
        results = [self.array_of(value, after).copy() for value in self.case.node.outputs]
        self.check_untouched(before, after)
        return results

    def check_untouched(self, before: np.ndarray, after: np.ndarray) -> None:
        for value in self.case.node.outputs:
            self.array_of(value, after)[...] = self.array_of(value, before)
        for slot in self.temporary_slots:
            self.bytes_of(slot, after)[:] = self.bytes_of(slot, before)
        if np.array_equal(before, after):
            return
        first = int(np.argmax(before != after))
        near = [slot for slot, offset in self.offsets.items() if offset - GUARD_BYTES // 2 <= first]
        if not near:
            raise Finding("the kernel wrote past the end of its scratch, or far before its first buffer", "stray write")
        slot = near[-1]
        where = f"byte {first - self.offsets[slot]} of the {self.bench.buffers[slot]} that hold {self.roles[slot]}"
        raise Finding(f"the kernel wrote where it must not: at {where}", "stray write")

    def diagnosed(self, poisoned: Sequence[np.ndarray], finding: Finding) -> Finding:
        """Names the cause of wrong results, by clearing one kind of poisoned memory at a time and seeing what changes.

        `poisoned` is what the kernel gave with NaN in all unused memory.
        """
        if self.kernel.in_python:  # it sees only its arrays
            return finding
        if self.adds_atomically:
            hint = "atomicAdd needs an output that an earlier launch has cleared. "
            return Finding(f"{hint * any(np.isnan(y).any() for y in poisoned)}{finding}", finding.kind)
        if any(differ(self.run(1, seed=0), poisoned) for _ in range(2)):
            return Finding(f"its results differ from run to run, as with a race or a missing barrier. So {finding}")
        for before, after in zip(poisoned, self.run(1, seed=0, cleared="outputs"), strict=True):
            untouched = holds_only(NAN_BYTE, before) & holds_only(0, after)
            if untouched.any():
                place = tuple(map(int, np.unravel_index(untouched.argmax(), before.shape)))
                message = f"it never writes {untouched.sum()} of {before.size} outputs, the first at {place}"
                return Finding(message, "never written")
        for memory, cause in CAUSES.items():
            if differ(self.run(1, seed=0, cleared=memory), poisoned):
                return Finding(f"{cause}. So {finding}", cause)
        return finding
