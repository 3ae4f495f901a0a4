"""The thread pool and the executor, under callers that share a plan, fork, or care about their float mode."""

import ctypes
import ctypes.util
import math
import multiprocessing
import platform
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt.backends.cpu import link
from minirt.compiler import pipelines
from minirt.core.errors import InputError
from minirt.opdefs.elementwise import Mul, Relu
from tests.graphs import Sketch

HANG_SECONDS = 120
ROUND_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000, "arm64": 0x400000}  # FE_UPWARD


def network(threads):
    """The entry point of a plan whose steps are large enough to be shared out, and feeds for it."""
    sketch = Sketch()
    y = sketch.input(1, 24, 24, 16)
    for size in (3, 1, 3):
        y = sketch.emit(Relu(), sketch.layer(y, 32, size))
    return sketch.linked(y, threads=threads).executable.run, sketch.feeds


@pytest.mark.parametrize("threads", [2, 3, 8, 1000])
def test_any_number_of_threads_gives_the_same_bits(threads):
    (alone, feeds), (together, _) = network(1), network(threads)
    expected = alone(feeds)["y0"].tobytes()
    assert all(together(feeds)["y0"].tobytes() == expected for _ in range(10))


def test_callers_may_share_a_plan():
    run, feeds = network(2)
    inputs = [{"x0": feeds["x0"] * np.float32(factor)} for factor in range(1, 41)]
    expected = [run(x)["y0"].tobytes() for x in inputs]
    with ThreadPoolExecutor(4) as callers:
        assert [results["y0"].tobytes() for results in callers.map(run, inputs)] == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_in_the_middle_of_a_run_has_a_working_pool():
    run, feeds = network(3)
    expected = run(feeds)["y0"]

    def check():
        assert np.array_equal(run(feeds)["y0"], expected)  # np.testing would be an import, whose lock a fork can copy

    children = [multiprocessing.get_context("fork").Process(target=check, daemon=True) for _ in range(4)]
    with ThreadPoolExecutor(1) as background:
        runs = [background.submit(check) for _ in range(200)]
        for child in children:
            child.start()
    for child in children:
        child.join(HANG_SECONDS)
    assert [child.exitcode for child in children] == [0] * len(children)
    assert not any(finished.exception() for finished in runs)


def test_a_failure_on_any_thread_names_its_node_and_spoils_no_later_run():
    sketch = Sketch()
    sketch.name = "lookup"
    y = sketch.gather(sketch.input(50, 64), sketch.feed(np.arange(4000) % 50), 0)
    run = sketch.linked(y, threads=3).executable.run
    for position in (0, 2000, 3999):
        indices = sketch.feeds["x1"].copy()
        indices[position] = 50
        with pytest.raises(InputError, match=r"Gather node 'lookup'.*out of range"):
            run(sketch.feeds | {"x1": indices})
        np.testing.assert_array_equal(run(sketch.feeds)["y0"], sketch.feeds["x0"][sketch.feeds["x1"]])


def test_every_thread_flushes_denormals_and_the_caller_keeps_its_own():
    sketch = Sketch()
    x = sketch.feed(np.full(200_000, 1e-30, np.float32))
    run = sketch.linked(sketch.emit(Mul(), x, sketch.number(1e-10)), threads=3).executable.run
    assert not any(run(sketch.feeds)["y0"].view(np.uint32).any() for _ in range(10))
    assert math.ulp(0) * 2 > 0


@pytest.mark.skipif(platform.machine() not in ROUND_UPWARD, reason="the constant for this processor is not known")
def test_the_callers_rounding_mode_neither_counts_nor_changes():
    run, feeds = network(2)
    expected = run(feeds)["y0"].tobytes()
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), ROUND_UPWARD[platform.machine()]
    one, tiny = float("1"), float("1e-30")
    libm.fesetround(upward)
    try:
        assert run(feeds)["y0"].tobytes() == expected
        assert one + tiny > one
    finally:
        libm.fesetround(0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("large_map_bytes", [0, 1 << 60], ids=["pipeline", "steps"])
def test_a_step_in_portions_gives_the_same_bits(monkeypatch, threads, large_map_bytes):
    whole, feeds = network(1)
    monkeypatch.setattr(pipelines, "LARGE_MAP", large_map_bytes)
    monkeypatch.setattr(link, "PORTION_CYCLES", 20_000)
    assert network(threads)[0](feeds)["y0"].tobytes() == whole(feeds)["y0"].tobytes()


def test_ctrl_c_stops_a_single_long_step_and_spoils_nothing():
    """In a child, which would otherwise work for many minutes."""
    script = "from tests._kernels.test_thread_pool import interrupt_a_run; interrupt_a_run()"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], timeout=HANG_SECONDS, check=True)


def interrupt_a_run():
    short, feeds = network(2)
    tall = np.zeros((1, 60_000, 16, 8), np.float32)
    endless = minirt.trace(
        lambda x: minirt.ops.max_pool(x, (60_001, 31), stride=1, padding="same"), tall, limits={"memory_bytes": 1 << 40}
    )
    expected = short(feeds)["y0"].tobytes()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    for _ in range(2):
        # The timer's thread can only send the signal if the run has released the GIL.
        threading.Timer(0.2, signal.raise_signal, (signal.SIGINT,)).start()
        with pytest.raises(KeyboardInterrupt):
            endless(tall)
        assert short(feeds)["y0"].tobytes() == expected
