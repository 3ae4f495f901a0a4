"""Makes arrays of operands that are neither Tensors nor arrays, such as Python numbers and lists."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from minirt.core.device import CPU, Array
from minirt.core.dtypes import BOOL, FLOAT32, INT8, INT64, is_float
from minirt.core.errors import DeviceError, DTypeError, InputError
from minirt.tensor import Tensor, as_array, device_array, is_python_data

Operand: TypeAlias = Tensor | ArrayLike

# An operand's name means the same in every function.
OPTIONAL = frozenset({"bias", "cell", "conv_scale", "hidden", "lengths", "scale", "side_input"})
OWN_TYPES = {"indices": INT64, "lengths": INT64, "condition": BOOL}  # whatever the other operands are
REAL = frozenset({"bias", "conv_scale", "scale"})  # float32 beside int8 tensors

SAFE_IN_ANY_FLOAT = 65504.0  # the largest float16


def numbered(operands: Sequence[Any]) -> dict[str, Any]:
    """Names for the operands of a function that takes any number."""
    return {f"tensor {index}": operand for index, operand in enumerate(operands)}


def on_one_device(operands: Mapping[str, Any]) -> tuple[str, Mapping[str, Array]]:
    """The device of the Tensors, and the operands that are present. Arrays and numbers go wherever the Tensors are."""
    resident = {role: array for role, operand in operands.items() if (array := device_array(operand))}
    if not resident:
        return CPU, as_arrays(operands)
    (first, device), *others = (
        (role, resident.get(role, operand).device)
        for role, operand in operands.items()
        if role in resident or isinstance(operand, Tensor)
    )
    for role, other in others:
        if other != device:
            raise DeviceError(f"{role} is on {other} but {first} is on {device}; move one of them with .to({device!r})")
    # An empty array stands in for each of them, to lend its dtype to Python numbers.
    return device, as_arrays({**operands, **{role: np.empty(0, x.dtype) for role, x in resident.items()}}) | resident


def as_arrays(operands: Mapping[str, Any]) -> dict[str, np.ndarray]:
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


def in_dtype(data: Any, role: str, dtype: np.dtype) -> np.ndarray:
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
