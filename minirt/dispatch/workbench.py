"""What a kernel turns a node into, steps that read and write views of buffers, and the workbench where it does so."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape, read_only
from minirt.core.errors import MinirtError, OutOfMemoryError, UnsupportedError, with_context
from minirt.core.free_sizes import Table, fixed, per_shape
from minirt.core.immutable import Record, replace
from minirt.core.limits import UNLIMITED, Budget
from minirt.core.strides import Strides, dense_strides, is_dense, picked, pixel_stride, reshaped_strides
from minirt.core.system import HUGE_PAGE, allocate
from minirt.dispatch.weight_cache import WeightCache, digest, release_pages
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import Order, reordered

MOST_STEPS = 50_000  # for one node. A copy over many axes that cannot be merged takes a step for each outer position

BAND = -2  # the slot of a map of which a step has only a band of rows, in its scratch

Failure = tuple[str, *tuple[object, ...]]  # a message, and the sizes that go between its braces
WHOLE = slice(None)

Params = dict[str, Any]  # the fields of a native struct
Binder = Callable[[Params], tuple[int, bytes]]  # gives a native step's function, and its struct


class View(Record):
    """A tensor within a buffer. The offset and the strides count elements."""

    slot: int  # names the buffer, whose address is known only when a step runs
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
        return {"slot": self.slot, "offset": self.offset * self.dtype.itemsize}

    @property
    def pixel_stride(self) -> int:
        stride = pixel_stride(self.shape, self.strides)
        assert stride is not None, "the kernel's stride rule let through a view that it cannot take"
        return stride

    def __getitem__(self, cuts: slice | tuple[slice, ...]) -> "View":
        """Slices on the leading axes, as in NumPy."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, cut in enumerate(cuts if isinstance(cuts, tuple) else (cuts,)):
            if cut != WHOLE:
                start, shape[axis], step = picked(shape[axis], cut)
                offset += start * strides[axis]
                strides[axis] *= step
        return View(self.slot, self.dtype, tuple(shape), tuple(strides), offset)

    def narrow(self, axis: int, start: int, count: int) -> "View":
        return self[(WHOLE,) * axis + (slice(start, start + count),)]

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


class FeatureMap(Record):
    """A [batch, height, width, channels] tensor, as a row pipeline sees it."""

    slot: int | None  # None unless it is dense, and starts its buffer
    images: int
    height: int
    row_bytes: int

    @classmethod
    def of(cls, view: View) -> "FeatureMap":
        images, height, width, channels = view.shape
        slot = view.slot if view.offset == 0 and is_dense(view.shape, view.strides) else None
        return cls(slot, images, height, width * channels * view.dtype.itemsize)


class Rows(Record):
    """How a step could make its map row by row, as part of a pipeline."""

    x: FeatureMap | None  # None if it has to have its input whole
    y: FeatureMap
    bind: Callable[[bool], bytes]  # the step's parameters then, given whether x comes through a ring
    items_per_row: int = 1
    weight_bytes: int = 0
    # Row r reads `span` rows of x, from `r * stride - before` on.
    span: int = 1
    stride: int = 1
    before: int = 0
    wraps: bool = False  # it finds its rows in the ring itself

    @classmethod
    def of(cls, x: View | None, y: View, *others: Any, **named: Any) -> "Rows | None":
        return cls(FeatureMap.of(x) if x else None, FeatureMap.of(y), *others, **named) if len(y.shape) == 4 else None


class NativeStep(Record):
    """A function that runs without the GIL on any range of its `items`, which are independent of each other."""

    function: int
    params: bytes
    failure: str  # what a non-zero result means
    items: int
    cycles: float  # a rough estimate, which decides whether more threads are worth waking
    scratch: int = 0  # the bytes that each worker needs
    flops: int = 0  # what it executes, if that is not its node's nominal count
    rows: Rows | None = None
    title: str = ""  # of its node


PythonFunction = Callable[[Sequence[np.ndarray | None]], Sequence[np.ndarray]]


class PythonStep(Record):
    """A function from dense, read-only arrays to arrays, which are then copied to where they belong."""

    function: PythonFunction
    inputs: tuple[View | None, ...]
    outputs: tuple[View, ...]
    title: str = ""

    def run(self, inputs: Iterable[np.ndarray | None]) -> Iterator[tuple[View, np.ndarray]]:
        """Each result, with where it belongs."""
        try:
            results = self.function([None if x is None else read_only(x) for x in inputs])
        except MinirtError as error:
            raise with_context(error, self.title) from error.__cause__
        return zip(self.outputs, results, strict=True)


