"""What a kernel turns a node into: steps that read and write views of buffers."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from minirt.core.allocation import allocate
from minirt.core.dtypes import Shape
from minirt.core.immutable import Record
from minirt.core.strides import Strides, dense_strides, pixel_stride, reshaped_strides
from minirt.dispatch.weight_cache import WeightCache, digest
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import Order, reordered


@dataclass(eq=False)
class Buffer:
    """A block of memory. Steps name it by its slot, and learn its address only when they run."""

    slot: int
    nbytes: int
    data: np.ndarray | None = None  # the bytes of a constant


class View(Record):
    """A tensor within a buffer. The offset and the strides count elements."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Strides
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ref(self) -> dict[str, int]:
        """The first element, as a native step names it."""
        return {"slot": self.buffer.slot, "offset": self.offset * self.dtype.itemsize}

    @property
    def row_bytes(self) -> int:
        """Of a dense [batch, height, width, channels]."""
        return math.prod(self.shape[2:]) * self.dtype.itemsize

    @property
    def pixel_stride(self) -> int:
        stride = pixel_stride(self.shape, self.strides)
        assert stride is not None, "the kernel's stride rule let through a view that it cannot take"
        return stride

    def __getitem__(self, cuts: slice | tuple[slice, ...]) -> "View":
        """Slices on the leading axes, as in NumPy."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, cut in enumerate(cuts if isinstance(cuts, tuple) else (cuts,)):
            pick = range(shape[axis])[cut]
            offset += pick.start * strides[axis]
            shape[axis], strides[axis] = len(pick), pick.step * strides[axis]
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def narrow(self, axis: int, start: int, count: int) -> "View":
        return self[(slice(None),) * axis + (slice(start, start + count),)]

    def transpose(self, order: Order) -> "View":
        return replace(self, shape=reordered(self.shape, order), strides=reordered(self.strides, order))

    def try_reshape(self, shape: Shape) -> "View | None":
        strides = reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else replace(self, shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> "View":
        view = self.try_reshape(shape)
        assert view is not None and view.size == self.size, f"cannot view {self} as {shape}"
        return view

    def broadcast_to(self, shape: Shape) -> "View":
        strides = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(strides))

    def array(self, memory: np.ndarray) -> np.ndarray:
        """This view as a NumPy array, given the bytes of its buffer."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        width = self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, memory.data, self.offset * width, [s * width for s in self.strides])


class Rows(NamedTuple):
    """How a step could make a [batch, height, width, channels] map row by row, as part of a pipeline."""

    x: View | None  # None if it has to have its input whole
    y: View
    # Given whether x comes through a ring: the step's parameters, and how many of its items then make one row.
    bind: Callable[[bool], tuple[bytes, int]]
    weight_bytes: int = 0
    # Row r reads `span` rows of x, from `r * stride - before` on.
    span: int = 1
    stride: int = 1
    before: int = 0
    wraps: bool = False  # it finds its rows in the ring itself

    @classmethod
    def of(cls, x: View | None, y: View, *others: Any, **named: Any) -> "Rows | None":
        return cls(x, y, *others, **named) if len(y.shape) == 4 else None


class Link(NamedTuple):
    """A step's part in a pipeline."""

    rows: Rows
    items_per_row: int
    ring_rows: int  # 0 for the last step, which writes to memory
    followers: int  # 0 for all but the first


class NativeStep(Record):
    """A function that runs without the GIL on any range of its `items`, which are independent of each other."""

    function: int
    params: bytes
    items: int
    cycles: float  # a rough estimate, which decides whether more threads are worth waking
    scratch: int = 0  # the bytes that each worker needs
    failure: str = "the kernel failed"  # what a non-zero result means
    flops: int = 0  # what it executes, if that is not its node's nominal count
    rows: Rows | None = None
    link: Link | None = None


PythonFunction = Callable[[Sequence[np.ndarray | None]], Sequence[np.ndarray]]


class PythonStep(Record):
    """A function from dense, read-only arrays to arrays, which are then copied to where they belong."""

    function: PythonFunction
    inputs: tuple[View | None, ...]
    outputs: tuple[View, ...]


Step = NativeStep | PythonStep


class Layout(Record):
    """Where a plan's buffers are: with the caller, among the constants, or at an offset in the arena."""

    buffers: Sequence[Buffer]
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    offsets: Mapping[Buffer, int]
    arena_size: int


class Executable(Protocol):
    def run(self, feeds: dict[str, Any], seconds: np.ndarray | None = None) -> dict[str, np.ndarray] | None:
        """The outputs, or None unless the feeds are dense arrays of the planned types. `seconds` gets step times."""


class Workbench:
    """Where kernels prepare their nodes: it tells them where values lie, lends them memory and takes their steps."""

    def __init__(self, weights: WeightCache) -> None:
        self.buffers: list[Buffer] = []
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self._weights = weights

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def add_native(self, bound: tuple[int, bytes], items: int, cycles: float, **others: Any) -> None:
        """`bound` is a function and its parameters, as `bind` in step.pxd gives them."""
        self.add(NativeStep(*bound, items, cycles, **others))

    def add_python(self, function: PythonFunction, node: Node) -> None:
        inputs = tuple(self.view(value) if value else None for value in node.inputs)
        self.add(PythonStep(function, inputs, tuple(map(self.view, node.outputs))))

    def view(self, value: Value) -> View:
        return self.views[value] if value.constant is None else self.constant(value.constant)

    def value_in(self, view: View) -> Value:
        """A value that lies in `view`, for a kernel that hands part of its work to another."""
        value = Value(view.shape, view.dtype)
        self.views[value] = view
        return value

    def temporary(self, shape: Shape, dtype: np.dtype, data: np.ndarray | None = None) -> View:
        """A new dense buffer. One that a kernel asks for lasts for its node's steps. With `data` it is a constant."""
        self.buffers.append(Buffer(len(self.buffers), math.prod(shape) * dtype.itemsize, data))
        return View(self.buffers[-1], dtype, shape, dense_strides(shape))

    def constant(self, array: np.ndarray) -> View:
        return self.packed("dense", [array], array.shape, array.dtype, lambda target: np.copyto(target, array))

    def packed(
        self,
        packing: Hashable,
        sources: Sequence[np.ndarray],
        shape: Shape,
        dtype: np.dtype,
        fill: Callable[[np.ndarray], object],
    ) -> View:
        """A constant that `fill` writes into zeros, unless some node has packed the same sources the same way."""
        key = (packing, shape, dtype, *map(digest, sources))
        data = self._weights.get(key)
        if data is None:
            data = allocate(math.prod(shape) * dtype.itemsize)
            fill(data.view(dtype).reshape(shape))
            self._weights[key] = data
        return self.temporary(shape, dtype, data)
