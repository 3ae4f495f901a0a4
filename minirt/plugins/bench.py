"""How a user's kernel prepares a node. The function of a native one gets a bench, and an operand for each input.

A user's code gets plain numbers, so this is also where free sizes are fixed for it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from minirt import core
from minirt.backends.cpu import native
from minirt.core.disk_cache import fingerprint
from minirt.core.dtypes import CPU, TensorType, as_dtype, read_only
from minirt.core.errors import InputError, KernelError, MinirtError, with_context
from minirt.core.free_sizes import fixed
from minirt.dispatch.registry import Prepare
from minirt.dispatch.workbench import NativeStep, PythonStep, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import Op
from minirt.plugins.user_functions import Arrays, Declined, UserFunction, unfused

# A guess, which only decides whether a step is worth waking more threads for.
FLOPS_PER_CYCLE = 4
PACKAGE = Path(__file__).parent.parent
PUBLIC_HEADERS = ("native/step.pxd", "native/simd.pxd", "native/minirt.h")
HEADERS = (*PUBLIC_HEADERS, "_kernels/executor/step.pxd", "_kernels/simd/__init__.pxd", "_kernels/simd/simd.h")


@functools.cache
def headers_digest() -> str:
    """Tells apart two checkouts that have the same version number."""
    return fingerprint(*((PACKAGE / header).read_bytes() for header in HEADERS))


def current_stamp() -> str:
    """What a native module is built for. One that was built for anything else may misread the executor's structs."""
    return f"minirt {core.VERSION} (headers {headers_digest()}) on {native.instruction_set}"


def plain_type(kind: TensorType) -> TensorType:
    return TensorType(fixed(kind.shape), kind.dtype)


class Operand:
    """A dense tensor that has no address yet. `constant` is its contents if they are known already, else None."""

    def __init__(self, kind: TensorType, constant: np.ndarray | None, find_view: Callable[[], View]) -> None:
        self.shape = fixed(kind.shape)
        self.dtype = kind.dtype
        self.ndim = kind.ndim
        self.size = math.prod(self.shape)
        self.constant = None if constant is None else read_only(fixed(constant))
        self._view = functools.cache(find_view)  # on demand, so that a plan does not keep weights that were repacked

    def __repr__(self) -> str:
        return f"<{'operand' if self.constant is None else 'constant'} {TensorType(self.shape, self.dtype)}>"


class Bench:
    """Has the node's `outputs`, lends memory, and takes the steps."""

    def __init__(self, node: Node, workbench: Workbench, device: str, title: str) -> None:
        self._node = node
        self._workbench = workbench
        self._device = device
        self._title = title
        self.outputs = tuple(map(self._operand, node.outputs))

    def constant(self, array: npt.ArrayLike) -> Operand:
        """A copy of an array that lasts as long as the plan, such as packed weights."""
        given = np.asarray(array)
        return self._operand(Value.of(given.astype(as_dtype(given.dtype))))

    def temporary(self, shape: Sequence[int], dtype: npt.DTypeLike) -> Operand:
        """Memory in which the node's steps can pass on results. It is not cleared."""
        sizes = tuple(map(int, shape))
        if min(sizes, default=0) < 0:
            raise InputError(f"a temporary's shape must not be negative, got {sizes}")
        view = self._workbench.temporary(sizes, as_dtype(dtype))
        return Operand(TensorType(sizes, view.dtype), None, lambda: view)

    def _operand(self, value: Value) -> Operand:
        return Operand(value, value.constant, lambda: fixed(self._workbench.view(value)))

    def _add_step(self, stamp: str, function: int, params: bytes, items: int, scratch: int) -> None:
        """Modules that were built for other versions call this too, so `stamp` stays first."""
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


def prepare_native(user: UserFunction, device: str, node: Node, workbench: Workbench) -> None:
    seen, fused = unfused(node)
    bench = Bench(node, workbench, device, user.title)
    known_steps = len(workbench.steps)
    try:
        *inputs, residual = (value and bench._operand(value) for value in seen.inputs)
        user(fixed(node.op), inputs, bench, residual=residual, **fused)
        if len(workbench.steps) == known_steps:
            raise KernelError(f"{user.title} added no step, so nothing would write the output")
    except MinirtError as error:
        raise with_context(error, str(node)) from error.__cause__


def run_python(
    user: UserFunction, op: Op, types: list[TensorType], fused: dict[str, object], inputs: Arrays
) -> list[np.ndarray]:
    *operands, residual = inputs
    return user.arrays(op, operands, types, residual=residual, **fused)


def prepare_python(user: UserFunction, node: Node, workbench: Workbench) -> None:
    """Sizes can stay free, since the function runs after planning."""
    seen, fused = unfused(node)
    types = [TensorType(y.shape, y.dtype) for y in node.outputs]
    workbench.add_python(functools.partial(run_python, user, node.op, types, fused), seen)


def late_refusal(prepare: Prepare, node: Node) -> str | None:
    """A function refuses a node by raising, so it is tried, on zeros. Its other errors come again later."""
    if not any(y.size for y in node.outputs):
        return None
    node = fixed(node)
    bench = Workbench()
    bench.views = {value: bench.temporary(value.shape, value.dtype) for value in (*node.reads(), *node.outputs)}
    try:
        prepare(node, bench)
        if isinstance(step := bench.steps[0], PythonStep):
            memory = {slot: np.zeros(nbytes, np.uint8) for slot, nbytes in bench.buffers.items()} | bench.constants
            with np.errstate(all="ignore"):
                step.run(x.array(memory[x.slot]) if x else None for x in step.inputs)
    except MinirtError as error:
        return f"refuses it: {str(error.__cause__) or 'not implemented'}" if isinstance(error, Declined) else None
    return None
