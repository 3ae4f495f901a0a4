"""Operators that read or change a shape, join, pad, rearrange and resize."""

import math
from collections.abc import Callable
from functools import partial

from minirt.core.dtypes import INT64
from minirt.core.limits import require_short_list
from minirt.formats.common import arange, concat, squeeze, unsqueeze
from minirt.formats.converter import Array, Ints
from minirt.formats.tflite.conversion import FlatInts, LiteConverter, Rank4, counted, in_capitals, mover
from minirt.formats.tflite.schema import Operator, Options, possible_shape
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.movement import Pad
from minirt.opdefs.window import Padding

MIRROR_MODES = {0: "reflect", 1: "symmetric"}


def reshape(builder: Builder, x: Value, shape: Array | None, *, new_shape: Array, operator: Operator) -> Value:
    """Files give the shape as a second input, in the options, or only as the shape of the output."""
    sizes = new_shape.tolist() or [-1 if size is None else size for size in operator.outputs[0].signature or ()]
    if shape is not None and shape.ndim == 1:
        require(shape.dtype.kind in "iu", f"the shape must hold integers, got {shape.dtype.name}")
        require_short_list(shape.size, "the shape")
        sizes = shape.tolist()
    elif sizes == [0] and x.size == 1:  # how old converters spell a scalar
        sizes = []
    possible_shape([size for size in sizes if size != -1])
    return builder.reshape(x, sizes)


def squeeze_by_options(builder: Builder, x: Value, *, squeeze_dims: Array) -> Value:
    return squeeze(builder, x, tuple(squeeze_dims.tolist()))


def expand_dims(builder: Builder, x: Value, axis: int) -> Value:
    return unsqueeze(builder, x, (axis,))


def broadcast_to(builder: Builder, x: Value, shape: FlatInts) -> Value:
    y = builder.expand(x, possible_shape(shape))
    require(y.shape == shape, f"cannot broadcast shape {x.shape} to {shape}")
    return y


def fill(builder: Builder, shape: FlatInts, value: Value) -> Value:
    return broadcast_to(builder, builder.reshape(value, ()), shape)


def shape_of(builder: Builder, x: Value, *, operator: Operator) -> Value:
    return builder.cast(builder.constant(x.shape, INT64), operator.outputs[0].dtype)


def zeros_like(builder: Builder, x: Value) -> Value:
    return builder.expand(builder.constant(0, x.dtype), x.shape)


def pack(builder: Builder, first: Value, *others: Value, values_count: int, axis: int) -> Value:
    require(values_count == 1 + len(others), f"values_count is {values_count}, but it has {1 + len(others)} inputs")
    return concat(builder, *(expand_dims(builder, x, axis) for x in (first, *others)), axis=axis)


def pairs(name: str, flat: Ints, count: int) -> Padding:
    """A (before, after) pair for each of `count` axes."""
    require(min(counted(name, flat, 2 * count), default=0) >= 0, f"{name} must not be negative, got {flat}")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def padded(builder: Builder, x: Value, padding: Padding, mode: str = "constant", value: float = 0) -> Value:
    possible_shape([size + sum(pair) for size, pair in zip(x.shape, padding, strict=True)])
    return builder.emit(Pad(padding, mode, value), x) if any(map(any, padding)) else x


def pad(builder: Builder, x: Value, pads: FlatInts, value: Array | None, *, zero: int) -> Value:
    fits = value is None or (value.size, value.dtype) == (1, x.dtype)
    require(fits, f"the value to pad with must be one {x.dtype.name}")
    return padded(builder, x, pairs("pads", pads, x.ndim), value=zero if value is None else value.item())


def mirror_pad(builder: Builder, x: Value, pads: FlatInts, *, mode: int) -> Value:
    require(mode in MIRROR_MODES, f"mode {mode} is neither REFLECT nor SYMMETRIC")
    padding = pairs("pads", pads, x.ndim)
    for size, pair in zip(x.shape, padding, strict=True):
        most = max(0, size - (MIRROR_MODES[mode] == "reflect"))
        require(max(pair) <= most, f"shape {x.shape} cannot mirror {padding}")
    return padded(builder, x, padding, MIRROR_MODES[mode])


