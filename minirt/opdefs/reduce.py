"""Ops that combine the elements along some axes. Reduced axes stay, with size 1."""

import math

import numpy as np

from minirt.core.dtypes import ALL_TYPES, FLOATS, NUMBERS, Shape, TensorType, highest, is_float, lowest
from minirt.core.immutable import replace
from minirt.opdefs.base import AxisOp, Inputs, Op, Order, require, require_axis


class Reduction(Op, abstract=True):
    axes: Shape

    dtypes = NUMBERS

    def infer(self, x: TensorType) -> TensorType:
        for axis in self.axes:
            require_axis(axis, x)
        require(len(set(self.axes)) == len(self.axes), f"axes {self.axes} of shape {x.shape} name one axis twice")
        return TensorType(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), x.dtype)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return inputs[0].size

    def in_order(self, order: Order) -> Op:
        return replace(self, axes=tuple(sorted(order.index(axis) for axis in self.axes)))


class ReduceSum(Reduction):
    """The sum over `axes`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.sum(self.axes, keepdims=True)


class ReduceMean(Reduction):
    """The mean over `axes`, which is also global average pooling. Integers round towards zero."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        count = math.prod(x.shape[axis] for axis in self.axes)
        require(count > 0 or is_float(x.dtype), "the mean of no integers is undefined")
        if is_float(x.dtype):
            return x.sum(self.axes, keepdims=True) / np.float64(count)
        total = np.asarray(x.sum(self.axes, object if x.itemsize == 8 else np.int64, keepdims=True), object)
        return np.where(total < 0, -(-total // count), total // count)  # in Python's integers, which cannot overflow


class ReduceProd(Reduction):
    """The product over `axes`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.prod(self.axes, keepdims=True)


class ReduceMax(Reduction):
    """The maximum over `axes`, which is also global max pooling."""

    dtypes = ALL_TYPES

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.max(self.axes, keepdims=True, initial=lowest(x.dtype))


class ReduceMin(Reduction):
    """The minimum over `axes`."""

    dtypes = ALL_TYPES

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.min(self.axes, keepdims=True, initial=highest(x.dtype))


class AlongAxis(AxisOp, abstract=True):
    """An op that normalises each line along `axis`, and keeps the shape."""

    dtypes = FLOATS

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        return TensorType(x.shape, x.dtype)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 5 * output.size  # a maximum, a difference, a power, a sum and a quotient


class Softmax(AlongAxis):
    """`exp(x) / sum(exp(x))` along `axis`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.axis, keepdims=True)


class LogSoftmax(AlongAxis):
    """`x - log(sum(exp(x)))` along `axis`."""

    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))


class Standardize(AlongAxis):
    """`(x - mean) / sqrt(variance + epsilon)` along `axis`: a layer normalization without its scale and bias."""

    epsilon: float

    def reference(self, x: np.ndarray) -> np.ndarray:
        mean = ReduceMean((self.axis,)).reference
        centred = x - mean(x)
        return centred / np.sqrt(mean(centred * centred) + self.epsilon)
