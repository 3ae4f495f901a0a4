"""How plans find weights that are packed already."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

# Packed weights by a digest of what went into them. They live as long as a plan uses them.
WeightCache = weakref.WeakValueDictionary[Hashable, np.ndarray]


class SameBytes:
    """Equal only for one and the same bytes object, which it keeps alive so that its address is not used again."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameBytes) and other.data is self.data

    def __hash__(self) -> int:
        return id(self.data)


def digest(array: np.ndarray) -> Hashable:
    """Equal only for equal constants. One that lies in a file's bytes cannot change, so its place is enough."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, bytes):
        return SameBytes(owner), array.ctypes.data, array.dtype, array.shape, array.strides
    # In memory order, so that a transposed array is not copied.
    order = tuple(np.argsort(array.strides, kind="stable")[::-1].tolist())
    in_memory = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)
    return array.dtype, array.shape, order, hashlib.sha256(in_memory.data).digest()