Step = NativeStep | PythonStep


@per_shape
def native_step(bind: Binder, params: Params, failure: Failure, *others: Any) -> NativeStep:
    try:
        return NativeStep(*bind(params), str.format(*failure), *others)
    except OverflowError:
        raise OutOfMemoryError("a tensor is too large: it passes the limit of 2^63 bytes that addresses set") from None


@per_shape
def table_bytes(table: np.ndarray) -> np.ndarray:
    return np.array(table, order="C").reshape(-1).view(np.uint8)


class Workbench:
    """Tells a kernel where values lie, lends it memory and takes its steps. `slots` gives the names of new buffers."""

    def __init__(
        self,
        weights: WeightCache | None = None,
        memory: Budget | None = None,
        slots: Iterator[int] | None = None,
        title: str = "",
        threads: int = 1,
    ) -> None:
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self.buffers: dict[int, int] = {}  # the size of each that was made here
        self.constants: dict[int, np.ndarray] = {}  # the bytes of those that are constant
        self.title = title  # of the node, for errors
        self.threads = threads  # how work is cut may depend on them, but no bit of a result
        self.band_pixels = 0  # of the slot BAND
        self._weights = WeightCache() if weights is None else weights
        self._memory = memory or Budget(UNLIMITED, "memory_bytes")
        self._slots = slots or itertools.count()

    def add(self, step: Step) -> None:
        if len(self.steps) == MOST_STEPS:
            raise UnsupportedError(f"a node needs more than {MOST_STEPS:,} steps")
        self.steps.append(step)

    def add_native(
        self,
        bind: Binder,
        params: Params,
        items: int,
        cycles: float,
        scratch: int = 0,
        failure: Failure = ("the kernel failed",),
        flops: int = 0,
        rows: Rows | None = None,
    ) -> None:
        """`bind` turns the parameters into a function and its struct. The other arguments are NativeStep's."""
        self.add(native_step(bind, params, failure, items, cycles, scratch, flops, rows, self.title))

    def add_python(self, function: Callable[..., Sequence[np.ndarray]], node: Node) -> None:
        inputs = tuple(self.view(value) if value else None for value in node.inputs)
        self.add(PythonStep(function, inputs, tuple(map(self.view, node.outputs)), str(node)))

    def view(self, value: Value) -> View:
        return self.views[value] if value.constant is None else self.constant(value.constant)

    def value_in(self, view: View) -> Value:
        """A value that lies in `view`, for a kernel that hands part of its work to another."""
        value = Value(view.shape, view.dtype)
        self.views[value] = view
        return value

    def temporary(self, shape: Shape, dtype: np.dtype) -> View:
        """A new dense buffer. One that a kernel asks for lasts for its node's steps."""
        slot = next(self._slots)
        self.buffers[slot] = math.prod(shape) * dtype.itemsize
        return View(slot, dtype, shape, dense_strides(shape))

    def constant(self, array: np.ndarray) -> View:
        if isinstance(array, Table):
            view = self.temporary(array.shape, array.dtype)
            self.constants[view.slot] = table_bytes(array)
            return view
        return self.packed("dense", [array], array.shape, array.dtype, lambda target: np.copyto(target, array))

    def table(self, function: Callable[..., np.ndarray], *arguments: object) -> View:
        """A constant that a pure function makes of sizes, anew for each shape where those are free."""
        return self.constant(per_shape(function)(*arguments))

    def packed(
        self,
        packing: Hashable,
        sources: Sequence[np.ndarray],
        shape: Shape,
        dtype: np.dtype,
        fill: Callable[[np.ndarray], object],
    ) -> View:
        """A constant that `fill` writes into zeros, unless some node has packed the same sources the same way."""
        view = self.temporary(shape, dtype)
        key = fixed((packing, shape, dtype, *map(digest, sources)))  # the cache outlives any free size
        data = self._weights.get(key)
        if data is None:
            nbytes = fixed(self.buffers[view.slot])
            self._memory.spend(nbytes, "the plan")
            data = allocate(nbytes)
            fill(data.view(dtype).reshape(fixed(shape)))
            self._weights[key] = data
        self.constants[view.slot] = data
        if sources and sources[0].nbytes > HUGE_PAGE:
            release_pages(sources[0])  # or a model's peak would hold all its weights twice
        return view
