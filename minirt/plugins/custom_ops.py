"""Defining an op that minirt lacks, by a shape rule and a NumPy function."""

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import CPU, TensorType, as_dtype, read_only
from minirt.core.errors import KernelError, ModelError
from minirt.core.immutable import REQUIRED
from minirt.dispatch.registry import Function, kernels_of
from minirt.opdefs.base import OPS, CustomOp, Op, find_custom_op
from minirt.plugins.bench import plain_type
from minirt.plugins.user_functions import UserFunction, has_variadic, parameters_of


def define_op(name: str, *, shape: Callable[..., object]) -> Callable[[Function], Function]:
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
        kernels_of(name, CPU)  # loads the back end, which must not take this op for one of its own
        OPS[name] = op_class(name, shape, function)
        return function

    return define


def op_class(name: str, shape: Callable[..., object], function: Callable[..., object]) -> type[Op]:
    parameters = parameters_of(function) if callable(function) else []
    declared = [parameter for parameter in parameters if parameter.kind <= parameter.VAR_POSITIONAL]
    if not declared:
        raise KernelError(f"{name} must be defined by a function with at least one input")
    if parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        raise KernelError(f"the function of {name} must name each attribute, as in `def f(x, *, alpha=1.0)`")

    def infer(op: Op, *inputs: TensorType | None) -> tuple[TensorType, ...]:
        require_inputs(name, declared, inputs)
        assert inputs[0]
        # Bare types, so that no shape can come to depend on a constant's contents.
        returned = rule(op, [x and plain_type(x) for x in inputs[: rule.most_inputs]])
        try:
            return as_types(returned, inputs[0].dtype)
        except (TypeError, ValueError):
            wanted = "a shape of integers from 0 up, a (shape, dtype) pair or a list of those"
            raise KernelError(f"{rule.title} must return {wanted}, got {returned!r}") from None

    def reference(op: Op, *inputs: np.ndarray | None) -> tuple[np.ndarray, ...]:
        types = infer(op, *(None if x is None else TensorType(x.shape, x.dtype) for x in inputs))
        return tuple(meaning.arrays(op, [None if x is None else read_only(x) for x in inputs], list(types)))

    # Ops tell the names of their inputs by this signature.
    first = inspect.Parameter("_op", inspect.Parameter.POSITIONAL_ONLY)
    reference.__signature__ = inspect.Signature([first, *declared])  # type: ignore[attr-defined]
    defaults = {p.name: attribute_default(name, p) for p in parameters if p.kind is p.KEYWORD_ONLY}
    members = defaults | {"infer": infer, "reference": reference, "__doc__": inspect.getdoc(function) or name}
    members["__annotations__"] = dict.fromkeys(defaults, object)
    # `abstract` keeps it out of OPS until all is checked. An attribute can be an array, which does not compare or hash.
    kind = type(name, (CustomOp,), members, abstract=True, eq=False)
    meaning = UserFunction(function, kind, f"the function of {name}")
    rule = UserFunction(shape, kind, f"the shape rule of {name}")
    return kind


def require_inputs(op: str, declared: Sequence[inspect.Parameter], inputs: Sequence[TensorType | None]) -> None:
    if len(inputs) > len(declared) and not has_variadic(declared):
        raise ModelError(f"{op} takes at most {len(declared)} input(s), got {len(inputs)}")
    for position, parameter in enumerate(declared):
        required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        if (required or position == 0) and (position >= len(inputs) or inputs[position] is None):
            raise ModelError(f"input {position} ({parameter.name}) of {op} is missing")


def attribute_default(op: str, parameter: inspect.Parameter) -> object:
    if hasattr(CustomOp, parameter.name):
        raise KernelError(f"{op} cannot have an attribute called {parameter.name!r}, which every op uses for itself")
    default = REQUIRED if parameter.default is parameter.empty else parameter.default
    if type(default).__hash__ is None:
        raise KernelError(f"the default of {op}'s attribute {parameter.name!r} must be immutable, such as a tuple")
    return default


def as_types(returned: Any, usual_dtype: np.dtype) -> tuple[TensorType, ...]:
    """From whatever a shape rule returned. Raises TypeError or ValueError if that makes no sense."""
    several = isinstance(returned, list) and returned and isinstance(returned[0], tuple | list)
    types = []
    for entry in returned if several else [returned]:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[0], tuple | list)
        sizes, dtype = entry if is_pair else (entry, usual_dtype)
        shape = tuple(map(operator.index, sizes))
        if min(shape, default=0) < 0:
            raise ValueError(shape)
        types.append(TensorType(shape, as_dtype(dtype)))
    return tuple(types)
