"""Defining an op that minirt lacks, by a shape rule and a NumPy function."""

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import TensorType, as_dtype
from minirt.core.errors import KernelError, MinirtError, ModelError
from minirt.core.free_sizes import fixed
from minirt.core.immutable import REQUIRED
from minirt.dispatch.backend import KINDS
from minirt.dispatch.registry import REFERENCE, Function, any_strides, built_in, kernels_of
from minirt.opdefs.base import OPS, CustomOp, find_custom_op
from minirt.plugins.bench import read_only
from minirt.plugins.user_functions import UserFunction, has_variadic, parameters_of


def define_op(name: str, *, shape: Callable[..., Any]) -> Callable[[Function], Function]:
    """A decorator that defines an op, so that an ONNX or TFLite file with a custom op of this name loads.

    The function's positional parameters are the op's inputs, and its keyword-only ones are the attributes. It becomes
    the op's `reference` kernel. `shape` is called in the same way, with each input's `.shape` and `.dtype`. It returns
    the output's shape, or `(shape, dtype)` unless the dtype is the first input's, or a list with one for each output.

    >>> @minirt.define_op("Shift", shape=lambda x: x.shape)
    ... def shift(x, *, amount=1.0):
    ...     return x + amount
    """
    if not isinstance(name, str) or not re.fullmatch(r"[^\s=*?\[\]]+", name):
        raise KernelError(f"an op's name must be a string without spaces or any of = * ? [ ], got {name!r}")
    if name in OPS and not find_custom_op(name):
        raise KernelError(f"{name} is one of minirt's own ops; for a file's op of that name, put its domain in front")

    def define(function: Function) -> Function:
        before = dict(OPS)
        try:
            Definition(name, shape, function)
        except MinirtError:  # making the class has entered it
            OPS.pop(name, None)
            OPS.update(before)
            raise
        return function

    return define


class Definition:
    """Makes the op's class, whose methods lead back here."""

    def __init__(self, name: str, shape: Callable[..., Any], function: Callable[..., Any]) -> None:
        parameters = parameters_of(function) if callable(function) else []
        self.name = name
        self.inputs = [parameter for parameter in parameters if parameter.kind <= parameter.VAR_POSITIONAL]
        if not self.inputs:
            raise KernelError(f"{name} must be defined by a function with at least one input")
        if parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
            raise KernelError(f"the function of {name} must name each attribute, as in `def f(x, *, alpha=1.0)`")

        def infer(op: CustomOp, *inputs: TensorType | None) -> tuple[TensorType, ...]:
            return self.infer(op, inputs)

        def reference(op: CustomOp, *inputs: np.ndarray | None) -> tuple[np.ndarray, ...]:
            types = self.infer(op, [None if x is None else TensorType(x.shape, x.dtype) for x in inputs])
            return tuple(self.function.arrays(op, [None if x is None else read_only(x) for x in inputs], types))

        # Ops tell the names of their inputs by this signature.
        first = inspect.Parameter("_op", inspect.Parameter.POSITIONAL_ONLY)
        reference.__signature__ = inspect.Signature([first, *self.inputs])  # type: ignore[attr-defined]
        members: dict[str, Any] = {"infer": infer, "reference": reference, "__doc__": inspect.getdoc(function) or name}
        defaults = {p.name: attribute_default(name, p) for p in parameters if p.kind is p.KEYWORD_ONLY}
        members |= defaults | {"__annotations__": dict.fromkeys(defaults, Any)}
        # An attribute can be an array, which neither compares nor hashes.
        kind = type(name, (CustomOp,), members, eq=False)
        self.function = UserFunction(function, kind, f"the function of {name}")
        self.rule = UserFunction(shape, kind, f"the shape rule of {name}")

    def infer(self, op: CustomOp, inputs: Sequence[TensorType | None]) -> tuple[TensorType, ...]:
        if len(inputs) > len(self.inputs) and not has_variadic(self.inputs):
            raise ModelError(f"{self.name} takes at most {len(self.inputs)} input(s), got {len(inputs)}")
        for position, parameter in enumerate(self.inputs):
            required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
            if (required or position == 0) and (position >= len(inputs) or inputs[position] is None):
                raise ModelError(f"input {position} ({parameter.name}) of {self.name} is missing")
        # Bare types, so that no shape can come to depend on a constant's contents.
        types = [x and TensorType(fixed(x.shape), x.dtype) for x in inputs[: self.rule.most_inputs]]
        returned = self.rule(op, types)
        several = isinstance(returned, list) and returned and isinstance(returned[0], tuple | list)
        assert inputs[0] is not None
        try:
            return tuple(as_type(entry, inputs[0].dtype) for entry in (returned if several else [returned]))
        except (TypeError, ValueError):
            wanted = "a shape of integers from 0 up, a (shape, dtype) pair or a list of those"
            raise KernelError(f"{self.rule.title} must return {wanted}, got {returned!r}") from None


def attribute_default(op: str, parameter: inspect.Parameter) -> Any:
    if hasattr(CustomOp, parameter.name):
        raise KernelError(f"{op} cannot have an attribute called {parameter.name!r}, which every op uses for itself")
    default = REQUIRED if parameter.default is parameter.empty else parameter.default
    if type(default).__hash__ is None:
        raise KernelError(f"the default of {op}'s attribute {parameter.name!r} must be immutable, such as a tuple")
    return default


def as_type(entry: Any, usual_dtype: np.dtype) -> TensorType:
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], tuple | list)
    sizes, dtype = entry if is_pair else (entry, usual_dtype)
    shape = tuple(map(operator.index, sizes))
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    return TensorType(shape, as_dtype(dtype))
