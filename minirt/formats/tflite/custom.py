"""Custom operators whose op the user has defined. Their attributes are a FlexBuffer map, as converters write them."""

from typing import Any

from minirt.core.errors import ModelError, UnsupportedError
from minirt.formats.tflite.converter import Converter
from minirt.formats.tflite.options import DECODING_ERRORS
from minirt.formats.tflite.schema import Operator
from minirt.opdefs.base import CustomOp


def custom_converter(kind: type[CustomOp], operator: Operator) -> Converter:
    try:
        op = kind.with_attributes(read_attributes(operator.custom_options))
    except UnsupportedError as error:
        raise UnsupportedError(f"custom operator {operator.kind!r} with {error}") from None
    return Converter(
        lambda call: call.builder.emit_all(op, *call.inputs), optional_inputs=len(operator.inputs), outputs=None
    )


def read_attributes(data: bytes) -> dict[str, Any]:
    from flatbuffers import flexbuffers

    room = len(data)  # each value takes a byte or more, so a larger count comes from damage, or from a cycle

    def plain(value: Any) -> Any:
        nonlocal room
        room -= 1
        if room < 0 or value.IsMap:
            raise ValueError("it is nested, or has more values than bytes")
        if value.IsVector:
            return tuple(map(plain, value.AsVector))
        if value.IsTypedVector or value.IsFixedTypedVector:
            return tuple(map(plain, value.AsTypedVector if value.IsTypedVector else value.AsFixedTypedVector))
        return value.Value

    if not data:
        return {}
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        return {entries.Keys[index].AsKey: plain(entries.Values[index]) for index in range(len(entries))}
    except (*DECODING_ERRORS, RecursionError) as error:
        raise ModelError(
            f"its custom options are not a FlexBuffer map of numbers, strings and lists ({error})"
        ) from None
