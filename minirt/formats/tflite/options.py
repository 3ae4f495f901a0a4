"""Decodes the options of operators: schema tables for the builtin ones, FlexBuffer maps for custom ones."""

import struct
from typing import TYPE_CHECKING

from minirt.core.errors import ModelError, UnsupportedError
from minirt.formats.tflite.layouts import OPTION_TABLES, fields_of, root_table
from minirt.formats.tflite.schema import Operator, Options

if TYPE_CHECKING:
    from flatbuffers.flexbuffers import Ref

# What the flatbuffers package raises when an offset or a length points outside the data.
DECODING_ERRORS = (struct.error, TypeError, ValueError, IndexError, KeyError, OverflowError)
EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)  # the distance to it, its vtable, and itself


def read_options(operator: Operator, wanted: str | None) -> Options:
    """The fields of the table that is wanted, which are the schema's defaults if the file has none."""
    number = operator.table.builtin_options_type
    found = OPTION_TABLES[number][0] if number in OPTION_TABLES else ""
    table = operator.table.union("builtin_options", found) if number else None
    if wanted == "StableHLOCompositeOptions":
        found = wanted
        table = operator.table.union("builtin_options2", wanted)
    if table and table.has_newer_fields():
        raise UnsupportedError("options newer than schema 2.18")
    if table and found and wanted and found != wanted:
        raise ModelError(f"its options should be {wanted}, got {found}")
    table = table if table and found else root_table(EMPTY_TABLE, wanted or "", lambda nbytes: None)
    return Options(**{name: getattr(table, name) for name in fields_of(wanted or "")})


def read_flex_map(data: bytes) -> dict[str, object]:
    from flatbuffers import flexbuffers

    room = len(data)  # each value takes a byte or more, so a larger count comes from damage, or from a cycle

    def plain(value: "Ref") -> object:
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
        raise ModelError(f"its options are not a FlexBuffer map of numbers, strings and lists ({error})") from None
