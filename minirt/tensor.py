"""A small tensor with a shape, a dtype and a device."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, overload

import numpy as np

from minirt.core import dlpack
from minirt.core.dtypes import CPU, FLOAT32, FLOAT64, Array, DeviceArray, Shape, as_dtype, is_float
from minirt.core.errors import DTypeError, IndexingError, InputError, MinirtError, OutOfMemoryError, with_context
from minirt.dispatch.backend import device_name, moved
from minirt.eager import run_call
from minirt.functions import Arguments, Build, EagerFunction, Parameters, function_named
from minirt.functions.arguments import integer, real
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.boxes import NonMaxSuppression
from minirt.operands import ArrayHolder, as_array, converted, device_array, is_python_data, on_one_device

Operator = Callable[["Tensor", object], "Tensor"]


def arithmetic(name: str) -> tuple[Operator, Operator]:
    """The operator for a function, and its reflection."""
    return lambda self, other: call(name, self, other), lambda self, other: call(name, other, self)


def comparison(name: str) -> Operator:
    return lambda self, other: compare(name, self, other)


class Tensor(ArrayHolder):
    """An n-dimensional array on a device.

    `Tensor(array)` keeps the array's dtype and device, and shares its memory where it can. The array may be NumPy's,
    or anything with `__array__`, `__dlpack__` or `__cuda_array_interface__`. Python floats give float32.
    """

    __slots__ = ()
    __array_priority__ = 1000  # so that `array + tensor` comes here, and does not quietly leave the device
    __hash__ = object.__hash__
    _recording: Any = None  # that of minirt.trace, if the tensor has no contents

    def __init__(self, data: object, dtype: "np.typing.DTypeLike | None" = None, device: str | None = None) -> None:
        array: Array | None = device_array(data)
        target = device_name(device) if device is not None else CPU if array is None else array.device
        if array is None:
            array = as_array(data, "data") if dtype is None else converted(data, as_dtype(dtype))
        elif dtype is not None and as_dtype(dtype) != array.dtype:
            array = call("cast", Tensor._wrap(array), dtype)._array
        self._array = moved(array, target)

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

    def to(self, device: str) -> "Tensor":
        """This tensor on a device: itself, if it is there already."""
        target = device_name(device)
        return self if target == self.device else Tensor._wrap(moved(self._contents(), target))

    def reshape(self, *shape: object) -> "Tensor":
        """As `ops.reshape`, with the sizes in a tuple or one by one."""
        return call("reshape", self, shape[0] if len(shape) == 1 else shape)

    @property
    def T(self) -> "Tensor":
        return call("transpose", self)

    def astype(self, dtype: "np.typing.DTypeLike") -> "Tensor":
        return call("cast", self, dtype)

    def sum(self, axis: object = None, dtype: object = None, out: None = None, keepdims: bool = False) -> "Tensor":
        """As in NumPy, and unlike `ops.reduce_sum`, bools and integers add up in 64 bits."""
        wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(self.dtype.kind)
        return self._reduced("reduce_sum", axis, out, keepdims=keepdims, dtype=wide if dtype is None else dtype)

    def mean(self, axis: object = None, dtype: object = None, out: None = None, keepdims: bool = False) -> "Tensor":
        """As in NumPy, and unlike `ops.mean`, that of bools and integers is float64."""
        wide = None if is_float(self.dtype) else FLOAT64
        return self._reduced("mean", axis, out, keepdims=keepdims, dtype=wide if dtype is None else dtype)

    def max(self, axis: object = None, out: None = None, keepdims: bool = False) -> "Tensor":
        return self._reduced("reduce_max", axis, out, keepdims=keepdims)

    def argmax(self, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> "Tensor":
        return self._reduced("argmax", axis, out, keepdims=keepdims)

    def _reduced(self, name: str, axis: object, out: object, **settings: object) -> "Tensor":
        """`np.sum(x)` and the like call the methods, with `out=None`."""
        if out is not None:
            raise InputError("a Tensor's methods make a new tensor, and take no `out`")
        return apply(function_named(name), (self, axis), settings)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("a number")

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> "Tensor":
        return index(self, key)

    def __contains__(self, number: object) -> bool:
        return bool(np.any(self == number))

    def _contents(self) -> Array:
        return device_array(self) or self.numpy()

    def __array__(self, dtype: "np.typing.DTypeLike | None" = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self.device != CPU:
            raise InputError(f"a tensor on {self.device} cannot become a NumPy array without a copy; use .numpy()")
        return np.array(self.numpy(), dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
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
        stream: object = None,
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

    __add__, __radd__ = arithmetic("add")
    __sub__, __rsub__ = arithmetic("sub")
    __mul__, __rmul__ = arithmetic("mul")
    __pow__, __rpow__ = arithmetic("pow")
    __matmul__, __rmatmul__ = arithmetic("matmul")
    __and__, __rand__ = arithmetic("bitwise_and")
    __or__, __ror__ = arithmetic("bitwise_or")
    __lt__ = comparison("less")
    __le__ = comparison("less_equal")
    __gt__ = comparison("greater")
    __ge__ = comparison("greater_equal")

    def __truediv__(self, other: object) -> "Tensor":
        return true_divide(self, other)

    def __rtruediv__(self, other: object) -> "Tensor":
        return true_divide(other, self)

    def __neg__(self) -> "Tensor":
        return call("neg", self)

    def __abs__(self) -> "Tensor":
        return call("abs", self)

    def __invert__(self) -> "Tensor":
        return call("invert", self)

    def __eq__(self, other: object) -> Any:
        return compare("equal", self, other) if is_numeric(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return compare("not_equal", self, other) if is_numeric(other) else NotImplemented


def borrowed(data: Any) -> Any:
    """Another library's GPU array as a Tensor, so that it is borrowed only once. Anything else as it is."""
    return Tensor._wrap(array) if not isinstance(data, Tensor) and (array := device_array(data)) else data


