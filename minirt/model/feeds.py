"""Checks what a caller feeds to a model, and makes dense arrays of it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from minirt.core.dtypes import Array, DeviceArray, Quantization, Shape, TensorType, as_dtype, highest, is_float, lowest
from minirt.core.errors import DeviceError, DTypeError, InputError
from minirt.core.immutable import replace
from minirt.core.limits import Limits, extent_of
from minirt.graph.program import TensorSpec, fits
from minirt.operands import as_array, dense_array, device_array
from minirt.tensor import Tensor, call

# What `explain` and `profile` take a free size to be, other than the batch, before the model has seen an input.
ASSUMED_SIZE = 224
NOISE_BYTES = 16  # for each element, since it is made in float64


def input_listing(specs: Sequence[TensorSpec]) -> str:
    return f"the model's inputs are {', '.join(repr(spec.name) for spec in specs) or 'none'}"


def checked_feeds(specs: Sequence[TensorSpec], feeds: Mapping[str, object], device: str) -> dict[str, Array]:
    """Each as an array that its input takes. Arrays are not copied yet, so a refusal costs no memory."""
    require_names(specs, feeds)
    return {spec.name: checked_feed(spec, feeds[spec.name], device) for spec in specs}


def require_names(specs: Sequence[TensorSpec], feeds: Mapping[str, object]) -> None:
    names = dict.fromkeys(spec.name for spec in specs)
    expected = input_listing(specs)
    if not isinstance(feeds, Mapping):
        raise DTypeError(f"feeds must be a dict from input names to arrays, got {type(feeds).__name__}; {expected}")
    for name in feeds:
        if name not in names:
            raise InputError(f"there is no input named {name!r}; {expected}")
    for name in names:
        if name not in feeds:
            raise InputError(f"input {name!r} is missing; {expected}")


def checked_feed(spec: TensorSpec, feed: object, device: str) -> Array:
    array: Array | None = device_array(feed)
    if array is not None and array.device != device:
        raise DeviceError(
            f"{spec.name!r} is on {array.device} but the model is on {device}; move it with .to({device!r})"
        )
    if array is None:
        is_swapped = type(feed) is np.ndarray and not feed.dtype.isnative
        array = cast(np.ndarray, feed) if is_swapped else as_array(feed, repr(spec.name), like=spec.dtype)
    require_fit(spec, array.shape, as_dtype(array.dtype), "x.numpy()" if isinstance(feed, Tensor) else "x")
    return array


def fed_type(spec: TensorSpec, array: Array) -> TensorType:
    return TensorType(array.shape, as_dtype(array.dtype) if spec.dtype is None else spec.dtype)


def dense_feed(spec: TensorSpec, array: Array, limits: Limits) -> Array:
    """What a plan can read. One on a GPU is converted there."""
    kind = fed_type(spec, array)
    limits.check("memory_bytes", kind.nbytes, f"the input {spec.name!r} has")
    if as_dtype(array.dtype) == kind.dtype:
        return dense_array(array)
    if isinstance(array, DeviceArray):
        tensor = Tensor._wrap(array)
        if is_float(kind.dtype):
            return call("cast", tensor, kind.dtype)._array
        return call("quantize", tensor, *vars(spec.quantization).values(), kind.dtype)._array
    if is_float(kind.dtype) or not spec.quantization:
        with np.errstate(all="ignore"):
            return array.astype(kind.dtype, order="C")
    return dense_array(spec.quantization.quantize(array.astype(np.promote_types(array.dtype, "f4")), kind.dtype))


def dtype_hint(wanted: np.dtype, quantization: Quantization | None, given: np.dtype, x: str) -> str:
    """A bare cast is the fix only where it keeps what the numbers mean."""
    if quantization:
        return "The input is quantized: pass floats, scaled as the model was trained, and minirt quantizes them"
    hint = f"Convert it with {x}.astype('{wanted.name}')"
    if is_float(wanted) and given == np.uint8:
        return f"{hint}, and scale the pixels as the model was trained, often by 1 / 255"
    if wanted.kind in "iu" and not np.can_cast(given, wanted):
        return f"{hint}, once its values are whole numbers from {lowest(wanted)} to {highest(wanted)}"
    return hint


def require_fit(spec: TensorSpec, shape: Shape, dtype: np.dtype | None = None, x: str = "x") -> None:
    """`x` is how to spell the array in a hint. Without a dtype there is no array."""
    if not fits(spec.shape, shape):
        hint = "" if dtype is None else shape_hint(spec, shape, x)
        raise InputError(f"{spec.name!r} expects shape {shape_text(spec)}, got {shape}.{hint}")
    if spec.dtype is None or dtype is None or dtype == spec.dtype:
        return
    if not is_float(dtype) or not (is_float(spec.dtype) or spec.quantization):
        hint = dtype_hint(spec.dtype, spec.quantization, dtype, x)
        raise DTypeError(f"{spec.name!r} expects dtype {spec.dtype.name}, got {dtype.name}. {hint}.")


def shape_text(spec: TensorSpec) -> str:
    return "any" if spec.shape is None else str(spec.shape).replace("None", "?")


def shape_hint(spec: TensorSpec, shape: Shape, x: str) -> str:
    batched = shape if len(spec.shape or ()) == len(shape) else (1, *shape)
    prefix = x if batched == shape else f"{x}[None]"
    if fits(spec.shape, batched):
        return f" The batch axis is missing: pass {prefix}."
    last = len(batched) - 1
    for layout, order in (("last", (0, last, *range(1, last))), ("first", (0, *range(2, last + 1), 1))):
        if last >= 2 and fits(spec.shape, tuple(batched[axis] for axis in order)):
            return f" This looks like channels {layout}: pass {prefix}.transpose{order}."
    if spec.shape and spec.shape[0] == 1 and batched == shape and fits(spec.shape, (1, *shape[1:])):
        return " The model has a fixed batch of 1: run one input at a time, or export it with a free batch axis."
    return ""


def example_feed(spec: TensorSpec, limits: Limits, latest: TensorType | None = None) -> np.ndarray:
    """Seeded noise of a shape that the input takes."""
    if latest:
        spec = replace(spec, shape=latest.shape, dtype=latest.dtype)
    if spec.shape is None or spec.dtype is None:
        raise InputError(f"the model does not declare the shape of {spec.name!r}; pass an example input")
    shape = [(ASSUMED_SIZE if axis else 1) if size is None else size for axis, size in enumerate(spec.shape)]
    limits.check("memory_bytes", NOISE_BYTES * extent_of(tuple(shape)), f"noise of shape {tuple(shape)} needs")
    noise = np.random.default_rng(0).random(shape)
    return np.asarray(noise * 100 if spec.quantization else noise).astype(spec.dtype)