def transpose(builder: Builder, x: Value, perm: FlatInts) -> Value:
    return builder.transpose(x, [normal_axis(axis, x.ndim) for axis in perm])


def tile(builder: Builder, x: Value, repeats: FlatInts) -> Value:
    possible_shape([count * size for count, size in zip(possible_shape(repeats), x.shape, strict=False)])
    return builder.tile(x, repeats)


def depth_to_space(builder: Builder, x: Value, *, block_size: int) -> Value:
    return compose.depth_to_space(builder, x, block_size)


def space_to_depth(builder: Builder, x: Value, *, block_size: int) -> Value:
    return compose.space_to_depth(builder, x, block_size)


def block_axes(x: Value, block: Ints) -> int:
    fits = 0 < len(block) < x.ndim and min(block) >= 1
    require(fits, f"block_shape {block} needs a size of at least 1 for each spatial axis of x {x.shape}")
    return len(block)


def space_to_batch_nd(builder: Builder, x: Value, block: FlatInts, pads: FlatInts, *, zero: int) -> Value:
    """Each position within a block becomes an image of its own. Converters write dilated convolutions this way."""
    axes = block_axes(x, block)
    rest = x.shape[1 + axes :]
    y = padded(builder, x, ((0, 0), *pairs("pads", pads, axes), *[(0, 0)] * len(rest)), value=zero)
    extent = y.shape[1 : 1 + axes]
    counts, remainders = zip(*map(divmod, extent, block), strict=True)
    require(not any(remainders), f"block_shape {block} must divide the padded extent {extent}")
    cut = [size for pair in zip(counts, block, strict=True) for size in pair]
    y = builder.reshape(y, possible_shape((x.shape[0], *cut, math.prod(rest))))
    y = builder.transpose(y, (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1))
    return builder.reshape(y, (math.prod(block) * x.shape[0], *counts, *rest))


def batch_to_space_nd(builder: Builder, x: Value, block: FlatInts, crops: FlatInts) -> Value:
    axes = block_axes(x, block)
    counts = x.shape[1 : 1 + axes]
    rest = x.shape[1 + axes :]
    batch, remainder = divmod(x.shape[0], math.prod(block))
    require(remainder == 0, f"the product of block_shape {block} must divide the batch of x {x.shape}")
    x = builder.reshape(x, possible_shape((*block, batch, *counts, math.prod(rest))))
    interleaved = [axis for inside in range(axes) for axis in (axes + 1 + inside, inside)]
    x = builder.transpose(x, (axes, *interleaved, 2 * axes + 1))
    extent = [count * size for count, size in zip(counts, block, strict=True)]
    cuts = {}
    for axis, (length, (before, after)) in enumerate(zip(extent, pairs("crops", crops, axes), strict=True), 1):
        require(before + after <= length, f"crops {crops} take more than the whole extent {extent}")
        cuts[axis] = slice(before, length - after)
    return builder.slice(builder.reshape(x, (batch, *extent, *rest)), cuts)


def resize(method: Callable[..., Value], builder: Builder, x: Rank4, size: FlatInts, *, options: Options) -> Value:
    possible_shape((x.shape[0], *size, x.shape[3]))
    return method(builder, x, size, options.align_corners, options.half_pixel_centers)


TABLE = (
    *in_capitals(mover, reshape, expand_dims, broadcast_to, fill, pack, pad, mirror_pad, transpose, tile),
    *in_capitals(mover, depth_to_space, space_to_depth, space_to_batch_nd, batch_to_space_nd),
    LiteConverter("RANGE", arange),
    LiteConverter("SHAPE", shape_of, takes="stored", reads_only_shapes=True),
    LiteConverter("ZEROS_LIKE", zeros_like, reads_only_shapes=True),
    mover("SQUEEZE", squeeze_by_options),
    mover("CONCATENATION", concat),
    mover("PADV2", pad),
    mover("RESIZE_NEAREST_NEIGHBOR", partial(resize, compose.resize_nearest)),
    LiteConverter("RESIZE_BILINEAR", partial(resize, compose.resize_bilinear)),
)
