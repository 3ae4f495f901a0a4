"""What a back end is handed, a plan, what it must provide, and how one is found by a device's name.

A back end is a package `minirt.backends.<kind>`, which is imported only when it is asked for. Importing its `kernels`
registers them, and its module `backend` has `device_names()` and `open_device(name) -> Backend`.
"""

import functools
import importlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from minirt.core.dtypes import CPU, Array, DeviceArray, backend_of, on_cpu
from minirt.core.errors import DeviceError
from minirt.core.immutable import Record
from minirt.core.system import Caches
from minirt.dispatch.registry import Kernel
from minirt.dispatch.workbench import PythonStep, Step, View, Workbench
from minirt.graph.ir import Graph, Node

FULL, HALF, FAST = "float32", "float16", "fast"
PRECISIONS = (FULL, HALF, FAST)


class PlannedNode(Record):
    node: Node
    views: Sequence[View | None]  # of what it reads, None for a constant, and then of its outputs
    kernel: Kernel
    steps: Sequence[Step]
    buffers: Mapping[int, int]  # the sizes of its own temporaries and constants, by slot
    constants: Mapping[int, np.ndarray]  # its packed weights and tables
    uses: Sequence[int] = ()  # the buffers in the arena that it touches

    @property
    def runs_in_python(self) -> bool:
        return any(isinstance(step, PythonStep) for step in self.steps)


class Plan(Record):
    """The decisions for one set of shapes. A buffer lies with the caller, among the constants or in the arena."""

    nodes: Sequence[PlannedNode]
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    sizes: Mapping[int, int]  # of every buffer, in bytes
    constants: Mapping[int, np.ndarray]
    offsets: Mapping[int, int]  # within the arena
    arena_bytes: int
    threads: int = 1
    pipelines: Sequence[range] = ()  # neighbouring steps that take turns row by row
    turns: int = 1  # all the above is for this share of the batch

    @property
    def steps(self) -> list[Step]:
        return [step for planned in self.nodes for step in planned.steps]

    def step_ranges(self) -> list[range]:
        """The indices of each node's steps."""
        ends = itertools.accumulate((len(planned.steps) for planned in self.nodes), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))


def bare_plan(node: Node, bench: Workbench, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> Plan:
    """For steps that were put together by hand, and need no arena."""
    planned = PlannedNode(node, (), Kernel(node.op.name), bench.steps, bench.buffers, bench.constants)
    return Plan([planned], inputs, outputs, bench.buffers, bench.constants, {}, 0)


def distinct_bytes(constants: Iterable[np.ndarray]) -> int:
    """Nodes may share packed weights."""
    return sum({id(data): data.nbytes for data in constants}.values())


class Executable(Protocol):
    def run(self, feeds: dict[str, Any], seconds: np.ndarray | None = None) -> dict[str, Any] | None:
        """The outputs, or None unless the feeds are dense arrays of the planned types. `seconds` gets step times."""


class Backend(Protocol):
    """One device, as one model uses it."""

    kind: str  # under which its kernels are registered
    device: str  # the canonical name
    is_host: bool  # it works in this process's memory and on its threads, so it reads arrays in place and may fork
    takes_free_sizes: bool  # its kernels can prepare a node once for all shapes
    widens_halves: bool  # it computes 16-bit floats in float32, and keeps that between all nodes
    preferred_bytes: np.dtype | None  # int8 or uint8, if it multiplies one of them faster
    caches: Caches | None  # None if plans are not to be shaped for them, with row pipelines and batch turns
    idle_arenas: list[Any]  # those that no run is using, which all the model's plans share

    def processor(self) -> str:
        """A name for all that a kernel's time depends on."""

    def upload(self, array: np.ndarray) -> Array:
        """The array in the device's memory."""

    def passes(self, precision: str) -> Sequence[Callable[[Graph], Graph]]:
        """Its own, which follow the common ones. Raises UnsupportedError for a precision that it lacks."""

    def link(self, plan: Plan) -> Executable:
        """Make a plan runnable. Any number of threads may call the result at once."""


@functools.cache
def kinds() -> list[str]:
    """Of the back ends that there are, the CPU first."""
    folders = importlib.import_module("minirt.backends").__path__
    found = {kind for at in folders for kind in os.listdir(at) if os.path.exists(f"{at}/{kind}/backend.py")}
    return [CPU, *sorted(found - {CPU})]


def backend_module(kind: str) -> ModuleType:
    return importlib.import_module(f"minirt.backends.{kind}.backend")


def open_backend(device: object) -> Backend:
    """A missing device is an error, never a quiet move to the CPU."""
    numbered = "|".join(kinds()[1:])
    if not isinstance(device, str) or not re.fullmatch(rf"{CPU}|({numbered})(:[0-9]{{1,9}})?", device):
        names = ", ".join(map(repr, kinds()))
        raise DeviceError(f"unknown device {device!r}; use {names}, or '{kinds()[-1]}:1' for the second of a kind")
    return backend_module(backend_of(device)).open_device(device)


def devices() -> list[str]:
    """The devices that can be used here: "cpu", and then "cuda:0", "cuda:1" and so on."""
    return [name for kind in kinds() for name in backend_module(kind).device_names()]


def device_name(device: object) -> str:
    """The canonical name of a device that is there."""
    return open_backend(device).device


def moved(array: Array, device: str) -> Array:
    """The array on a device, given by its canonical name: itself, if it is there already."""
    if array.device == device:
        return array
    if isinstance(array, DeviceArray) and device != CPU:
        return array.copy_to(device)
    return open_backend(device).upload(on_cpu(array))
