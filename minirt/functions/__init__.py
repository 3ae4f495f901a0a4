"""What each function of `minirt.ops` means: it checks its arguments, and spells itself in the nodes of a graph.

A traced model stores its calls by these names and parameters, so they stay as they are.
"""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from minirt.core.errors import DTypeError, KernelError
from minirt.core.immutable import replace
from minirt.dispatch.registry import describe_kernels, kernels_of
from minirt.graph.builder import Builder
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Reshape, Transpose
from minirt.operands import as_array

FAMILIES = ("arithmetic", "movement", "conv", "pool", "linear", "reduce", "image")
MANY = "tensors"  # the parameter that holds any number of operands
REQUIRED = inspect.Parameter.empty

Arguments = dict[str, Any]
Build = Callable[..., Value | tuple[Value, ...]]
Parameters = ParamSpec("Parameters")
First = TypeVar("First")


def variant(
    name: str, build: Callable[Concatenate[First, Parameters], Value], first: First, doc: str = "", **defaults: Any
) -> Callable[Parameters, Value]:
    """One of several functions that differ only in the first argument of `build`. An op lends its docstring."""
    function = functools.partial(build, first, **defaults)
    vars(function).update(__name__=name, __qualname__=name, __doc__=doc or first.__doc__)
    return function


class EagerFunction:
    """Its *operands* are the arguments that are tensors, each known by its *role*. The others are its *settings*."""

    def __init__(self, build: Build) -> None:
        signature = inspect.signature(build)
        _, *parameters = signature.parameters.values()  # the first is the builder
        returned = signature.return_annotation.replace("Value", "Tensor")
        self.build = build
        self.name = build.__name__
        self.signature = inspect.Signature(parameters, return_annotation=returned)
        self.gives_tuple = returned != "Tensor"
        self.is_variadic = parameters[0].kind == inspect.Parameter.VAR_POSITIONAL
        self.positional = tuple(each.name for each in parameters if each.kind != each.KEYWORD_ONLY)
        self.roles = tuple(each.name for each in parameters if "Operand" in each.annotation)
        self.shapes = tuple(each.name for each in parameters if each.annotation == "Shaped")  # only their shapes count
        takes_one_operand = [name in self.roles and name != MANY for name in self.positional]
        self.leading_operands = [*takes_one_operand, False].index(False)

    def split(self, by_position: Sequence[object], by_name: Arguments) -> tuple[Arguments, Arguments]:
        """A call's operands by their roles, and its settings."""
        given = (by_position,) if self.is_variadic else by_position
        arguments = dict(zip(self.positional, given))  # noqa: B905 (a keyword would double its time)
        if not by_name and len(given) <= self.leading_operands:
            return arguments, {}
        settings = arguments | by_name
        if len(settings) != len(given) + len(by_name):
            self.signature.bind(*by_position, **by_name)  # raises Python's own error
        operands = {role: settings.pop(role) for role in self.roles if role in settings}
        for name in self.shapes:
            settings[name] = shape_of(settings.get(name))
        if MANY not in operands:
            return operands, settings
        if not isinstance(tensors := operands[MANY], list | tuple):
            raise DTypeError(f"{MANY} must be a list or a tuple, got {type(tensors).__name__}")
        return numbered(tensors), settings

    def expand(
        self, builder: Builder, operands: Mapping[str, Value | None], settings: Arguments, device: str
    ) -> tuple[Value, ...]:
        """Add a call's nodes to the builder's."""
        takes_many = MANY in self.roles
        for role in operands if takes_many else self.roles:
            if operands.get(role) is None and (takes_many or self.signature.parameters[role].default is REQUIRED):
                raise DTypeError(f"{role} must be a tensor, an array or a number, got None")
        for name in settings.keys() - self.signature.parameters:
            raise DTypeError(f"got an unexpected keyword argument {name!r}")
        first = len(builder.nodes)
        if takes_many:
            tensors = operands.values() if self.is_variadic else [list(operands.values())]
            built = self.build(builder, *tensors, **settings)
        else:
            built = self.build(builder, **operands, **settings)
        results = built if isinstance(built, tuple) else (built,)
        if len(builder.nodes) == first:  # nothing to do but copy, and that too has a kernel
            results = tuple(builder.emit(Reshape(y.shape), y) for y in results)
        if settings.get("kernel") is not None and builder.nodes[first:]:
            builder.nodes[first:] = pinned(builder.nodes[first:], settings["kernel"], device)
        return results


@functools.cache
def function_named(name: str) -> EagerFunction:
    modules = (importlib.import_module(f"{__name__}.{family}") for family in FAMILIES)
    return EagerFunction(next(vars(module)[name] for module in modules if name in vars(module)))


def numbered(operands: Sequence[object]) -> Arguments:
    """Roles for the operands of a function that takes any number."""
    return {f"tensor {index}": operand for index, operand in enumerate(operands)}


def shape_of(x: object) -> object:
    """Of a tensor, an array or nested lists. A flat sequence is a shape already."""
    if isinstance(x, list | tuple):
        return as_array(x, "x").shape if x and isinstance(x[0], list | tuple | np.ndarray) else x
    return x if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iu" else getattr(x, "shape", x)


def pinned(nodes: Sequence[Node], label: object, device: str) -> list[Node]:
    """The label is for the nodes that do the work, not for those that only change the layout around them."""
    if not isinstance(label, str):
        raise DTypeError(f"kernel must be a label or None, got {label!r}")
    working = [node for node in nodes if not isinstance(node.op, Reshape | Transpose)] or nodes
    chosen = {node for node in working if label in kernels_of(node.op.name, device)}
    if not chosen:
        listing = "\n".join(describe_kernels(node, device) for node in {n.op.name: n for n in working}.values())
        raise KernelError(f"there is no kernel labelled {label!r}.\n{listing}")
    return [replace(node, pin=label) if node in chosen else node for node in nodes]
