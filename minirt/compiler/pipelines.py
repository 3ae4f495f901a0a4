"""Finds the neighbouring steps that are better run row by row, each feeding the next. pipeline.pxi runs them.

That pays for a map that would leave the L2 cache, and for no smaller one.
"""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from minirt.core.system import Caches
from minirt.dispatch.workbench import Rows, Step

LARGE_MAP = 1.0  # of the L2 cache
MOST_HELD = 0.75  # of it, for the rings and the weights
LEAST_SAVING = 8  # larger rings still pay where they are this many times smaller than the maps
MOST_STEPS = 16  # MAX_STEPS in pipeline.pxi
# A thread that starts in the middle of a map has to make the rows above its first, which another thread makes too.
MOST_REPEATED = 0.08

Uses = Sequence[Sequence[int]]  # the slots that each node touches


def is_worthwhile(chain: Sequence[Rows], threads: int, caches: Caches) -> bool:
    held = chain[0].weight_bytes
    repeated = 0.0
    overlap = 0
    for producer, consumer in reversed(list(itertools.pairwise(chain))):
        held += consumer.span * producer.y.row_bytes + consumer.weight_bytes
        overlap = overlap * consumer.stride + max(0, consumer.span - consumer.stride)
        repeated += overlap * 2 * (threads - 1) / (producer.y.images * producer.y.height)
    smallest_map = min(rows.y.row_bytes * rows.y.height for rows in chain[:-1])
    fits = held <= max(MOST_HELD * caches.l2, smallest_map // LEAST_SAVING)
    return fits and len(chain) <= MOST_STEPS and repeated <= MOST_REPEATED * len(chain)


def find_pipelines(
    steps: Sequence[Step], uses: Uses, sizes: Mapping[int, int], threads: int, caches: Caches | None
) -> list[range]:
    if caches is None or max(sizes.values(), default=0) < LARGE_MAP * caches.l2:
        return []
    use_counts = collections.Counter(itertools.chain.from_iterable(uses))

    def feeds(producer: Rows, consumer: Rows) -> bool:
        """Whether a large map goes whole from the one to the other, and nowhere else."""
        between = producer.y
        image_bytes = between.height * between.row_bytes
        if image_bytes < LARGE_MAP * caches.l2 or between.slot is None or consumer.x != between:
            return False
        return use_counts[between.slot] == 2 and sizes[between.slot] == between.images * image_bytes

    pipelines = []
    chain: list[Rows] = []
    for index, step in enumerate([*steps, None]):
        rows = getattr(step, "rows", None)
        if not (chain and rows and feeds(chain[-1], rows) and is_worthwhile([*chain, rows], threads, caches)):
            if len(chain) > 1:
                pipelines.append(range(index - len(chain), index))
            chain = []
        if rows:
            chain.append(rows)
    return pipelines


def streamed_slots(steps: Sequence[Any], pipelines: Sequence[range]) -> set[int]:
    """The maps between the steps of a pipeline, which never exist whole."""
    return {steps[index].rows.y.slot for pipeline in pipelines for index in pipeline[:-1]}


def live_together(uses: Uses, steps: Sequence[Any], pipelines: Sequence[range]) -> Uses:
    """A pipeline needs all its buffers at once, but for those between its steps, which it does not need at all."""
    streamed = streamed_slots(steps, pipelines)
    merged: list[list[int]] = []
    in_flight: set[int] = set()
    for slots in uses if streamed else ():
        if not in_flight:
            merged.append([])
        merged[-1] += [slot for slot in slots if slot not in streamed]
        in_flight ^= streamed.intersection(slots)
    return merged or uses
