"""The trials that a kernel gets: awkward cases, whose operands lie in awkward places.

A place is any that the storage planner could choose and the kernel's stride rule accepts.
"""

import zlib

import numpy as np

from minirt.core.dtypes import FLOAT32, Shape, as_dtype
from minirt.core.immutable import Record, replace
from minirt.core.strides import Strides, dense_strides
from minirt.dispatch.registry import Kernel
from minirt.graph.ir import Node, Value
from minirt.graph.passes.blocks import Block
from minirt.opdefs.base import OPS, inverse_order, reordered
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.indexing import GatherND, ScatterND
from minirt.testing.case import Case, Draw
from minirt.testing.cases import generator_of
from minirt.testing.cases.epilogues import with_epilogue
from minirt.testing.cases.layers import with_odd_inputs
from minirt.testing.cases.quantized import BYTES, calibrated, quantized, with_followers

ATTEMPTS = 3  # at strides that the kernel accepts, before settling for dense ones


class Subject(Record):
    """A kernel with one dtype of its first input."""

    kernel: Kernel
    dtype: str
    quantized: bool = False
    odd_inputs: bool = True  # a convolution also meets NaN, infinities and outliers

    def __str__(self) -> str:
        return f"{self.kernel.op}-{self.kernel.label}-{'quantized-' if self.quantized else ''}{self.dtype}"


class Place(Record):
    """Where a tensor lies in a buffer of `size` elements."""

    strides: Strides
    offset: int
    size: int


class Trial(Record):
    """A case, and where its values lie. `trial(subject, seed)` makes it again."""

    subject: Subject
    seed: int
    case: Case
    places: dict[Value, Place]

    @property
    def is_dense(self) -> bool:
        return all(place == dense(value) for value, place in self.places.items())

    def __str__(self) -> str:
        places = "\n".join(f"{value} at {place}" for value, place in self.places.items())
        return f"{self.subject}, seed {self.seed}:\n{self.case}\n{places}"


def subjects_of(kernel: Kernel) -> list[Subject]:
    """One for each dtype that the kernel declares, or that its op takes if it declares none."""
    declared = kernel.dtypes.get(0)
    plain = ("bool",) if kernel.op == "Where" else OPS[kernel.op].dtypes
    if kernel.quantized is None:
        floats = [Subject(kernel, dtype) for dtype in declared or plain if dtype in plain]
        return floats + [Subject(kernel, dtype, True) for dtype in BYTES if dtype in (declared or BYTES)]
    return [Subject(kernel, dtype, kernel.quantized) for dtype in declared or (BYTES if kernel.quantized else plain)]


def usual_count(subject: Subject) -> int:
    """How many trials a subject deserves: most where there are tiles, blocks and borders to get wrong."""
    kind = OPS[subject.kernel.op]
    main = subject.quantized or subject.dtype == "float32"
    if issubclass(kind, Block):
        return 60
    if issubclass(kind, Convolution | MatMul):
        return 60 if main else 16
    if kind.__module__.endswith("elementwise"):
        return 12 if main else 4
    return 30 if main else 6


def trial(subject: Subject, seed: int) -> Trial | None:
    """The trial with this seed, unless the kernel refuses it."""
    kernel = subject.kernel
    dtype = as_dtype(subject.dtype)
    generator = generator_of(kernel.op)
    assert generator, f"there is no case generator for {kernel.op}"
    draw = Draw((seed, zlib.crc32(f"{kernel.op} {dtype}".encode())), FLOAT32 if subject.quantized else dtype)
    case = generator(draw, OPS[kernel.op])
    if subject.quantized:
        draw.is_dyadic = kernel.built_in and isinstance(case.node.op, Convolution | MatMul) and draw.chance(0.3)
        case = quantized(draw, case.node, dtype, kernel.fuses)
        case = case if kernel.refusal(case.node) else with_followers(draw, calibrated(draw, case))
    elif kernel.fuses:
        case = with_epilogue(draw, case)
    if subject.odd_inputs and not subject.quantized:
        case = with_odd_inputs(draw, case)
    return None if kernel.refusal(case.node) else placed(subject, seed, case, draw)


