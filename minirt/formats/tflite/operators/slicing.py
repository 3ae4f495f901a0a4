"""Operators that take parts of a tensor."""

import math

from minirt.formats.tflite.converter import Call, mover
from minirt.formats.tflite.schema import possible_shape
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.indexing import GatherND


def slice_(call: Call) -> Value:
    shape, cuts = call.x.shape, {}
    begins, sizes = call.integers(1, len(shape)), call.integers(2, len(shape))
    for axis, (begin, size) in enumerate(zip(begins, sizes, strict=True)):
        end = shape[axis] if size == -1 else begin + size
        require(0 <= begin <= end <= shape[axis], f"begin {begins} and size {sizes} do not fit shape {shape}")
        cuts[axis] = slice(begin, end)
    return call.builder.slice(call.x, cuts)


def strided_slice(call: Call) -> Value:
    """Python's indexing. Bit `i` of a mask makes entry `i` an ellipsis, a new axis or an index, or drops a bound."""
    x, options, begins = call.x, call.options, call.integers(1)
    ends, steps = call.integers(2, len(begins)), call.integers(3, len(begins))

    def marked(mask: int) -> set[int]:
        return {entry for entry in range(len(begins)) if mask >> entry & 1}

    ellipses, open_begins, open_ends = map(marked, (options.ellipsis_mask, options.begin_mask, options.end_mask))
    new_axes, indices = marked(options.new_axis_mask) - ellipses, marked(options.shrink_axis_mask)
    skipped = x.ndim - (len(begins) - len(ellipses) - len(new_axes))  # the axes that the ellipsis stands for
    require(len(ellipses) <= 1, f"ellipsis_mask {options.ellipsis_mask:#b} may have only one bit set")
    require(skipped >= 0, f"begin {begins} has too many entries for shape {x.shape}")

    axis, cuts = 0, {}
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
            continue
        if entry in new_axes:
            shape.append(1)
            continue
        require(step != 0, f"strides {steps} must not hold 0")
        length, start = x.shape[axis], None if entry in open_begins else begin
        first = slice(start, None, step).indices(length)[0]
        if entry in indices:
            require(-length <= (start or 0) < length, f"index {begin} is out of range for axis {axis} of {x.shape}")
            cuts[axis] = slice(first, first + 1)
        else:
            cuts[axis] = slice(start, None if entry in open_ends else end + (first if options.offset else 0), step)
            shape.append(len(range(length)[cuts[axis]]))
        axis += 1
    return call.builder.reshape(call.builder.slice(x, cuts), possible_shape((*shape, *x.shape[axis:])))


def part_count(call: Call, declared: int) -> int:
    count = len(call.operator.outputs)
    require(declared == count, f"its options ask for {declared} parts, but it has {count} outputs")
    return count


def split(call: Call) -> list[Value]:
    x, count = call.input(1), part_count(call, call.options.num_splits)
    axis = normal_axis(call.integer(0), x.ndim)
    return call.builder.split(x, [x.shape[axis] // count] * count, axis)


def split_v(call: Call) -> list[Value]:
    axis = normal_axis(call.integer(2), call.x.ndim)
    sizes = list(call.integers(1, part_count(call, call.options.num_splits)))
    if -1 in sizes:
        sizes[sizes.index(-1)] = call.x.shape[axis] - (sum(sizes) + 1)
    return call.builder.split(call.x, sizes, axis)


def unpack(call: Call) -> list[Value]:
    shape, axis = call.x.shape, normal_axis(call.options.axis, call.x.ndim)
    parts = call.builder.split(call.x, [1] * part_count(call, call.options.num), axis)
    return [call.builder.reshape(part, shape[:axis] + shape[axis + 1 :]) for part in parts]


def gather(call: Call) -> Value:
    builder, (x, indices) = call.builder, call.all_inputs
    axis, batch_axes = normal_axis(call.options.axis, x.ndim), call.options.batch_dims
    batch_axes += indices.ndim if batch_axes < 0 else 0
    fits = 0 <= batch_axes <= min(axis, indices.ndim) and x.shape[:batch_axes] == indices.shape[:batch_axes]
    require(fits, f"batch_dims {batch_axes} does not fit axis {axis}, x {x.shape} and indices {indices.shape}")
    shape = possible_shape(x.shape[:axis] + indices.shape[batch_axes:] + x.shape[axis + 1 :])
    count = math.prod(x.shape[:batch_axes])
    if count == 0:
        return builder.reshape(x, shape)
    if count == 1:
        return builder.reshape(builder.gather(x, indices, axis), shape)
    outer, inner = math.prod(x.shape[batch_axes:axis]), math.prod(x.shape[axis + 1 :])
    rows = builder.transpose(builder.reshape(x, (count, outer, x.shape[axis], inner)), (0, 2, 1, 3))
    picked = call.emit(GatherND(batch_axes=1), rows, builder.reshape(indices, (count, indices.size // count, 1)))
    return builder.reshape(builder.transpose(picked, (0, 2, 1, 3)), shape)


def reverse(call: Call) -> Value:
    return call.builder.slice(call.x, dict.fromkeys(call.integers(1), slice(None, None, -1)))


CONVERTERS = {
    "SLICE": mover(slice_, 3, needs_data=(1, 2)),
    "STRIDED_SLICE": mover(strided_slice, 4, "StridedSliceOptions", needs_data=(1, 2, 3)),
    "SPLIT": mover(split, 2, "SplitOptions", outputs=None, needs_data=(0,)),
    "SPLIT_V": mover(split_v, 3, "SplitVOptions", outputs=None, needs_data=(1, 2)),
    "UNPACK": mover(unpack, 1, "UnpackOptions", outputs=None),
    "GATHER": mover(gather, 2, "GatherOptions"),
    "REVERSE_V2": mover(reverse, 2, needs_data=(1,)),
}
