"""How a user's function is called for a node: the inputs by position, and the attributes that it names by keyword.

A kernel can also ask for extras by keyword: those of `clamp(op(...) + residual)`, and the scales of quantized operands.
"""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from minirt.backends.quantized import split_clamp
from minirt.core.dtypes import FLOAT32, TensorType, is_float
from minirt.core.errors import KernelError
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import CustomOp, Op
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Add

CLAMP, RESIDUAL, QUANTIZATION = EXTRAS = ("clamp", "residual", "quantization")
BIAS = 2  # its position among a layer's inputs
# The attributes that have no default, and the number which changes nothing if every axis has it.
NEUTRAL = {"stride": 1, "dilation": 1, "padding": 0}
ANY_INPUTS = inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)

Arrays = Sequence[np.ndarray | None]


class Declined(KernelError):
    """A user's function raised NotImplementedError, which is how it refuses a node."""


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in, which takes no attribute by name
        return [ANY_INPUTS]


def has_variadic(parameters: Sequence[inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


class UserFunction:
    """`title` is what errors call it. Its first `leading` parameters are neither inputs nor attributes."""

    def __init__(self, function: Callable[..., object], op: type[Op], title: str, leading: int = 0) -> None:
        if not callable(function):
            raise KernelError(f"{title} must be a function, got {type(function).__name__}")
        self.function = function
        self.title = title
        parameters = parameters_of(function)
        attributes = {field.name for field in dataclasses.fields(op)}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.attributes = attributes if takes_all else attributes & {parameter.name for parameter in parameters}
        wanted = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
        self.fused = [name for name in wanted if name in EXTRAS and name not in attributes]
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in attributes][leading:]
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
            if field.name not in self.attributes and not is_neutral(node.op, field):
                return f"has no parameter for {field.name}={getattr(node.op, field.name)!r}"
        return fusion_refusal(node, self.fused)

    def __call__(self, op: Op, inputs: Sequence[object], *leading: object, **fused: object) -> object:
        """Of `fused`, the function gets what it asks for."""
        absent = [None] * (self.least_inputs - len(inputs))
        attributes = {name: getattr(op, name) for name in self.attributes}
        fused = {name: value for name, value in fused.items() if name in self.fused}
        with self.blamed():
            return self.function(*leading, *inputs, *absent, **attributes, **fused)

    def arrays(self, op: Op, inputs: Arrays, expected: list[TensorType], **fused: object) -> list[np.ndarray]:
        """Call a function of arrays, and check the types of its results."""
        returned = self(op, inputs, **fused)
        with self.blamed():
            results = [np.asarray(y) for y in (returned if isinstance(returned, tuple) else (returned,))]
        got = [TensorType(y.shape, y.dtype) for y in results]
        if got != expected:
            have = "None" if returned is None else ", ".join(map(str, got))
            raise KernelError(f"{self.title} returned {have} instead of {', '.join(map(str, expected))}")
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


def is_neutral(op: Op, field: dataclasses.Field[Any]) -> bool:
    value = getattr(op, field.name)
    if field.default is dataclasses.MISSING:
        return not isinstance(op, CustomOp) and field.name in NEUTRAL and set(np.ravel(value)) == {NEUTRAL[field.name]}
    return np.array_equal(value, field.default) if isinstance(op, CustomOp) else value == field.default


def residual_of(node: Node) -> Value | None:
    first = node.epilogue[0] if node.epilogue else None
    operand = first.operand if first and isinstance(first.op, Add) else None
    return operand if operand and (operand.shape, operand.dtype) == (node.y.shape, node.y.dtype) else None


def has_bias(node: Node) -> bool:
    return isinstance(node.op, Convolution | MatMul) and node.optional_input(BIAS) is not None


def fusion_refusal(node: Node, taken: Collection[str]) -> str | None:
    residual = residual_of(node) if RESIDUAL in taken else None
    stages = node.epilogue[bool(residual) :]
    if rest := split_clamp(stages)[2] if CLAMP in taken else stages:
        return f"has no parameter for a fused {rest[0].op.name}"
    if not (scales := node.scales):
        return None
    if scales.shifted or not scales.output or node.y.dtype != node.x.dtype:
        return "takes only quantized nodes whose result has the dtype of their input"
    for position, (x, scale) in enumerate(zip(node.inputs, scales.inputs, strict=False)):
        if position == BIAS and has_bias(node):
            if node.input(BIAS).constant is None:
                return "needs a constant bias"
        elif x and (is_float(x.dtype) or (scale and x.dtype.itemsize > 1)):
            return "takes only operands that are quantized to bytes"
        elif x and scale and scale.axis not in (None, x.ndim - 1 if position else None):
            return "takes one scale for the input, and for weights one or one for each output channel"
    return None


def unfused(node: Node) -> tuple[Node, dict[str, object]]:
    """The node as a user's kernel sees it, with the residual or None as a last input, and its other extras by name."""
    inputs = list(node.inputs)
    scales = node.scales
    if scales and has_bias(node):  # files quantize it in several ways, so the kernel gets the real numbers
        bias = np.asarray(node.input(BIAS).constant)
        scale = scales.inputs[BIAS]
        inputs[BIAS:] = [Value.of((scale.dequantize(bias) if scale else bias).astype(FLOAT32))]
        scales = replace(scales, inputs=(*scales.inputs[:BIAS], None))
    residual = residual_of(node)
    low, high, _ = split_clamp(node.epilogue[bool(residual) :])
    return replace(node, inputs=(*inputs, residual)), {CLAMP: (float(low), float(high)), QUANTIZATION: scales}
