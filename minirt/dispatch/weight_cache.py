"""How plans find weights that are packed already."""

import binascii
import mmap
import weakref
from collections.abc import Hashable

import numpy as np

from minirt.core.errors import ignoring_os_errors
from minirt.core.strides import memory_order

SMALL = 1024  # bytes, which are their own digest

# Packed weights by a digest of what went into them. They live as long as a plan uses them.
WeightCache = weakref.WeakValueDictionary[Hashable, np.ndarray]


class SameBytes:
    """Equal only for one and the same bytes object, which it keeps alive so that its address is not used again."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameBytes) and other.data is self.data

    def __hash__(self) -> int:
        return id(self.data)


def file_of(array: object) -> bytes | mmap.mmap | None:
    """The unchanging bytes that an array is a view of, if any."""
    owner = array
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.obj if type(owner) is memoryview else owner.base
    return owner if type(owner) is bytes or (type(owner) is mmap.mmap and memoryview(owner).readonly) else None


def digest(array: np.ndarray) -> Hashable:
    """Equal only for equal constants. One that lies in a file's bytes cannot change, so its place is enough."""
    if array.size * array.dtype.itemsize <= SMALL:
        return array.dtype, array.shape, array.tobytes()
    if (owner := file_of(array)) is not None:
        return SameBytes(owner), array.__array_interface__["data"], array.dtype, array.shape, array.strides
    order = memory_order(array.strides)  # so that a transposed array is read straight through
    contents = array.transpose(order).tobytes()
    # 64 bits of SipHash and 32 of CRC. Importing hashlib would take longer than digesting a small model.
    return array.dtype, array.shape, order, hash(contents), binascii.crc32(contents)


def release_pages(array: object) -> None:
    """Give back the memory of the mapped file that an array lies in, if any. Its pages return when they are read."""
    if isinstance(file := file_of(array), mmap.mmap):
        with ignoring_os_errors():  # a process may have locked its memory
            file.madvise(mmap.MADV_DONTNEED)
