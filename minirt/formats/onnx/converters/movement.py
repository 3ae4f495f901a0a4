"""Ops that move data in a pattern that is fixed once the shapes are."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from minirt.core.rounding import ceil_div
from minirt.formats.onnx.attributes import Ints, Strings
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import distinct_axes
from minirt.formats.onnx.converters.windows import paired
from minirt.graph.builder import Builder
from minirt.graph.compose import require_blocks
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.movement import Concat, Pad

PadMode = Literal["constant", "reflect", "edge", "wrap"]
# Whether the channel number counts the cell within a block first (DCR), or the channel itself (CRD).
BlockOrder = Literal["DCR", "CRD"]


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


def squeeze(builder: Builder, x: Value, axes: Ints = ()) -> Value:
    dropped = {normal_axis(axis, x.ndim) for axis in axes} or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in dropped), f"axes {axes} of shape {x.shape} must have size 1")
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(builder: Builder, x: Value, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return builder.reshape(x, shape)


def transpose(builder: Builder, x: Value, *, perm: Ints = ()) -> Value:
    return builder.transpose(x, perm or range(x.ndim)[::-1])


def expand(builder: Builder, x: Value, shape: Ints) -> Value:
    return builder.expand(x, shape)


def tile(builder: Builder, x: Value, repeats: Ints) -> Value:
    return builder.tile(x, repeats)


def concat(builder: Builder, first: Value, *others: Value, axis: int) -> Value:
    op = Concat(normal_axis(axis, first.ndim))
    return builder.emit(op, first, *others) if others else first


def split(
    builder: Builder, x: Value, split: Ints = (), *, outputs: Strings, axis: int = 0, num_outputs: int | None = None
) -> Sequence[Value]:
    count, length = len(outputs), x.shape[normal_axis(axis, x.ndim)]
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but the node has {count} outputs")
    if not split:
        require(num_outputs is not None or length % count == 0, f"cannot split {length} into {count} equal parts")
        size = ceil_div(length, count)
        split = (size,) * (count - 1) + (length - size * (count - 1),)
    require(len(split) == count, f"split {split} needs a size for each of {count} outputs")
    return builder.split(x, split, axis)


def strided_slice(builder: Builder, x: Value, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Value:
    axes, steps = distinct_axes(axes or range(len(starts)), x.ndim), steps or (1,) * len(starts)
    fits = len(starts) == len(ends) == len(axes) == len(steps)
    require(fits, f"starts {starts}, ends {ends}, axes {axes} and steps {steps} must have one length")
    # Going backwards from before the first element, ONNX starts at that element where Python takes nothing.
    cuts = {
        axis: slice(max(start, -x.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return builder.slice(x, cuts)


def pad(
    builder: Builder,
    x: Value,
    pads: Ints,
    constant_value: np.ndarray | None = None,
    axes: Ints | None = None,
    *,
    mode: PadMode = "constant",
) -> Value:
    """Negative pads crop. The modes that copy cells see only what is left of `x`."""
    axes = distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    by_axis = dict(zip(axes, paired(pads, len(axes)), strict=True))
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    fill = 0
    if mode == "constant" and constant_value is not None and constant_value.size:
        require(constant_value.size == 1, f"constant_value must be a scalar, got shape {constant_value.shape}")
        fill = constant_value.item()

    def crop(y: Value) -> Value:
        cuts = {}
        for axis, (before, after) in enumerate(pairs):
            start, stop = max(0, -before), y.shape[axis] + min(0, after)
            require(start <= stop, f"pads {pads} crops more than all of shape {x.shape}")
            cuts[axis] = slice(start, stop)
        return builder.slice(y, cuts)

    def grow(y: Value) -> Value:
        padding = tuple((max(0, before), max(0, after)) for before, after in pairs)
        return builder.emit(Pad(padding, mode, fill), y) if any(map(any, padding)) else y

    return crop(grow(x)) if mode == "constant" else grow(crop(x))


def pad_by_attributes(
    builder: Builder, x: Value, *, pads: Ints, value: float = 0.0, mode: PadMode = "constant"
) -> Value:
    return pad(builder, x, pads, np.array(value), mode=mode)


def depth_to_space(builder: Builder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    require_blocks(x, blocksize)
    batch, depth, height, width = x.shape
    channels, left_over = divmod(depth, blocksize**2)
    require(not left_over, f"the square of blocksize {blocksize} must divide the channels of shape {x.shape}")
    if mode == "DCR":
        parts, perm = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, perm = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    blocks = builder.transpose(builder.reshape(x, (batch, *parts, height, width)), perm)
    return builder.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


def space_to_depth(builder: Builder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    require_blocks(x, blocksize)
    batch, channels, height, width = x.shape
    fits = height % blocksize == width % blocksize == 0
    require(fits, f"blocksize {blocksize} must divide the height and the width of shape {x.shape}")
    rows, columns = height // blocksize, width // blocksize
    blocks = builder.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    stacked = builder.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return builder.reshape(stacked, (batch, channels * blocksize**2, rows, columns))


TABLE = (
    Converter("Concat", concat),
    Converter("DepthToSpace", depth_to_space),
    Converter("Expand", expand),
    Converter("Flatten", flatten),
    Converter("Pad", pad_by_attributes),
    Converter("Pad", pad, since=11),
    Converter("Reshape", reshape),
    Converter("Slice", strided_slice),
    Converter("SpaceToDepth", space_to_depth),
    Converter("Split", split),
    Converter("Squeeze", squeeze),
    Converter("Tile", tile),
    Converter("Transpose", transpose),
    Converter("Unsqueeze", unsqueeze),
)
