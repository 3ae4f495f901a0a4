"""What matters in a long-lived process: idle workers, too many threads, denormals, memory, and the time to load.

Each figure has a bound, and the exit status is 1 if any is past it. The figures on threads need a quiet machine.
"""

import argparse
import functools
import os
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import minirt
from benchmarks.rounds import paired_ratio
from minirt.core import system

CHANNELS = 32
LEVEL_MEGABYTES = 5  # what an allocator's own ups and downs stay below


class Figure(NamedTuple):
    what: str
    value: float
    bound: float


def conv_model(layers: int, scale: float = 0.05, shape: str = "chain", size: int | None = None) -> bytes:
    """Convolutions one after the other, or with "fan" side by side and then joined. The image's size is free."""
    w = np.random.default_rng(0).standard_normal((CHANNELS, CHANNELS, 3, 3)) * scale
    names = ["x", *(f"y{index}" for index in range(layers))]
    sources = names[:-1] if shape == "chain" else ["x"] * layers
    nodes = [helper.make_node("Conv", [x, "w"], [y], pads=[1] * 4) for x, y in zip(sources, names[1:], strict=True)]
    nodes.append(helper.make_node("Sum", names[-1:] if shape == "chain" else names[1:], ["y"]))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, CHANNELS, size, size]) for name in "xy")
    graph = helper.make_graph(nodes, "convolutions", [x], [y], [numpy_helper.from_array(w.astype(np.float32), "w")])
    return helper.make_model(graph).SerializeToString()


def image(height: int, width: int) -> np.ndarray:
    return np.ones((1, CHANNELS, height, width), np.float32)


def seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    work()
    return clock() - start


def ratio(slow: Callable[[], object], usual: Callable[[], object], clock: Callable[[], float], rounds: int) -> float:
    pairs = [(seconds(slow, clock), seconds(usual, clock)) for _ in range(rounds)]
    return paired_ratio(*zip(*pairs, strict=True))


def runs(model: minirt.Model, count: int = 10) -> Callable[[], object]:
    x = image(56, 56)
    model(x)
    return lambda: [model(x) for _ in range(count)]


def idle() -> Iterator[Figure]:
    runs(minirt.load(conv_model(8)))()
    yield Figure("idle workers, % of a core", 100 * seconds(lambda: time.sleep(1), time.process_time), 1)


def crowding() -> Iterator[Figure]:
    cores, file = system.usable_cores(), conv_model(8)
    usual = runs(minirt.load(file))
    with mock.patch.object(system, "usable_cores", lambda: 4 * cores):  # as if others had taken the cores
        crowded = runs(minirt.load(file))
    yield Figure("four workers to a core, times the time", ratio(crowded, usual, time.perf_counter, 41), 1.5)
    with ThreadPoolExecutor(4 * cores) as callers:
        turns = range(4 * cores)

        def together() -> object:
            return list(callers.map(lambda _: usual(), turns))

        slowdown = ratio(together, lambda: [usual() for _ in turns], time.perf_counter, 11)
    yield Figure("four callers to a core, times the time", slowdown, 1.5)


def denormals() -> Iterator[Figure]:
    tiny, usual = (runs(minirt.load(conv_model(8, scale), threads=1), 3) for scale in (1e-40, 0.05))
    yield Figure("denormal weights, times the time", ratio(tiny, usual, time.process_time, 21), 1.2)


def interruption() -> Iterator[Figure]:
    x, w = np.ones((1, 512, 512, CHANNELS), np.float32), np.ones((63, 63, CHANNELS, CHANNELS), np.float32)
    model, delays = minirt.trace(lambda x: minirt.ops.conv2d(x, w), x), []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in (0.3, 0.4, 0.5):
        threading.Timer(wait, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            model(x)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - wait)
    yield Figure("Ctrl-C in one long convolution, seconds", statistics.median(delays), 1)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(step: Callable[[int], object], count: int) -> float:
    """After the first fifth, in which the caches fill."""
    for index in range(count):
        if index == count // 5:
            before = resident_megabytes()
        step(index)
    return resident_megabytes() - before


def memory() -> Iterator[Figure]:
    file = conv_model(4)
    model = minirt.load(file, limits={"plan_cache_bytes": 2**20})  # so that the cache is full early on
    shapes = np.random.default_rng(0).permutation([(h, w) for h in range(8, 48) for w in range(8, 33)])
    steps: dict[str, tuple[Callable[[int], object], int]] = {
        "runs": (lambda _: model(image(16, 16)), 10_000),
        "input shapes": (lambda index: model(image(*shapes[index])), len(shapes)),
        "loads": (lambda _: minirt.load(file)(image(112, 112)), 200),
    }
    for name, (step, count) in steps.items():
        yield Figure(f"growth over {count:,} {name}, MB", growth(step, count), LEVEL_MEGABYTES)


def loading() -> Iterator[Figure]:
    for shape in ("chain", "fan"):
        large, small = (functools.partial(minirt.load, conv_model(n, shape=shape, size=4)) for n in (5000, 500))
        yield Figure(
            f"loading 10x the nodes in a {shape}, times the time", ratio(large, small, time.process_time, 3), 15
        )


CHECKS = {check.__name__: check for check in (idle, crowding, denormals, interruption, memory, loading)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", default=list(CHECKS), help=", ".join(CHECKS))
    failures = 0
    for name in parser.parse_args().checks:
        for what, value, bound in CHECKS[name]():
            print(f"{what:52}{value:8.2f}   {'within' if value <= bound else 'PAST'} {bound}", flush=True)
            failures += value > bound
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
