"""What a back end must provide, and how one is found by a device's name.

A back end is a package `minirt.backends.<kind>`, which is imported only when it is asked for. Importing its `kernels`
registers them, and its module `backend` has `device_names()` and `open_device(name) -> Backend`.
"""

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from minirt.core.device import CPU, CUDA, Array, DeviceArray, backend_of, on_cpu
from minirt.core.errors import DeviceError
from minirt.core.immutable import Record
from minirt.dispatch.plan import Plan
from minirt.graph.ir import Graph

KINDS = (CPU, CUDA)
FULL, HALF, FAST = "float32", "float16", "fast"
PRECISIONS = (FULL, HALF, FAST)


class Caches(Record):
    """The bytes that one core can count on at each level."""

    l1: int
    l2: int
    l3: int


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


def backend_module(kind: str) -> Any:
    return importlib.import_module(f"minirt.backends.{kind}.backend")


def open_backend(device: object) -> Backend:
    """A missing device is an error, never a quiet move to the CPU."""
    if not isinstance(device, str) or not re.fullmatch(rf"{CPU}|{CUDA}(:[0-9]{{1,9}})?", device):
        raise DeviceError(f"unknown device {device!r}; use 'cpu', 'cuda', or 'cuda:1' for the second GPU")
    return backend_module(backend_of(device)).open_device(device)


def devices() -> list[str]:
    """The devices that can be used here: "cpu", and then "cuda:0", "cuda:1" and so on."""
    return [name for kind in KINDS for name in backend_module(kind).device_names()]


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
