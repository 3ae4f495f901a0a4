"""One layer at its real size: a case for the kit, and a plan to time."""

from collections.abc import Callable, Sequence

import numpy as np

from minirt.compiler.driver import Settings, lower
from minirt.compiler.timing import repeated, run_timed
from minirt.core.dtypes import FLOAT32, is_float
from minirt.core.immutable import replace
from minirt.dispatch.backend import open_backend
from minirt.dispatch.weight_cache import WeightCache
from minirt.graph.ir import Graph, Node
from minirt.testing.case import SUMMED, Case, Draw
from minirt.testing.cases.quantized import ONE_STEP
from minirt.testing.given import accuracy_for

SECONDS = 0.3


def case_of(node: Node) -> Case:
    """The node with its own weights, on noise. Integers that stand for nothing may be indices, and so are zeros."""
    draw, feeds = Draw((0,), FLOAT32), {}
    for value in (value for value in node.reads() if value.constant is None):
        is_noise = is_float(value.dtype) or value.dtype.itemsize == 1
        feeds[value] = draw.numbers(value.shape, value.dtype) if is_noise else np.zeros(value.shape, value.dtype)
    accuracy = ONE_STEP if node.scales else SUMMED if node.epilogue else accuracy_for(type(node.op), node.x.dtype)
    return Case(node, feeds, accuracy)


def timer(case: Case, label: str | None, device: str, threads: int) -> Callable[[], float]:
    """A function that runs the case with that kernel, or with the usual one, and gives the seconds of its steps."""
    inputs = {str(index): value for index, value in enumerate(case.feeds)}
    graph = Graph(inputs, {f"y{i}": y for i, y in enumerate(case.node.outputs)}, [replace(case.node, pin=label)])
    backend = open_backend(device)
    plan = lower(graph, Settings(backend, threads, WeightCache()))
    executable, feeds = backend.link(plan), {name: case.feeds[value] for name, value in inputs.items()}
    return lambda: float(run_timed(plan, executable, feeds)[1][0].sum())


def median_seconds(timers: Sequence[Callable[[], float]], seconds: float | None = None) -> list[float]:
    """They take turns, so that noise strikes all alike."""
    return np.median(repeated(lambda: [each() for each in timers], SECONDS if seconds is None else seconds), 0).tolist()