def placed(subject: Subject, seed: int, case: Case, draw: Draw) -> Trial:
    values = (*case.feeds, *case.node.outputs)
    places = {value: choose_place(draw, subject.kernel, case.node, value) for value in values}
    feeds = {value: as_placed(array, places[value]) for value, array in case.feeds.items()}
    return Trial(subject, seed, replace(case, feeds=feeds), places)


def densely_placed(subject: Subject, seed: int, case: Case) -> Trial:
    return Trial(subject, seed, case, {value: dense(value) for value in (*case.feeds, *case.node.outputs)})


def as_placed(array: np.ndarray, place: Place) -> np.ndarray:
    """Along an axis with stride 0 there is room for one entry only."""
    if array.size == 0 or 0 not in place.strides:
        return array
    return np.broadcast_to(array[tuple(slice(None if stride else 1) for stride in place.strides)], array.shape)


def dense(value: Value) -> Place:
    return Place(dense_strides(value.shape), 0, value.size)


def choose_place(draw: Draw, kernel: Kernel, node: Node, value: Value) -> Place:
    if value.size and value.ndim and draw.chance(0.65):
        for _ in range(ATTEMPTS):
            strides = draw.pick(WRITABLE if value in node.outputs else READABLE)(draw, value.shape)
            # Each coordinate of an index has a range of its own, so one cannot stand for all.
            is_spoilt = isinstance(node.op, GatherND | ScatterND) and value is node.input(1) and strides[-1] == 0
            if kernel.takes_strides(node, value, strides) and not is_spoilt:
                return place_with(draw, value.shape, strides)
    return dense(value)


def place_with(draw: Draw, shape: Shape, strides: Strides) -> Place:
    """Most often the first element is not aligned to anything."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    offset = draw.pick((0, 1, 3, 4, 8)) - sum(reach for reach in reaches if reach < 0)
    return Place(strides, offset, offset + sum(reach for reach in reaches if reach > 0) + 1)


def shifted(draw: Draw, shape: Shape) -> Strides:
    """Dense, as a slice of the first axis is. An axis of size 1 may have any stride."""
    pairs = zip(shape, dense_strides(shape), strict=True)
    return tuple(draw.pick((stride, 1, 7 * stride)) if size == 1 else stride for size, stride in pairs)


def between_pixels(draw: Draw, shape: Shape) -> Strides:
    """Some of the channels of a wider tensor."""
    return dense_strides((*shape[:-1], shape[-1] + draw.pick((1, 2, 5, 8, 16))))


def within_larger(draw: Draw, shape: Shape) -> Strides:
    axes = draw.order(len(shape))[:2]
    return dense_strides(tuple(size + (axis in axes) * draw.between(1, 2) for axis, size in enumerate(shape)))


def transposed(draw: Draw, shape: Shape) -> Strides:
    channels_first = (0, len(shape) - 1, *range(1, len(shape) - 1))[-len(shape) :]
    order = draw.pick((channels_first, draw.order(len(shape))))
    return reordered(draw.pick((shifted, within_larger))(draw, reordered(shape, order)), inverse_order(order))


def stepped(draw: Draw, shape: Shape) -> Strides:
    """Reversed, or every second element. Only what a kernel reads can be so."""
    chosen = draw.between(0, len(shape) - 1)
    step = draw.pick((-1, -1, 2, -2))
    strides = dense_strides(tuple(size * abs(step) if axis == chosen else size for axis, size in enumerate(shape)))
    return tuple(stride * step if axis == chosen else stride for axis, stride in enumerate(strides))


def broadcast(draw: Draw, shape: Shape) -> Strides:
    """The result of an Expand. Only what a kernel reads can be so."""
    chosen = draw.between(0, len(shape) - 1)
    strides = dense_strides(tuple(1 if axis == chosen else size for axis, size in enumerate(shape)))
    return tuple(0 if axis == chosen else stride for axis, stride in enumerate(strides))


WRITABLE = (shifted, between_pixels, between_pixels, within_larger, transposed)
READABLE = (*WRITABLE, stepped, broadcast)
