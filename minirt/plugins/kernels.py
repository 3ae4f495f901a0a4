"""Declaring a kernel of your own: a function of NumPy arrays, or one that emits native steps."""

from collections.abc import Callable
from functools import partial

from minirt.core.dtypes import CPU, backend_of
from minirt.core.errors import KernelError
from minirt.core.immutable import replace
from minirt.dispatch.backend import device_name, kinds
from minirt.dispatch.registry import Declaration, Function, Kernel, Prepare, add_kernel, any_strides, kernels_of
from minirt.opdefs.base import OPS
from minirt.plugins.bench import late_refusal, prepare_native, prepare_python
from minirt.plugins.user_functions import CLAMP, QUANTIZATION, RESIDUAL, UserFunction


class KernelBuilder(Declaration):
    """Declares a kernel of your own. Start one with `minirt.kernel`."""

    def register(self, function: Function) -> Function:
        """Register `function(*inputs, **attributes)` and return it. The same op, device and label replace a kernel."""
        if self._backend() != CPU:
            raise KernelError("a function of NumPy arrays runs on the CPU; for CUDA source use register_native")
        user = self._wrap(function, leading=0)
        self._with(in_python=True, takes_strides=any_strides)._add(user, partial(prepare_python, user))
        return function

    def register_native(self, function: Function) -> Function:
        """Register `function(bench, *inputs, **attributes)` and return it. It runs once for each plan.

        It sees shapes and constants, and adds the steps that do the work, from a module made by `minirt.build`.
        """
        user = self._wrap(function, leading=1)
        self._add(user, partial(prepare_native, user, self._backend()))
        return function

    def _backend(self) -> str:
        """Declaring needs no GPU, so that one plugin can serve machines with and without."""
        return self._kernel.device if self._kernel.device in kinds() else backend_of(device_name(self._kernel.device))

    def _wrap(self, function: Callable[..., object], leading: int) -> UserFunction:
        declared = self._kernel
        if not declared.label or not isinstance(declared.label, str):
            raise KernelError(f"a kernel for {declared.op} needs a label to be asked for by: add .label('mine')")
        return UserFunction(function, OPS[declared.op], f"kernel {declared.label!r}", leading)

    def _add(self, user: UserFunction, prepare: Prepare) -> None:
        declared = replace(self._kernel, device=self._backend(), prepare=prepare)
        taken = kernels_of(declared.op, declared.device).get(declared.label)
        if taken and taken.built_in:
            raise KernelError(f"{declared.op} has a built-in kernel labelled {declared.label!r}; choose another label")
        declared = replace(declared, refusals=(user.refusal,), late_refusal=partial(late_refusal, prepare))
        fuses = CLAMP in user.fused or RESIDUAL in user.fused
        add_kernel(replace(declared, fuses=fuses, quantized=QUANTIZATION in user.fused))


def kernel(op: str) -> KernelBuilder:
    """Start declaring a kernel of your own for an op. It runs only where its label is asked for.

    >>> @minirt.kernel("Relu").device("cpu").dtype("float32").label("mine").register
    ... def my_relu(x):
    ...     return np.maximum(x, 0)
    >>> model = minirt.load(path, kernels={"Relu": "mine"})
    """
    return KernelBuilder(Kernel(op, built_in=False))
