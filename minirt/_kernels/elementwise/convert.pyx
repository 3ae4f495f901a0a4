"""Conversions between element types, as block functions (see block.pxd).

The two 16-bit floats convert to and from float32 only. bfloat16 is the upper half of a float32.
"""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, element
from minirt._kernels.simd cimport (
    LANES, iload_uint8, vfrom_integers, vload, vload_float16, vmin, vsplat, vstore, vstore_float16,
)

cpdef enum:
    float16_to_float32, bfloat16_to_float32, float64_to_float32, bool_to_float32
    int8_to_float32, uint8_to_float32, int32_to_float32, int64_to_float32
    float32_to_float16, float32_to_bfloat16, float32_to_float64
    float32_to_int8, float32_to_uint8, float32_to_int32, float32_to_int64
    int8_to_int16, int32_to_int64, int64_to_int32

ctypedef fused Source:
    int8_t
    uint8_t
    int32_t
    int64_t
    float
    double

ctypedef fused Target:
    int8_t
    uint8_t
    int16_t
    int32_t
    int64_t
    float
    double

# Converts LANES adjacent elements.
ctypedef void (*VectorConversion)(const char* x, char* y) noexcept nogil


cdef inline void cast(const Block* block, Source* source, Target* target) noexcept nogil:
    cdef Block k = block[0]
    cdef Py_ssize_t row, column
    for row in range(k.rows):
        source = <Source*>element(&k.a, row, 0)
        target = <Target*>element(&k.y, row, 0)
        if k.a.column == sizeof(Source) and k.y.column == sizeof(Target):   # the compiler vectorises this loop
            for column in range(k.columns):
                target[column] = <Target>source[column]
        else:
            for column in range(k.columns):
                (<Target*>element(&k.y, row, column))[0] = <Target>(<Source*>element(&k.a, row, column))[0]


cdef inline void convert(
    VectorConversion conversion, const int x_size, const int y_size, const Block* block
) noexcept nogil:
    cdef Block k = block[0]
    cdef Py_ssize_t row, column, lanes, lane
    cdef float[LANES] x, y
    for row in range(k.rows):
        column = 0
        while k.a.column == x_size and k.y.column == y_size and column + LANES <= k.columns:
            conversion(element(&k.a, row, column), element(&k.y, row, column))
            column += LANES
        while column < k.columns:
            lanes = min(k.columns - column, <Py_ssize_t>LANES)
            for lane in range(LANES):
                memcpy(<char*>x + lane * x_size, element(&k.a, row, column + min(lane, lanes - 1)), x_size)
            conversion(<char*>x, <char*>y)
            for lane in range(lanes):
                memcpy(element(&k.y, row, column + lane), <char*>y + lane * y_size, y_size)
            column += LANES


cdef inline void widen_float16(const char* x, char* y) noexcept nogil:
    cdef uint16_t[LANES] halves
    memcpy(halves, x, sizeof(halves))
    vstore(<float*>y, vload_float16(halves))


cdef inline void narrow_float16(const char* x, char* y) noexcept nogil:
    cdef uint16_t[LANES] halves
    vstore_float16(halves, vload(<const float*>x))
    memcpy(y, halves, sizeof(halves))


cdef inline void widen_bfloat16(const char* x, char* y) noexcept nogil:
    cdef uint16_t[LANES] halves
    cdef uint32_t[LANES] bits
    cdef Py_ssize_t lane
    memcpy(halves, x, sizeof(halves))
    for lane in range(LANES):
        bits[lane] = <uint32_t>halves[lane] << 16
    memcpy(y, bits, sizeof(bits))


cdef inline void narrow_bfloat16(const char* x, char* y) noexcept nogil:
    cdef uint16_t[LANES] halves
    cdef uint32_t[LANES] bits
    cdef uint32_t rounded
    cdef Py_ssize_t lane
    memcpy(bits, x, sizeof(bits))
    for lane in range(LANES):
        rounded = (bits[lane] + 0x7FFF + (bits[lane] >> 16 & 1)) >> 16
        # Rounding could carry a NaN's payload into infinity.
        halves[lane] = 0x7FC0 if (bits[lane] & 0x7FFFFFFF) > 0x7F800000 else rounded
    memcpy(y, halves, sizeof(halves))


cdef inline void widen_bool(const char* x, char* y) noexcept nogil:
    """NumPy takes any byte but 0 for true, and Pillow's masks hold 255."""
    vstore(<float*>y, vmin(vfrom_integers(iload_uint8(x)), vsplat(1)))


cdef void run_block(const Block* block) noexcept nogil:
    if block.op == float16_to_float32:
        convert(widen_float16, 2, 4, block)
    elif block.op == float32_to_float16:
        convert(narrow_float16, 4, 2, block)
    elif block.op == bfloat16_to_float32:
        convert(widen_bfloat16, 2, 4, block)
    elif block.op == float32_to_bfloat16:
        convert(narrow_bfloat16, 4, 2, block)
    elif block.op == bool_to_float32:
        convert(widen_bool, 1, 4, block)
    elif block.op == int8_to_int16:
        cast(block, <int8_t*>NULL, <int16_t*>NULL)
    elif block.op == int32_to_int64:
        cast(block, <int32_t*>NULL, <int64_t*>NULL)
    elif block.op == int64_to_int32:
        cast(block, <int64_t*>NULL, <int32_t*>NULL)
    elif block.op == int8_to_float32:
        cast(block, <int8_t*>NULL, <float*>NULL)
    elif block.op == uint8_to_float32:
        cast(block, <uint8_t*>NULL, <float*>NULL)
    elif block.op == int32_to_float32:
        cast(block, <int32_t*>NULL, <float*>NULL)
    elif block.op == int64_to_float32:
        cast(block, <int64_t*>NULL, <float*>NULL)
    elif block.op == float64_to_float32:
        cast(block, <double*>NULL, <float*>NULL)
    elif block.op == float32_to_int8:
        cast(block, <float*>NULL, <int8_t*>NULL)
    elif block.op == float32_to_uint8:
        cast(block, <float*>NULL, <uint8_t*>NULL)
    elif block.op == float32_to_int32:
        cast(block, <float*>NULL, <int32_t*>NULL)
    elif block.op == float32_to_int64:
        cast(block, <float*>NULL, <int64_t*>NULL)
    elif block.op == float32_to_float64:
        cast(block, <float*>NULL, <double*>NULL)


FUNCTION = <size_t>run_block
