"""Ops that find where certain elements are. NaN counts as larger than any number, and wins ArgMin too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import INT64, NUMBERS, Shape, TensorType
from minirt.core.immutable import replace
from minirt.opdefs.base import Op, Order, require, require_axis


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Search(Op, abstract=True):
    """An op that looks through each line along `axis`."""

    axis: int

    dtypes = NUMBERS

    def flops(self, inputs: Sequence[Any], output: TensorType) -> int:
        return inputs[0].size

    def in_order(self, order: Order) -> Op:
        return replace(self, axis=order.index(self.axis))


class ArgExtreme(Search, abstract=True):
    last: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(x.shape[self.axis] > 0, f"axis {self.axis} of shape {x.shape} must not be empty")
        return TensorType(with_size(x.shape, self.axis, 1), INT64)

    def find(self, first_of: Any, x: np.ndarray) -> np.ndarray:
        if self.last:
            return x.shape[self.axis] - 1 - first_of(np.flip(x, self.axis), self.axis, keepdims=True)
        return first_of(x, self.axis, keepdims=True)


class ArgMax(ArgExtreme):
    """The index of the first maximum along `axis`, or with `last` of the last. The axis stays, with size 1."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.find(np.argmax, x)


class ArgMin(ArgExtreme):
    """The index of the first minimum along `axis`, or with `last` of the last. The axis stays, with size 1."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.find(np.argmin, x)


class TopK(Search):
    """The `k` largest elements along `axis`, or the smallest, best first; and their indices. Ties keep their order."""

    k: int
    largest: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require_axis(self.axis, x)
        length = x.shape[self.axis]
        require(0 <= self.k <= length, f"k must be from 0 to {length}, the size of axis {self.axis}, got {self.k}")
        shape = with_size(x.shape, self.axis, self.k)
        return TensorType(shape, x.dtype), TensorType(shape, INT64)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.largest:  # negating would overflow integers, so sort the mirror image and mirror the result
            mirrored = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            ranking = x.shape[self.axis] - 1 - np.flip(mirrored, self.axis)
        else:
            ranking = np.argsort(x, self.axis, kind="stable")
        indices = np.take(ranking, np.arange(self.k), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices


class NonZero(Op):
    """The indices of the elements that are not zero, in row-major order, as int64 [x's axes, count]."""

    data_dependent = True

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.argwhere(x).T, np.int64)
