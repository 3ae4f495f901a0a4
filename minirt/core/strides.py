"""Arithmetic on strides, which count elements here, never bytes."""

import math

from minirt.core.dtypes import Shape

Strides = tuple[int, ...]


def dense_strides(shape: Shape) -> Strides:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(strides: Strides) -> tuple[int, ...]:
    """The axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def merge_axes(shape: Shape, *operands: Strides) -> tuple[Shape, list[Strides]]:
    """The fewest axes that walk every operand in the same order. Axes of size 1 go."""
    sizes: list[int] = []
    steps: list[Strides] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        here = tuple(strides[axis] for strides in operands)
        if sizes and all(outer == inner * size for outer, inner in zip(steps[-1], here, strict=True)):
            sizes[-1] *= size
            steps[-1] = here
        else:
            sizes.append(size)
            steps.append(here)
    return tuple(sizes), [tuple(step[index] for step in steps) for index in range(len(operands))]


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    """Strides that show the same memory in a new shape, or None if that takes a copy."""
    if 0 in shape:
        return dense_strides(new_shape)
    sizes, (steps,) = merge_axes(shape, strides)
    runs = list(zip(sizes, steps, strict=True))
    result = []
    left, step = 1, 1
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def is_dense(shape: Shape, strides: Strides) -> bool:
    return 0 in shape or merge_axes(shape, strides)[1][0] in ((), (1,))


def pixel_stride(shape: Shape, strides: Strides) -> int | None:
    """The distance between pixels, if they are evenly spaced and the channels of each are adjacent."""
    channels = shape[-1] if shape else 1
    if channels > 1 and strides[-1] != 1:
        return None
    _, (steps,) = merge_axes(shape[:-1], strides[:-1])
    if len(steps) > 1 or (steps and steps[0] < channels):
        return None
    return steps[0] if steps else channels
