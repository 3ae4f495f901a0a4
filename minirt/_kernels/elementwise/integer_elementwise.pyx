"""Elementwise functions on bytes, as block functions (see block.pxd).

They need more numbers than a block's alpha and beta, so operand `c` points at a struct or a table.
"""

from libc.math cimport rintf
from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, BlockFunction, Operand, element, runs_on
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes
from minirt._kernels.simd cimport (
    LANES, iload, ilook_up, isplat, istore, vf, vfma, vfrom_bits, vi, vlane, vload, vload_up_to, vsplat, vstore,
    with_constant,
)
from minirt._kernels.executor.step cimport as_bytes, ceil_div

# How to read an operand's bytes. Flipping the top bit turns an int8 into a uint8 that is 128 larger.
cdef struct Bytes:
    int32_t flip
    int32_t zero_point    # after the flip

cdef struct Arithmetic:
    Bytes a
    Bytes b
    float a_scale         # in units of the output. A product has one scale, and it is this
    float b_scale
    OutputRange output_range

cdef enum:
    TWO_TO_23 = 0x4B000000   # as a float's bits
    STRETCH = 2048

cpdef enum:
    ADD, MULTIPLY, LOOK_UP_BY_CHANNEL, LOOK_UP, QUANTIZE, DEQUANTIZE, QUANTIZE_INT16, DEQUANTIZE_INT16, GATE


cdef inline vf read(const char* x, Bytes how, Py_ssize_t lanes) noexcept nogil:
    """The units from the zero point. A byte in the low bits of the float 2^23 adds itself to it."""
    return vfrom_bits(load_bytes(False, x, lanes) ^ isplat(TWO_TO_23 | how.flip)) - vsplat(2 ** 23 + how.zero_point)


cdef inline vf combined(
    const int kind, const Arithmetic* p, const char* a, const char* b, Py_ssize_t lanes
) noexcept nogil:
    if kind == ADD:
        return vfma(read(a, p.a, lanes), vsplat(p.a_scale), read(b, p.b, lanes) * vsplat(p.b_scale))
    return read(a, p.a, lanes) * read(b, p.b, lanes) * vsplat(p.a_scale)


cdef inline void combine(const int kind, Block k) noexcept nogil:
    cdef Arithmetic p = (<const Arithmetic*>k.c.data)[0]   # a copy, which the compiler knows that no store can change
    cdef Py_ssize_t row, column, j
    cdef vf[4] units
    cdef const char* a
    cdef const char* b
    cdef char* y
    for row in range(k.rows):
        a = element(&k.a, row, 0)
        b = element(&k.b, row, 0)
        y = element(&k.y, row, 0)
        column = 0
        while column + 4 * LANES <= k.columns:
            for j in range(4):
                units[j] = combined(kind, &p, a + column + j * LANES, b + column + j * LANES, LANES)
            istore(y + column, requantize_four(kind == ADD, units, &p.output_range))
            column += 4 * LANES
        while column < k.columns:
            units[0] = combined(kind, &p, a + column, b + column, k.columns - column)
            store_bytes(y + column, requantize(units[0], &p.output_range), k.columns - column)
            column += LANES


