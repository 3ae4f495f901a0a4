"""Declaring a kernel of your own: a function of NumPy arrays, or one that emits native steps."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from minirt.core.device import CPU, backend_of
from minirt.core.dtypes import TensorType
from minirt.core.errors import KernelError, MinirtError
from minirt.core.free_sizes import fixed
from minirt.core.immutable import Record, replace
from minirt.dispatch.backend import device_name, kinds
from minirt.dispatch.registry import Declaration, Function, Kernel, Prepare, add_kernel, any_strides, kernels_of
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS, Op
from minirt.plugins.bench import prepare_native, read_only
from minirt.plugins.fusion import CLAMP, QUANTIZATION, RESIDUAL, fused_arguments, residual_of, with_real_bias
from minirt.plugins.user_functions import Declined, UserFunction


class PythonKernel(Record):
    user: UserFunction

    def run(self, op: Op, types: Sequence[TensorType], fused: dict[str, Any], inputs: Sequence[Any]) -> Sequence[Any]:
        """A residual comes as the last input."""
        if fused.get(RESIDUAL):
            fused, inputs = fused | {RESIDUAL: inputs[-1]}, inputs[:-1]
        return self.user.arrays(op, inputs, types, **fused)

    def bound_to(self, node: Node) -> tuple[Callable[..., Sequence[Any]], Node]:
        """The function of a step, and the node whose inputs it takes."""
        node, types = with_real_bias(node), [TensorType(y.shape, y.dtype) for y in node.outputs]
        residual = residual_of(node)
        run = functools.partial(self.run, node.op, types, fused_arguments(node, self.user.fused, residual and True))
        return run, replace(node, inputs=(*node.inputs, residual)) if residual else node

    def prepare(self, node: Node, bench: Workbench) -> None:
        bench.add_python(*self.bound_to(node))

    def rehearse(self, node: Node) -> None:
        run, node = self.bound_to(node)
        arrays = [
            x and read_only(np.zeros(x.shape, x.dtype) if x.constant is None else x.constant) for x in node.inputs
        ]
        with np.errstate(all="ignore"):
            run(arrays)


def rehearse_native(prepare: Prepare, node: Node) -> None:
    bench = Workbench()
    bench.views = {value: bench.temporary(value.shape, value.dtype) for value in (*node.reads(), *node.outputs)}
    prepare(node, bench)


def declined(rehearse: Callable[[Node], None], node: Node) -> str | None:
    """A function refuses a node by raising, so it has to be called to find out. Its other errors come again later."""
    try:
        if any(y.size for y in node.outputs):
            rehearse(fixed(node))
    except MinirtError as error:
        return f"refuses it: {str(error.__cause__) or 'not implemented'}" if isinstance(error, Declined) else None
    return None


class KernelBuilder(Declaration):
    """Declares a kernel of your own. Start one with `minirt.kernel`."""

    def priority(self, priority: int) -> Self:
        """Orders your kernels in `minirt try`. It never makes one run unasked, and a warning says so."""
        order = f"kernels={{{self._kernel.op!r}: [{self._kernel.label or 'mine'!r}, 'auto']}}"
        warnings.warn(f"a priority does not make your kernel run; to prefer it, load with {order}", stacklevel=2)
        return super().priority(priority)

    def register(self, function: Function) -> Function:
        """Register `function(*inputs, **attributes)` and return it. The same op, device and label replace a kernel."""
        if self._backend() != CPU:
            raise KernelError("a function of NumPy arrays runs on the CPU; for CUDA source use register_native")
        user = self._wrap(function, extras=0)
        python = PythonKernel(user)
        self._add(user, python.rehearse, prepare=python.prepare, takes_strides=any_strides, in_python=True)
        return function

    def register_native(self, function: Function) -> Function:
        """Register `function(bench, *inputs, **attributes)` and return it. It runs once for each plan.

        It sees shapes and constants, and adds the steps that do the work, from a module made by `minirt.build`.
        """
        user, device = self._wrap(function, extras=1), self._backend()
        prepare = functools.partial(prepare_native, user, device=device)
        self._add(user, functools.partial(rehearse_native, prepare), prepare=prepare)
        return function

    def _backend(self) -> str:
        """Declaring needs no GPU, so that one plugin can serve machines with and without."""
        return self._kernel.device if self._kernel.device in kinds() else backend_of(device_name(self._kernel.device))

    def _wrap(self, function: Callable[..., Any], extras: int) -> UserFunction:
        op, label = self._kernel.op, self._kernel.label
        if not label or not isinstance(label, str):
            raise KernelError(f"a kernel for {op} needs a label to be asked for by: add .label('mine')")
        return UserFunction(function, OPS[op], f"kernel {label!r}", extras)

    def _add(self, user: UserFunction, rehearse: Callable[[Node], None], **fields: Any) -> None:
        declared, device = self._kernel, self._backend()
        taken = kernels_of(declared.op, device).get(declared.label)
        if taken and taken.built_in:
            raise KernelError(f"{declared.op} has a built-in kernel labelled {declared.label!r}; choose another label")
        fields |= {"fuses": bool({CLAMP, RESIDUAL} & {*user.fused}), "quantized": QUANTIZATION in user.fused}
        fields["late_refusal"] = functools.partial(declined, rehearse)
        add_kernel(replace(declared, device=device, refusals=(user.refusal,), **fields))


def kernel(op: str) -> KernelBuilder:
    """Start declaring a kernel of your own for an op. It runs only where its label is asked for.

    >>> @minirt.kernel("Relu").device("cpu").dtype("float32").label("mine").register
    ... def my_relu(x):
    ...     return np.maximum(x, 0)
    >>> model = minirt.load(path, kernels={"Relu": "mine"})
    """
    return KernelBuilder(Kernel(op, built_in=False))
