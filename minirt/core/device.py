"""Device names, and arrays that live on a device."""

from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from minirt.core.dtypes import Shape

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

    @abstractmethod
    def copy_to(self, device: str) -> "DeviceArray":
        """A copy on this GPU or another, made without the host."""


Array: TypeAlias = np.ndarray | DeviceArray


def backend_of(device: str) -> str:
    """The name under which a device's kernels are registered."""
    return device.partition(":")[0]


def on_cpu(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy()
