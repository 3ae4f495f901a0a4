"""A small tensor with a shape, a dtype and a device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from minirt.core import dlpack
from minirt.core.device import CPU, Array, DeviceArray, on_cpu
from minirt.core.dtypes import FLOAT32, Shape, as_dtype, is_float
from minirt.core.errors import DTypeError, InputError, MinirtError, with_context
from minirt.core.limits import MOST_AXES
from minirt.dispatch.backend import device_name, moved

BEYOND_INTEGERS = range(64, 1024)  # the bits of a Python int that only a float type can hold
ALWAYS_ON_CPU = (np.ndarray, np.generic, float, int, list, tuple, type(None))


def device_array(data: Any) -> DeviceArray | None:
    """The memory behind a Tensor or another library's array, if that is on a GPU."""
    if isinstance(data, ALWAYS_ON_CPU):
        return None
    if isinstance(data, Tensor):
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


def shared_array(data: Any) -> np.ndarray:
    """As `np.asarray`, but it also knows DLPack, and copies from a GPU."""
    if isinstance(data, ALWAYS_ON_CPU):
        return np.asarray(data)
    if resident := device_array(data):
        return resident.numpy()
    if dlpack.device_kind(data) in (dlpack.ON_CPU, dlpack.PINNED):
        with contextlib.suppress(BufferError):  # then `__array__` may still work
            return dlpack.adopt(data)
    return np.asarray(data)


def as_array(data: Any, name: str, like: np.dtype | None = None) -> np.ndarray:
    """An array of a supported dtype, sharing memory where it can.

    Python numbers have no dtype of their own: they take `like` if it can hold them, and floats are otherwise float32.
    """
    if isinstance(data, Tensor):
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


def is_python_data(data: Any) -> bool:
    """Numbers, or nested lists of them. A list of arrays has their dtype."""
    for _ in range(MOST_AXES):  # bounded, since a list may hold itself
        if not (isinstance(data, list | tuple) and data):
            break
        data = data[0]
    return isinstance(data, list | tuple | int | float) and not isinstance(data, np.generic)


