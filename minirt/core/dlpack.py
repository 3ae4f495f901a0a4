"""DLPack for what NumPy alone cannot exchange: bfloat16, and memory on a GPU.

NumPy still makes and consumes every capsule, and so looks after the lifetimes. It is shown an array of a kind that it
knows, which it never reads, and the device and the type are rewritten in the capsule on the way.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape, as_dtype

ON_CPU, ON_CUDA, PINNED, MANAGED = 1, 2, 3, 13  # kinds of device
UNSIGNED, BFLOAT = 1, 4  # kinds of element
LEGACY_STREAM = 1
COPIED = 2  # a flag

# Where the tensor's description starts, by the name of the capsule.
HEADER_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}


class Header(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_kind", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("element_kind", ctypes.c_uint8),
        ("element_bits", ctypes.c_uint8),
    )


def header_of(capsule: object) -> Header:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_up = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(capsule)
    if name not in HEADER_OFFSETS:
        raise BufferError(f"expected an unused DLPack capsule, got one named {name!r}")
    address = open_up(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return Header.from_address(address + HEADER_OFFSETS[name])


def stand_in(address: int, shape: Shape, dtype: np.dtype, owner: object) -> np.ndarray:
    """A dense array at an address that the CPU must not read. It keeps `owner` alive."""
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": f"<u{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def export(array: np.ndarray, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool) -> object:
    is_bfloat = array.dtype.name == "bfloat16"
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version)
    header = header_of(capsule)
    header.device_kind, header.device_index = device
    if is_bfloat:
        header.element_kind = BFLOAT
    if array.size == 0:
        header.data = None
    if is_copy and max_version is not None and max_version[0] >= 1:
        ctypes.c_uint64.from_address(ctypes.addressof(header) - 8).value |= COPIED  # the flags stand just before it
    return capsule


class Relay:
    """Hands NumPy a capsule that has been made already."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule


def adopt(producer: Any, **options: object) -> np.ndarray:
    """The producer's memory as an array, which is only a stand-in if that memory is on a GPU."""
    try:
        capsule = producer.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = producer.__dlpack__(**options)
    header = header_of(capsule)
    header.device_kind, header.device_index = ON_CPU, 0
    is_bfloat = (header.element_kind, header.element_bits) == (BFLOAT, 16)
    if is_bfloat:
        header.element_kind = UNSIGNED
    array = np.from_dlpack(Relay(capsule))
    return array.view(as_dtype("bfloat16")) if is_bfloat else array


def device_kind(data: Any) -> int | None:
    return int(data.__dlpack_device__()[0]) if hasattr(data, "__dlpack_device__") else None
