"""Operators that join, pad, rearrange and resize."""

import math
from collections.abc import Callable

import tflite

from minirt.core.dtypes import Shape
from minirt.formats.tflite.converter import Call, Converter, mover
from minirt.formats.tflite.operators.shapes import with_new_axis
from minirt.formats.tflite.schema import possible_shape
from minirt.graph import compose
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require, require_same_dtype
from minirt.opdefs.movement import Concat, Pad
from minirt.opdefs.window import Padding

MIRROR_MODES = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}


def concatenation(call: Call) -> Value:
    return call.emit(Concat(normal_axis(call.options.axis, call.x.ndim)), *call.inputs)


def pack(call: Call) -> Value:
    count, axis = call.options.values_count, normal_axis(call.options.axis, call.x.ndim + 1)
    require(count == len(call.inputs), f"values_count is {count}, but it has {len(call.inputs)} inputs")
    return call.emit(Concat(axis), *(with_new_axis(call, x, axis) for x in call.all_inputs))


def padded(call: Call, padding: Padding, mode: str = "constant", value: float = 0) -> Value:
    possible_shape([size + sum(pair) for size, pair in zip(call.x.shape, padding, strict=True)])
    return call.emit(Pad(padding, mode, value), call.x) if any(map(any, padding)) else call.x


def pad(call: Call) -> Value:
    value, given = call.zero, call.optional_input(2)
    if given is not None:
        require_same_dtype(x=call.x, value=given)
        value = call.builder.data(call.builder.reshape(given, ())).item()
    return padded(call, call.pairs(1, call.x.ndim), value=value)


def mirror_pad(call: Call) -> Value:
    require(call.options.mode in MIRROR_MODES, f"mode {call.options.mode} is neither REFLECT nor SYMMETRIC")
    padding, mode = call.pairs(1, call.x.ndim), MIRROR_MODES[call.options.mode]
    for size, pair in zip(call.x.shape, padding, strict=True):
        require(max(pair) <= max(0, size - (mode == "reflect")), f"shape {call.x.shape} cannot mirror {padding}")
    return padded(call, padding, mode)


def transpose(call: Call) -> Value:
    return call.builder.transpose(call.x, [normal_axis(axis, call.x.ndim) for axis in call.integers(1, call.x.ndim)])


def tile(call: Call) -> Value:
    repeats = possible_shape(call.integers(1, call.x.ndim))
    possible_shape([count * size for count, size in zip(repeats, call.x.shape, strict=True)])
    return call.builder.tile(call.x, repeats)


def depth_to_space(call: Call) -> Value:
    return compose.depth_to_space(call.builder, call.x, call.options.block_size)


def space_to_depth(call: Call) -> Value:
    return compose.space_to_depth(call.builder, call.x, call.options.block_size)


def block_shape(call: Call) -> Shape:
    block = call.integers(1)
    fits = 0 < len(block) < call.x.ndim and min(block) >= 1
    require(fits, f"block_shape {block} needs a size of at least 1 for each spatial axis of x {call.x.shape}")
    return block


def space_to_batch(call: Call) -> Value:
    """Each position within a block becomes an image of its own. Converters write dilated convolutions this way."""
    block = block_shape(call)
    axes = len(block)
    x = padded(call, ((0, 0), *call.pairs(2, axes), *[(0, 0)] * (call.x.ndim - 1 - axes)), value=call.zero)
    batch, extent, rest = x.shape[0], x.shape[1 : 1 + axes], x.shape[1 + axes :]
    counts, remainders = zip(*map(divmod, extent, block), strict=True)
    require(not any(remainders), f"block_shape {block} must divide the padded extent {extent}")
    cut = [size for pair in zip(counts, block, strict=True) for size in pair]
    x = call.builder.reshape(x, possible_shape((batch, *cut, math.prod(rest))))
    x = call.builder.transpose(x, (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1))
    return call.builder.reshape(x, (math.prod(block) * batch, *counts, *rest))


def batch_to_space(call: Call) -> Value:
    x, block = call.x, block_shape(call)
    axes = len(block)
    (batch, remainder), counts, rest = divmod(x.shape[0], math.prod(block)), x.shape[1 : 1 + axes], x.shape[1 + axes :]
    require(remainder == 0, f"the product of block_shape {block} must divide the batch of x {x.shape}")
    x = call.builder.reshape(x, possible_shape((*block, batch, *counts, math.prod(rest))))
    interleaved = [axis for inside in range(axes) for axis in (axes + 1 + inside, inside)]
    x = call.builder.transpose(x, (axes, *interleaved, 2 * axes + 1))
    extent = [count * size for count, size in zip(counts, block, strict=True)]
    crops, cuts = call.pairs(2, axes), {}
    for axis, (length, (before, after)) in enumerate(zip(extent, crops, strict=True), 1):
        require(before + after <= length, f"crops {crops} take more than the whole extent {extent}")
        cuts[axis] = slice(before, length - after)
    return call.builder.slice(call.builder.reshape(x, (batch, *extent, *rest)), cuts)


def resize(method: Callable[..., Value]) -> Callable[[Call], Value]:
    def convert(call: Call) -> Value:
        x, extent = call.input_of_rank(0, 4), call.integers(1, 2)
        possible_shape((x.shape[0], *extent, x.shape[3]))
        return method(call.builder, x, extent, call.options.align_corners, call.options.half_pixel_centers)

    return convert


CONVERTERS = {
    "CONCATENATION": mover(concatenation, None, "ConcatenationOptions"),
    "PACK": mover(pack, None, "PackOptions"),
    "PAD": mover(pad, 2, optional_inputs=1, needs_data=(1, 2)),
    "PADV2": mover(pad, 2, optional_inputs=1, needs_data=(1, 2)),
    "MIRROR_PAD": mover(mirror_pad, 2, "MirrorPadOptions", needs_data=(1,)),
    "TRANSPOSE": mover(transpose, 2, needs_data=(1,)),
    "TILE": mover(tile, 2, needs_data=(1,)),
    "DEPTH_TO_SPACE": mover(depth_to_space, 1, "DepthToSpaceOptions"),
    "SPACE_TO_DEPTH": mover(space_to_depth, 1, "SpaceToDepthOptions"),
    "SPACE_TO_BATCH_ND": mover(space_to_batch, 3, needs_data=(1, 2)),
    "BATCH_TO_SPACE_ND": mover(batch_to_space, 3, needs_data=(1, 2)),
    "RESIZE_NEAREST_NEIGHBOR": mover(
        resize(compose.resize_nearest), 2, "ResizeNearestNeighborOptions", needs_data=(1,)
    ),
    "RESIZE_BILINEAR": Converter(resize(compose.resize_bilinear), 2, "ResizeBilinearOptions", needs_data=(1,)),
}
