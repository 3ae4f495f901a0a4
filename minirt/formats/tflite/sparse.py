"""Expands sparse weights.

A sparse tensor is a tree with a level for each axis, and then one for each axis that is cut into blocks. A dense
level gives every node all of its children. A compressed level lists, node by node, the children that exist. The
leaves, in order, are the stored values.
"""

from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import ModelError
from minirt.core.immutable import Record


class Level(Record):
    """Dense with `size` children a node, or compressed: node `i` has `indices[segments[i] : segments[i + 1]]`."""

    size: int
    segments: np.ndarray | None = None
    indices: np.ndarray | None = None

    def children(self, nodes: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """How many children each node has, and the coordinate of each child. There can be `limit` at most."""
        if self.segments is None or self.indices is None:
            if not 0 <= nodes * self.size <= limit:
                raise ModelError(f"a dense level of size {self.size} does not fit the tensor")
            return np.full(nodes, self.size), np.tile(np.arange(self.size), nodes) if nodes else np.empty(0, np.int64)
        segments = self.segments.astype(np.int64)
        counts = np.diff(segments)
        if segments.size != nodes + 1 or segments[0] != 0 or segments[-1] != self.indices.size or (counts < 0).any():
            raise ModelError(f"its sparse segments do not share {self.indices.size} indices among {nodes} rows")
        return counts, self.indices.astype(np.int64)


def densify(
    values: np.ndarray, shape: Shape, levels: Sequence[Level], order: Sequence[int], blocked_axes: Sequence[int]
) -> np.ndarray:
    """`order` names the axis of each level; `len(shape) + i` stands for the inside of a block of `blocked_axes[i]`."""
    ndim, depth = len(shape), len(shape) + len(blocked_axes)
    axes_come_first = sorted(order[:ndim]) == list(range(ndim)) and sorted(order) == list(range(depth))
    if not (ndim and axes_come_first and len(levels) == depth and set(blocked_axes) <= set(range(ndim))):
        raise ModelError(f"its sparse traversal order {order} and block map {blocked_axes} do not fit shape {shape}")

    dense = np.zeros(shape, values.dtype)
    # Each node of a dense level leads to a stored value or a segment, so the file's own size bounds their number.
    stored = max([values.size, *(level.segments.size for level in levels if level.segments is not None)])
    paths = np.zeros((ndim, 1), np.int64)  # the coordinates so far of each node of the current level
    for level, entry in zip(levels, order, strict=True):
        counts, coordinates = level.children(paths.shape[1], min(stored, dense.size))
        axis = entry if entry < ndim else blocked_axes[entry - ndim]
        paths = np.repeat(paths, counts, axis=1)
        paths[axis] = paths[axis] * level.size + coordinates

    if paths.shape[1] != values.size:
        raise ModelError(f"its sparse indices name {paths.shape[1]} values, but it stores {values.size}")
    if ((paths < 0) | (paths >= np.array(shape)[:, None])).any():
        raise ModelError(f"a sparse index lies outside shape {shape}")
    dense[tuple(paths)] = values
    return dense
