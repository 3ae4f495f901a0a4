"""Reads a flatbuffer's tables in place. The generated classes would take longer to import than a model does to load.

table:   [the distance back to its vtable][fields], where a string, a vector or a table is a distance forward to it
vtable:  [its own size][the table's size][the offset of each field, or 0 for its default]
"""

import struct

import numpy

from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy

from minirt.core.errors import ModelError

cdef Py_ssize_t TABLE_BYTES = 256   # about what Python needs to hold a table
cdef dict NUMBERS = {code: struct.Struct("<" + code) for code in "?bBHiIqQf"}
cdef dict DTYPES = {code: numpy.dtype("<" + code) for code in NUMBERS}


cdef class Buffer:
    """`fields_of(kind)` gives a slot, a type and a default for each name.

    Any number of tables may point at one string, so `charge` is told of the bytes of each copy.
    """

    cdef object data, view, fields_of, charge
    cdef const char* start
    cdef Py_ssize_t length

    def __cinit__(self, data, fields_of, charge):
        self.data = data
        self.view = memoryview(data)
        self.start = <const char*>PyMemoryView_GET_BUFFER(self.view).buf
        self.length = len(data)
        self.fields_of = fields_of
        self.charge = charge

    cdef Py_ssize_t checked(self, Py_ssize_t at, Py_ssize_t length) except -1:
        if not 0 <= at <= self.length - length:
            raise ModelError(f"the file is truncated or damaged: it points outside its {self.length} bytes")
        return at

    cdef Py_ssize_t word(self, Py_ssize_t at) except -1:
        cdef uint32_t number
        memcpy(&number, self.start + self.checked(at, sizeof(number)), sizeof(number))
        return number

    cdef Py_ssize_t half_word(self, Py_ssize_t at) except -1:
        cdef uint16_t number
        memcpy(&number, self.start + self.checked(at, sizeof(number)), sizeof(number))
        return number

    cdef object vector(self, str code, Py_ssize_t pointer):
        cdef Py_ssize_t at = pointer + self.word(pointer) + 4 if pointer else 0
        cdef Py_ssize_t count = self.word(at - 4) if pointer else 0
        return numpy.frombuffer(self.data, DTYPES[code], count, self.checked(at, count * DTYPES[code].itemsize))


cdef class FlatTable:
    """The one that `pointer` leads to. Its attributes are its fields."""

    cdef Buffer buffer
    cdef dict fields, known
    cdef Py_ssize_t start, vtable, vtable_end

    def __cinit__(self, Buffer buffer not None, str kind, Py_ssize_t pointer=0):
        self.buffer = buffer
        self.fields = buffer.fields_of(kind)
        self.known = {}
        self.start = pointer + buffer.word(pointer)
        self.vtable = self.start - <int32_t>buffer.word(self.start)
        self.vtable_end = self.vtable + buffer.half_word(self.vtable)

    cdef Py_ssize_t place(self, str name) except -1:
        """0 for a field that is not set."""
        cdef Py_ssize_t entry = self.vtable + 4 + 2 * self.fields[name][0]
        cdef Py_ssize_t offset = self.buffer.half_word(entry) if entry < self.vtable_end else 0
        return self.start + offset if offset else 0

    cdef object read(self, str name, str code, default):
        cdef Buffer buffer = self.buffer
        cdef Py_ssize_t at = self.place(name)
        if code in NUMBERS:
            return NUMBERS[code].unpack_from(buffer.data, buffer.checked(at, NUMBERS[code].size))[0] if at else default
        if code == "text":
            characters = buffer.vector("B", at)
            buffer.charge(characters.size)
            return characters.tobytes().decode(errors="replace")
        if not code.startswith("["):
            return self.union(name, code)
        code = code.strip("[]")
        if code in NUMBERS:
            return buffer.vector(code, at)
        buffer.charge(TABLE_BYTES * self.count(name))
        return [FlatTable(buffer, code, at + buffer.word(at) + 4 + 4 * index) for index in range(self.count(name))]

    def __getattribute__(self, str name):
        if name not in self.fields:
            return object.__getattribute__(self, name)
        if name not in self.known:
            self.known[name] = self.read(name, self.fields[name][1], self.fields[name][2])
        return self.known[name]

    def count(self, name):
        """Of a vector of tables, without reading them."""
        return self.buffer.vector("I", self.place(name)).size

    def has(self, name):
        return self.place(name) != 0

    def union(self, name, kind):
        return FlatTable(self.buffer, kind, self.place(name)) if self.place(name) else None

    def has_newer_fields(self):
        """Whether it sets one that our schema lacks, and that could change what it means."""
        return any(self.buffer.view[self.vtable + 4 + 2 * len(self.fields):self.vtable_end])
