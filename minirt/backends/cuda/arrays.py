"""Arrays in a GPU's memory."""

import ctypes
import math

import numpy as np

from minirt.backends.cuda.gpu import Gpu, gpu_named
from minirt.core.dtypes import DeviceArray, Shape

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
            self.gpu.wait()

    def copy_to(self, device: str) -> "CudaArray":
        gpu = gpu_named(device)
        self.wait()  # each GPU has a stream of its own
        with gpu:
            copy = empty(gpu, self.shape, self.dtype)
            if self.nbytes:
                places = ctypes.c_uint64(copy.address), ctypes.c_uint64(self.address)
                stream = ctypes.c_void_p(gpu.stream.handle)
                gpu.driver.call("cuMemcpyAsync", *places, ctypes.c_size_t(self.nbytes), stream)
            gpu.wait()  # before anyone reuses the source
        return copy

    def __reduce__(self) -> tuple[object, ...]:
        return upload, (self.numpy(), self.device)


def empty(gpu: Gpu, shape: Shape, dtype: np.dtype) -> CudaArray:
    block = gpu.memory.take(math.prod(shape) * dtype.itemsize)
    return CudaArray(gpu, int(block.memory), shape, dtype, block)


def read(gpu: Gpu, address: int, target: np.ndarray) -> None:
    if target.size:
        gpu.cuda.memcpy_dtoh_async(target, address, gpu.stream)
        gpu.wait()


def write(gpu: Gpu, address: int, source: np.ndarray) -> None:
    """`source` may change afterwards. The driver may read what it is given at any time until the next wait."""
    if source.size > SMALL_UPLOAD:
        gpu.cuda.memcpy_htod_async(address, source, gpu.stream)
        gpu.wait()
    elif source.size:
        private = source.copy()
        gpu.cuda.memcpy_htod_async(address, private, gpu.stream)
        gpu.hold(private)


def upload(array: np.ndarray, device: str) -> CudaArray:
    gpu = gpu_named(device)
    with gpu:
        resident = empty(gpu, array.shape, array.dtype)
        write(gpu, resident.address, as_bytes(array))
    return resident
