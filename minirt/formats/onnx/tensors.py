"""Tensors as files hold them: raw bytes, typed fields, a file beside the model, or sparse."""

import math

import numpy as np

from minirt.core.dtypes import Shape, as_dtype, unpack_four_bits
from minirt.core.errors import MinirtError, ModelError, UnsupportedError, with_context
from minirt.core.limits import MOST_AXES, extent_of
from minirt.formats.onnx.origin import Origin
from minirt.formats.onnx.schema import Message

# ONNX's code: (dtype, the field that holds the elements unless they are raw bytes).
ELEMENT_TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
    12: ("uint32", "uint64_data"),
    13: ("uint64", "uint64_data"),
    16: ("bfloat16", "int32_data"),
}
OTHER_TYPES = {
    8: "string",
    **dict.fromkeys((14, 15), "complex"),
    **dict.fromkeys((17, 18, 19, 20, 24), "8-bit float"),
    **dict.fromkeys((21, 22, 23), "4-bit"),
}
FOUR_BIT = {21: 2, 22: 3}  # the byte type that each is read as
EXTERNAL = 1


def element_type(code: int) -> np.dtype:
    if code <= 0:
        raise ModelError("the element type is missing")
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"element type {code} ({OTHER_TYPES.get(code, 'unknown')}) is not supported")
    return as_dtype(ELEMENT_TYPES[code][0])


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def read_shape(tensor: Message) -> Shape:
    shape = tuple(tensor.dims)
    # NumPy has limits even for an empty array: 64 axes, and a byte count that fits 63 bits with the zeros left out.
    if len(shape) > MOST_AXES:
        raise ModelError(f"a shape of {len(shape):,} axes is impossible")
    if min(shape, default=0) < 0 or extent_of(shape) >= 2**60:
        raise ModelError(f"the shape {shape} is impossible")
    return shape


def read_four_bit(tensor: Message, origin: Origin) -> np.ndarray:
    """As bytes. Two lie in each byte of the file, the first in its low half."""
    shape = read_shape(tensor)
    pairs = type(tensor)()
    vars(pairs).update(vars(tensor), dims=[(math.prod(shape) + 1) // 2], data_type=FOUR_BIT[tensor.data_type])
    packed = read_tensor(pairs, origin)
    origin.budget.spend(2 * packed.size, f"with 4-bit tensor {tensor.name!r}, the model")
    return read_only(unpack_four_bits(packed)[: math.prod(shape)].reshape(shape))


def read_tensor(tensor: Message, origin: Origin, four_bit: bool = False) -> np.ndarray:
    if four_bit and tensor.data_type in FOUR_BIT:
        return read_four_bit(tensor, origin)
    try:
        dtype, shape = element_type(tensor.data_type), read_shape(tensor)
        if tensor.data_location == EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            elements = from_bytes(origin.external(place, math.prod(shape) * dtype.itemsize), dtype)
        elif tensor.raw_data:
            elements = from_bytes(tensor.raw_data, dtype)
        else:
            elements = from_typed_field(tensor, dtype)
        if elements.size != math.prod(shape):
            raise ModelError(f"shape {shape} needs {math.prod(shape)} elements, but the file holds {elements.size}")
    except MinirtError as error:
        raise with_context(error, f"tensor {tensor.name!r}") from None
    return read_only(elements.reshape(shape))


def from_bytes(raw: bytes | memoryview, dtype: np.dtype) -> np.ndarray:
    if len(raw) % dtype.itemsize:
        raise ModelError(f"its {len(raw)} bytes are not a whole number of {dtype.name} elements")
    # Files are little-endian. On such a machine this copies nothing.
    words = np.frombuffer(raw, f"<u{dtype.itemsize}").astype(f"=u{dtype.itemsize}", copy=False)
    return words != 0 if dtype.kind == "b" else words.view(dtype)


def from_typed_field(tensor: Message, dtype: np.dtype) -> np.ndarray:
    field = ELEMENT_TYPES[tensor.data_type][1]
    stored_type = {"float_data": "float32", "double_data": "float64"}.get(field, field.removesuffix("_data"))
    elements = np.asarray(getattr(tensor, field)).astype(stored_type, copy=False)
    if dtype.name in ("float16", "bfloat16"):  # stored as their bits
        return elements.astype(np.uint16).view(dtype)
    return elements.astype(dtype, copy=False)


def read_sparse_tensor(sparse: Message, origin: Origin) -> np.ndarray:
    """The dense array. Each index is a flat position, or a row of coordinates."""
    values, indices = read_tensor(sparse.values, origin), read_tensor(sparse.indices, origin)
    shape = read_shape(sparse)
    origin.budget.spend(math.prod(shape) * values.itemsize, f"with sparse tensor {sparse.values.name!r}, the model")
    dense = np.zeros(shape, values.dtype)
    target, rows = (dense.reshape(-1), indices[:, None]) if indices.ndim == 1 else (dense, indices)
    fits = values.ndim == 1 and rows.dtype.kind == "i" and rows.shape == (values.size, target.ndim)
    if not fits or not rows.shape[1] or (rows < 0).any() or (rows >= target.shape).any():
        raise ModelError(f"the indices of sparse tensor {sparse.values.name!r} do not fit its values and its shape")
    target[tuple(rows.T)] = values
    return read_only(dense)
