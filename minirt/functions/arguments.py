"""Checks the settings of eager functions, and brings them into the one form that ops hold."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from minirt.core import free_sizes
from minirt.core.dtypes import FLOAT32, Shape, is_half
from minirt.core.errors import DTypeError, InputError
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_floats

Operand: TypeAlias = Value | Any  # whatever can become an array. The function itself is given a Value
Shaped: TypeAlias = object  # a shape, or a tensor of which only the shape matters. The function is given the shape
Sizes: TypeAlias = int | Sequence[int]
PaddingSpec: TypeAlias = str | int | Sequence[int | Sequence[int]]

LARGEST_SETTING = 2**31 - 1  # so that a product of two still fits a kernel's 64-bit arithmetic


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def any_integer(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool):
            return free_sizes.integer(value) if isinstance(value, int) else operator.index(value)
    except TypeError:
        pass
    raise DTypeError(f"{name} must be an integer, got {value!r}")


def integer(name: str, value: object, least: int = -LARGEST_SETTING) -> int:
    number = any_integer(name, value)
    require(abs(number) <= LARGEST_SETTING, f"{name} must be within +-{LARGEST_SETTING}, got {number}")
    require(number >= least, f"{name} must be at least {least}, got {number}")
    return number


def integers(name: str, value: object, least: int = -LARGEST_SETTING) -> Shape:
    """A sequence of integers, or one on its own."""
    return tuple(integer(name, entry, least) for entry in (value if is_sequence(value) else (value,)))


def per_axis(name: str, value: object, axes: int, least: int = 1) -> Shape:
    """An integer for each spatial axis, or one for all."""
    entries = integers(name, value, least)
    if not is_sequence(value):
        return entries * axes
    count = len(entries)
    require(count == axes, f"{name} needs {axes} entries, one for each spatial axis, got {count}: {value}")
    return entries


def axis_of(name: str, value: object, shape: Shape) -> int:
    """An axis that may count from the end, counted from the front."""
    axis = integer(name, value)
    require(-len(shape) <= axis < len(shape), f"{name} {axis} is out of range for shape {shape}")
    return axis % len(shape)


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise DTypeError(f"{name} must be a number, got {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} must fit a float, got {value}") from None


def finite(name: str, value: object) -> float:
    number = real(name, value)
    require(math.isfinite(number), f"{name} must be finite, got {value}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise DTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def in_full_precision(builder: Builder, x: Value, steps: Callable[[Value], Value]) -> Value:
    """Take several steps in at least float32, so that a 16-bit float is rounded once and cannot overflow on the way."""
    require_floats("x", x)
    wide = builder.cast(x, FLOAT32) if is_half(x.dtype) else x
    return builder.cast(steps(wide), x.dtype)
