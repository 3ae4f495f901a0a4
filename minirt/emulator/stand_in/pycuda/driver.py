import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

library = ctypes.CDLL("libcuda.so.1")
OUT_OF_MEMORY = 2


class Error(Exception):
    pass


class MemoryError(Error):
    pass


class CompileError(Error):
    def __init__(self, stderr):
        self.stderr = stderr


def call(name, *arguments):
    if status := getattr(library, name)(*arguments):
        text = ctypes.c_char_p()
        library.cuGetErrorString(status, byref(text))
        raise (MemoryError if status == OUT_OF_MEMORY else Error)(f"{name} failed: {text.value.decode()}")


def make(name, *arguments, kind=c_void_p):
    result = kind()
    call(name, byref(result), *arguments)
    return result


class Device:
    def __init__(self, index):
        self.handle = make("cuDeviceGet", index, kind=c_int)

    @staticmethod
    def count():
        return make("cuDeviceGetCount", kind=c_int).value

    def name(self):
        return "emulator"

    def compute_capability(self):
        return 9, 0

    def retain_primary_context(self):
        return Context(make("cuDevicePrimaryCtxRetain", self.handle))


class Context:
    def __init__(self, handle):
        self.handle = handle.value

    def push(self):
        call("cuCtxPushCurrent_v2", c_void_p(self.handle))

    @staticmethod
    def pop():
        make("cuCtxPopCurrent_v2")


class Stream:
    def __init__(self, flags=0):
        self._as_parameter_ = make("cuStreamCreate", flags)
        self.handle = self._as_parameter_.value

    def synchronize(self):
        call("cuStreamSynchronize", self)


class DeviceAllocation:
    def __init__(self, address, nbytes):
        self.address = address
        self.__array_interface__ = {"version": 3, "data": (address.value, False), "shape": (nbytes,), "typestr": "|u1"}

    def __int__(self):
        return self.address.value

    def free(self):
        call("cuMemFree_v2", self.address)


def mem_alloc(nbytes):
    return DeviceAllocation(make("cuMemAlloc_v2", c_size_t(nbytes)), nbytes)


def pagelocked_empty(nbytes, dtype):
    return np.asarray(DeviceAllocation(make("cuMemHostAlloc", c_size_t(nbytes), 0), nbytes), dtype)


def memcpy_htod_async(address, array, stream):
    call("cuMemcpyHtoDAsync_v2", c_void_p(address), array.ctypes, c_size_t(array.nbytes), stream)


def memcpy_dtoh_async(array, address, stream):
    call("cuMemcpyDtoHAsync_v2", array.ctypes, c_void_p(address), c_size_t(array.nbytes), stream)


def memcpy_dtod_async(target, source, nbytes, stream):
    call("cuMemcpyDtoDAsync_v2", c_void_p(target), c_void_p(source), c_size_t(nbytes), stream)


class DeviceFunction:
    def __init__(self, handle):
        self.handle = handle

    def prepare(self, layout):
        return self

    def prepared_async_call(self, grid, block, stream, arguments):
        size = c_size_t(len(arguments))
        extra = (c_void_p * 5)(1, ctypes.cast(arguments, c_void_p), 2, ctypes.addressof(size), 0)
        call("cuLaunchKernel", self.handle, *grid, *block, 0, stream, None, extra)


class Module:
    def __init__(self, image):
        self.handle = make("cuModuleLoadDataEx", image, 0, None, None)

    def get_function(self, name):
        function = c_void_p()
        call("cuModuleGetFunction", byref(function), self.handle, name.encode())
        return DeviceFunction(function)


module_from_buffer = Module
