"""What is known of a tensor: its element type, its shape, its quantization and its device."""

import functools
import math
from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from minirt.core.errors import DTypeError, InputError
from minirt.core.immutable import Record, replace

Shape = tuple[int, ...]

FLOATS: tuple[str, ...] = ("float16", "bfloat16", "float32", "float64")
INTEGERS: tuple[str, ...] = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
NUMBERS = FLOATS + INTEGERS
BOOLEANS: tuple[str, ...] = ("bool",)
ALL_TYPES: tuple[str, ...] = NUMBERS + BOOLEANS

FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INT8, INT16, INT32, INT64 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64)
UINT8 = np.dtype(np.uint8)
BOOL = np.dtype(np.bool_)
CPU = "cpu"
CUDA = "cuda"


@functools.lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype) -> str:
    """NumPy works out `dtype.name` anew each time, in Python, and making a plan asks for it thousands of times."""
    return dtype.name


def as_dtype(spec: Any) -> np.dtype:
    """The native-endian NumPy dtype for a name or a type, if minirt supports it."""
    if isinstance(spec, str) and spec == "bfloat16":
        import ml_dtypes  # slow to import, and only this type needs it

        return np.dtype(ml_dtypes.bfloat16)
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError):
        raise DTypeError(f"{spec!r} is not a dtype; use one of {', '.join(ALL_TYPES)}") from None
    if dtype_name(dtype) not in ALL_TYPES:
        raise DTypeError(f"dtype {dtype} is not supported; use one of {', '.join(ALL_TYPES)}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype_name(dtype) == "bfloat16"


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def lowest(dtype: np.dtype) -> float:
    """The value that never wins a maximum."""
    return -math.inf if is_float(dtype) else 0 if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: np.dtype) -> float:
    """The value that never wins a minimum."""
    return math.inf if is_float(dtype) else 1 if dtype.kind == "b" else np.iinfo(dtype).max


def unpack_four_bits(pairs: np.ndarray) -> np.ndarray:
    """Each int8 or uint8 on the last axis holds two, the first in its low half."""
    return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


class TensorType(Record):
    """What is known about a tensor before it holds any data."""

    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}{list(self.shape)}"


class Quantization(Record):
    """How integers stand for real numbers: real = scale * (integer - zero_point).

    With an axis, `scale` and `zero_point` are tuples with an entry for each index along it.
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None

    @classmethod
    def of(cls, scale: Any, zero_point: Any, axis: int) -> "Quantization":
        """From arrays as files hold them. `axis` counts only where there are several scales."""
        scales, zeros = np.ravel(scale).astype(np.float64), np.ravel(zero_point)
        if scales.size == 0 or zeros.size not in (1, scales.size):
            raise InputError(f"quantization has {scales.size} scales but {zeros.size} zero points")
        if scales.size == 1:
            return cls(float(scales[0]), int(zeros[0]))
        return cls(tuple(scales.tolist()), tuple(zeros.tolist() * (scales.size // zeros.size)), axis)

    def along(self, axis: int | None) -> "Quantization":
        return replace(self, axis=axis)

    def arrays(self, ndim: int) -> tuple[np.ndarray, np.ndarray]:
        """The scale (float64) and the zero point (int64), shaped to broadcast against a tensor of this rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(ndim)]
        return np.array(self.scale, np.float64).reshape(shape), np.array(self.zero_point, np.int64).reshape(shape)

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        """The real numbers, as float64."""
        scale, zero_point = self.arrays(integers.ndim)
        return np.asarray(scale * (integers.astype(np.float64) - zero_point))

    def quantize(self, reals: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Divide in the precision of `reals`, round half to even, saturate. NaN gives the lowest integer."""
        scale, zero_point = self.arrays(reals.ndim)
        with np.errstate(all="ignore"):
            steps = np.rint(reals / scale.astype(reals.dtype)).astype(np.float64) + zero_point
        return np.asarray(np.fmin(np.fmax(steps, lowest(dtype)), highest(dtype))).astype(dtype)


class DeviceArray(ABC):
    """A dense array in the memory of a GPU."""

    shape: Shape
    dtype: np.dtype
    device: str
    address: int

    @abstractmethod
    def numpy(self) -> np.ndarray:
        """A copy on the CPU."""

    @abstractmethod
    def wait(self) -> None:
        """Return once everything that minirt has queued for this array is done."""

    @abstractmethod
    def copy_to(self, device: str) -> "DeviceArray":
        """A copy on this GPU or another, made without the host."""


Array: TypeAlias = np.ndarray | DeviceArray


def backend_of(device: str) -> str:
    """The name under which a device's kernels are registered."""
    return device.partition(":")[0]


def on_cpu(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy()


def read_only(array: np.ndarray) -> np.ndarray:
    """With the usual strides: NumPy lets an axis of size 1 keep a negative one, which other libraries refuse."""
    dense = np.asarray(array, order="C")
    view = np.ndarray(dense.shape, dense.dtype, dense)
    view.flags.writeable = False
    return view
