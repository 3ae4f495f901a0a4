"""A pool of memory, on the GPU or pinned on the host. Asking the driver costs far more than a small kernel does.

All of minirt's work on a GPU goes through one stream. So a block can be lent again the moment that it is given back:
whatever its next user queues runs after what the last one queued.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from minirt.core.errors import OutOfMemoryError
from minirt.core.strides import round_up

SMALLEST = 512
SIZES_PER_DOUBLING = 8  # so rounding up wastes an eighth at most
MOST_IDLE = 256 << 20  # bytes; or as many as are in use, if that is more


def size_class(nbytes: int) -> int:
    step = max(SMALLEST, (1 << nbytes.bit_length()) // (2 * SIZES_PER_DOUBLING))
    return round_up(max(1, nbytes), step)


class Allocation:
    """Goes back to its pool when it is dropped. That makes no CUDA call, so any thread may do it at any time."""

    def __init__(self, memory: Any, nbytes: int, returned: deque[tuple[object, int]]) -> None:
        self.memory, self.nbytes, self._returned = memory, nbytes, returned

    def __del__(self) -> None:
        self._returned.append((self.memory, self.nbytes))


class MemoryPool:
    """`allocate` gives None when there is no room. The GPU's context must be current for `take`."""

    def __init__(self, name: str, allocate: Callable[[int], object], free: Callable[[object], None]) -> None:
        self.name, self._allocate, self._free = name, allocate, free
        self._returned: deque[tuple[object, int]] = deque()
        self._idle: dict[int, list[object]] = defaultdict(list)
        self._lock = threading.Lock()
        self.bytes_held = 0

    def take(self, nbytes: int) -> Allocation:
        size = size_class(nbytes)
        with self._lock:
            while self._returned:
                memory, returned_size = self._returned.popleft()
                self._idle[returned_size].append(memory)
            memory = self._idle[size].pop() if self._idle[size] else self._grow(size)
        return Allocation(memory, size, self._returned)

    def _grow(self, size: int) -> object:
        idle = sum(size * len(blocks) for size, blocks in self._idle.items())
        memory = None if idle > max(MOST_IDLE, self.bytes_held - idle) else self._allocate(size)
        if memory is None:
            self._release_idle()
            memory = self._allocate(size)
        if memory is None:
            raise OutOfMemoryError(
                f"{self.name} has no room for {size:,} bytes beside the {self.bytes_held:,} that minirt holds; "
                "use a smaller batch, or drop the tensors and models that you no longer need"
            )
        self.bytes_held += size
        return memory

    def _release_idle(self) -> None:
        for size, blocks in self._idle.items():
            while blocks:
                self.bytes_held -= size
                self._free(blocks.pop())
