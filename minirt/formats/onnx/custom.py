"""Nodes whose op the user has defined."""

from typing import Any

from minirt.core.errors import ModelError, UnsupportedError
from minirt.formats.onnx.attributes import ATTRIBUTE_TYPES
from minirt.formats.onnx.origin import Origin
from minirt.formats.onnx.schema import Message
from minirt.graph.program import Instruction
from minirt.opdefs.base import CustomOp


def bind_custom(kind: type[CustomOp], node: Message, name: str, origin: Origin) -> Instruction:
    attributes: dict[str, Any] = {}
    for attribute in node.attribute:
        if attribute.name in attributes:
            raise ModelError(f"has two attributes named {attribute.name!r}")
        if attribute.type not in ATTRIBUTE_TYPES:
            raise UnsupportedError(f"attribute {attribute.name!r} of type {attribute.type}")
        attributes[attribute.name] = ATTRIBUTE_TYPES[attribute.type][1](attribute, origin)
    op = kind.with_attributes(attributes)
    return Instruction(
        name, node.op_type, tuple(node.input), tuple(node.output), lambda builder, xs: builder.emit_all(op, *xs)
    )
