"""Decodes protobuf's wire format, in which ONNX files are written.

The protobuf package takes as long to import as a small model does to load, and copies every weight twice. Here a field
of bytes is a view of the file.

message: [key, value] repeated, where key = field number * 8 + wire type, as a varint: 7 bits to a byte, lowest first
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef enum:   # wire types
    VARINT = 0
    FIXED_64 = 1
    DELIMITED = 2
    FIXED_32 = 5

cdef enum:
    DEEPEST = 100   # messages within messages

cdef dict WIRE_TYPES = {"int32": VARINT, "int64": VARINT, "uint64": VARINT, "float": FIXED_32, "double": FIXED_64}
cdef dict TYPE_CODES = {"int32": "q", "int64": "q", "uint64": "Q", "float": "f", "double": "d"}


cdef class Reader:
    cdef object view
    cdef const uint8_t* data
    cdef Py_ssize_t position

    cdef uint64_t varint(self, Py_ssize_t end) except? 0:
        cdef uint64_t value = 0
        cdef int shift = 0
        while shift < 70 and self.position < end:
            value |= <uint64_t>(self.data[self.position] & 0x7F) << shift
            self.position += 1
            if self.data[self.position - 1] < 0x80:
                return value
            shift += 7
        raise ValueError("a number is cut off")

    cdef Py_ssize_t value_end(self, int wire, Py_ssize_t end) except -1:
        """Leaves the position at the start of the value's contents."""
        cdef Py_ssize_t start = self.position
        cdef uint64_t length = 8 if wire == FIXED_64 else 4
        if wire == VARINT:
            self.varint(end)
            length, self.position = self.position - start, start
        elif wire == DELIMITED:
            length = self.varint(end)
        elif wire != FIXED_64 and wire != FIXED_32:
            raise ValueError("a field has an unknown wire type")
        if length > <uint64_t>(end - self.position):
            raise ValueError("a field is cut off")
        return self.position + length

    cdef object numbers(self, str kind, Py_ssize_t end):
        """As the machine's own: 8 bytes for each integer. Floats lie that way already on a little-endian one."""
        cdef Py_ssize_t count = 0, index
        cdef int64_t value
        cdef bint is_narrow = kind == "int32"
        if WIRE_TYPES[kind] != VARINT:
            if (end - self.position) % (4 if kind == "float" else 8):
                raise ValueError("a list of floats is cut off")
            return self.view[self.position:end]
        for index in range(self.position, end):
            count += self.data[index] < 0x80 or index == end - 1
        cdef bytearray values = bytearray(8 * count)
        for index in range(count):
            value = self.varint(end)
            value = <int32_t>value if is_narrow else value
            memcpy(<char*>values + 8 * index, &value, 8)
        return values

    cdef int read_into(self, message, Py_ssize_t end, int depth) except -1:
        cdef dict fields = message.FIELDS, state = message.__dict__, lists = {}
        cdef uint64_t key
        cdef Py_ssize_t stop
        cdef int wire
        if depth > DEEPEST:
            raise ValueError("messages are nested too deeply")
        PyErr_CheckSignals()
        while self.position < end:
            key = self.varint(end)
            wire = key & 7
            if key < 8:
                raise ValueError("a field has the number 0")
            stop = self.value_end(wire, end)
            name, kind, is_repeated = fields.get(key >> 3, (None, None, False))
            if kind in WIRE_TYPES:
                if is_repeated and wire in (DELIMITED, WIRE_TYPES[kind]):
                    lists.setdefault((name, kind), bytearray()).extend(self.numbers(kind, stop))
                elif wire == WIRE_TYPES[kind]:
                    state[name] = memoryview(self.numbers(kind, stop)).cast(TYPE_CODES[kind])[0]
            elif name and wire == DELIMITED:
                if kind == "string":
                    value = (<const char*>self.data)[self.position:stop].decode("utf-8")
                elif kind == "bytes":
                    value = self.view[self.position:stop]
                else:
                    value = kind() if is_repeated or name not in state else state[name]
                    self.read_into(value, stop, depth + 1)
                if is_repeated:
                    state.setdefault(name, []).append(value)
                else:
                    state[name] = value
            self.position = stop
        for (name, kind), values in lists.items():
            state[name] = memoryview(values).cast(TYPE_CODES[kind])
        return 0


def decode(data, kind):
    """A `kind`, with an attribute for each field that the data has. Raises ValueError.

    `kind.FIELDS` maps a field's number to (name, type, is repeated), where a type is a name or another such class.
    """
    cdef Reader reader = Reader()
    reader.view = memoryview(data)
    reader.data = <const uint8_t*>PyMemoryView_GET_BUFFER(reader.view).buf
    message = kind()
    reader.read_into(message, len(data), 0)
    return message
