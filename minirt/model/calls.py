"""The instructions of a traced model, which make the function's calls again for the shapes at hand.

A number that the function worked out from free sizes is stored as an *expression*: {"shape": (tensor's name, axis)}, or
{operator: operands}. What the function did may hold only for some sizes, so its *guards* are stored too:
{"fits": (tensor's name, shape)}, or {"is": (expression, truth)}.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from minirt.core.dtypes import Shape
from minirt.core.errors import InputError
from minirt.functions import Arguments, function_named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, fits

Expression = Mapping[str, tuple[Any, ...]]
Shapes = Mapping[str, Shape]

OPERATORS: dict[str, Callable[..., object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "neg": operator.neg,
    "abs": abs,
    "bool": bool,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
}


def tensors_in(setting: object) -> Iterator[str]:
    """The names of those whose shapes it needs."""
    if isinstance(setting, dict):
        ((kind, operands),) = setting.items()
        yield from operands[:1] if kind in ("shape", "fits") else tensors_in(operands)
    elif isinstance(setting, tuple | slice):
        for part in setting if isinstance(setting, tuple) else (setting.start, setting.stop, setting.step):
            yield from tensors_in(part)


def evaluated(setting: Any, shapes: Shapes) -> Any:
    if isinstance(setting, tuple):
        return tuple(evaluated(part, shapes) for part in setting)
    if isinstance(setting, slice):
        return slice(*evaluated((setting.start, setting.stop, setting.step), shapes))
    if not isinstance(setting, dict):
        return setting
    ((kind, operands),) = setting.items()
    try:
        return shapes[operands[0]][operands[1]] if kind == "shape" else OPERATORS[kind](*evaluated(operands, shapes))
    except (ArithmeticError, IndexError) as error:
        raise InputError(f"the traced function's {spelt(setting)} fails for these sizes: {error}") from None


def spelt(expression: object) -> str:
    if not isinstance(expression, dict):
        return str(expression)
    ((kind, operands),) = expression.items()
    if kind == "shape":
        return "{}.shape[{}]".format(*operands)
    separator = ", " if kind.isalpha() else f" {kind} "
    return f"{kind if kind.isalpha() else ''}({separator.join(map(spelt, operands))})"


def call_instruction(
    name: str, function: str, settings: Arguments, operands: Mapping[str, str], outputs: tuple[str, ...], device: str
) -> Instruction:
    """`operands` has the name of a tensor for each role."""
    measured = tuple(dict.fromkeys(tensors_in(tuple(settings.values()))))

    def expand(builder: Builder, inputs: Sequence[Any]) -> Sequence[Value]:
        shapes = {tensor: x.shape for tensor, x in zip(measured, inputs[len(operands) :], strict=True)}
        given = {key: evaluated(setting, shapes) for key, setting in settings.items()}
        return function_named(function).expand(builder, dict(zip(operands, inputs, strict=False)), given, device)

    return Instruction(name, function, (*operands.values(), *measured), outputs, expand)


def result_instruction(output: str, tensor: str, guards: tuple[Expression, ...]) -> Instruction:
    """Gives a tensor the name of an output, once it is sure that the function would have returned it."""
    measured = tuple(dict.fromkeys(tensors_in(guards)))
    return Instruction("", "Identity", (*measured, tensor), (output,), functools.partial(guarded, guards, measured))


def guarded(
    guards: Sequence[Expression], measured: Sequence[str], builder: Builder, inputs: Sequence[Any]
) -> Sequence[Value]:
    shapes = {tensor: x.shape for tensor, x in zip(measured, inputs, strict=False)}
    for ((kind, (subject, expected)),) in (guard.items() for guard in guards):
        if kind == "fits" and not fits(expected, shapes[subject]):
            raise InputError(f"the traced function needs {subject} to have the shape {expected}, got {shapes[subject]}")
        if kind == "is" and bool(evaluated(subject, shapes)) != expected:
            found = " and ".join(f"{name} has shape {shapes[name]}" for name in dict.fromkeys(tensors_in(subject)))
            raise InputError(
                f"the function was traced where {spelt(subject)} is {expected}, but here {found}; "
                "trace it again with an example of that size"
            )
    return inputs[len(measured) :]
