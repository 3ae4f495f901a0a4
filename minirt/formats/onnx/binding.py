"""Matches a node with its converter, whose signature says what the op takes.

    def top_k(builder: Builder, x: Value, k: int, *, axis: int = -1, largest: bool = True) -> Sequence[Value]: ...

After the builder come the node's inputs, in order. `| None` or a default makes one optional.

- A `Value` is a tensor that may only be computed at run time.
- Any other type (np.ndarray, Ints, Floats, int, float) asks for the input's contents, on which the plan then depends.
  Old opsets give many of these as an attribute of the same name, which is accepted too.

The keyword-only parameters are the attributes, with the types that `read_attribute` knows. An attribute that the
signature does not name is refused. The parameter `outputs`, if there is one, gets the names of the node's outputs.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, get_args

import numpy as np

from minirt.core.dtypes import is_float
from minirt.core.errors import MinirtError, ModelError, OutOfMemoryError, UnsupportedError
from minirt.core.immutable import Record, replace
from minirt.core.limits import require_short_list
from minirt.formats.onnx.attributes import TYPE_NAMES, Floats, Ints, read_attribute
from minirt.formats.onnx.origin import Origin
from minirt.formats.onnx.schema import Message
from minirt.graph.builder import Builder
from minirt.graph.control import Evaluation, controlled
from minirt.graph.ir import Value
from minirt.graph.program import Instruction

# A hint of the first opsets about reusing memory, which never changes a result.
MEMORY_HINT = "consumed_inputs"


class Converter(Record):
    """A row of an op table. It serves from opset `since` until a later row for the same op takes over."""

    op_type: str
    function: Callable[..., Value | Sequence[Value]]
    since: int = 1
    domain: str = ""
    reads_only_shapes: bool = False
    # Where a result's shape depends on data: a function from the converter's results as arrays, and how many those are.
    then: tuple[Callable[..., Sequence[np.ndarray]], int] | None = None
    # For a function with `*inputs` that asks the builder for contents itself: whether it does so at a position.
    reads_data_at: Callable[[int], bool] = lambda position: False


class Parameter(Record):
    name: str
    type: Any
    default: Any
    required: bool


class Signature(Record):
    inputs: tuple[Parameter, ...]
    variadic: bool
    keywords: dict[str, Parameter]
    by_contents: frozenset[int]  # the positions of the inputs that are not asked for as a Value
    attributes: dict[str, Parameter]  # all that a file may give as one


@functools.cache
def signature_of(function: Callable[..., Any]) -> Signature:
    inputs, keywords, variadic = [], {}, False
    for declared in list(inspect.signature(function).parameters.values())[1:]:
        optional = NoneType in get_args(declared.annotation)
        has_default = declared.default is not declared.empty
        parameter = Parameter(
            declared.name,
            get_args(declared.annotation)[0] if optional else declared.annotation,
            declared.default if has_default else None,
            required=not (optional or has_default),
        )
        if declared.kind is declared.VAR_POSITIONAL:
            variadic = True
        elif declared.kind is declared.KEYWORD_ONLY:
            keywords[parameter.name] = parameter
        else:
            inputs.append(parameter)
    by_contents = {position: each for position, each in enumerate(inputs) if each.type is not Value}
    attributes = {each.name: each for each in (*by_contents.values(), *keywords.values()) if each.name != "outputs"}
    return Signature(tuple(inputs), variadic, keywords, frozenset(by_contents), attributes)


def bind(converter: Converter, node: Message, name: str, origin: Origin) -> list[Instruction]:
    """Check all that can be checked without shapes. The instruction keeps no reference to the decoded file."""
    signature = signature_of(converter.function)
    input_names, output_names = list(node.input), tuple(node.output)
    while input_names and not input_names[-1]:
        input_names.pop()
    attributes = read_attributes(signature, node, origin)
    if "outputs" in signature.keywords:
        attributes["outputs"] = output_names
    check_complete(signature, input_names, attributes)
    keywords = {key: value for key, value in attributes.items() if key in signature.keywords}

    def expand(builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value]:
        try:
            results = converter.function(builder, *arguments(builder, signature, inputs, attributes), **keywords)
        except MinirtError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"not enough memory: {error}") from None
        except (ValueError, OverflowError) as error:  # how NumPy refuses absurd sizes while a constant is folded
            raise ModelError(f"cannot be computed: {error}") from error
        return (results,) if isinstance(results, Value) else results

    needs_data = tuple(
        position
        for position, input_name in enumerate(input_names)
        if input_name and (position in signature.by_contents or converter.reads_data_at(position))
    )
    instruction = Instruction(
        name, node.op_type, tuple(input_names), output_names, expand, needs_data, converter.reads_only_shapes
    )
    if converter.then is None:
        return [instruction]
    function, count = converter.then
    planned = tuple(f"{output_names[0]}/{node.op_type}/{index}" for index in range(count))
    return [
        replace(instruction, outputs=planned),
        controlled(name, node.op_type, planned, output_names, Evaluation(function)),
    ]


def read_attributes(signature: Signature, node: Message, origin: Origin) -> dict[str, Any]:
    known, attributes = signature.attributes, {}
    for attribute in node.attribute:
        if attribute.name in attributes:
            raise ModelError(f"has two attributes named {attribute.name!r}")
        if attribute.name in known:
            attributes[attribute.name] = read_attribute(attribute, known[attribute.name].type, origin)
            require_short_list(len(attribute.ints) + len(attribute.floats), f"attribute {attribute.name!r}")
        elif attribute.name != MEMORY_HINT:
            raise UnsupportedError(f"attribute {attribute.name!r}")
    return {name: value for name, value in attributes.items() if value is not None}


def check_complete(signature: Signature, input_names: Sequence[str], attributes: dict[str, Any]) -> None:
    extra = input_names[len(signature.inputs) :]
    if extra and not signature.variadic:
        raise ModelError(f"takes at most {len(signature.inputs)} inputs, got {len(input_names)}")
    if not all(extra):
        raise ModelError(f"input {input_names.index('', len(signature.inputs))} is missing")
    for position, parameter in enumerate(signature.inputs):
        given = position < len(input_names) and bool(input_names[position])
        if given and parameter.name in attributes:
            raise ModelError(f"has {parameter.name!r} both as an input and as an attribute")
        if parameter.required and not given and parameter.name not in attributes:
            raise ModelError(f"input {position} ({parameter.name}) is missing")
    for parameter in signature.keywords.values():
        if parameter.required and parameter.name not in attributes:
            raise ModelError(f"attribute {parameter.name!r} is missing")


def arguments(
    builder: Builder, signature: Signature, inputs: Sequence[Value | None], attributes: dict[str, Any]
) -> list[Any]:
    """The converter's positional arguments."""
    named = []
    for position, parameter in enumerate(signature.inputs):
        value = inputs[position] if position < len(inputs) else None
        if value is None:
            named.append(attributes.get(parameter.name, parameter.default))
        else:
            named.append(value if parameter.type is Value else contents(builder.data(value), parameter))
    return [*named, *inputs[len(named) :]]


def contents(array: np.ndarray, parameter: Parameter) -> Any:
    """An input's contents, as the type that the converter asks for."""
    if parameter.type is np.ndarray:
        return array
    is_list = parameter.type in (Ints, Floats)
    right_kind = array.dtype.kind == "i" if parameter.type in (int, Ints) else is_float(array.dtype)
    if not right_kind or (array.ndim > 1 if is_list else array.size != 1):
        found = f"{array.dtype.name}{list(array.shape)}"
        raise ModelError(f"input {parameter.name!r} must be {TYPE_NAMES[parameter.type]}, got {found}")
    require_short_list(array.size, f"input {parameter.name!r}")
    return tuple(array.reshape(-1).tolist()) if is_list else array.item()
