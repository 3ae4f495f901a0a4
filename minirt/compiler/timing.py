"""Runs things again and again, to time them."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from minirt.core.dtypes import Array, TensorType, is_float
from minirt.dispatch.backend import Executable, Plan
from minirt.graph.ir import Graph

Result = TypeVar("Result")

FEWEST_RUNS = 3  # for a median to mean something
MOST_RUNS = 200


def repeated(call: Callable[[], Result], seconds: float) -> list[Result]:
    """The results of calling it for about this long, after a call that warms the caches."""
    call()
    results: list[Result] = []
    end = time.perf_counter() + seconds
    while len(results) < FEWEST_RUNS or (len(results) < MOST_RUNS and time.perf_counter() < end):
        results.append(call())
    return results


def run_timed(
    plan: Plan, executable: Executable, inputs: Mapping[str, Array]
) -> tuple[dict[str, Array], list[np.ndarray]]:
    """The outputs, and for each node the seconds of its steps."""
    seconds = np.zeros(len(plan.steps))
    results = executable.run(dict(inputs), seconds)
    assert results is not None
    return results, [seconds[steps.start : steps.stop] for steps in plan.step_ranges()]


def filler(kind: TensorType) -> np.ndarray:
    """The time of a kernel does not depend on the numbers, but it does on whether their pages were ever written."""
    return np.full(kind.shape, 0.5 if is_float(kind.dtype) else 0, kind.dtype)


def filler_feeds(graph: Graph) -> dict[str, np.ndarray]:
    return {name: filler(value) for name, value in graph.inputs.items()}
