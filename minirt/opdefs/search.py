"""Ops that find where certain elements are. NaN counts as larger than any number, and wins ArgMin too."""

from typing import ClassVar

import numpy as np

from minirt.core.dtypes import INT64, NUMBERS, TensorType
from minirt.opdefs.base import AxisOp, Formula, Inputs, Op, require, require_axis, with_size


class Search(AxisOp, abstract=True):
    """An op that looks through each line along `axis`."""

    dtypes = NUMBERS

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return inputs[0].size


class ArgExtreme(Search, abstract=True):
    last: bool = False

    first_of: ClassVar[Formula]

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(x.shape[self.axis] > 0, f"axis {self.axis} of shape {x.shape} must not be empty")
        return TensorType(with_size(x.shape, self.axis, 1), INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        first_of = type(self).first_of
        if self.last:
            return x.shape[self.axis] - 1 - first_of(np.flip(x, self.axis), self.axis, keepdims=True)
        return first_of(x, self.axis, keepdims=True)


class ArgMax(ArgExtreme):
    """The index of the first maximum along `axis`, or with `last` of the last. The axis stays, with size 1."""

    first_of = np.argmax


class ArgMin(ArgExtreme):
    """The index of the first minimum along `axis`, or with `last` of the last. The axis stays, with size 1."""

    first_of = np.argmin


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
