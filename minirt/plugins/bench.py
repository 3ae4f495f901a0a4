"""What the function of a user's native kernel is given: a bench, and an operand for each input."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.core.device import CPU
from minirt.core.dtypes import Shape, TensorType, as_dtype
from minirt.core.errors import InputError, KernelError, MinirtError, with_context
from minirt.core.free_sizes import fixed
from minirt.dispatch.steps import NativeStep, View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.plugins.fusion import fused_arguments, residual_of, with_real_bias
from minirt.plugins.user_functions import UserFunction

# A guess, which only decides whether a step is worth waking more threads for.
FLOPS_PER_CYCLE = 4


class Operand:
    """A dense tensor that has no address yet. `constant` is its contents if they are known already, else None."""

    def __init__(self, kind: TensorType, constant: np.ndarray | None, find_view: Callable[[], View]) -> None:
        self.shape, self.dtype, self.ndim = fixed(kind.shape), kind.dtype, kind.ndim
        self.size = math.prod(self.shape)
        self.constant = None if constant is None else read_only(fixed(constant))
        self._view = functools.cache(find_view)  # on demand, so that a plan does not keep weights that were repacked

    def __repr__(self) -> str:
        return f"<{'operand' if self.constant is None else 'constant'} {TensorType(self.shape, self.dtype)}>"


def read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view


class Bench:
    """Has the node's `outputs`, lends memory, and takes the steps."""

    def __init__(self, node: Node, workbench: Workbench, device: str, title: str) -> None:
        self._node, self._workbench, self._device, self._title = node, workbench, device, title
        self.outputs = tuple(map(self._operand, node.outputs))

    def constant(self, array: Any) -> Operand:
        """A copy of an array that lasts as long as the plan, such as packed weights."""
        given = np.asarray(array)
        return self._operand(Value.of(given.astype(as_dtype(given.dtype))))

    def temporary(self, shape: Sequence[int], dtype: Any) -> Operand:
        """Memory in which the node's steps can pass on results. It is not cleared."""
        sizes: Shape = tuple(map(int, shape))
        if min(sizes, default=0) < 0:
            raise InputError(f"a temporary's shape must not be negative, got {sizes}")
        view = self._workbench.temporary(sizes, as_dtype(dtype))
        return Operand(TensorType(sizes, view.dtype), None, lambda: view)

    def _operand(self, value: Value) -> Operand:
        return Operand(value, value.constant, lambda: fixed(self._workbench.view(value)))

    def _add_step(self, stamp: str, function: int, params: bytes, items: int, scratch: int) -> None:
        """Modules that were built for other versions call this too, so `stamp` stays first."""
        from minirt.plugins.stamp import current_stamp

        if stamp != current_stamp():
            raise KernelError(f"it was built for {stamp}, but this is {current_stamp()}; run minirt.build again")
        if self._device != CPU:
            raise KernelError(f"a Cython step runs on the CPU, but the kernel is declared for {self._device}")
        if min(items, scratch) < 0:
            raise InputError(f"a step's items and scratch bytes must not be negative, got {items} and {scratch}")
        node = self._node
        cycles = max(node.op.flops(node.inputs, node.y), node.y.size) / FLOPS_PER_CYCLE
        failure = f"{self._title} reported a failure"
        self._workbench.add(NativeStep(function, params, failure, items, cycles, scratch, title=str(node)))


def prepare_native(user: UserFunction, node: Node, workbench: Workbench, device: str) -> None:
    node = with_real_bias(node)
    residual = residual_of(node)
    bench, known_steps = Bench(node, workbench, device, user.title), len(workbench.steps)
    try:
        fused = fused_arguments(node, user.fused, bench._operand(residual) if residual else None)
        user(fixed(node.op), [value and bench._operand(value) for value in node.inputs], bench, **fused)
        if len(workbench.steps) == known_steps:
            raise KernelError(f"{user.title} added no step, so nothing would write the output")
    except MinirtError as error:
        raise with_context(error, str(node)) from error.__cause__