def apply(function: EagerFunction, by_position: Sequence[object], by_name: Arguments) -> Any:
    """The one way that every op takes: run it, or record it into a trace. Gives a Tensor, or a tuple of them."""
    try:
        operands, settings = function.split(by_position, by_name)
        device = CPU
        if (feeds := plain_arrays(operands)) is None:
            for operand in operands.values():
                if isinstance(operand, Tensor) and operand._recording:
                    return operand._recording.record_call(function, operands, settings)
            device, feeds = on_one_device(operands)
        results = run_call(function, operands, feeds, settings, device)
    except MinirtError as error:
        raise with_context(error, function.name) from error.__cause__
    except (MemoryError, OverflowError) as error:
        raise OutOfMemoryError(f"{function.name}: these arguments need more memory than there is ({error})") from None
    return tuple(map(Tensor._wrap, results.values())) if function.gives_tuple else Tensor._wrap(results["0"])


def plain_arrays(operands: Arguments) -> dict[str, Array] | None:
    """The arrays behind the operands that are present, or None if any of them needs converting or is on a GPU."""
    arrays: dict[str, Array] = {}
    for role, operand in operands.items():
        array = operand._array if type(operand) is Tensor else operand
        if type(array) is np.ndarray:
            arrays[role] = array
        elif operand is not None:
            return None
    return arrays


def call(name: str, *arguments: object) -> Tensor:
    return apply(function_named(name), arguments, {})


@overload
def eager(
    build: Callable[Concatenate[Builder, Parameters], tuple[Value, ...]],
) -> Callable[Parameters, tuple[Tensor, ...]]: ...
@overload
def eager(build: Callable[Concatenate[Builder, Parameters], Value]) -> Callable[Parameters, Tensor]: ...
def eager(build: Build) -> Callable[..., object]:
    """A function as `minirt.ops` offers it."""
    function = function_named(build.__name__)

    @functools.wraps(build)
    def public(*by_position: object, **by_name: object) -> object:
        return apply(function, by_position, by_name)

    public.__module__ = "minirt.ops"
    vars(public)["__signature__"] = function.signature
    return public


