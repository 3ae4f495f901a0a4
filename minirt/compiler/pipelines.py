"""Finds the neighbouring steps that are better run row by row, each feeding the next. pipeline.pxi runs them."""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import replace

from minirt.core.strides import is_dense
from minirt.dispatch.steps import Buffer, Link, NativeStep, Rows, Step

LARGE_MAP_BYTES = 512 << 10  # the second-level cache: a smaller map does not leave it anyway
MOST_BYTES = 384 << 10  # of rings and weights, which all have to stay in that cache
LEAST_SAVING = 8  # larger rings still pay where they are this many times smaller than the maps
MOST_LINKS = 16  # MAX_LINKS in pipeline.pxi
# A thread that starts in the middle of a map has to make the rows above its first, which another thread makes too.
MOST_REPEATED = 0.08

Steps = list[tuple[str, Step]]


def rows_of(step: Step) -> Rows | None:
    return step.rows if isinstance(step, NativeStep) else None


def feeds(producer: Rows | None, consumer: Rows | None, use_counts: collections.Counter[Buffer]) -> bool:
    """Whether a large map goes whole from the one to the other, and nowhere else."""
    if not producer or not consumer or consumer.x != producer.y:
        return False
    between = producer.y
    nbytes = between.size * between.dtype.itemsize
    private = use_counts[between.buffer] == 2 and nbytes == between.buffer.nbytes
    return private and is_dense(between.shape, between.strides) and nbytes >= LARGE_MAP_BYTES * between.shape[0]


def is_worthwhile(chain: Sequence[Rows], threads: int) -> bool:
    rings = sum(consumer.span * consumer.x.row_bytes for consumer in chain[1:] if consumer.x)
    repeated, overlap = 0.0, 0
    for producer, consumer in reversed(list(itertools.pairwise(chain))):
        overlap = overlap * consumer.stride + max(0, consumer.span - consumer.stride)
        repeated += overlap * 2 * (threads - 1) / (producer.y.shape[0] * producer.y.shape[1])
    smallest_map = min(rows.y.row_bytes * rows.y.shape[1] for rows in chain[:-1])
    fits = rings + sum(rows.weight_bytes for rows in chain) <= max(MOST_BYTES, smallest_map // LEAST_SAVING)
    return fits and len(chain) <= MOST_LINKS and repeated <= MOST_REPEATED * len(chain)


def linked(step: Step, rows: Rows, following: Sequence[Rows], is_first: bool, is_fed: bool) -> NativeStep:
    assert isinstance(step, NativeStep)
    params, items_per_row = rows.bind(is_fed)
    link = Link(rows, items_per_row, following[0].span if following else 0, len(following) if is_first else 0)
    return replace(step, params=params, link=link)


def form_pipelines(steps: Steps, uses: list[list[Buffer]], threads: int) -> tuple[Steps, list[list[Buffer]]]:
    """The same steps, some of them linked, and the buffers that are in use together now."""
    use_counts = collections.Counter(buffer for buffers in uses for buffer in buffers)
    steps = list(steps)
    streamed: set[Buffer] = set()
    start = 0
    while start < len(steps):
        first = rows_of(steps[start][1])
        chain = [first] if first else []
        while chain and start + len(chain) < len(steps):
            following = rows_of(steps[start + len(chain)][1])
            if not (
                following and feeds(chain[-1], following, use_counts) and is_worthwhile([*chain, following], threads)
            ):
                break
            chain.append(following)
        for index, rows in enumerate(chain if len(chain) > 1 else ()):
            name, step = steps[start + index]
            steps[start + index] = name, linked(step, rows, chain[index + 1 :], index == 0, index > 0)
        streamed.update(rows.y.buffer for rows in chain[:-1])
        start += max(1, len(chain))
    return steps, merged_uses(uses, streamed)


def merged_uses(uses: list[list[Buffer]], streamed: set[Buffer]) -> list[list[Buffer]]:
    """A pipeline needs all its buffers at once, but for those between its steps, which it does not need at all."""
    merged: list[list[Buffer]] = []
    in_flight: set[Buffer] = set()
    for buffers in uses:
        if not in_flight:
            merged.append([])
        merged[-1] += [buffer for buffer in buffers if buffer not in streamed]
        in_flight ^= streamed.intersection(buffers)
    return merged
