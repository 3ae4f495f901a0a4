"""Ops that move data and compute nothing."""

import math
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape, TensorType
from minirt.core.errors import InputError
from minirt.core.immutable import replace
from minirt.core.strides import Strides, reshaped_strides
from minirt.opdefs.base import (
    AxisOp,
    Inputs,
    Op,
    Order,
    broadcast_shape,
    choice,
    reordered,
    require,
    require_axis,
    require_integers,
    require_same_dtype,
    with_size,
)
from minirt.opdefs.window import Padding


class Movement(Op, abstract=True):
    widens = False

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 0


class Viewing(Movement, abstract=True):
    """An op whose result can be its input's memory, seen through other strides."""

    def view(self, shape: Shape, strides: Strides) -> tuple[int, Strides] | None:
        """The result's offset and strides within the input, or None if it takes a copy."""
        raise NotImplementedError


class Reshape(Viewing):
    """The same elements in another shape."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = all(size >= 0 for size in self.shape) and math.prod(self.shape) == x.size
        if not fits:
            raise InputError(f"cannot reshape {x.shape} ({x.size} elements) to shape {self.shape}")
        return TensorType(self.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def view(self, shape: Shape, strides: Strides) -> tuple[int, Strides] | None:
        result = reshaped_strides(shape, strides, self.shape)
        return None if result is None else (0, result)


class Transpose(Viewing):
    """Axis `i` of the result is axis `perm[i]` of the input."""

    perm: Order

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.ndim)):
            raise InputError(f"perm {self.perm} must name each axis of {x.shape} once")
        return TensorType(reordered(x.shape, self.perm), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.perm)

    def view(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        return 0, reordered(strides, self.perm)


class Slice(Viewing):
    """On each axis, `count` elements from `start`, `step` apart."""

    start: Shape
    count: Shape
    step: Shape

    def infer(self, x: TensorType) -> TensorType:
        if not len(self.start) == len(self.count) == len(self.step) == x.ndim:
            raise InputError(f"{self} does not fit shape {x.shape}")
        for size, start, count, step in zip(x.shape, self.start, self.count, self.step, strict=True):
            inside = count == 0 or (0 <= start < size and 0 <= start + (count - 1) * step < size)
            if not (count >= 0 and step != 0 and inside):
                raise InputError(f"{self} does not fit shape {x.shape}")
        return TensorType(self.count, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        tails = x[tuple(slice(start, None, step) for start, step in zip(self.start, self.step, strict=True))]
        return tails[tuple(slice(count) for count in self.count)]

    def in_order(self, order: Order) -> Op:
        return Slice(reordered(self.start, order), reordered(self.count, order), reordered(self.step, order))

    def view(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        offset = sum(start * stride for start, stride in zip(self.start, strides, strict=True))
        return offset, tuple(step * stride for step, stride in zip(self.step, strides, strict=True))


class Expand(Viewing):
    """Repeat axes of size 1 to fill `shape`, which has the input's rank."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = len(self.shape) == x.ndim and broadcast_shape(x=x.shape, shape=self.shape) == self.shape
        require(fits and all(size >= 0 for size in self.shape), f"cannot expand {x.shape} to shape {self.shape}")
        return TensorType(self.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.shape)

    def in_order(self, order: Order) -> Op:
        return Expand(reordered(self.shape, order))

    def view(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        return 0, tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))


class Concat(AxisOp, Movement):
    """Join any number of tensors along `axis`."""

    def infer(self, *parts: TensorType) -> TensorType:
        require(len(parts) > 0, "there must be at least one tensor to concatenate, got 0")
        first = parts[0]
        require_axis(self.axis, first)
        other_axes = with_size(first.shape, self.axis, 0)
        for index, part in enumerate(parts):
            require_same_dtype(**{"tensor 0": first, f"tensor {index}": part})
            if part.ndim != first.ndim or with_size(part.shape, self.axis, 0) != other_axes:
                shapes = f"tensor {index} has shape {part.shape} and tensor 0 {first.shape}"
                raise InputError(f"{shapes}: only axis {self.axis} may differ")
        return TensorType(with_size(first.shape, self.axis, sum(part.shape[self.axis] for part in parts)), first.dtype)

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


class Pad(Movement):
    """Add (before, after) cells to each axis. The modes are those of `numpy.pad`."""

    padding: Padding
    mode: str = "constant"
    value: float = 0

    def infer(self, x: TensorType) -> TensorType:
        choice("mode", self.mode, PAD_MODES)
        require(len(self.padding) == x.ndim, f"padding needs {x.ndim} (before, after) pairs, got {self.padding}")
        for size, pair in zip(x.shape, self.padding, strict=True):
            require(min(pair) >= 0, f"padding must be at least 0, got {self.padding}")
            require(size > 0 or not any(pair) or self.mode == "constant", f"mode {self.mode!r} cannot pad {x.shape}")
        if x.dtype.kind in "iu":
            limits = np.iinfo(x.dtype)
            require(limits.min <= self.value <= limits.max, f"value {self.value} does not fit {x.dtype.name}")
        return TensorType(tuple(size + sum(pair) for size, pair in zip(x.shape, self.padding, strict=True)), x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if x.ndim == 0:
            return x
        options: dict[str, Any] = {"mode": self.mode}
        if self.mode == "constant":
            options["constant_values"] = np.array(self.value, x.dtype)
        return np.pad(x, self.padding, **options)

    def in_order(self, order: Order) -> Op:
        return replace(self, padding=reordered(self.padding, order))


class Gather(AxisOp, Movement):
    """Pick entries along `axis` by a vector of indices. Negative ones count from the end."""

    ordered_inputs = 1

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(indices.ndim == 1, f"indices must have one axis, got shape {indices.shape}")
        require_integers("indices", indices)
        return TensorType(with_size(x.shape, self.axis, indices.size), x.dtype)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        require_indices(indices, x.shape[self.axis])
        return np.take(x, indices.astype(np.int64), self.axis)


def require_indices(indices: np.ndarray, size: int) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        require(-size <= int(index) < size, f"indices holds {index}, out of range for an axis of size {size}")
