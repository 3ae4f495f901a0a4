"""Elementwise functions on bytes, as block functions (see block.pxd).

They need more numbers than a block's alpha and beta, so operand `c` points at a struct or a table.
"""

from libc.math cimport rintf
from libc.stdint cimport int16_t, int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, BlockFunction, Operand, element
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes
from minirt._kernels.simd cimport (
    LANES, isplat, istore, vf, vfma, vfrom_integers, vi, vlane, vload, vsplat, vstore,
)
from minirt._kernels.executor.step cimport as_bytes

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

cpdef enum:
    ADD, MULTIPLY, LOOK_UP, QUANTIZE, DEQUANTIZE, QUANTIZE_INT16, DEQUANTIZE_INT16


cdef inline vi read(
    const bint dense, const Operand* x, Bytes how, Py_ssize_t row, Py_ssize_t column, Py_ssize_t lanes
) noexcept nogil:
    """The units from the zero point."""
    cdef char[LANES] gathered
    cdef const char* bytes_at = element(x, row, column)
    cdef Py_ssize_t lane
    if not dense:
        for lane in range(LANES):
            gathered[lane] = bytes_at[min(lane, lanes - 1) * x.column]
        bytes_at = gathered
    return (load_bytes(False, bytes_at, LANES) ^ isplat(how.flip)) - isplat(how.zero_point)


cdef inline void write(
    const bint dense, const Operand* y, Py_ssize_t row, Py_ssize_t column, Py_ssize_t lanes, vi v
) noexcept nogil:
    cdef char[LANES] results
    cdef Py_ssize_t lane
    store_bytes(element(y, row, column) if dense else results, v, LANES)
    for lane in range(0 if dense else lanes):
        element(y, row, column + lane)[0] = results[lane]


cdef inline vf combined(
    const int kind, const bint dense, const Block* k, const Arithmetic* p, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Py_ssize_t lanes = min(k.columns - column, <Py_ssize_t>LANES)
    cdef vi a = read(dense, &k.a, p.a, row, column, lanes), b = read(dense, &k.b, p.b, row, column, lanes)
    if kind == ADD:
        return vfma(vfrom_integers(a), vsplat(p.a_scale), vfrom_integers(b) * vsplat(p.b_scale))
    return vfrom_integers(a * b) * vsplat(p.a_scale)


cdef inline void combine(const int kind, const Block* block) noexcept nogil:
    cdef Block k = block[0]   # copies, which the compiler knows that no store can change
    cdef Arithmetic p = (<const Arithmetic*>k.c.data)[0]
    cdef bint dense = k.a.column == 1 and k.b.column == 1 and k.y.column == 1
    cdef Py_ssize_t row, column, j
    cdef vf[4] units
    cdef vi y
    for row in range(k.rows):
        column = 0
        while dense and column + 4 * LANES <= k.columns:
            for j in range(4):
                units[j] = combined(kind, True, &k, &p, row, column + j * LANES)
            istore(element(&k.y, row, column), requantize_four(False, units, &p.output_range))
            column += 4 * LANES
        while dense and column + LANES <= k.columns:
            y = requantize(combined(kind, True, &k, &p, row, column), &p.output_range)
            write(True, &k.y, row, column, LANES, y)
            column += LANES
        while column < k.columns:
            y = requantize(combined(kind, False, &k, &p, row, column), &p.output_range)
            write(False, &k.y, row, column, min(k.columns - column, <Py_ssize_t>LANES), y)
            column += LANES


cdef void look_up(const Block* block) noexcept nogil:
    """Any function of one byte is a table of 256, which operand `b` points at."""
    cdef Block k = block[0]
    cdef const uint8_t* table = <const uint8_t*>k.b.data
    cdef Py_ssize_t row, column, i
    cdef uint64_t eight, results
    for row in range(k.rows):
        column = 0
        while k.a.column == k.y.column == 1 and column + 8 <= k.columns:   # saves seven loads and seven stores
            memcpy(&eight, element(&k.a, row, column), 8)
            results = 0
            for i in range(8):
                results |= <uint64_t>table[eight >> 8 * i & 255] << 8 * i
            memcpy(element(&k.y, row, column), &results, 8)
            column += 8
        for i in range(column, k.columns):
            element(&k.y, row, i)[0] = table[<uint8_t>element(&k.a, row, i)[0]]


cdef inline float float_at(const Operand* x, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return (<const float*>element(x, row, column))[0]


cdef void quantize(const Block* block) noexcept nogil:
    """`b` is the scale and `c` the zero point, as floats. alpha and beta are the bounds of the type."""
    cdef Block k = block[0]
    cdef bint dense = k.a.column == sizeof(float) and k.y.column == 1 and k.b.column == 0 and k.c.column == 0
    cdef Py_ssize_t row, column, j
    cdef vf[4] units
    cdef float zero_point
    cdef OutputRange output_range
    cdef vf scale, x
    for row in range(k.rows):
        column = 0
        while column < k.columns:
            zero_point = float_at(&k.c, row, column)
            output_range = OutputRange(k.alpha - zero_point, k.beta - zero_point, <int32_t>zero_point)
            scale = vsplat(float_at(&k.b, row, column))
            while dense and column + 4 * LANES <= k.columns:
                for j in range(4):
                    units[j] = vload(<const float*>element(&k.a, row, column) + j * LANES) / scale
                istore(element(&k.y, row, column), requantize_four(False, units, &output_range))
                column += 4 * LANES
            while dense and column + LANES <= k.columns:
                x = vload(<const float*>element(&k.a, row, column))
                write(True, &k.y, row, column, LANES, requantize(x / scale, &output_range))
                column += LANES
            if column < k.columns:
                x = vsplat(float_at(&k.a, row, column))
                write(False, &k.y, row, column, 1, requantize(x / scale, &output_range))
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
                y = vfrom_integers(read(True, &k.a, how, row, column, LANES)) * scale
                vstore(<float*>element(&k.y, row, column), y)
                column += LANES
            if column < k.columns:
                y = vfrom_integers(read(False, &k.a, how, row, column, 1)) * scale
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


cdef void run_block(const Block* block) noexcept nogil:
    cdef BlockFunction[5] others = [look_up, quantize, dequantize, quantize_int16, dequantize_int16]
    if block.op == ADD:
        combine(ADD, block)
    elif block.op == MULTIPLY:
        combine(MULTIPLY, block)
    else:
        others[block.op - LOOK_UP](block)


FUNCTION = <size_t>run_block


def arithmetic(Arithmetic params):
    return as_bytes(&params, sizeof(params))
