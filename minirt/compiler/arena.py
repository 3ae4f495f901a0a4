"""Packs buffers into one arena, reusing the memory of those that are no longer needed."""

import bisect
import math
from collections.abc import Sequence

from minirt.core.allocation import ALIGNMENT
from minirt.core.rounding import round_up
from minirt.dispatch.steps import Buffer


class Gaps:
    """The free stretches of an endless arena, as (start, end) in order."""

    def __init__(self) -> None:
        self.gaps: list[tuple[int, float]] = [(0, math.inf)]

    def take(self, size: int) -> int:
        index = next(index for index, (start, end) in enumerate(self.gaps) if end - start >= size)
        start, end = self.gaps[index]
        self.gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
        return start

    def give_back(self, start: int, size: int) -> None:
        end: float = start + size
        index = bisect.bisect(self.gaps, (start, end))
        if self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))


def room_for(buffer: Buffer) -> int:
    return round_up(buffer.nbytes, ALIGNMENT)


def plan_arena(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset and the arena's size, given the buffers that each node touches.

    A buffer goes into the lowest gap that holds it. That keeps the arena small, and what is reused warm in the cache.
    """
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps = Gaps()
    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = gaps.take(room_for(buffer))
        for buffer in dict.fromkeys(buffers):
            if buffer.nbytes and last_use[buffer] == time:
                gaps.give_back(offsets[buffer], room_for(buffer))
    return offsets, max((offset + buffer.nbytes for buffer, offset in offsets.items()), default=0)
