"""Plans are kept up to a number of bytes, and each is made by one thread."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt.compiler import driver
from tests.compiler.test_planner import detector
from tests.systems import needs_fork

PATIENCE = 60  # seconds


def image(width):
    return np.ones((1, 3, 8, 4 * width), "f")


@pytest.fixture
def plans(monkeypatch, unchecked_replays):
    made, schedule = [], driver.schedule
    monkeypatch.setattr(driver, "schedule", lambda *arguments: made.append(1) or schedule(*arguments))
    return made


@pytest.mark.parametrize("limits, expected", [(None, 100), ({"plan_cache_bytes": 100_000}, 200)])
def test_a_hundred_small_plans_fit_unless_the_limit_is_lower(plans, limits, expected):
    model = minirt.load(detector(), limits=limits)
    for width in 2 * list(range(1, 101)):
        model(image(width))
    assert len(plans) == expected


def test_the_latest_plan_is_kept_whatever_the_limit(plans):
    model = minirt.load(detector(), limits={"plan_cache_bytes": 1})
    for _ in range(3):
        model(image(5).tolist())
    assert len(plans) == 1


def test_threads_that_find_a_model_cold_make_one_plan(plans):
    model, together = minirt.load(detector()), threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: (together.wait(), model(image(9)).tobytes())[1], range(8)))
    assert (len(plans), len(set(results))) == (1, 1)


def test_threads_on_different_shapes_get_their_own_results():
    model, alone = minirt.load(detector()), minirt.load(detector())
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda width: model(image(width)).tobytes(), range(2, 60)))
    assert results == [alone(image(width)).tobytes() for width in range(2, 60)]


class Stall:
    """Holds the first thread that plans in the middle of it."""

    def __init__(self, monkeypatch, ending=None):
        self.entered, self.released, prepare = threading.Event(), threading.Event(), driver.prepare

        def stalling(*arguments):
            if not self.entered.is_set():
                self.entered.set()
                assert self.released.wait(PATIENCE)
                if ending:
                    raise ending
            return prepare(*arguments)

        monkeypatch.setattr(driver, "prepare", stalling)


def test_a_thread_that_is_interrupted_leaves_nobody_waiting(monkeypatch):
    model, stall = minirt.load(detector()), Stall(monkeypatch, KeyboardInterrupt)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(model, image(9))
        assert stall.entered.wait(PATIENCE)
        second = pool.submit(model, image(9))
        stall.released.set()
        assert type(first.exception(PATIENCE)) is KeyboardInterrupt
        np.testing.assert_array_equal(second.result(PATIENCE), minirt.load(detector())(image(9)))
    assert gc.isenabled()


def test_a_failure_leaves_nobody_waiting():
    model = minirt.load(detector(), limits={"memory_bytes": 100_000})
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(model, image(200)) for _ in range(4)]
        assert all(isinstance(run.exception(PATIENCE), minirt.MinirtError) for run in runs)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_a_child_that_is_forked_in_the_middle_plans_for_itself(monkeypatch):
    expected = minirt.load(detector())(image(9))
    model, stall = minirt.load(detector()), Stall(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model, image(7))
        assert stall.entered.wait(PATIENCE)
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                os._exit(not (gc.isenabled() and np.array_equal(model(image(9)), expected)))
            finally:
                os._exit(2)
        stall.released.set()
    assert os.waitpid(child, 0)[1] == 0


def test_a_collector_that_the_program_has_stopped_stays_so():
    gc.disable()
    try:
        minirt.load(detector())(image(2))
        assert not gc.isenabled()
    finally:
        gc.enable()
