"""Times engines fairly on a machine whose speed drifts.

Each runs in a process of its own, which is stopped while another is timed: idle thread pools spin, and would take
cores from whoever comes next. Turns are short and interleaved, and a ratio is taken between turns of one round.
"""

import itertools
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.engines import ENGINES, Arrays

ROUNDS = 21
TURN_SECONDS = 0.02


class EngineError(Exception):
    """An engine refused a model, crashed on it, or got it wrong."""


def serve(pipe: Connection, engine: str, path: Path, threads: int, feeds: Arrays, fast: bool) -> None:
    """The child's side: answer with minirt's results or with what went wrong, then time a turn on each request."""
    # Two inputs alternate, so that a result left over from the run before is a wrong one.
    mirrored = {name: np.flip(x).copy() for name, x in feeds.items()}
    try:
        run = ENGINES[engine].open(path, threads, feeds, fast)
        results = [run(inputs) for inputs in (mirrored, feeds) * 2][-1]
    except Exception as error:
        pipe.send(EngineError(" ".join(f"{type(error).__name__}: {error}".split())))
        return
    pipe.send(results if engine == "minirt" else None)
    while seconds := pipe.recv():
        run(feeds)  # refills the caches after the others' turns
        laps, end = [], time.perf_counter() + seconds
        for inputs in itertools.cycle((mirrored, feeds)):
            start = time.perf_counter()
            run(inputs)
            laps.append(time.perf_counter() - start)
            if len(laps) >= 2 and time.perf_counter() > end:
                break
        pipe.send(statistics.median(laps))


class Contestant:
    """An engine with a model loaded and warm, stopped until its turn."""

    def __init__(self, engine: str, path: Path, threads: int, feeds: Arrays, fast: bool = False) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, childs_end = context.Pipe()
        self._process = context.Process(
            target=serve, args=(childs_end, engine, path, threads, feeds, fast), daemon=True
        )
        self._process.start()
        childs_end.close()
        self.results: Arrays = self._answer()
        self._signal(signal.SIGSTOP)

    def take_turn(self) -> float:
        """The median seconds of one run."""
        self._signal(signal.SIGCONT)
        self._pipe.send(TURN_SECONDS)
        seconds = self._answer()
        self._signal(signal.SIGSTOP)
        return seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise EngineError("crashed") from None
        if isinstance(answer, EngineError):
            raise answer
        return answer

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


def interleave(contestants: Sequence[Contestant], rounds: int) -> list[tuple[float, ...]]:
    """For each contestant, its seconds per run in each round."""
    return list(zip(*([contestant.take_turn() for contestant in contestants] for _ in range(rounds)), strict=True))


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))
