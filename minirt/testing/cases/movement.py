"""Cases for the ops that move data, and for Resize."""

import math

from minirt.core.dtypes import Shape, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Value
from minirt.opdefs.movement import PAD_MODES, Concat, Expand, Gather, Pad, Reshape, Slice, Transpose
from minirt.opdefs.resize import MODES, ROUNDINGS, Resize, ResizeToFloat
from minirt.opdefs.search import with_size
from minirt.testing.case import EDGES, EXACT, SUMMED, Case, Draw, generator


def tensor(draw: Draw, shape: Shape, constant: float = 0) -> Value:
    return draw.value(draw.with_ties_and_nan(shape), constant)


def regrouped(draw: Draw, shape: Shape) -> Shape:
    """Another shape with as many elements: axes are split, at times shuffled, and merged."""
    factors = []
    for size in shape:
        divisor = draw.pick([d for d in range(1, 9) if size % d == 0])
        factors += [divisor, size // divisor]
    if draw.chance(0.3):
        factors = [factors[index] for index in draw.order(len(factors))]
    sizes: list[int] = []
    for factor in factors:
        sizes.append(sizes.pop() * factor if sizes and draw.chance() else factor)
    return tuple(sizes)


@generator
def reshape(draw: Draw, kind: type[Reshape]) -> Case:
    shape = draw.shape()
    return draw.case(kind(regrouped(draw, shape)), [tensor(draw, shape, constant=0.1)], EXACT)


@generator
def transpose(draw: Draw, kind: type[Transpose]) -> Case:
    shape = draw.shape()
    return draw.case(kind(draw.order(len(shape))), [tensor(draw, shape)], EXACT)


def cut(draw: Draw, size: int) -> range:
    if size == 0 or draw.chance(0.4):
        return range(size)
    first, last = sorted(draw.between(0, size - 1) for _ in range(2))
    return range(first, last + 1)[:: draw.pick((1, 1, 1, 2, 3, -1, -2))]


def slice_of(draw: Draw, shape: Shape) -> Slice:
    cuts = [cut(draw, size) for size in shape]
    return Slice(tuple(c.start for c in cuts), tuple(map(len, cuts)), tuple(c.step for c in cuts))


@generator
def sliced(draw: Draw, kind: type[Slice]) -> Case:
    shape = draw.shape()
    return draw.case(slice_of(draw, shape), [tensor(draw, shape)], EXACT)


@generator
def expand(draw: Draw, kind: type[Expand]) -> Case:
    shape = draw.shape()
    return draw.case(kind(shape), [tensor(draw, tuple(1 if draw.chance() else size for size in shape))], EXACT)


@generator
def concat(draw: Draw, kind: type[Concat]) -> Case:
    shape = draw.shape(least_axes=1)
    axis = draw.pick((len(shape) - 1, draw.between(0, len(shape) - 1)))
    parts = [tensor(draw, shape)]
    for _ in range(draw.pick((0, 1, 1, 2, 3, 40)) if math.prod(shape) < 2000 else 1):
        other = tensor(draw, with_size(shape, axis, draw.pick((0, 1, 2, 3, 8))), constant=0.2)
        parts.insert(draw.between(0, len(parts)), draw.pick(parts) if draw.chance(0.2) else other)
    return draw.case(kind(axis), parts, EXACT)


@generator
def pad(draw: Draw, kind: type[Pad]) -> Case:
    shape = draw.shape()
    mode = "constant" if 0 in shape or draw.chance(0.4) else draw.pick(PAD_MODES)
    padded_axes = draw.order(len(shape))[: draw.between(0, 3) if math.prod(shape) < 2000 else 1]
    padding = tuple(
        (draw.pick((0, 1, 2, 7)), draw.pick((0, 1, 3))) if axis in padded_axes else (0, 0) for axis in range(len(shape))
    )
    value = draw.pick((0, 1, -1.5, -math.inf) if is_float(draw.dtype) else (0, 1, 127))
    return draw.case(kind(padding, mode, value), [tensor(draw, shape)], EXACT)


@generator
def gather(draw: Draw, kind: type[Gather]) -> Case:
    shape = draw.shape(least_axes=1, may_be_empty=False)
    axis = draw.between(0, len(shape) - 1)
    count = draw.pick((0, *EDGES)) if math.prod(shape) < 2000 else 3
    indices = draw.rng.integers(-shape[axis], shape[axis], count).astype(draw.pick(("int64", "int32")))
    table = draw.value(indices, constant=0.5)
    return draw.case(kind(axis), [tensor(draw, shape, constant=0.3 if table.constant is None else 0), table], EXACT)


@generator
def resize(draw: Draw, kind: type[Resize]) -> Case:
    shape = (draw.batch(), *(draw.between(1, 9) for _ in range(draw.pick((1, 2, 2, 2, 3)))), draw.pick(EDGES))
    axes = range(1, len(shape) - 1) if draw.chance(0.7) else draw.order(len(shape))[: draw.between(0, 2)]
    sizes, origins, steps = list(shape), [0.0] * len(shape), [1.0] * len(shape)
    for axis in (axis for axis in axes if shape[axis]):
        sizes[axis] = draw.pick((2 * shape[axis], 2 * shape[axis], draw.between(1, 17)))
        ratio, corners = shape[axis] / sizes[axis], (shape[axis] - 1) / max(1, sizes[axis] - 1)
        origins[axis], steps[axis] = draw.pick(((0, ratio), (ratio / 2 - 0.5, ratio), (0, corners)))
    op = kind(tuple(sizes), tuple(origins), tuple(steps), draw.pick(MODES), draw.pick(list(ROUNDINGS)))
    if op.mode == "nearest":
        return draw.case(op, [tensor(draw, shape)], EXACT)
    stretch = tuple(max(1.0, step) for step in steps) if draw.chance(0.2) else None
    op = replace(op, exclude_outside=draw.chance(0.3), stretch=stretch)
    x = draw.numbers(shape)
    if x.dtype.name in ("int64", "uint64"):  # blending is done in float64, which must resolve single steps
        x >>= 24
    if isinstance(op, ResizeToFloat):
        op = replace(op, shift=tuple(draw.rng.uniform(-99, 99, draw.pick((1, sizes[-1]))).tolist()))
    return draw.case(op, [draw.value(x)], replace(SUMMED, steps=1))
