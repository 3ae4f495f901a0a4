"""Decodes one tensor of a file: its type, shape, quantization and contents.

A sparse tensor is a tree with a level for each axis, and then one for each axis that is cut into blocks. A dense
level gives every node all of its children. A compressed level lists, node by node, the children that exist. The
leaves, in order, are the stored values.
"""

import math
from collections.abc import Callable

import numpy as np

from minirt.core.dtypes import ALL_TYPES, Quantization, Shape, as_dtype, unpack_four_bits
from minirt.core.errors import ModelError, UnsupportedError
from minirt.core.immutable import Record
from minirt.core.limits import MOST_RANK
from minirt.formats.common import from_bytes, with_shape
from minirt.formats.tflite.layouts import INDEX_VECTORS, TYPE_NAMES, FlatTable
from minirt.formats.tflite.schema import COMPLEX, NUMBER_BYTES, RESOURCE, VARIABLE, FileTensor, possible_shape

DENSE, COMPRESSED = range(2)  # the formats of a level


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


def read_tensor(tensor: FlatTable, name: str, contents: memoryview, charge: Callable[[int], None]) -> FileTensor:
    """`contents` is the tensor's buffer, empty unless it is a constant. `charge` is told of the bytes of each copy."""
    if tensor.has_newer_fields():
        raise UnsupportedError("tensors with fields newer than schema 2.18, such as external buffers")
    type_name = TYPE_NAMES.get(tensor.type) or f"type {tensor.type}"
    kind = VARIABLE if tensor.is_variable else ""
    if type_name in (RESOURCE, COMPLEX) and not len(contents):
        kind = type_name
        type_name = "float32"
    is_packed = type_name == "int4" and len(contents) > 0
    if type_name not in ALL_TYPES and not is_packed:
        raise UnsupportedError(f"{type_name} tensors")
    dtype = as_dtype("int8" if is_packed else type_name)

    shape = possible_shape(tensor.shape[: MOST_RANK + 1].tolist())
    data = None
    sparsity = tensor.sparsity
    if (len(contents) or sparsity or 0 in shape) and kind in ("", VARIABLE):
        values = unpack_int4(contents, math.prod(shape)) if is_packed else from_bytes(contents, dtype)
        values = values if values.flags.aligned else values.copy()
        charge(math.prod(shape) * dtype.itemsize if sparsity else 0)
        charge(0 if np.may_share_memory(values, contents) else values.nbytes)
        data = read_sparse(sparsity, values, shape) if sparsity else with_shape(values, shape)
        data.flags.writeable = False
    quantization = read_quantization(tensor.quantization, shape) if dtype.kind in "iu" else None
    if quantization and isinstance(quantization.scale, tuple):
        charge(2 * NUMBER_BYTES * len(quantization.scale))
    return FileTensor(name, shape, read_signature(tensor, shape), dtype, quantization, data, kind)


def read_signature(tensor: FlatTable, shape: Shape) -> tuple[int | None, ...] | None:
    if not shape:
        return () if tensor.has_rank else None
    signature = tensor.shape_signature
    if signature.size != len(shape):
        return shape
    return tuple(None if free else size for size, free in zip(shape, signature < 0, strict=True))


def unpack_int4(contents: memoryview, count: int) -> np.ndarray:
    """Two signed values to a byte, the first in the low half."""
    values = unpack_four_bits(np.frombuffer(contents, np.int8))
    return values[: values.size - count % 2]


def read_sparse(sparsity: FlatTable, values: np.ndarray, shape: Shape) -> np.ndarray:
    levels = [*map(read_level, sparsity.dim_metadata)]
    order = sparsity.traversal_order.tolist()
    return densify(values, shape, levels, order, sparsity.block_map.tolist())


def densify(values: np.ndarray, shape: Shape, levels: list[Level], order: list[int], blocked: list[int]) -> np.ndarray:
    """`order` names the axis of each level; `len(shape) + i` stands for the inside of a block of `blocked[i]`."""
    ndim = len(shape)
    depth = ndim + len(blocked)
    axes_come_first = sorted(order[:ndim]) == list(range(ndim)) and sorted(order) == list(range(depth))
    if not (ndim and axes_come_first and len(levels) == depth and set(blocked) <= set(range(ndim))):
        raise ModelError(f"its sparse traversal order {order} and block map {blocked} do not fit shape {shape}")

    dense = np.zeros(shape, values.dtype)
    # Each node of a dense level leads to a stored value or a segment, so the file's own size bounds their number.
    stored = max([values.size, *(level.segments.size for level in levels if level.segments is not None)])
    paths = np.zeros((ndim, 1), np.int64)  # the coordinates so far of each node of the current level
    for level, entry in zip(levels, order, strict=True):
        counts, coordinates = level.children(paths.shape[1], min(stored, dense.size))
        axis = entry if entry < ndim else blocked[entry - ndim]
        paths = np.repeat(paths, counts, axis=1)
        paths[axis] = paths[axis] * level.size + coordinates

    if paths.shape[1] != values.size:
        raise ModelError(f"its sparse indices name {paths.shape[1]} values, but it stores {values.size}")
    if ((paths < 0) | (paths >= np.array(shape)[:, None])).any():
        raise ModelError(f"a sparse index lies outside shape {shape}")
    dense[tuple(paths)] = values
    return dense


def read_level(level: FlatTable) -> Level:
    if level.format == DENSE:
        return Level(level.dense_size)
    arrays = []
    for name in ("array_segments", "array_indices"):
        kind = INDEX_VECTORS.get(getattr(level, f"{name}_type"))
        if not (kind and (holder := level.union(name, kind))):
            raise ModelError("a compressed level of its sparsity lacks its segments or indices")
        arrays.append(holder.values)
    return Level(level.dense_size, *arrays)


def read_quantization(parameters: FlatTable | None, shape: Shape) -> Quantization | None:
    if parameters is None:
        return None
    if parameters.details_type:
        raise UnsupportedError("tensors with custom or blockwise quantization")
    scales = parameters.scale
    zero_points = parameters.zero_point
    if scales.size <= 1 and not scales.any():  # converters write no scale, or one of 0, for plain integers
        return None
    if not (np.isfinite(scales) & (scales >= 0)).all():
        raise ModelError("a quantization scale is negative or not finite")
    if zero_points.size not in (0, 1, scales.size):
        raise ModelError(f"it has {scales.size} scales but {zero_points.size} zero points")
    # Some converters give a bias the axis of its filter. A vector has only one axis to mean.
    axis = 0 if len(shape) == 1 else parameters.quantized_dimension
    if scales.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scales.size):
        raise ModelError(f"it has {scales.size} scales for axis {axis} of shape {shape}")
    return Quantization.of(scales, zero_points if zero_points.size else 0, axis)
