"""Declaring a kernel of your own: a function of NumPy arrays, or one that emits native steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minirt.core.device import CPU, backend_of
from minirt.core.dtypes import TensorType
from minirt.core.errors import KernelError
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import KINDS, device_name
from minirt.dispatch.registry import Declaration, Function, Kernel, add_kernel, any_strides, kernels_of
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS, Op
from minirt.plugins.bench import prepare_native
from minirt.plugins.user_functions import UserFunction


class PythonKernel(Record):
    user: UserFunction

    def run(self, op: Op, types: Sequence[TensorType], inputs: Sequence[Any]) -> Sequence[Any]:
        return self.user.arrays(op, inputs, types)

    def prepare(self, node: Node, bench: Workbench) -> None:
        types = [TensorType(y.shape, y.dtype) for y in node.outputs]
        bench.add_python(functools.partial(self.run, node.op, types), node)


class KernelBuilder(Declaration):
    """Declares a kernel of your own. Start one with `minirt.kernel`."""

    def register(self, function: Function) -> Function:
        """Register `function(*inputs, **attributes)` and return it. The same op, device and label replace a kernel."""
        if self._backend() != CPU:
            raise KernelError("a function of NumPy arrays runs on the CPU; for CUDA source use register_native")
        user = self._wrap(function, extras=0)
        self._add(user, prepare=PythonKernel(user).prepare, takes_strides=any_strides, in_python=True)
        return function

    def register_native(self, function: Function) -> Function:
        """Register `function(bench, *inputs, **attributes)` and return it. It runs once for each plan.

        It sees shapes and constants, and adds the steps that do the work, from a module made by `minirt.build`.
        """
        user, device = self._wrap(function, extras=1), self._backend()
        self._add(user, prepare=lambda node, bench: prepare_native(user, node, bench, device))
        return function

    def _backend(self) -> str:
        """Declaring needs no GPU, so that one plugin can serve machines with and without."""
        return self._kernel.device if self._kernel.device in KINDS else backend_of(device_name(self._kernel.device))

    def _wrap(self, function: Callable[..., Any], extras: int) -> UserFunction:
        op, label = self._kernel.op, self._kernel.label
        if not label or not isinstance(label, str):
            raise KernelError(f"a kernel for {op} needs a label to be asked for by: add .label('mine')")
        return UserFunction(function, OPS[op], f"kernel {label!r}", extras)

    def _add(self, user: UserFunction, **fields: Any) -> None:
        declared, device = self._kernel, self._backend()
        taken = kernels_of(declared.op, device).get(declared.label)
        if taken and taken.built_in:
            raise KernelError(f"{declared.op} has a built-in kernel labelled {declared.label!r}; choose another label")
        add_kernel(replace(declared, device=device, refusals=(user.refusal,), **fields))


def kernel(op: str) -> KernelBuilder:
    """Start declaring a kernel of your own for an op. It runs only where its label is asked for.

    >>> @minirt.kernel("Relu").device("cpu").dtype("float32").label("mine").register
    ... def my_relu(x):
    ...     return np.maximum(x, 0)
    >>> model = minirt.load(path, kernels={"Relu": "mine"})
    """
    return KernelBuilder(Kernel(op, built_in=False))
