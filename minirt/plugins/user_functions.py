"""How a user's function is called for a node: the inputs by position, and the attributes that it names by keyword."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import TensorType
from minirt.core.errors import KernelError
from minirt.graph.ir import Node
from minirt.opdefs.base import CustomOp, Op
from minirt.plugins.fusion import EXTRAS, fusion_refusal

# Attributes that have no default, with the test for the value that changes nothing.
NEUTRAL: dict[str, Callable[[Any], bool]] = {
    "stride": lambda stride: set(stride) == {1},
    "dilation": lambda dilation: set(dilation) == {1},
    "padding": lambda padding: not any(map(any, padding)),
}
ANY_INPUTS = inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)


class Declined(KernelError):
    """A user's function raised NotImplementedError, which is how it refuses a node."""


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in, which takes no attribute by name
        return [ANY_INPUTS]


def has_variadic(parameters: Sequence[inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


class UserFunction:
    """`title` is what errors call it. Its first `extras` parameters are neither inputs nor attributes."""

    def __init__(self, function: Callable[..., Any], op: type[Op], title: str, extras: int = 0) -> None:
        if not callable(function):
            raise KernelError(f"{title} must be a function, got {type(function).__name__}")
        self.function, self.title = function, title
        parameters = parameters_of(function)
        attributes = {field.name for field in dataclasses.fields(op)}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.attributes = attributes if takes_all else attributes & {parameter.name for parameter in parameters}
        wanted = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
        self.fused = [name for name in wanted if name in EXTRAS and name not in attributes]
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in attributes][extras:]
        self.most_inputs = None if has_variadic(parameters) else len(positional)
        self.least_inputs = min(len(positional), len(op.input_names()))

        spare = [] if has_variadic(parameters_of(op.reference)) else positional[self.least_inputs :]
        spare += [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in (*attributes, *self.fused)]
        if unknown := [parameter.name for parameter in spare if parameter.default is parameter.empty]:
            raise KernelError(
                f"{title} has a parameter {unknown[0]!r} that {op.name} has nothing for: its inputs are "
                f"{', '.join(op.input_names())}, and its attributes {', '.join(sorted(attributes)) or 'none'}"
            )

    def refusal(self, node: Node) -> str | None:
        """What the function does not take it would ignore, and so give a wrong answer."""
        if self.most_inputs is not None and len(node.inputs) > self.most_inputs:
            names = node.op.input_names()
            return f"has no parameter for the input {names[min(len(node.inputs), len(names)) - 1]}"
        for field in dataclasses.fields(node.op):
            if field.name not in self.attributes:
                value = getattr(node.op, field.name)
                if not is_neutral(node.op, field, value):
                    return f"has no parameter for {field.name}={value!r}"
        return fusion_refusal(node, self.fused)

    def __call__(self, op: Op, inputs: Sequence[Any], *extras: Any, **fused: Any) -> Any:
        absent = [None] * (self.least_inputs - len(inputs))
        attributes = {name: getattr(op, name) for name in self.attributes}
        with self.blamed():
            return self.function(*extras, *inputs, *absent, **attributes, **fused)

    def arrays(
        self, op: Op, inputs: Sequence[np.ndarray | None], expected: Sequence[TensorType], **fused: Any
    ) -> list[np.ndarray]:
        """Call a function of arrays, and check the types of its results."""
        returned = self(op, inputs, **fused)
        with self.blamed():
            results = [np.asarray(y) for y in (returned if isinstance(returned, tuple) else (returned,))]
        got, wanted = ([TensorType(y.shape, y.dtype) for y in group] for group in (results, expected))
        if got != wanted:
            have = "None" if returned is None else ", ".join(map(str, got))
            raise KernelError(f"{self.title} returned {have} instead of {', '.join(map(str, wanted))}")
        return results

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise Declined(f"{self.title} refuses it: {str(error) or 'not implemented'}") from error
        except TimeoutError:  # from the program's signal handler
            raise
        except Exception as error:
            raise KernelError(f"{self.title} raised {type(error).__name__}: {error}") from error


def is_neutral(op: Op, field: dataclasses.Field[Any], value: Any) -> bool:
    if field.default is dataclasses.MISSING:
        return not isinstance(op, CustomOp) and field.name in NEUTRAL and NEUTRAL[field.name](value)
    return np.array_equal(value, field.default) if isinstance(op, CustomOp) else value == field.default
