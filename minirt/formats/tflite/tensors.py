"""Decodes one tensor of a file: its type, shape, quantization and contents."""

import math
from collections.abc import Callable

import numpy as np
import tflite

from minirt.core.dtypes import ALL_TYPES, Quantization, Shape, as_dtype, unpack_four_bits
from minirt.core.errors import ModelError, UnsupportedError
from minirt.core.limits import MOST_RANK
from minirt.formats.tflite.options import enum_names, has_newer_fields, vector
from minirt.formats.tflite.schema import COMPLEX, NUMBER_BYTES, RESOURCE, VARIABLE, Tensor, possible_shape
from minirt.formats.tflite.sparse import Level, densify

TYPE_NAMES = {number: name.lower() for number, name in enum_names(tflite.TensorType).items()}
INDEX_VECTORS = enum_names(tflite.SparseIndexVector)


def read_tensor(tensor: tflite.Tensor, name: str, contents: memoryview, charge: Callable[[int], None]) -> Tensor:
    """`contents` is the tensor's buffer, empty unless it is a constant. `charge` is told of the bytes of each copy."""
    if has_newer_fields("Tensor", tensor._tab):
        raise UnsupportedError(f"tensors with fields newer than schema {tflite.__version__}, such as external buffers")
    type_name = TYPE_NAMES.get(tensor.Type(), f"type {tensor.Type()}")
    kind = VARIABLE if tensor.IsVariable() else ""
    if type_name in (RESOURCE, COMPLEX) and not len(contents):
        kind, type_name = type_name, "float32"
    is_packed = type_name == "int4" and len(contents) > 0
    if type_name not in ALL_TYPES and not is_packed:
        raise UnsupportedError(f"{type_name} tensors")
    dtype = as_dtype("int8" if is_packed else type_name)

    shape = possible_shape(vector(tensor.ShapeAsNumpy())[: MOST_RANK + 1].tolist())
    data = None
    sparsity = tensor.Sparsity()
    if (len(contents) or sparsity or 0 in shape) and kind in ("", VARIABLE):
        values = unpack_int4(contents, math.prod(shape)) if is_packed else read_values(contents, dtype)
        charge(math.prod(shape) * dtype.itemsize if sparsity else 0)
        charge(0 if np.may_share_memory(values, contents) else values.nbytes)
        data = read_sparse(sparsity, values, shape) if sparsity else read_dense(values, shape)
        data.flags.writeable = False
    quantization = read_quantization(tensor.Quantization(), shape) if dtype.kind in "iu" else None
    if quantization and isinstance(quantization.scale, tuple):
        charge(2 * NUMBER_BYTES * len(quantization.scale))
    return Tensor(name, shape, read_signature(tensor, shape), dtype, quantization, data, kind)


def read_signature(tensor: tflite.Tensor, shape: Shape) -> tuple[int | None, ...] | None:
    if not shape:
        return () if tensor.HasRank() else None
    signature = vector(tensor.ShapeSignatureAsNumpy())
    if signature.size != len(shape):
        return shape
    return tuple(None if free else size for size, free in zip(shape, signature < 0, strict=True))


def read_values(contents: memoryview, dtype: np.dtype) -> np.ndarray:
    """A view of the file's own bytes, unless they are misaligned."""
    if len(contents) % dtype.itemsize:
        raise ModelError(f"its buffer of {len(contents)} bytes does not hold whole {dtype.name} values")
    if dtype.kind == "b":
        return np.frombuffer(contents, np.uint8) != 0
    values = np.frombuffer(contents, dtype)
    return values if values.flags.aligned else values.copy()


def unpack_int4(contents: memoryview, count: int) -> np.ndarray:
    """Two signed values to a byte, the first in the low half."""
    values = unpack_four_bits(np.frombuffer(contents, np.int8))
    return values[: values.size - count % 2]


def read_dense(values: np.ndarray, shape: Shape) -> np.ndarray:
    if values.size != math.prod(shape):
        raise ModelError(f"shape {shape} needs {math.prod(shape)} values, but its buffer holds {values.size}")
    return values.reshape(shape)


def read_sparse(sparsity: tflite.SparsityParameters, values: np.ndarray, shape: Shape) -> np.ndarray:
    levels = [read_level(sparsity.DimMetadata(index)) for index in range(sparsity.DimMetadataLength())]
    order, blocked_axes = vector(sparsity.TraversalOrderAsNumpy()), vector(sparsity.BlockMapAsNumpy())
    return densify(values, shape, levels, order.tolist(), blocked_axes.tolist())


def read_level(level: tflite.DimensionMetadata) -> Level:
    if level.Format() == tflite.DimensionType.DENSE:
        return Level(level.DenseSize())
    stored = ((level.ArraySegmentsType(), level.ArraySegments()), (level.ArrayIndicesType(), level.ArrayIndices()))
    arrays = []
    for kind, table in stored:
        if table is None or not kind or kind not in INDEX_VECTORS:
            raise ModelError("a compressed level of its sparsity lacks its segments or indices")
        holder = getattr(tflite, INDEX_VECTORS[kind])()
        holder.Init(table.Bytes, table.Pos)
        arrays.append(vector(holder.ValuesAsNumpy()))
    return Level(level.DenseSize(), *arrays)


def read_quantization(parameters: tflite.QuantizationParameters | None, shape: Shape) -> Quantization | None:
    if parameters is None:
        return None
    if parameters.DetailsType() != tflite.QuantizationDetails.NONE:
        raise UnsupportedError("tensors with custom or blockwise quantization")
    scales, zero_points = vector(parameters.ScaleAsNumpy()), vector(parameters.ZeroPointAsNumpy())
    if scales.size <= 1 and not scales.any():  # converters write no scale, or one of 0, for plain integers
        return None
    if not (np.isfinite(scales) & (scales >= 0)).all():
        raise ModelError("a quantization scale is negative or not finite")
    if zero_points.size not in (0, 1, scales.size):
        raise ModelError(f"it has {scales.size} scales but {zero_points.size} zero points")
    # Some converters give a bias the axis of its filter. A vector has only one axis to mean.
    axis = 0 if len(shape) == 1 else parameters.QuantizedDimension()
    if scales.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scales.size):
        raise ModelError(f"it has {scales.size} scales for axis {axis} of shape {shape}")
    return Quantization.of(scales, zero_points if zero_points.size else 0, axis)
