"""Ops that read shapes, or move data in a pattern that is fixed once the shapes are."""

import math
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64
from minirt.core.strides import ceil_div
from minirt.formats.common import arange, concat, distinct_axes, squeeze, unsqueeze
from minirt.formats.converter import Array, Converter, Ints, Strings, Values, named
from minirt.formats.onnx.geometry import paired
from minirt.graph.builder import Builder
from minirt.graph.compose import require_blocks
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.movement import Pad

PadMode = Literal["constant", "reflect", "edge", "wrap"]
# Whether the channel number counts the cell within a block first (DCR), or the channel itself (CRD).
BlockOrder = Literal["DCR", "CRD"]


def shape_of(builder: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return builder.constant(x.shape[start:end], INT64)


def size_of(builder: Builder, x: Value) -> Value:
    return builder.constant(x.size, INT64)


def constant_of_shape(builder: Builder, shape: Ints, *, value: Array | None) -> Value:
    value = np.zeros((), np.float32) if value is None else value
    require(value.size == 1, f"value must have one element, got shape {value.shape}")
    return builder.expand(builder.constant(value.reshape(())), shape)


def reshape(builder: Builder, x: Value, shape: Ints, *, allowzero: bool = False) -> Value:
    copied = [] if allowzero else [axis for axis, size in enumerate(shape) if size == 0]
    require(max(copied, default=-1) < x.ndim, f"shape {shape} copies an axis that x {x.shape} does not have")
    sizes = [x.shape[axis] if axis in copied else size for axis, size in enumerate(shape)]
    if 0 in sizes and sizes.count(-1) == 1:
        # The element count says nothing about an empty batch, but the axes that are not copied still do.
        available = math.prod(size for axis, size in enumerate(x.shape) if axis not in copied)
        taken = -math.prod(size for axis, size in enumerate(shape) if axis not in copied)
        if taken > 0 and available % taken == 0:
            sizes[sizes.index(-1)] = available // taken
    return builder.reshape(x, sizes)


def flatten(builder: Builder, x: Value, *, axis: int = 1) -> Value:
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range for shape {x.shape}")
    return builder.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def transpose(builder: Builder, x: Value, *, perm: Ints = ()) -> Value:
    return builder.transpose(x, perm or range(x.ndim)[::-1])


def expand(builder: Builder, x: Value, shape: Ints) -> Value:
    return builder.expand(x, shape)


def tile(builder: Builder, x: Value, repeats: Ints) -> Value:
    return builder.tile(x, repeats)


def split(
    builder: Builder, x: Value, split: Ints = (), *, outputs: Strings, axis: int = 0, num_outputs: int | None = None
) -> Values:
    count = len(outputs)
    length = x.shape[normal_axis(axis, x.ndim)]
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but the node has {count} outputs")
    if not split:
        require(num_outputs is not None or length % count == 0, f"cannot split {length} into {count} equal parts")
        size = ceil_div(length, count)
        split = (size,) * (count - 1) + (length - size * (count - 1),)
    require(len(split) == count, f"split {split} needs a size for each of {count} outputs")
    return builder.split(x, split, axis)


def sequence_at(
    builder: Builder, x: Value, position: int, split: Array | None, *, axis: int = 0, keepdims: bool = True
) -> Value:
    """The reader gives it the inputs and attributes of the SplitToSequence that made its sequence."""
    length = x.shape[normal_axis(axis, x.ndim)]
    require(split is None or (split.dtype.kind in "iu" and split.ndim < 2), "split must be an integer or a list")
    if split is not None and split.ndim:
        parts = builder.split(x, split.tolist(), axis)
        require(-len(parts) <= position < len(parts), f"position {position} is out of range for {len(parts)} parts")
        return parts[position]
    size = 1 if split is None else split.item()
    count = ceil_div(length, size) if size > 0 else 0
    require(-count <= position < count, f"position {position} is out of range for {count} parts")
    part = builder.slice(x, {axis: slice(position % count * size, (position % count + 1) * size)})
    return part if keepdims or split is not None else squeeze(builder, part, (axis,))


def strided_slice(builder: Builder, x: Value, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Value:
    axes = distinct_axes(axes or range(len(starts)), x.ndim)
    steps = steps or (1,) * len(starts)
    fits = len(starts) == len(ends) == len(axes) == len(steps)
    require(fits, f"starts {starts}, ends {ends}, axes {axes} and steps {steps} must have one length")
    # Going backwards from before the first element, ONNX starts at that element where Python takes nothing.
    cuts = {
        axis: slice(max(start, -x.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return builder.slice(x, cuts)


def pad(
    builder: Builder, x: Value, pads: Ints, value: Array | None, axes: Ints | None, *, mode: PadMode = "constant"
) -> Value:
    """Negative pads crop. The modes that copy cells see only what is left of `x`."""
    axes = distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    by_axis = dict(zip(axes, paired(pads, len(axes)), strict=True))
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    fill = 0
    if mode == "constant" and value is not None and value.size:
        require(value.size == 1, f"the value must be a scalar, got shape {value.shape}")
        fill = value.item()

    def crop(y: Value) -> Value:
        cuts = {}
        for axis, (before, after) in enumerate(pairs):
            start = max(0, -before)
            stop = y.shape[axis] + min(0, after)
            require(start <= stop, f"pads {pads} crops more than all of shape {x.shape}")
            cuts[axis] = slice(start, stop)
        return builder.slice(y, cuts)

    def grow(y: Value) -> Value:
        padding = tuple((max(0, before), max(0, after)) for before, after in pairs)
        return builder.emit(Pad(padding, mode, fill), y) if any(map(any, padding)) else y

    return crop(grow(x)) if mode == "constant" else grow(crop(x))


def pad_before_11(builder: Builder, x: Value, *, pads: Ints, value: float = 0.0, mode: PadMode = "constant") -> Value:
    return pad(builder, x, pads, np.array(value), None, mode=mode)


def depth_to_space(builder: Builder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    require_blocks(x, blocksize)
    batch, depth, height, width = x.shape
    channels, left_over = divmod(depth, blocksize**2)
    require(not left_over, f"the square of blocksize {blocksize} must divide the channels of shape {x.shape}")
    parts = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = builder.transpose(builder.reshape(x, (batch, *parts, height, width)), perm)
    return builder.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


def space_to_depth(builder: Builder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    require_blocks(x, blocksize)
    batch, channels, height, width = x.shape
    fits = height % blocksize == width % blocksize == 0
    require(fits, f"blocksize {blocksize} must divide the height and the width of shape {x.shape}")
    rows = height // blocksize
    columns = width // blocksize
    blocks = builder.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    stacked = builder.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return builder.reshape(stacked, (batch, channels * blocksize**2, rows, columns))


TABLE = (
    *named(constant_of_shape, concat, depth_to_space, expand, flatten, reshape, space_to_depth, split, squeeze, tile),
    *named(sequence_at, transpose, unsqueeze),
    Converter("Range", arange),
    Converter("Shape", shape_of, reads_only_shapes=True),
    Converter("Size", size_of, reads_only_shapes=True),
    Converter("Pad", pad_before_11),
    Converter("Pad", pad, since=11),
    Converter("Slice", strided_slice),
)
