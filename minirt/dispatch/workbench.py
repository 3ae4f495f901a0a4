"""Where a kernel prepares a node."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from minirt.core.allocation import allocate
from minirt.core.dtypes import Shape
from minirt.core.errors import UnsupportedError
from minirt.core.limits import UNLIMITED, Budget, Limits
from minirt.core.strides import dense_strides
from minirt.dispatch.steps import NativeStep, PythonStep, Step, View
from minirt.dispatch.weight_cache import WeightCache, digest
from minirt.graph.ir import Node, Value

MOST_STEPS = 50_000  # for one node. A copy over many axes that cannot be merged takes a step for each outer position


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


class Workbench:
    """Tells a kernel where values lie, lends it memory and takes its steps. `slots` gives the names of new buffers."""

    def __init__(self, packer: Packer | None = None, slots: Iterator[int] | None = None) -> None:
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self.buffers: dict[int, int] = {}  # the size of each that was made here
        self.constants: dict[int, np.ndarray] = {}  # the bytes of those that are constant
        self._packer, self._slots = packer or Packer(), slots or itertools.count()

    def add(self, step: Step) -> None:
        if len(self.steps) == MOST_STEPS:
            raise UnsupportedError(f"a node needs more than {MOST_STEPS:,} steps")
        self.steps.append(step)

    def add_native(self, bind: Callable[[Any], tuple[int, bytes]], params: Any, *others: Any, **named: Any) -> None:
        """`bind` turns a dict of parameters into a function and its struct. The other arguments are NativeStep's."""
        self.add(NativeStep(*bind(params), *others, **named))

    def add_python(self, function: Callable[..., Sequence[np.ndarray]], node: Node) -> None:
        inputs = tuple(self.view(value) if value else None for value in node.inputs)
        self.add(PythonStep(function, inputs, tuple(map(self.view, node.outputs))))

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
        view = self.temporary(shape, dtype)
        self.constants[view.slot] = self._packer.pack(
            (packing, shape, dtype, *map(digest, sources)), shape, dtype, fill
        )
        return view
