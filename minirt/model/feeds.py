"""Checks what a caller feeds to a model, and makes dense arrays of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirt.core.device import CPU, Array, DeviceArray
from minirt.core.dtypes import Quantization, Shape, TensorType, highest, is_float, lowest
from minirt.core.errors import DeviceError, DTypeError, InputError
from minirt.core.immutable import replace
from minirt.core.limits import Limits, extent_of
from minirt.graph.program import TensorSpec
from minirt.tensor import Tensor, as_array, dense_array, device_array

# What `explain` and `profile` take a free size to be, other than the batch, before the model has seen an input.
ASSUMED_SIZE = 224
NOISE_BYTES = 16  # for each element, since it is made in float64


def input_listing(specs: Sequence[TensorSpec]) -> str:
    return f"the model's inputs are {', '.join(repr(spec.name) for spec in specs) or 'none'}"


def checked_feeds(specs: Sequence[TensorSpec], feeds: Any, device: str = CPU) -> dict[str, Array]:
    require_names(specs, feeds)
    return {s.name: resident_feed(s, feeds[s.name], device) or checked_feed(s, feeds[s.name]) for s in specs}


def require_names(specs: Sequence[TensorSpec], feeds: Any) -> None:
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


def resident_feed(spec: TensorSpec, feed: Any, device: str) -> DeviceArray | None:
    """A feed that is on the GPU, converted there if need be. None leaves it to `checked_feed` to take or refuse."""
    array = device_array(feed)
    if array is None:
        return None
    if array.device != device:
        raise DeviceError(
            f"{spec.name!r} is on {array.device} but the model is on {device}; move it with .to({device!r})"
        )
    if not fits(spec, array.shape):
        return None
    if spec.dtype is None or array.dtype == spec.dtype:
        return array
    if not is_float(array.dtype) or not (is_float(spec.dtype) or spec.quantization):
        return None
    return Tensor._ops().operators.stored_as(Tensor._wrap(array), spec.dtype, spec.quantization)._array


def checked_feed(spec: TensorSpec, feed: Any) -> np.ndarray:
    array = as_array(feed, repr(spec.name), like=spec.dtype)
    spelt = "x.numpy()" if isinstance(feed, Tensor) else "x"  # in a hint
    require_fit(spec, array.shape, spelt)
    if spec.dtype is None or array.dtype == spec.dtype:
        return dense_array(array)
    if is_float(array.dtype) and is_float(spec.dtype):
        with np.errstate(all="ignore"):
            return dense_array(array.astype(spec.dtype))
    if is_float(array.dtype) and spec.quantization:
        return dense_array(spec.quantization.quantize(array.astype(np.promote_types(array.dtype, "f4")), spec.dtype))
    hint = dtype_hint(spec.dtype, spec.quantization, array.dtype, spelt)
    raise DTypeError(f"{spec.name!r} expects dtype {spec.dtype.name}, got {array.dtype.name}. {hint}.")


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


def require_fit(spec: TensorSpec, shape: Shape, x: str | None = None) -> None:
    """`x` is how to spell the array in a hint, if there is an array."""
    if not fits(spec, shape):
        hint = shape_hint(spec, shape, x) if x else ""
        raise InputError(f"{spec.name!r} expects shape {shape_text(spec)}, got {shape}.{hint}")


def fits(spec: TensorSpec, shape: Shape) -> bool:
    if spec.shape is None:
        return True
    return len(shape) == len(spec.shape) and all(
        want in (None, got) for want, got in zip(spec.shape, shape, strict=True)
    )


def shape_text(spec: TensorSpec) -> str:
    return "any" if spec.shape is None else str(spec.shape).replace("None", "?")


def shape_hint(spec: TensorSpec, shape: Shape, x: str) -> str:
    batched = shape if len(spec.shape or ()) == len(shape) else (1, *shape)
    prefix = x if batched == shape else f"{x}[None]"
    if fits(spec, batched):
        return f" The batch axis is missing: pass {prefix}."
    last = len(batched) - 1
    for layout, order in (("last", (0, last, *range(1, last))), ("first", (0, *range(2, last + 1), 1))):
        if last >= 2 and fits(spec, tuple(batched[axis] for axis in order)):
            return f" This looks like channels {layout}: pass {prefix}.transpose{order}."
    if spec.shape and spec.shape[0] == 1 and batched == shape and fits(spec, (1, *shape[1:])):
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