def typed(x: object) -> Any:
    """Python data stays as it is, and takes its type from the other operand."""
    x = borrowed(x)
    return x if isinstance(x, Tensor) or is_python_data(x) else as_array(x, "operand")


def in_type(x: Any, dtype: np.dtype) -> object:
    if is_python_data(x) or x.dtype == dtype:
        return x
    return call("cast", x, dtype) if isinstance(x, Tensor) else x.astype(dtype)


def true_divide(a: object, b: object) -> Tensor:
    """Integers take the float type of the other operand, or else float32."""
    pair = typed(a), typed(b)
    floats = [x.dtype for x in pair if not is_python_data(x) and is_float(x.dtype)] or [FLOAT32]
    return call("div", *(x if is_python_data(x) or is_float(x.dtype) else in_type(x, floats[0]) for x in pair))


def is_numeric(x: object) -> bool:
    """Anything else is simply not equal to a Tensor."""
    interfaces = ("__array__", "__dlpack__", "__cuda_array_interface__")
    return is_python_data(x) or any(hasattr(type(x), name) for name in interfaces)


def compare(name: str, x: Tensor, operand: object) -> Tensor:
    """The result is bool anyway, so operands of different types meet in one that holds them both."""
    other = typed(operand)
    if is_python_data(other):
        with np.errstate(all="ignore"):
            array = as_array(other, "operand", like=x.dtype if is_float(x.dtype) else FLOAT64)
        whole = as_array(other, "operand", like=x.dtype)
        other = array if is_float(whole.dtype) else whole
    kinds = (FLOAT32 if y.dtype.name == "bfloat16" else y.dtype for y in (x, other))
    dtype = x.dtype if x.dtype == other.dtype else np.result_type(*kinds)
    return call(name, in_type(x, dtype), in_type(other, dtype))


def non_max_suppression(
    boxes: object,
    scores: object,
    iou_threshold: float = 0.5,
    *,
    score_threshold: float = -np.inf,
    max_boxes: int | None = None,
) -> Tensor:
    """The int64 indices of the boxes that no better one overlaps by more than `iou_threshold`, best first.

    `boxes` is [count, 4], each two opposite corners, and `scores` is [count]. The result's shape depends on the data,
    so this runs on the CPU and cannot be traced.
    """
    boxes, scores = (x if isinstance(x, Tensor) else Tensor(x) for x in (boxes, scores))
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise InputError(f"boxes must be [count, 4] and scores [count], got {boxes.shape} and {scores.shape}")
    most = len(scores) if max_boxes is None else integer("max_boxes", max_boxes, least=0)
    op = NonMaxSuppression(most, real("iou_threshold", iou_threshold), real("score_threshold", score_threshold))
    return Tensor(op.reference(boxes.numpy()[None], scores.numpy()[None, None])[:, 2].copy(), device=boxes.device)


def checked_entry(entry: object) -> object:
    try:
        if isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            return slice(*(n if n is None or isinstance(n, int) else operator.index(n) for n in bounds))
        if isinstance(entry, Tensor | np.ndarray) and not entry.shape:
            entry = entry.item()
        if entry is None or entry is ... or (isinstance(entry, numbers.Integral) and not isinstance(entry, bool)):
            return entry
    except TypeError:
        pass
    raise DTypeError(
        f"a Tensor is indexed by integers, slices, None and ..., got {type(entry).__name__}; "
        "use ops.gather for a list of indices, and ops.where or .numpy() for a mask"
    )


def index(x: Tensor, key: object) -> Tensor:
    entries: tuple[Any, ...] = tuple(map(checked_entry, key if isinstance(key, tuple) else (key,)))
    entries += (...,) * (... not in entries)  # which also keeps a single element an array
    if x._recording or x.device != CPU:
        return call("index", x, entries)
    try:
        return Tensor._wrap(x.numpy()[entries])
    except (IndexError, ValueError) as error:
        raise IndexingError(f"cannot index a tensor of shape {x.shape}: {error}") from None