def converted(data: Any, dtype: np.dtype) -> np.ndarray:
    """As NumPy converts: an array is cast, and a Python number that an integer type cannot hold is an error."""
    array = as_array(data, "data", like=dtype)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(data if array.dtype != dtype and is_python_data(data) else array, dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(f"data does not fit {dtype.name}: {error}") from None


def dense_array(array: np.ndarray) -> np.ndarray:
    """What a native step can read: C order and aligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


class Tensor:
    """An n-dimensional array on a device.

    `Tensor(array)` keeps the array's dtype and device, and shares its memory where it can. The array may be NumPy's,
    or anything with `__array__`, `__dlpack__` or `__cuda_array_interface__`. Python floats give float32.
    """

    __slots__ = ("_array",)
    __array_priority__ = 1000  # so that `array + tensor` comes here, and does not quietly leave the device
    __hash__ = object.__hash__
    _ops: ClassVar[Callable[..., Any]]  # gives `minirt.ops`, which is built on this class. The package sets it

    def __init__(self, data: Any, dtype: Any = None, device: str | None = None) -> None:
        array: Array | None = device_array(data)
        target = device_name(device) if device is not None else CPU if array is None else array.device
        if array is None:
            array = as_array(data, "data") if dtype is None else converted(data, as_dtype(dtype))
        elif dtype is not None and as_dtype(dtype) != array.dtype:
            array = self._ops().cast(Tensor._wrap(array), dtype)._array
        self._array: Array = moved(array, target)

    @classmethod
    def _wrap(cls, array: Array) -> "Tensor":
        tensor = object.__new__(cls)
        tensor._array = array
        return tensor

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def device(self) -> str:
        return self._array.device

    def numpy(self) -> np.ndarray:
        """The contents as a NumPy array, which shares the tensor's memory on the CPU and is a copy from a GPU."""
        return on_cpu(self._array)

    def to(self, device: str) -> "Tensor":
        """This tensor on a device: itself, if it is there already."""
        target = device_name(device)
        return self if target == self.device else Tensor._wrap(moved(self._contents(), target))

    def reshape(self, *shape: Any) -> "Tensor":
        """As `ops.reshape`, with the sizes in a tuple or one by one."""
        return self._ops().reshape(self, shape[0] if len(shape) == 1 else shape)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("a number")

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Tensor":
        return self._ops().operators.index(self, key)

    def __contains__(self, number: Any) -> bool:
        return bool(np.any(self == number))

    def _contents(self) -> Array:
        return device_array(self) or self.numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self.device != CPU:
            raise InputError(f"a tensor on {self.device} cannot become a NumPy array without a copy; use .numpy()")
        return np.array(self.numpy(), dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        array = device_array(self)
        if array is None or array.dtype.name == "bfloat16":
            raise AttributeError("only a tensor on a GPU has __cuda_array_interface__, and bfloat16 needs DLPack")
        array.wait()
        data = (array.address, False)
        return {"version": 3, "data": data, "shape": array.shape, "typestr": array.dtype.str, "strides": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.ON_CPU, 0) if self.device == CPU else (dlpack.ON_CUDA, int(self.device.partition(":")[2]))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The contents are ready when this returns, so any `stream` may read them."""
        array, place = self._contents(), self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            if copy is False or tuple(dl_device) != (dlpack.ON_CPU, 0):
                raise BufferError(f"a tensor on {self.device} cannot be shared with DLPack device {dl_device}")
            array, place = self.numpy(), (dlpack.ON_CPU, 0)
        if isinstance(array, DeviceArray):
            resident = array.copy_to(array.device) if copy else array
            resident.wait()
            array = dlpack.stand_in(resident.address, self.shape, self.dtype, resident)
        elif copy:
            array = array.copy()
        return dlpack.export(array, place, max_version, is_copy=bool(copy) or place != self.__dlpack_device__())

    def _only_element(self, kind: str) -> Any:
        array = self.numpy()
        if array.size != 1:
            raise InputError(f"only a tensor of one element can become {kind}, got shape {self.shape}; use .numpy()")
        return array.item()

    def __bool__(self) -> bool:
        return bool(self._only_element("a bool"))

    def __int__(self) -> int:
        return int(self._only_element("an int"))

    def __float__(self) -> float:
        return float(self._only_element("a float"))

    def __repr__(self) -> str:
        contents = np.array2string(self.numpy(), separator=", ", prefix="Tensor(", threshold=64)
        return f"Tensor({contents}, shape={self.shape}, dtype={self.dtype.name}, device={self.device!r})"

    def __add__(self, other: Any) -> "Tensor":
        return self._ops().add(self, other)

    def __radd__(self, other: Any) -> "Tensor":
        return self._ops().add(other, self)

    def __sub__(self, other: Any) -> "Tensor":
        return self._ops().sub(self, other)

    def __rsub__(self, other: Any) -> "Tensor":
        return self._ops().sub(other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return self._ops().mul(self, other)

    def __rmul__(self, other: Any) -> "Tensor":
        return self._ops().mul(other, self)

    def __truediv__(self, other: Any) -> "Tensor":
        return self._ops().operators.true_divide(self, other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self._ops().operators.true_divide(other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return self._ops().matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return self._ops().matmul(other, self)

    def __neg__(self) -> "Tensor":
        return self._ops().neg(self)

    def __pow__(self, other: Any) -> "Tensor":
        return self._ops().pow(self, other)

    def __rpow__(self, other: Any) -> "Tensor":
        return self._ops().pow(other, self)

    def __eq__(self, other: object) -> Any:
        return self._ops().operators.match(self, other, negated=False)

    def __ne__(self, other: object) -> Any:
        return self._ops().operators.match(self, other, negated=True)

    def __lt__(self, other: Any) -> "Tensor":
        return self._ops().operators.compare(self._ops().less, self, other)

    def __le__(self, other: Any) -> "Tensor":
        return self._ops().operators.compare(self._ops().less_equal, self, other)

    def __gt__(self, other: Any) -> "Tensor":
        return self._ops().operators.compare(self._ops().greater, self, other)

    def __ge__(self, other: Any) -> "Tensor":
        return self._ops().operators.compare(self._ops().greater_equal, self, other)


def borrowed(data: Any) -> Any:
    """Another library's GPU array as a Tensor, so that it is borrowed only once. Anything else as it is."""
    return Tensor._wrap(array) if not isinstance(data, Tensor) and (array := device_array(data)) else data