cdef inline void look_up(Block k) noexcept nogil:
    """Any function of one byte is a table of 256."""
    cdef const uint8_t* table = <const uint8_t*>k.c.data
    cdef Py_ssize_t whole = k.columns - k.columns % (4 * LANES), row, vector, column
    cdef const char* x
    cdef char* y
    for row in range(k.rows):
        x = element(&k.a, row, 0)
        y = element(&k.y, row, 0)
        for vector in range(whole // (4 * LANES)):
            istore(y + vector * sizeof(vi), ilook_up(table, iload(x + vector * sizeof(vi))))
        for column in range(whole, k.columns):
            y[column] = table[<uint8_t>x[column]]


cdef void look_up_by_channel(Block k) noexcept nogil:
    """A few rows go by a table together, while it is in the cache."""
    cdef Py_ssize_t row = 0, column, i
    cdef const char* table
    while row < k.rows:
        for column in range(k.columns):
            table = element(&k.c, row, column)
            if row + 8 <= k.rows and not k.c.row:
                for i in range(8):
                    element(&k.y, row + i, column)[0] = table[<uint8_t>element(&k.a, row + i, column)[0]]
            else:
                element(&k.y, row, column)[0] = table[<uint8_t>element(&k.a, row, column)[0]]
        row += 8 if row + 8 <= k.rows and not k.c.row else 1


cdef inline bint is_one_row(const Block* k) noexcept nogil:
    return runs_on(&k.y, k.columns) and runs_on(&k.a, k.columns) and (k.op == LOOK_UP or runs_on(&k.b, k.columns))


cdef void on_adjacent_bytes(Block k) noexcept nogil:
    if is_one_row(&k):
        k.columns *= k.rows
        k.rows = 1
    if k.op == ADD:
        combine(ADD, k)
    elif k.op == MULTIPLY:
        combine(MULTIPLY, k)
    else:
        look_up(k)


cdef inline Operand from_on(const Operand* x, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return Operand(element(x, row, column), x.row, x.column)


cdef inline void move_eights(const int eights, Operand y, Operand x, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        memcpy(y.data + row * y.row, x.data + row * x.row, 8 * eights)


cdef void move_rows(Operand y, Operand x, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t row, column
    if x.column == y.column == 1 and columns % 8 == 0 and columns < 64:
        with_constant(move_eights, 8, columns // 8, y, x, rows)
    elif x.column == y.column == 1:
        for row in range(rows):
            memcpy(element(&y, row, 0), element(&x, row, 0), columns)
    else:
        for row in range(rows):
            for column in range(columns):
                element(&y, row, column)[0] = element(&x, row, column)[0]


cdef void on_bytes(const Block* block) noexcept nogil:
    """Through dense copies, if the bytes are not adjacent, or the rows are too short for whole vectors."""
    cdef bint is_binary = block.op != LOOK_UP
    cdef bint are_adjacent = block.y.column == block.a.column == 1 and (block.b.column == 1 or not is_binary)
    cdef bint is_long = block.columns >= 2 * LANES if is_binary else block.columns % (4 * LANES) == 0
    if block.op == LOOK_UP_BY_CHANNEL:
        look_up_by_channel(block[0])
        return
    if are_adjacent and (is_long or is_one_row(block)):
        on_adjacent_bytes(block[0])
        return
    cdef char[STRETCH] a, b
    cdef Block part = block[0]
    cdef Py_ssize_t row = 0, stretch, column
    while row < block.rows:
        part.rows = max(1, min(block.rows - row, STRETCH // block.columns))
        for stretch in range(ceil_div(block.columns, STRETCH)):
            column = stretch * STRETCH
            part.columns = min(block.columns - column, <Py_ssize_t>STRETCH)
            part.y = part.a = Operand(<char*>a, part.columns, 1)
            part.b = Operand(<char*>b, part.columns, 1)
            move_rows(part.a, from_on(&block.a, row, column), part.rows, part.columns)
            move_rows(part.b, from_on(&block.b, row, column), part.rows * is_binary, part.columns)
            on_adjacent_bytes(part)
            move_rows(from_on(&block.y, row, column), part.y, part.rows, part.columns)
        row += part.rows


cdef inline float float_at(const Operand* x, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return (<const float*>element(x, row, column))[0]


cdef void quantize(const Block* block) noexcept nogil:
    """`b` is the scale and `c` the zero point, as floats. alpha and beta are the bounds of the type."""
    cdef Block k = block[0]
    cdef bint dense = k.a.column == sizeof(float) and k.y.column == 1 and k.b.column == 0 and k.c.column == 0
    cdef Py_ssize_t row, column, j
    cdef vf[4] units
    cdef int32_t zero_point
    cdef OutputRange output_range
    cdef vf scale, x
    for row in range(k.rows):
        column = 0
        while column < k.columns:
            zero_point = <int32_t>float_at(&k.c, row, column)
            output_range = OutputRange(<int32_t>k.alpha - zero_point, <int32_t>k.beta - zero_point, zero_point)
            scale = vsplat(float_at(&k.b, row, column))
            while dense and column + 4 * LANES <= k.columns:
                for j in range(4):
                    units[j] = vload(<const float*>element(&k.a, row, column) + j * LANES) / scale
                istore(element(&k.y, row, column), requantize_four(False, units, &output_range))
                column += 4 * LANES
            while dense and column + LANES <= k.columns:
                x = vload(<const float*>element(&k.a, row, column))
                store_bytes(element(&k.y, row, column), requantize(x / scale, &output_range), LANES)
                column += LANES
            if column < k.columns:
                x = vsplat(float_at(&k.a, row, column))
                store_bytes(element(&k.y, row, column), requantize(x / scale, &output_range), 1)
                column += 1


cdef void dequantize(const Block* block) noexcept nogil:
    """`b` is the scale and `c` the zero point after the flip, as floats. alpha is the flip."""
    cdef Block k = block[0]
    cdef bint dense = k.a.column == 1 and k.y.column == sizeof(float) and k.b.column == 0 and k.c.column == 0
    cdef Py_ssize_t row, column
    cdef Bytes how
    cdef vf scale, y
    for row in range(k.rows):
        column = 0
        while column < k.columns:
            how = Bytes(<int32_t>k.alpha, <int32_t>float_at(&k.c, row, column))
            scale = vsplat(float_at(&k.b, row, column))
            while dense and column + LANES <= k.columns:
                y = read(element(&k.a, row, column), how, LANES) * scale
                vstore(<float*>element(&k.y, row, column), y)
                column += LANES
            if column < k.columns:
                y = read(element(&k.a, row, column), how, 1) * scale
                (<float*>element(&k.y, row, column))[0] = vlane(y, 0)
                column += 1


cdef void quantize_int16(const Block* block) noexcept nogil:
    """As `quantize`. Few tensors have this type, and small ones, such as an LSTM's cell."""
    cdef Block k = block[0]
    cdef Py_ssize_t row, column
    cdef float y
    for row in range(k.rows):
        for column in range(k.columns):
            y = rintf(float_at(&k.a, row, column) / float_at(&k.b, row, column)) + float_at(&k.c, row, column)
            (<int16_t*>element(&k.y, row, column))[0] = <int16_t>(min(y, k.beta) if y > k.alpha else k.alpha)


cdef void dequantize_int16(const Block* block) noexcept nogil:
    cdef Block k = block[0]
    cdef Py_ssize_t row, column
    cdef float units
    for row in range(k.rows):
        for column in range(k.columns):
            units = (<const int16_t*>element(&k.a, row, column))[0] - float_at(&k.c, row, column)
            (<float*>element(&k.y, row, column))[0] = units * float_at(&k.b, row, column)


cdef void gate(const Block* block) noexcept nogil:
    """Bytes times floats, as a squeeze-and-excite ends."""
    cdef Block k = block[0]
    cdef Arithmetic p = (<const Arithmetic*>k.c.data)[0]
    cdef bint dense = k.a.column == k.y.column == 1 and k.b.column == sizeof(float)
    cdef Py_ssize_t row, column, lanes, j
    cdef const float* b
    cdef vf[4] units
    for row in range(k.rows):
        column = 0
        while column < k.columns:
            lanes = min(k.columns - column, 4 * LANES) if dense else 1
            b = <const float*>element(&k.b, row, column)
            if lanes == 4 * LANES:
                for j in range(4):
                    units[j] = read(element(&k.a, row, column) + j * LANES, p.a, LANES) * vsplat(p.a_scale)
                    units[j] *= vload(b + j * LANES)
                istore(element(&k.y, row, column), requantize_four(False, units, &p.output_range))
            else:
                lanes = min(lanes, LANES)
                units[0] = read(element(&k.a, row, column), p.a, lanes) * vsplat(p.a_scale) * vload_up_to(b, lanes)
                store_bytes(element(&k.y, row, column), requantize(units[0], &p.output_range), lanes)
            column += lanes


cdef void run_block(const Block* block) noexcept nogil:
    cdef BlockFunction[6] functions = [on_bytes, quantize, dequantize, quantize_int16, dequantize_int16, gate]
    functions[max(block.op - LOOK_UP, 0)](block)


FUNCTION = <size_t>run_block


def arithmetic(Arithmetic params):
    return as_bytes(&params, sizeof(params))
