"""Makes arrays of whatever a caller gives: Tensors, other libraries' arrays, Python numbers and lists."""

import contextlib
import math
from collections.abc import Mapping

import numpy as np

from minirt.core import dlpack
from minirt.core.dtypes import BOOL, CPU, FLOAT32, INT8, INT64, Array, DeviceArray, as_dtype, is_float, on_cpu
from minirt.core.errors import DeviceError, DTypeError, InputError, MinirtError, with_context
from minirt.core.limits import MOST_AXES

BEYOND_INTEGERS = range(64, 1024)  # the bits of a Python int that only a float type can hold
ALWAYS_ON_CPU = (np.ndarray, np.generic, float, int, list, tuple, type(None))

# An operand's role means the same in every function.
OWN_TYPES = {"indices": INT64, "lengths": INT64, "condition": BOOL}  # whatever the other operands are
REAL = frozenset({"bias", "conv_scale", "scale"})  # float32 beside int8 tensors

SAFE_IN_ANY_FLOAT = 65504.0  # the largest float16


class ArrayHolder:
    """The part of a Tensor that ops are built on."""

    __slots__ = ("_array",)
    _array: Array

    @property
    def device(self) -> str:
        return self._array.device

    def numpy(self) -> np.ndarray:
        """The contents as a NumPy array, which shares the tensor's memory on the CPU and is a copy from a GPU."""
        return on_cpu(self._array)


def device_array(data: object) -> DeviceArray | None:
    """The memory behind a Tensor or another library's array, if that is on a GPU."""
    if isinstance(data, ALWAYS_ON_CPU):
        return None
    if isinstance(data, ArrayHolder):
        array = getattr(data, "_array", None)  # a traced tensor has none
        return array if isinstance(array, DeviceArray) else None
    try:
        on_gpu = dlpack.device_kind(data) in (dlpack.ON_CUDA, dlpack.MANAGED)
        if on_gpu or hasattr(data, "__cuda_array_interface__"):
            from minirt.backends.cuda.interchange import borrow

            return borrow(data)
    except MinirtError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"a {type(data).__name__} cannot share its memory: {error}") from None
    return None


def shared_array(data: object) -> np.ndarray:
    """As `np.asarray`, but it also knows DLPack, and copies from a GPU."""
    if isinstance(data, ALWAYS_ON_CPU):
        return np.asarray(data)
    if resident := device_array(data):
        return resident.numpy()
    if dlpack.device_kind(data) in (dlpack.ON_CPU, dlpack.PINNED):
        with contextlib.suppress(BufferError):  # then `__array__` may still work
            return dlpack.adopt(data)
    return np.asarray(data)


def as_array(data: object, name: str, like: np.dtype | None = None) -> np.ndarray:
    """An array of a supported dtype, sharing memory where it can.

    Python numbers have no dtype of their own: they take `like` if it can hold them, and floats are otherwise float32.
    """
    if isinstance(data, ArrayHolder):
        return data.numpy()
    if isinstance(data, int) and data.bit_length() in BEYOND_INTEGERS and like is not None and is_float(like):
        data = float(data)
    try:
        array = shared_array(data)
    except MinirtError:
        raise
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:  # another library's tensor may refuse
        raise DTypeError(f"{name} is a {type(data).__name__} that cannot become an array: {error}") from None
    try:
        array = array.astype(as_dtype(array.dtype), copy=False)
    except DTypeError as error:
        raise with_context(error, f"{name} ({type(data).__name__})") from None
    if not is_python_data(data):
        return array
    with np.errstate(all="ignore"):
        if like is not None and (is_float(like) or array.size == 0):
            return array.astype(like)
        if array.dtype.kind == "f":
            return array.astype(FLOAT32)
        if like is not None and like.kind != "b" and np.array_equal(array.astype(like), array):
            return array.astype(like)
    return array


def is_python_data(data: object) -> bool:
    """Numbers, or nested lists of them. A list of arrays has their dtype."""
    for _ in range(MOST_AXES):  # bounded, since a list may hold itself
        if not (isinstance(data, list | tuple) and data):
            break
        data = data[0]
    return isinstance(data, list | tuple | int | float) and not isinstance(data, np.generic)


def converted(data: object, dtype: np.dtype) -> np.ndarray:
    """As NumPy converts: an array is cast, and a Python number that an integer type cannot hold is an error."""
    array = as_array(data, "data", like=dtype)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(data if array.dtype != dtype and is_python_data(data) else array, dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(f"data does not fit {dtype.name}: {error}") from None


def dense_array(array: Array) -> Array:
    """What a native step can read: C order, aligned, and in the machine's byte order."""
    if not isinstance(array, np.ndarray) or (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        return array
    return np.array(array, as_dtype(array.dtype), order="C")


def on_one_device(operands: dict[str, object]) -> tuple[str, dict[str, Array]]:
    """The device of the Tensors, and the operands that are present. Arrays and numbers go wherever the Tensors are."""
    resident = {role: array for role, operand in operands.items() if (array := device_array(operand))}
    if not resident:
        return CPU, {**as_arrays(operands)}
    tensors = {role: x for role, x in (operands | resident).items() if isinstance(x, ArrayHolder | DeviceArray)}
    (first, device), *others = ((role, x.device) for role, x in tensors.items())
    for role, other in others:
        if other != device:
            raise DeviceError(f"{role} is on {other} but {first} is on {device}; move one of them with .to({device!r})")
    # An empty array stands in for each of them, to lend its dtype to Python numbers.
    return device, as_arrays(operands | {role: np.empty(0, x.dtype) for role, x in resident.items()}) | resident


def as_arrays(operands: Mapping[str, object]) -> dict[str, np.ndarray]:
    """The operands that are present. Python data takes the dtype of the first operand that has one."""
    arrays, python_data = {}, {}
    dtype = None
    for role, operand in operands.items():
        if isinstance(operand, float) or is_python_data(operand):  # np.float64 is a float too
            python_data[role] = operand
        elif operand is not None:
            arrays[role] = as_array(operand, role)
            if dtype is None and role not in OWN_TYPES:
                dtype = arrays[role].dtype
    if dtype is None:
        own = [as_array(data, role).dtype for role, data in python_data.items() if role not in OWN_TYPES]
        dtype = np.result_type(*(list(filter(is_float, own)) or own or [FLOAT32]))
    for role, data in python_data.items():
        wanted = OWN_TYPES.get(role, FLOAT32 if role in REAL and dtype == INT8 else dtype)
        arrays[role] = in_dtype(data, role, wanted)
    return arrays


def in_dtype(data: object, role: str, dtype: np.dtype) -> np.ndarray:
    """Floats may round. Nothing may overflow, and a float never becomes an integer."""
    if dtype.kind == "f" and isinstance(data, float | int) and abs(data) <= SAFE_IN_ANY_FLOAT:
        return np.array(data, dtype)
    array = as_array(data, role, like=dtype)
    shown = repr(data) if array.ndim == 0 else f"a {type(data).__name__} of {array.dtype.name}"
    if array.dtype != dtype:
        raise DTypeError(f"{role} is {shown}, which {dtype.name} cannot hold; minirt never promotes types")
    if is_float(dtype) and np.isinf(array).sum() > (np.abs(np.asarray(data, np.float64)) == math.inf).sum():
        raise InputError(f"{role} is {shown}, which overflows {dtype.name}")
    return array
