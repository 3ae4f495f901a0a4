"""Gathering and scattering by tensors of indices. Negative indices count from the end."""

from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import Shape, TensorType
from minirt.opdefs.base import Op, choice, require, require_axis, require_integers, require_same_dtype, require_shape
from minirt.opdefs.movement import Movement, require_indices

Cells = tuple[np.ndarray, ...]  # an index array for each leading axis, as NumPy takes them

COMBINATIONS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "mean": np.add}


def check_elements(x: TensorType, indices: TensorType, axis: int) -> None:
    require_axis(axis, x)
    require_integers("indices", indices)
    fits = indices.ndim == x.ndim and all(indices.shape[i] <= x.shape[i] for i in range(x.ndim) if i != axis)
    require(fits, f"indices {indices.shape} must fit within x {x.shape} on every axis but {axis}")


def cells_of_elements(shape: Shape, indices: np.ndarray, axis: int) -> Cells:
    """Each index stands for its own position, with the coordinate on `axis` replaced by its value."""
    require_indices(indices, shape[axis])
    own = np.indices(indices.shape, sparse=True)
    return (*own[:axis], indices.astype(np.int64), *own[axis + 1 :])


def shape_of_slices(x: TensorType, indices: TensorType, batch_axes: int) -> Shape:
    require_integers("indices", indices)
    fits = 0 <= batch_axes < indices.ndim and indices.shape[:batch_axes] == x.shape[:batch_axes]
    require(fits, f"indices {indices.shape} must share {batch_axes} batch axes with x {x.shape}, and have one more")
    depth = batch_axes + indices.shape[-1]
    require(depth <= x.ndim, f"the last axis of indices {indices.shape} holds more coordinates than x {x.shape} has")
    return indices.shape[:-1] + x.shape[depth:]


def cells_of_slices(shape: Shape, indices: np.ndarray, batch_axes: int) -> Cells:
    """The last axis of `indices` holds coordinates on the axes after the batch. The cells index `x[None]`."""
    coordinates = np.moveaxis(indices, -1, 0)
    for size, coordinate in zip(shape[batch_axes:], coordinates, strict=False):
        require_indices(coordinate, size)
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    # The extra axis keeps the shape of `indices` even where it holds no coordinates, and so picks all of x.
    return (np.zeros(indices.shape[:-1], np.int64), *batch, *coordinates.astype(np.int64))


class GatherElements(Movement):
    """`y[i, j, k] = x[i, indices[i, j, k], k]` for axis 1, and likewise for any other."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_elements(x, indices, self.axis)
        return TensorType(indices.shape, x.dtype)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[cells_of_elements(x.shape, indices, self.axis)]


class GatherND(Movement):
    """`y[i, j] = x[*indices[i, j]]`. The first `batch_axes` axes of `x` and `indices` run in step."""

    batch_axes: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return TensorType(shape_of_slices(x, indices, self.batch_axes), x.dtype)

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[None][cells_of_slices(x.shape, indices, self.batch_axes)]


class Scatter(Op, abstract=True):
    """A copy of `x` whose chosen cells are combined with `updates`. With "none" the last update replaces the cell.

    A mean counts the cell's own value too, and rounds integers down.
    """

    combine: str = "none"

    def result(self, x: TensorType, updates: TensorType, updates_shape: Shape) -> TensorType:
        choice("combine", self.combine, COMBINATIONS)
        require_shape("updates", updates, updates_shape)
        require_same_dtype(x=x, updates=updates)
        return TensorType(x.shape, x.dtype)

    def updated(self, x: np.ndarray, cells: Cells, updates: np.ndarray) -> np.ndarray:
        # The sum behind a mean of integers may not fit their type, so it is taken in Python's.
        whole_mean = self.combine == "mean" and x.dtype.kind != "f"
        y = x.astype(object if whole_mean else x.dtype)
        if combination := COMBINATIONS[self.combine]:
            combination.at(y, cells, updates.astype(y.dtype))
        else:
            y[cells] = updates
        if self.combine != "mean":
            return y
        counts = np.ones(x.shape, np.int64)
        np.add.at(counts, cells, 1)
        return y // counts if whole_mean else y / counts

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> int:
        return 0 if self.combine == "none" else inputs[2].size


class ScatterElements(Scatter):
    """A copy of `x` with `updates` put into the cells that GatherElements reads, by `combine`."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        check_elements(x, indices, self.axis)
        return self.result(x, updates, indices.shape)

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return self.updated(x, cells_of_elements(x.shape, indices, self.axis), updates)


class ScatterND(Scatter):
    """A copy of `x` with `updates` put into the slices that GatherND reads, by `combine`."""

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        return self.result(x, updates, shape_of_slices(x, indices, 0))

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return self.updated(x[None], cells_of_slices(x.shape, indices, 0), updates)[0]
