"""Borrows another library's GPU array, through DLPack or `__cuda_array_interface__`."""

import ctypes
from typing import Any

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, upload
from minirt.backends.cuda.gpu import Gpu, driver, gpu_named
from minirt.backends.cuda.kernels.elementwise import dense
from minirt.backends.cuda.link import run_once
from minirt.backends.cuda.views import reach
from minirt.core import dlpack
from minirt.core.dtypes import DeviceArray, Shape, as_dtype
from minirt.core.errors import DTypeError, InputError
from minirt.core.strides import dense_strides, is_dense
from minirt.dispatch.workbench import View, Workbench

DEVICE_OF_POINTER = 9  # an attribute of cuPointerGetAttribute


def borrow(data: Any) -> DeviceArray:
    """A dense array is shared. Any other is copied, within the GPU."""
    if dlpack.device_kind(data) is not None:
        try:
            return through_dlpack(data)
        except BufferError:  # PyTorch exports only from its current GPU
            if not hasattr(data, "__cuda_array_interface__"):
                raise
    return through_interface(data)


def through_dlpack(data: Any) -> DeviceArray:
    gpu = gpu_named(f"cuda:{int(data.__dlpack_device__()[1])}")
    # The producer makes the default stream wait for the contents, and ours waits for that one.
    array = dlpack.adopt(data, stream=dlpack.LEGACY_STREAM)
    return shared(gpu, array.ctypes.data, array.shape, array.strides, array.dtype, array)


def through_interface(data: Any) -> DeviceArray:
    interface = data.__cuda_array_interface__
    address = int(interface["data"][0])
    shape = tuple(map(int, interface["shape"]))
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise DTypeError(f"a {type(data).__name__} on a GPU must have no mask, and the machine's byte order")
    gpu = gpu_named("cuda:0") if 0 in shape else wait_for_contents(ctypes.c_uint64(address), interface.get("stream"))
    strides = interface.get("strides") or tuple(stride * dtype.itemsize for stride in dense_strides(shape))
    return shared(gpu, address, shape, tuple(map(int, strides)), dtype, data)


def wait_for_contents(pointer: ctypes.c_uint64, stream: int | None) -> Gpu:
    """PyTorch and PyCUDA name no stream even while work is pending, and pycuda.autoinit has a context of its own."""
    gpu = gpu_named(f"cuda:{driver().query('cuPointerGetAttribute', DEVICE_OF_POINTER, pointer)}")
    gpu.wait_for_foreign(pointer, stream)
    return gpu


def shared(gpu: Gpu, address: int, shape: Shape, byte_strides: Shape, dtype: np.dtype, owner: object) -> DeviceArray:
    dtype = as_dtype(dtype)
    if 0 in shape:
        return upload(np.empty(shape, dtype), gpu.device)
    if any(offset % dtype.itemsize for offset in (address, *byte_strides)):
        raise InputError(f"the elements of a {dtype.name} array on a GPU must be aligned; pass a contiguous copy")
    strides = tuple(stride // dtype.itemsize for stride in byte_strides)
    if is_dense(shape, strides):
        return CudaArray(gpu, address, shape, dtype, owner)
    lowest, highest = reach(View(0, dtype, shape, strides))
    bench = Workbench()
    span = bench.temporary((highest - lowest,), dtype)
    result = dense(bench, View(span.slot, dtype, shape, strides, -lowest))
    source = CudaArray(gpu, address + lowest * dtype.itemsize, span.shape, dtype, owner)
    copy = run_once(gpu, bench, {"span": span}, {"result": result}, {"span": source})["result"]
    assert isinstance(copy, DeviceArray)
    return copy
