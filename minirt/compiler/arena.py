"""Packs buffers into one arena, reusing the memory of those that are no longer needed."""

import bisect
import math
from collections.abc import Mapping, Sequence

from minirt.core.allocation import ALIGNMENT
from minirt.core.rounding import round_up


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


def plan_arena(uses: Sequence[Sequence[int]], sizes: Mapping[int, int]) -> tuple[dict[int, int], int]:
    """Each buffer's offset and the arena's size, given the slots that each node touches.

    A buffer goes into the lowest gap that holds it. That keeps the arena small, and what is reused warm in the cache.
    """
    last_use = {slot: time for time, slots in enumerate(uses) for slot in slots}
    room = {slot: round_up(sizes[slot], ALIGNMENT) for slot in last_use}
    offsets: dict[int, int] = {}
    gaps = Gaps()
    for time, slots in enumerate(uses):
        for slot in slots:
            if slot not in offsets:
                offsets[slot] = gaps.take(room[slot])
        for slot in slots:
            if last_use[slot] == time and (size := room.pop(slot, 0)):
                gaps.give_back(offsets[slot], size)
    return offsets, max((offset + sizes[slot] for slot, offset in offsets.items()), default=0)
