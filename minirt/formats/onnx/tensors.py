"""Tensors as files hold them: raw bytes, typed fields, a file beside the model, or sparse."""

import math
import os

import numpy as np

from minirt.core.dtypes import Shape, as_dtype, unpack_four_bits
from minirt.core.errors import FileError, MinirtError, MissingFileError, ModelError, UnsupportedError, with_context
from minirt.core.limits import MOST_AXES, Budget, Limits, extent_of
from minirt.formats import LFS_OPENING, LFS_POINTER, Pieces
from minirt.formats.common import from_bytes, with_shape
from minirt.formats.onnx.schema import Message, changed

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


class Origin:
    """Where a model's tensors have their bytes: in its own file, or in files beside it.

    `folder` is None for a model that came as bytes. `pieces` has what was read before, and gets what is read now.
    """

    def __init__(self, file_bytes: int, folder: str | None, pieces: Pieces, limits: Limits) -> None:
        self.folder = folder
        self.pieces = pieces
        self.budget = Budget(limits, "model_bytes")
        self.budget.spend(file_bytes, "the model")

    def external(self, place: dict[str, str], size: int) -> bytes:
        location = place.get("location", "")
        try:
            offset = int(place.get("offset", 0))
            length = int(place.get("length", size))
        except ValueError:
            raise ModelError(f"the place of its data makes no sense: {place}") from None
        if offset < 0 or length != size:
            raise ModelError(f"it needs {size} bytes, but names {length} at offset {offset} of {location!r}")
        if (location, offset, size) not in self.pieces:
            self.budget.spend(size, "with its external data, the model")
            self.pieces[location, offset, size] = read_piece(self.path_of(location), offset, size)
        return self.pieces[location, offset, size]

    def path_of(self, location: str) -> str:
        """A model cannot make us read anything outside its folder."""
        if self.folder is None:
            raise ModelError(f"its data is in the file {location!r}: load the model by its path, not from bytes")
        try:
            path = os.path.realpath(os.path.join(self.folder, location))
        except (ValueError, OSError, RuntimeError):
            raise ModelError(f"the place of its data makes no sense: {location!r}") from None
        is_inside = f"{path}{os.sep}".startswith(os.path.join(os.path.realpath(self.folder), ""))
        if not location or "\0" in location or not is_inside:
            is_link = os.path.islink(os.path.join(self.folder, location))
            hint = ", which is a link to somewhere else; copy the model and its data into one folder" if is_link else ""
            raise ModelError(f"its data must be in a file inside the model's folder, got {location!r}{hint}")
        return path


def read_piece(path: str, offset: int, size: int) -> bytes:
    try:
        if not os.path.isfile(path):
            raise FileNotFoundError
        with open(path, "rb") as file:
            if file.read(len(LFS_OPENING)) == LFS_OPENING:
                raise ModelError(f"its data file {path} is {LFS_POINTER}")
            if (available := os.path.getsize(path)) < offset + size:
                raise ModelError(f"{path} is truncated: it has {available} bytes, and the data ends at {offset + size}")
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        raise MissingFileError(f"its data file {path} is missing; keep it beside the model") from None
    except TimeoutError:
        raise
    except OSError as error:
        raise FileError(f"cannot read its data file {path}: {error.strerror}") from None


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


def read_initializer(tensor: Message, origin: Origin) -> np.ndarray:
    """4-bit elements are widened to bytes. Two lie in each byte of the file, the first in its low half."""
    if tensor.data_type not in FOUR_BIT:
        return read_tensor(tensor, origin)
    shape = read_shape(tensor)
    pairs = changed(tensor, dims=[(math.prod(shape) + 1) // 2], data_type=FOUR_BIT[tensor.data_type])
    packed = read_tensor(pairs, origin)
    origin.budget.spend(2 * packed.size, f"with 4-bit tensor {tensor.name!r}, the model")
    return read_only(unpack_four_bits(packed)[: math.prod(shape)].reshape(shape))


def read_tensor(tensor: Message, origin: Origin) -> np.ndarray:
    try:
        dtype = element_type(tensor.data_type)
        shape = read_shape(tensor)
        if tensor.data_location == EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            elements = from_bytes(origin.external(place, math.prod(shape) * dtype.itemsize), dtype)
        elif tensor.raw_data:
            elements = from_bytes(tensor.raw_data, dtype)
        else:
            elements = from_typed_field(tensor, dtype)
        return read_only(with_shape(elements, shape))
    except MinirtError as error:
        raise with_context(error, f"tensor {tensor.name!r}") from None


def from_typed_field(tensor: Message, dtype: np.dtype) -> np.ndarray:
    field = ELEMENT_TYPES[tensor.data_type][1]
    stored_type = {"float_data": "float32", "double_data": "float64"}.get(field, field.removesuffix("_data"))
    elements = np.asarray(getattr(tensor, field)).astype(stored_type, copy=False)
    if dtype.name in ("float16", "bfloat16"):  # stored as their bits
        return elements.astype(np.uint16).view(dtype)
    return elements.astype(dtype, copy=False)


def read_sparse_tensor(sparse: Message, origin: Origin) -> np.ndarray:
    """The dense array. Each index is a flat position, or a row of coordinates."""
    values = read_tensor(sparse.values, origin)
    indices = read_tensor(sparse.indices, origin)
    shape = read_shape(sparse)
    origin.budget.spend(math.prod(shape) * values.itemsize, f"with sparse tensor {sparse.values.name!r}, the model")
    dense = np.zeros(shape, values.dtype)
    target, rows = (dense.reshape(-1), indices[:, None]) if indices.ndim == 1 else (dense, indices)
    fits = values.ndim == 1 and rows.dtype.kind == "i" and rows.shape == (values.size, target.ndim)
    if not fits or not rows.shape[1] or (rows < 0).any() or (rows >= target.shape).any():
        raise ModelError(f"the indices of sparse tensor {sparse.values.name!r} do not fit its values and its shape")
    target[tuple(rows.T)] = values
    return read_only(dense)
