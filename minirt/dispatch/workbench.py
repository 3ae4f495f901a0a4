"""Where a kernel prepares a node."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.errors import UnsupportedError
from minirt.core.free_sizes import Table, fixed, per_shape
from minirt.core.limits import UNLIMITED, Budget, Limits
from minirt.core.strides import dense_strides
from minirt.core.system import HUGE_PAGE, allocate
from minirt.dispatch.steps import Binder, NativeStep, Params, PythonStep, Rows, Step, View
from minirt.dispatch.weight_cache import WeightCache, digest, release_pages
from minirt.graph.ir import Node, Value

MOST_STEPS = 50_000  # for one node. A copy over many axes that cannot be merged takes a step for each outer position

Failure = tuple[str, *tuple[object, ...]]  # a message, and the sizes that go between its braces


class Packer:
    """Makes the constants of one plan. It refuses those that are too large before they are allocated."""

    def __init__(self, weights: WeightCache | None = None, limits: Limits = UNLIMITED) -> None:
        self._weights = WeightCache() if weights is None else weights
        self._memory = Budget(limits, "memory_bytes")

    def pack(self, key: Hashable, shape: Shape, dtype: np.dtype, fill: Callable[[np.ndarray], object]) -> np.ndarray:
        data = self._weights.get(key)
        if data is None:
            nbytes = math.prod(shape) * dtype.itemsize
            self._memory.spend(nbytes, "the plan")
            data = allocate(nbytes)
            fill(data.view(dtype).reshape(shape))
            self._weights[key] = data
        return data


@per_shape
def native_step(bind: Binder, params: Params, failure: Failure, *others: Any) -> NativeStep:
    return NativeStep(*bind(params), str.format(*failure), *others)


@per_shape
def table_bytes(table: np.ndarray) -> np.ndarray:
    return np.array(table, order="C").reshape(-1).view(np.uint8)


class Workbench:
    """Tells a kernel where values lie, lends it memory and takes its steps. `slots` gives the names of new buffers."""

    def __init__(self, packer: Packer | None = None, slots: Iterator[int] | None = None, title: str = "") -> None:
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self.buffers: dict[int, int] = {}  # the size of each that was made here
        self.constants: dict[int, np.ndarray] = {}  # the bytes of those that are constant
        self.title = title  # of the node, for errors
        self._packer = packer or Packer()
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
        self.constants[view.slot] = self._packer.pack(key, fixed(shape), dtype, fill)
        if sources and sources[0].nbytes > HUGE_PAGE:
            release_pages(sources[0])  # or a model's peak would hold all its weights twice
        return view
