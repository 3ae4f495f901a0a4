"""Arithmetic on sizes, and on strides, which count elements here, never bytes."""

from minirt.core.dtypes import Shape
from minirt.core.free_sizes import larger, memoized, smaller

Strides = tuple[int, ...]


@memoized
def dense_strides(shape: Shape) -> Strides:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def picked(size: int, cut: slice) -> tuple[int, int, int]:
    """The first index, the count and the step of `range(size)[cut]`, for sizes that may be free."""
    step = 1 if cut.step is None else cut.step
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (
        default if index is None else larger(index + size, low) if index < 0 else smaller(index, high)
        for index, default in ((cut.start, low if step > 0 else high), (cut.stop, high if step > 0 else low))
    )
    return start, larger(0, ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step)), step


@memoized
def memory_order(strides: Strides) -> tuple[int, ...]:
    """The axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@memoized
def merge_axes(shape: Shape, *operands: Strides) -> tuple[Shape, tuple[Strides, ...]]:
    """The fewest axes that walk every operand in the same order. Axes of size 1 go."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in operands]
    pairs = list(zip(merged, operands, strict=True))
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        joins = bool(sizes)
        for own, strides in pairs:
            joins = joins and own[-1] == strides[axis] * size
        sizes.append(sizes.pop() * size if joins else size)
        for own, strides in pairs:
            own[len(sizes) - 1 :] = (strides[axis],)
    return tuple(sizes), tuple(map(tuple, merged))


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
    stride, span = None, 0
    for axis in range(len(shape) - 2, -1, -1):
        if shape[axis] != 1:
            if strides[axis] < channels if stride is None else strides[axis] != span:
                return None
            stride, span = strides[axis] if stride is None else stride, strides[axis] * shape[axis]
    return channels if stride is None else stride


def ceil_div(a: int, b: int) -> int:
    """For a positive `b`."""
    return (a + (b - 1)) // b


def round_up(a: int, multiple: int) -> int:
    return (a + (multiple - 1)) // multiple * multiple


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """A block size of about `most` or less that leaves no runt at the end."""
    return round_up(ceil_div(total, ceil_div(total, larger(most, multiple))), multiple)
