"""A node's attributes, checked against the types that its converter asks for."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import numpy as np

from minirt.core.errors import ModelError, UnsupportedError
from minirt.formats.onnx.origin import Origin
from minirt.formats.onnx.schema import Message
from minirt.formats.onnx.tensors import element_type, read_only, read_sparse_tensor, read_tensor

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]


def text(raw: bytes) -> str:
    return str(raw, errors="replace")


# ONNX's code: (the Python type, how to read it).
ATTRIBUTE_TYPES: dict[int, tuple[Any, Callable[[Message, Origin], Any]]] = {
    1: (float, lambda attribute, _: attribute.f),
    2: (int, lambda attribute, _: attribute.i),
    3: (str, lambda attribute, _: text(attribute.s)),
    4: (np.ndarray, lambda attribute, origin: read_tensor(attribute.t, origin)),
    6: (Floats, lambda attribute, _: tuple(attribute.floats)),
    7: (Ints, lambda attribute, _: tuple(attribute.ints)),
    8: (Strings, lambda attribute, _: tuple(map(text, attribute.strings))),
    11: (np.ndarray, lambda attribute, origin: read_sparse_tensor(attribute.sparse_tensor, origin)),
}
TYPE_NAMES: dict[Any, str] = {
    float: "a float",
    int: "an integer",
    str: "a string",
    np.ndarray: "a tensor",
    Floats: "a list of floats",
    Ints: "a list of integers",
    Strings: "a list of strings",
}
# The attributes that can give a Constant node its value: (type, dtype).
CONSTANT_FORMS: dict[str, tuple[Any, Any]] = {
    "value": (np.ndarray, None),
    "sparse_value": (np.ndarray, None),
    "value_float": (float, np.float32),
    "value_floats": (Floats, np.float32),
    "value_int": (int, np.int64),
    "value_ints": (Ints, np.int64),
}


def read_attribute(attribute: Message, wanted: Any, origin: Origin) -> Any:
    """`wanted` is a type of TYPE_NAMES, a Literal of the values that we honour, bool, or np.dtype (None if unset)."""
    found, read = ATTRIBUTE_TYPES.get(attribute.type, (None, None))
    if read and found == wanted:
        return read(attribute, origin)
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


def read_constant(node: Message, origin: Origin) -> np.ndarray:
    """The value of a Constant node."""
    if (len(node.input), len(node.attribute), len(node.output)) != (0, 1, 1):
        raise ModelError("needs no input, one attribute and one output")
    (attribute,) = node.attribute
    if attribute.name not in CONSTANT_FORMS:
        raise UnsupportedError(f"attribute {attribute.name!r}")
    wanted, dtype = CONSTANT_FORMS[attribute.name]
    return read_only(np.asarray(read_attribute(attribute, wanted, origin), dtype))
