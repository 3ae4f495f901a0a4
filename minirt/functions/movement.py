"""Ops that move data and compute nothing. Each result is a copy, never a view."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.errors import IndexingError
from minirt.functions.arguments import Operand, Sizes, any_integer, axis_of, integer, integers, is_sequence, real
from minirt.functions.layouts import explicit_padding
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.movement import Concat, Pad
from minirt.operands import in_dtype

Bounds = int | Sequence[int | None] | None

MOST_EMPTY_PARTS = 1024  # any count divides an empty axis, and each part costs a node


def copy(builder: Builder, x: Operand, *, kernel: str | None = None) -> Value:
    """The same elements in memory of their own."""
    return x


def reshape(builder: Builder, x: Operand, shape: Sizes, *, kernel: str | None = None) -> Value:
    """The same elements, in row-major order, in another shape. One size may be -1, for whatever is left."""
    return builder.reshape(x, integers("each size in shape", shape, least=-1))


def transpose(builder: Builder, x: Operand, perm: Sequence[int] | None = None, *, kernel: str | None = None) -> Value:
    """Axis `i` of the result is axis `perm[i]` of `x`. By default the axes are reversed."""
    axes = range(x.ndim)[::-1] if perm is None else integers("perm", perm)
    return builder.transpose(x, [axis + x.ndim if -x.ndim <= axis < 0 else axis for axis in axes])


def concat(builder: Builder, tensors: Sequence[Operand], axis: int = 0, *, kernel: str | None = None) -> Value:
    """Join any number of tensors along an axis."""
    require(len(tensors) > 0, "tensors must hold at least 1 tensor, got 0")
    return builder.emit(Concat(axis_of("axis", axis, tensors[0].shape)), *tensors)


def stack(builder: Builder, tensors: Sequence[Operand], axis: int = 0, *, kernel: str | None = None) -> Value:
    """Join tensors of one shape along a new axis."""
    shapes = [x.shape for x in tensors]
    require(bool(shapes) and all(shape == shapes[0] for shape in shapes), f"tensors must have one shape, got {shapes}")
    axis = axis_of("axis", axis, (*tensors[0].shape, len(tensors)))
    return concat(builder, [builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in tensors], axis)


def split(builder: Builder, x: Operand, sizes: Sizes, axis: int = 0, *, kernel: str | None = None) -> tuple[Value, ...]:
    """Cut along an axis, into parts of the given sizes. A single int is a number of equal parts."""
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
    builder: Builder,
    x: Operand,
    start: Bounds,
    stop: Bounds,
    step: Bounds = None,
    *,
    axis: Sizes | None = None,
    kernel: str | None = None,
) -> Value:
    """Python's `start:stop:step` on the axes in `axis`, by default the leading ones.

    Each argument has an entry for each of those axes, or is one int or None for them all.
    """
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
    builder: Builder,
    x: Operand,
    padding: int | Sequence[Sequence[int]],
    *,
    mode: str = "constant",
    value: float = 0,
    kernel: str | None = None,
) -> Value:
    """Add cells around `x`: a (before, after) pair for each axis, or one int for every side.

    The modes are NumPy's "constant" (which fills with `value`), "edge", "reflect", "symmetric" and "wrap".
    """
    # NumPy, PyTorch and ONNX each read a flat list in their own way, so none is guessed at.
    paired = not is_sequence(padding) or all(map(is_sequence, padding))
    require(paired, f"padding needs a (before, after) pair for each of the {x.ndim} axes of x, got {padding}")
    fill = fill_value(value, x.dtype)
    return builder.emit(Pad(explicit_padding(padding, x.ndim), mode, fill), x)


def fill_value(value: object, dtype: np.dtype) -> float:
    """An integer stays one, since a float could not hold every int64."""
    number = int(value) if isinstance(value, numbers.Integral) else real("value", value)
    return in_dtype(bool(number) if dtype.kind == "b" and number in (0, 1) else number, "value", dtype).item()


def tile(builder: Builder, x: Operand, repeats: Sizes, *, kernel: str | None = None) -> Value:
    """Repeat the whole of `x`, with a count for each axis."""
    return builder.tile(x, integers("repeats", repeats, least=0))


def gather(builder: Builder, x: Operand, indices: Operand, axis: int = 0, *, kernel: str | None = None) -> Value:
    """Pick entries along an axis, as `numpy.take` does. Negative indices count from the end."""
    return builder.gather(x, indices, axis_of("axis", axis, x.shape))


def index(builder: Builder, x: Operand, key: tuple[Any, ...]) -> Value:
    """`x[key]`, for a key of integers, slices, None and an ellipsis."""
    gap = key.index(...)
    uncut = x.ndim + 1 - sum(entry is not None for entry in key)
    if uncut < 0 or key.count(...) > 1:
        raise IndexingError(f"cannot index a tensor of shape {x.shape}: too many indices")
    entries = (*key[:gap], *[builtins.slice(None)] * uncut, *key[gap + 1 :])
    cuts = dict(enumerate(entry for entry in entries if entry is not None))
    for axis, entry in cuts.items():
        if not isinstance(entry, builtins.slice):
            if not -x.shape[axis] <= entry < x.shape[axis]:
                raise IndexingError(f"index {entry} is out of range for axis {axis} of shape {x.shape}")
            first = any_integer("an index", entry) % x.shape[axis]
            cuts[axis] = builtins.slice(first, first + 1)
    y = builder.slice(x, cuts)
    sizes = iter(y.shape)
    shape = [1 if entry is None else next(sizes) for entry in entries]
    kept = [size for size, entry in zip(shape, entries, strict=True) if not isinstance(entry, numbers.Integral)]
    return builder.reshape(y, kept)
