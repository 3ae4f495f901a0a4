"""Arrays in a GPU's memory."""

import math
from typing import Any

import numpy as np

from minirt.backends.cuda.gpu import Gpu, gpu_named
from minirt.core.device import DeviceArray
from minirt.core.dtypes import Shape

# Up to this many bytes, an upload is cheaper with a private copy of the data than with a wait for the stream.
SMALL_UPLOAD = 64 << 10


def as_bytes(array: np.ndarray) -> np.ndarray:
    """In C order, which PyCUDA's copies take for granted."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class CudaArray(DeviceArray):
    def __init__(self, gpu: Gpu, address: int, shape: Shape, dtype: np.dtype, owner: object) -> None:
        """`owner` keeps the memory alive."""
        self.gpu, self.device, self.address, self.owner = gpu, gpu.device, address, owner
        self.shape, self.dtype, self.nbytes = shape, dtype, math.prod(shape) * dtype.itemsize

    def numpy(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        with self.gpu:
            read(self.gpu, self.address, as_bytes(array))
        return array

    def wait(self) -> None:
        with self.gpu:
            self.gpu.stream.synchronize()

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (self.numpy(), self.device)


def empty(gpu: Gpu, shape: Shape, dtype: np.dtype) -> CudaArray:
    block = gpu.memory.take(math.prod(shape) * dtype.itemsize)
    return CudaArray(gpu, int(block.memory), shape, dtype, block)


def read(gpu: Gpu, address: int, target: np.ndarray) -> None:
    if target.size:
        gpu.cuda.memcpy_dtoh_async(target, address, gpu.stream)
        gpu.stream.synchronize()


def write(gpu: Gpu, address: int, source: np.ndarray) -> None:
    """`source` may change afterwards. The driver is done with ordinary memory at once, but not with pinned."""
    if source.size > SMALL_UPLOAD:
        gpu.cuda.memcpy_htod_async(address, source, gpu.stream)
        gpu.stream.synchronize()
    elif source.size:
        gpu.cuda.memcpy_htod_async(address, source.copy(), gpu.stream)


def upload(array: np.ndarray, device: str) -> CudaArray:
    gpu = gpu_named(device)
    with gpu:
        resident = empty(gpu, array.shape, array.dtype)
        write(gpu, resident.address, as_bytes(array))
    return resident
