"""Device names, and arrays that live on a device. A back end is imported by name, and only when it is asked for."""

import importlib
import re
from abc import ABC, abstractmethod
from types import ModuleType
from typing import TypeAlias

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import DeviceError

CPU = "cpu"
CUDA = "cuda"


class DeviceArray(ABC):
    """A dense array in the memory of a GPU."""

    shape: Shape
    dtype: np.dtype
    device: str
    address: int

    @abstractmethod
    def numpy(self) -> np.ndarray:
        """A copy on the CPU."""

    @abstractmethod
    def wait(self) -> None:
        """Return once everything that minirt has queued for this array is done."""


Array: TypeAlias = np.ndarray | DeviceArray


def cuda_module(name: str) -> ModuleType:
    return importlib.import_module(f"minirt.backends.cuda.{name}")


def devices() -> list[str]:
    """The devices that can be used here: "cpu", and then "cuda:0", "cuda:1" and so on."""
    try:
        count = cuda_module("gpu").gpu_count()
    except DeviceError:
        count = 0
    return [CPU, *(f"{CUDA}:{index}" for index in range(count))]


def device_name(device: object) -> str:
    """The canonical name of a device that is there. A missing one is an error, never a quiet move to the CPU."""
    if isinstance(device, str):
        if device == CPU:
            return CPU
        if match := re.fullmatch(rf"{CUDA}(?::([0-9]{{1,9}}))?", device):
            return cuda_module("gpu").gpu_named(f"{CUDA}:{int(match[1] or 0)}").device
    raise DeviceError(f"unknown device {device!r}; use 'cpu', 'cuda', or 'cuda:1' for the second GPU")


def backend_of(device: str) -> str:
    """The name under which a device's kernels are registered."""
    return device.partition(":")[0]


def on_cpu(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy()


def moved(array: Array, device: str) -> Array:
    """The array on a device, given by its canonical name: itself, if it is there already."""
    if array.device == device:
        return array
    return on_cpu(array) if device == CPU else cuda_module("arrays").upload(on_cpu(array), device)
