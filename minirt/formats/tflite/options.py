"""Decodes the options of operators: schema tables for the builtin ones, FlexBuffer maps for custom ones."""

import functools
import re
import struct
from collections.abc import Callable

import flatbuffers
import numpy as np
import tflite

from minirt.core.errors import ModelError
from minirt.formats.tflite.schema import Options

# What the flatbuffers package raises when an offset or a length points outside the data.
DECODING_ERRORS = (struct.error, TypeError, ValueError, IndexError, KeyError, OverflowError)


def enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def vector(values: object) -> np.ndarray:
    """The generated accessors give 0 for a vector that is absent."""
    return values if isinstance(values, np.ndarray) else np.empty(0, np.int32)


@functools.cache
def accessors(table_name: str) -> dict[str, Callable[[object], object]]:
    """The generated method that reads each field of a table, by the field's name in the schema."""
    methods = vars(getattr(tflite, table_name))
    fields = (name for name in methods if hasattr(tflite, f"{table_name}Add{name}"))
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): methods.get(f"{name}AsNumpy", methods[name]) for name in fields
    }


def read_options(table_name: str, table: flatbuffers.table.Table | None = None) -> Options:
    """Without a table, the schema's defaults."""
    table = table or empty_table(table_name)[0]
    fields = getattr(tflite, table_name)()
    fields.Init(table.Bytes, table.Pos)
    return Options(**{name: read(fields) for name, read in accessors(table_name).items()})


@functools.cache
def empty_table(table_name: str) -> tuple[flatbuffers.table.Table, int]:
    """A table with no field set, and how many fields the schema gives it."""
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{table_name}Start")(builder)
    field_count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    data = builder.Output()
    return flatbuffers.table.Table(data, int.from_bytes(data[:4], "little")), field_count


def has_newer_fields(table_name: str, table: flatbuffers.table.Table) -> bool:
    """Whether a table sets a field that our schema lacks, and that could change what the table means.

    A table starts with the distance back to its vtable: two sizes, then an offset for each field, 0 where unset.
    """
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    (size,) = struct.unpack_from("<H", table.Bytes, vtable)
    return any(table.Bytes[vtable + 4 + 2 * empty_table(table_name)[1] : vtable + size])


def read_flex_map(data: bytes) -> dict[str, object]:
    from flatbuffers import flexbuffers

    room = len(data)  # each value takes a byte or more, so a larger count comes from damage, or from a cycle

    def plain(value: flexbuffers.Ref) -> object:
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
