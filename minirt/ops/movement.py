"""Ops that move data and compute nothing. Each result is a copy, never a view."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.errors import DTypeError
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.movement import PAD_MODES, Concat, Pad
from minirt.ops.apply import apply
from minirt.ops.arguments import (
    Sizes,
    any_integer,
    axis_of,
    choice,
    explicit_padding,
    integer,
    integers,
    is_sequence,
    real,
)
from minirt.ops.operands import Operand, in_dtype, numbered
from minirt.tensor import Tensor

Bounds = int | Sequence[int | None] | None

MOST_EMPTY_PARTS = 1024  # any count divides an empty axis, and each part costs a node


def copy(x: Operand, *, kernel: str | None = None) -> Tensor:
    """The same elements in memory of their own."""
    return apply("copy", lambda builder, x: x, (), {"x": x}, kernel)


def reshape(x: Operand, shape: Sizes, *, kernel: str | None = None) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1, for whatever is left."""
    return apply("reshape", build_reshape, (shape,), {"x": x}, kernel)


def build_reshape(builder: Builder, shape: Any, x: Value) -> Value:
    return builder.reshape(x, integers("each size in shape", shape, least=-1))


def transpose(x: Operand, perm: Sequence[int] | None = None, *, kernel: str | None = None) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `x`. By default the axes are reversed."""
    return apply("transpose", build_transpose, (perm,), {"x": x}, kernel)


def build_transpose(builder: Builder, perm: Any, x: Value) -> Value:
    axes = range(x.ndim)[::-1] if perm is None else integers("perm", perm)
    order = [axis + x.ndim if axis < 0 else axis for axis in axes]
    require(sorted(order) == list(range(x.ndim)), f"perm {perm} must name each axis of shape {x.shape} once")
    return builder.transpose(x, order)


def concat(tensors: Sequence[Operand], axis: int = 0, *, kernel: str | None = None) -> Tensor:
    """Join any number of tensors along an axis."""
    if not isinstance(tensors, list | tuple):
        raise DTypeError(f"concat: tensors must be a list or a tuple, got {type(tensors).__name__}")
    return apply("concat", build_concat, (axis,), numbered(tensors), kernel)


def build_concat(builder: Builder, axis: Any, *parts: Value) -> Value:
    require(len(parts) > 0, "tensors must hold at least 1 tensor, got 0")
    return builder.emit(Concat(axis_of("axis", axis, parts[0].shape)), *parts)


def split(x: Operand, sizes: Sizes, axis: int = 0, *, kernel: str | None = None) -> tuple[Tensor, ...]:
    """Cut along an axis, into parts of the given sizes. A single int is a number of equal parts."""
    return apply("split", build_split, (sizes, axis), {"x": x}, kernel)


def build_split(builder: Builder, sizes: Any, axis: Any, x: Value) -> tuple[Value, ...]:
    axis = axis_of("axis", axis, x.shape)
    if not is_sequence(sizes):
        count, length = integer("sizes", sizes, least=1), x.shape[axis]
        require(length % count == 0, f"sizes asks for {count} equal parts, but axis {axis} has size {length}")
        require(count <= max(length, MOST_EMPTY_PARTS), f"sizes asks for {count} parts of an axis of size 0")
        sizes = [length // count] * count
    lengths = integers("sizes", sizes, least=0)
    require(len(lengths) > 0, "sizes needs at least 1 entry, got 0")
    return tuple(builder.split(x, lengths, axis))


def slice(
    x: Operand,
    start: Bounds,
    stop: Bounds,
    step: Bounds = None,
    *,
    axis: Sizes | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Python's `start:stop:step` on the axes in `axis`, by default the leading ones.

    Each argument has an entry for each of those axes, or is one int or None for them all.
    """
    return apply("slice", build_slice, (start, stop, step, axis), {"x": x}, kernel)


def build_slice(builder: Builder, start: Any, stop: Any, step: Any, axis: Any, x: Value) -> Value:
    bounds = {"start": start, "stop": stop, "step": step}
    if axis is None:
        axis = list(range(max((len(bound) for bound in bounds.values() if is_sequence(bound)), default=1)))
        require(len(axis) <= x.ndim, f"start, stop and step cut {len(axis)} axes, but x {x.shape} has {x.ndim}")
    axes = [axis_of("axis", entry, x.shape) for entry in integers("axis", axis)]
    require(len(set(axes)) == len(axes), f"axis {axis} names one axis of shape {x.shape} twice")
    columns = []
    for name, bound in bounds.items():
        entries = bound if is_sequence(bound) else [bound] * len(axes)
        require(len(entries) == len(axes), f"{name} needs {len(axes)} entries, got {len(entries)}: {bound}")
        columns.append([None if entry is None else any_integer(name, entry) for entry in entries])
    return builder.slice(x, dict(zip(axes, map(builtins.slice, *columns), strict=True)))


def pad(
    x: Operand,
    padding: int | Sequence[Sequence[int]],
    *,
    mode: str = "constant",
    value: float = 0,
    kernel: str | None = None,
) -> Tensor:
    """Add cells around `x`: a (before, after) pair for each axis, or one int for every side.

    The modes are NumPy's "constant" (which fills with `value`), "edge", "reflect", "symmetric" and "wrap".
    """
    return apply("pad", build_pad, (padding, mode, value), {"x": x}, kernel)


def build_pad(builder: Builder, padding: Any, mode: Any, value: Any, x: Value) -> Value:
    # NumPy, PyTorch and ONNX each read a flat list in their own way, so none is guessed at.
    paired = not is_sequence(padding) or all(map(is_sequence, padding))
    require(paired, f"padding needs a (before, after) pair for each of the {x.ndim} axes of x, got {padding}")
    fill = fill_value(value, x.dtype)
    return builder.emit(Pad(explicit_padding(padding, x.ndim), choice("mode", mode, PAD_MODES), fill), x)


def fill_value(value: Any, dtype: np.dtype) -> float:
    """An integer stays one, since a float could not hold every int64."""
    number = int(value) if isinstance(value, numbers.Integral) else real("value", value)
    return in_dtype(bool(number) if dtype.kind == "b" and number in (0, 1) else number, "value", dtype).item()


def tile(x: Operand, repeats: Sizes, *, kernel: str | None = None) -> Tensor:
    """Repeat the whole of `x`, with a count for each axis."""
    return apply("tile", build_tile, (repeats,), {"x": x}, kernel)


def build_tile(builder: Builder, repeats: Any, x: Value) -> Value:
    return builder.tile(x, integers("repeats", repeats, least=0))


def gather(x: Operand, indices: Operand, axis: int = 0, *, kernel: str | None = None) -> Tensor:
    """Pick entries along an axis, as `numpy.take` does. Negative indices count from the end."""
    return apply("gather", build_gather, (axis,), {"x": x, "indices": indices}, kernel)


def build_gather(builder: Builder, axis: Any, x: Value, indices: Value) -> Value:
    return builder.gather(x, indices, axis_of("axis", axis, x.shape))
