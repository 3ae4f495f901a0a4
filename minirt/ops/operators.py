"""The operators of a Tensor that are more than one function of `minirt.ops`."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minirt.core.device import CPU
from minirt.core.dtypes import FLOAT32, FLOAT64, Quantization, is_float
from minirt.core.errors import DTypeError, IndexingError, MinirtError
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.quantize import Quantize
from minirt.ops.apply import apply
from minirt.ops.arithmetic import cast, div, equal, not_equal
from minirt.ops.recording import TracedTensor
from minirt.tensor import Tensor, as_array, borrowed, is_python_data


def typed(x: Any) -> Any:
    """Python data stays as it is, and takes its type from the other operand."""
    x = borrowed(x)
    return x if isinstance(x, Tensor) or is_python_data(x) else as_array(x, "operand")


def converted(x: Any, dtype: np.dtype) -> Any:
    if is_python_data(x) or x.dtype == dtype:
        return x
    return cast(x, dtype) if isinstance(x, Tensor) else x.astype(dtype)


def true_divide(a: Any, b: Any) -> Tensor:
    """Integers take the float type of the other operand, or else float32."""
    pair = typed(a), typed(b)
    floats = [x.dtype for x in pair if not is_python_data(x) and is_float(x.dtype)] or [FLOAT32]
    return div(*(x if is_python_data(x) or is_float(x.dtype) else converted(x, floats[0]) for x in pair))


def compare(function: Callable[[Any, Any], Tensor], x: Tensor, other: Any) -> Tensor:
    """The result is bool anyway, so operands of different types meet in one that holds them both."""
    other = typed(other)
    if is_python_data(other):
        with np.errstate(all="ignore"):
            array = as_array(other, "operand", like=x.dtype if is_float(x.dtype) else FLOAT64)
        whole = as_array(other, "operand", like=x.dtype)
        other = array if is_float(whole.dtype) else whole
    kinds = (FLOAT32 if y.dtype.name == "bfloat16" else y.dtype for y in (x, other))
    dtype = x.dtype if x.dtype == other.dtype else np.result_type(*kinds)
    return function(converted(x, dtype), converted(other, dtype))


class Matches(Tensor):
    """What `==` and `!=` give. Its truth is about the tensors as wholes, so that `if a == b` and `in` work."""

    __slots__ = ("_identical", "_negated")
    _identical: bool
    _negated: bool

    def __bool__(self) -> bool:
        return not self._negated if self._identical else bool((np.any if self._negated else np.all)(self.numpy()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), None, self.device)


class TracedMatches(TracedTensor):
    """Of two tensors of which one has no contents, all that can be told is whether they are the same object."""

    __slots__ = ("_truth",)
    _truth: bool

    def __bool__(self) -> bool:
        return self._truth


def match(x: Tensor, other: Any, negated: bool) -> Any:
    """What cannot be compared element by element is simply not equal."""
    try:
        beside = isinstance(other, Tensor) and not any(isinstance(each, TracedTensor) for each in (x, other))
        y = compare(not_equal if negated else equal, x, other.to(x.device) if beside else other)
    except MinirtError as error:
        if isinstance(error, TypeError | ValueError):
            return negated
        raise
    if not isinstance(y, TracedTensor):
        matches: Any = Matches._wrap(y._array)
        matches._identical, matches._negated = x is other, negated
    elif isinstance(other, Tensor):
        matches = TracedMatches(y._recording, y._value)
        matches._truth = (x is other) != negated
    else:
        return y
    return matches


def checked_entry(entry: Any) -> Any:
    try:
        if isinstance(entry, slice):
            return slice(*(None if n is None else operator.index(n) for n in (entry.start, entry.stop, entry.step)))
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


def index(x: Tensor, key: Any) -> Tensor:
    entries = tuple(map(checked_entry, key if isinstance(key, tuple) else (key,)))
    entries += (...,) * (... not in entries)  # which also keeps a single element an array
    is_at_hand = x.device == CPU and not isinstance(x, TracedTensor)
    try:
        picked = (x.numpy() if is_at_hand else np.broadcast_to(False, x.shape))[entries]
    except (IndexError, ValueError) as error:
        raise IndexingError(f"cannot index a tensor of shape {x.shape}: {error}") from None
    return Tensor._wrap(picked) if is_at_hand else apply("index", build_index, (entries, picked.shape), {"x": x}, None)


def build_index(builder: Builder, entries: tuple[Any, ...], shape: tuple[int, ...], x: Value) -> Value:
    cuts = [slice(n, n + 1 or None) if isinstance(n, numbers.Integral) else n for n in entries if n is not None]
    gap = cuts.index(...)
    cuts[gap : gap + 1] = [slice(None)] * (x.ndim + 1 - len(cuts))
    return builder.reshape(builder.slice(x, dict(enumerate(cuts))), shape)


def stored_as(x: Tensor, dtype: np.dtype, quantization: Quantization | None) -> Tensor:
    """Floats as a model's input holds them."""
    if is_float(dtype):
        return cast(x, dtype)
    return apply("quantize", build_quantize, (quantization, dtype), {"x": x}, None)


def build_quantize(builder: Builder, quantization: Quantization, dtype: np.dtype, x: Value) -> Value:
    return builder.emit(Quantize(quantization, dtype.name), builder.cast(x, np.promote_types(x.dtype, FLOAT32)))
