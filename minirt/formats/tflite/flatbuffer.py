"""Reads a flatbuffer's tables in place. The generated classes would take longer to import than a model does to load.

table:   [the distance back to its vtable][fields], where a string, a vector or a table is a distance forward to it
vtable:  [its own size][the table's size][the offset of each field, or 0 for its default]
"""

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from minirt.core.errors import ModelError
from minirt.formats.tflite.layouts import LAYOUTS

TABLE_BYTES = 256  # about what Python needs to hold a table
NUMBERS = {code: struct.Struct("<" + code) for code in "?bBHiIqQf"}


@functools.cache
def fields_of(kind: str) -> dict[str, tuple[int, str, int]]:
    """For each name its slot, its type and its default."""
    described = (field.replace("=", ":").split(":") for field in LAYOUTS.get(kind, "").split())
    return {name: (slot, code, int(*default)) for slot, (name, code, *default) in enumerate(described)}


class FlatTable:
    """Its attributes are its fields. Any number of tables may point at one string, so `charge` is told of each copy."""

    def __init__(self, data: bytes, kind: str, charge: Callable[[int], None], pointer: int = 0) -> None:
        self._data = data
        self._kind = kind
        self._charge = charge
        self._start = self._follow(pointer)
        self._vtable = self._start - self._number("i", self._start)
        self._vtable_end = self._vtable + self._number("H", self._vtable)

    def _require(self, start: int, length: int) -> int:
        if not 0 <= start <= len(self._data) - length:
            raise ModelError(f"the file is truncated or damaged: it points outside its {len(self._data)} bytes")
        return start

    def _number(self, code: str, at: int) -> Any:
        return NUMBERS[code].unpack_from(self._data, self._require(at, NUMBERS[code].size))[0]

    def _follow(self, pointer: int) -> int:
        return pointer + self._number("I", pointer)

    def _place(self, name: str) -> int:
        """0 for a field that is not set."""
        entry = self._vtable + 4 + 2 * fields_of(self._kind)[name][0]
        offset = self._number("H", entry) if entry < self._vtable_end else 0
        return offset and self._start + offset

    def _vector(self, code: str, pointer: int) -> np.ndarray:
        start = self._follow(pointer) if pointer else -4
        count = self._number("I", start) if pointer else 0
        return np.frombuffer(self._data, "<" + code, count, self._require(start + 4, count * NUMBERS[code].size))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in fields_of(self._kind):
            raise AttributeError(name)
        _, code, default = fields_of(self._kind)[name]
        at = self._place(name)
        value: object
        if code in NUMBERS:
            value = self._number(code, at) if at else {"?": bool, "f": float}.get(code, int)(default)
        elif code == "text":
            characters = self._vector("B", at)
            self._charge(characters.size)
            value = characters.tobytes().decode(errors="replace")
        elif not code.startswith("["):
            value = self.union(name, code)
        elif code[1:-1] in NUMBERS:
            value = self._vector(code[1:-1], at)
        else:
            count = self.count(name)
            self._charge(TABLE_BYTES * count)
            value = [
                FlatTable(self._data, code[1:-1], self._charge, self._follow(at) + 4 + 4 * i) for i in range(count)
            ]
        vars(self)[name] = value
        return value

    def count(self, name: str) -> int:
        """Of a vector of tables, without reading them."""
        return self._vector("I", self._place(name)).size

    def has(self, name: str) -> bool:
        return bool(self._place(name))

    def union(self, name: str, kind: str) -> "FlatTable | None":
        return FlatTable(self._data, kind, self._charge, self._place(name)) if self.has(name) else None

    def has_newer_fields(self) -> bool:
        """Whether it sets one that our schema lacks, and that could change what it means."""
        return any(self._data[self._vtable + 4 + 2 * len(fields_of(self._kind)) : self._vtable_end])
