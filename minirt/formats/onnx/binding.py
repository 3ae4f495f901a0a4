"""Reads a node's attributes, as the types that its converter asks for. One that it does not name is refused."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

import numpy as np

from minirt.core.errors import ModelError, UnsupportedError
from minirt.core.limits import require_short_list
from minirt.formats.converter import TYPE_NAMES, Binding, Converter, Floats, Ints, Strings, emit_op, schema_of
from minirt.formats.onnx.schema import Message, text
from minirt.formats.onnx.tensors import Origin, element_type, read_only, read_sparse_tensor, read_tensor
from minirt.opdefs.base import CustomOp

# A hint of the first opsets about reusing memory, which never changes a result.
MEMORY_HINT = "consumed_inputs"
# ONNX's code: (the Python type, how to read it).
ATTRIBUTE_TYPES: dict[int, tuple[object, Callable[[Message, Origin], object]]] = {
    1: (float, lambda attribute, _: attribute.f),
    2: (int, lambda attribute, _: attribute.i),
    3: (str, lambda attribute, _: text(attribute.s)),
    4: (np.ndarray, lambda attribute, origin: read_tensor(attribute.t, origin)),
    6: (Floats, lambda attribute, _: tuple(attribute.floats)),
    7: (Ints, lambda attribute, _: tuple(attribute.ints)),
    8: (Strings, lambda attribute, _: tuple(map(text, attribute.strings))),
    11: (np.ndarray, lambda attribute, origin: read_sparse_tensor(attribute.sparse_tensor, origin)),
}
# The attributes that can give a Constant node its value: (type, dtype).
CONSTANT_FORMS = {
    "value": (np.ndarray, None),
    "sparse_value": (np.ndarray, None),
    "value_float": (float, np.float32),
    "value_floats": (Floats, np.float32),
    "value_int": (int, np.int64),
    "value_ints": (Ints, np.int64),
}


def read_attribute(attribute: Message, wanted: object, origin: Origin) -> Any:
    """`wanted` is a type of TYPE_NAMES, a Literal of the values that we honour, bool, or np.dtype (None if unset).

    `object` stands for whichever type the file gives it.
    """
    found, read = ATTRIBUTE_TYPES.get(attribute.type, (None, None))
    if read and wanted in (found, object):
        return read(attribute, origin)
    if wanted is object:
        raise UnsupportedError(f"attribute {attribute.name!r} of type {attribute.type}")
    if wanted is np.dtype:
        code = read_attribute(attribute, int, origin)
        return element_type(code) if code else None
    if wanted is bool:
        return bool(read_attribute(attribute, Literal[0, 1], origin))
    if get_origin(wanted) is Literal:
        choices = get_args(wanted)
        value = read_attribute(attribute, type(choices[0]), origin)
        if value not in choices:
            raise UnsupportedError(f"{attribute.name}={value!r} (use {' or '.join(map(repr, choices))})")
        return value
    described = TYPE_NAMES.get(found, f"type {attribute.type}")
    raise ModelError(f"attribute {attribute.name!r} must be {TYPE_NAMES[wanted]}, got {described}")


def read_attributes(node: Message, types: Mapping[str, object], origin: Origin) -> dict[str, object]:
    attributes = {}
    for attribute in node.attribute:
        if attribute.name in attributes:
            raise ModelError(f"has two attributes named {attribute.name!r}")
        if attribute.name in types:
            attributes[attribute.name] = read_attribute(attribute, types[attribute.name], origin)
        elif attribute.name != MEMORY_HINT:
            raise UnsupportedError(f"attribute {attribute.name!r}")
    return {name: value for name, value in attributes.items() if value is not None}


def bind(converter: Converter, node: Message, origin: Origin) -> Binding:
    """The binding keeps no reference to the decoded file."""
    attributes = read_attributes(node, schema_of(converter.function, len(node.input)).attributes, origin)
    for name, value in attributes.items():
        if type(value) is tuple:
            require_short_list(len(value), f"attribute {name!r}")
    return Binding(converter, node.input, attributes | {"outputs": tuple(node.output)})


def bind_custom(kind: type[CustomOp], node: Message, origin: Origin) -> Binding:
    attributes = read_attributes(node, {each.name: object for each in node.attribute}, origin)
    return Binding(Converter(node.op_type, emit_op), node.input, {"op": kind.with_attributes(attributes)})


def read_constant(node: Message, origin: Origin) -> np.ndarray:
    """The value of a Constant node."""
    if (len(node.input), len(node.attribute), len(node.output)) != (0, 1, 1):
        raise ModelError("needs no input, one attribute and one output")
    (attribute,) = node.attribute
    if attribute.name not in CONSTANT_FORMS:
        raise UnsupportedError(f"attribute {attribute.name!r}")
    wanted, dtype = CONSTANT_FORMS[attribute.name]
    return read_only(np.asarray(read_attribute(attribute, wanted, origin), dtype))
