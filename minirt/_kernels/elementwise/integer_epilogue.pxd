"""The epilogue of the integer kernels, which turns a block of their sums into results while it is in the L1 cache.

Each sum is scaled and gets its bias. The result is bytes, as in requantize.pxd, or floats with the stages of
epilogue.pxd, or the sums as they are. The microkernels only store their sums, so they stay small, and here the loops
are long enough to fill whole vectors of bytes.

factors: [the scales][the biases], each a float for each channel, repeated up to `period` and padded by a vector
"""

from libc.stdint cimport int32_t

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, address
from minirt._kernels.simd cimport (
    LANES, iload, istore, vclamp, vf, vfma, vfrom_integers, vload, vload_up_to, vsplat, vstore_up_to,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes

cdef enum:
    TO_BYTES
    TO_FLOATS
    TO_INT32

cdef struct IntegerEpilogue:
    int kind
    Py_ssize_t element_size
    Ref factors
    Py_ssize_t biases             # where they start among the factors
    bint is_bounded               # no result can leave the range of int32, and there is no residual of bytes
    Py_ssize_t channels
    Py_ssize_t period             # whole pixels that are whole vectors of bytes, if it `is_bounded`; else 0
    Ref residual                  # int8 for bytes, else floats
    Py_ssize_t residual_stride    # in bytes
    float residual_scale          # of int8
    OutputRange output_range      # of bytes
    Epilogue epilogue             # of floats

# A block of sums, and where its results go. Strides are in bytes.
cdef struct Sums:
    const char* data              # a vector beyond each row may be read
    Py_ssize_t stride
    char* y
    Py_ssize_t y_stride
    const Py_ssize_t* targets     # where each pixel starts, if they are not evenly spaced; else NULL
    Py_ssize_t first_pixel
    Py_ssize_t pixels
    Py_ssize_t first_channel
    Py_ssize_t channels


cdef inline vf load_sums(const bint in_floats, const char* sums) noexcept nogil:
    return vload(<const float*>sums) if in_floats else vfrom_integers(iload(sums))


cdef inline char* result_row(const Sums* s, Py_ssize_t row) noexcept nogil:
    return s.y + (s.targets[row] if s.targets else row * s.y_stride)


cdef inline void to_vectors_of_bytes(
    const bint in_floats, const IntegerEpilogue* e, const Sums* s, const float* factors,
    Py_ssize_t column, Py_ssize_t rows,
) noexcept nogil:
    """Four vectors of each row. Their scales and biases stay in registers, or loads would set the pace."""
    cdef vf[4] scales, biases, units
    cdef Py_ssize_t row, j
    for j in range(4):
        scales[j] = vload(factors + column + j * LANES)
        biases[j] = vload(factors + e.biases + column + j * LANES)
    for row in range(rows):
        for j in range(4):
            units[j] = load_sums(in_floats, s.data + row * s.stride + 4 * (column + j * LANES))
            units[j] = vfma(units[j], scales[j], biases[j])
        istore(result_row(s, row) + column, requantize_four(True, units, &e.output_range))


cdef inline void to_bytes(const bint in_floats, IntegerEpilogue e, const Frame* frame, Sums s) noexcept nogil:
    cdef const float* factors = <const float*>address(frame, e.factors) + s.first_channel
    cdef const char* side = address(frame, e.residual)
    cdef Py_ssize_t count = s.pixels * s.channels, column = 0, row, lanes
    cdef vf units
    if e.period and s.y_stride == e.channels == s.channels and s.stride == 4 * s.channels:
        # With no gaps between the pixels, the rows can be cut anew, into whole vectors of bytes.
        s.y_stride, s.stride = e.period, 4 * e.period
        while column < e.period:
            to_vectors_of_bytes(in_floats, &e, &s, factors, column, (count - column - 4 * LANES + e.period) // e.period)
            column += 4 * LANES
        s.data += count // e.period * s.stride
        s.y += count // e.period * s.y_stride
        s.pixels, s.channels = 1, count % e.period
        column = s.channels - s.channels % (4 * LANES)
    while e.is_bounded and column + 4 * LANES <= s.channels:
        to_vectors_of_bytes(in_floats, &e, &s, factors, column, s.pixels)
        column += 4 * LANES
    while column < s.channels:
        lanes = s.channels - column
        for row in range(s.pixels):
            units = load_sums(in_floats, s.data + row * s.stride + 4 * column)
            units = vfma(units, vload(factors + column), vload(factors + e.biases + column))
            if side:
                units = vfma(vfrom_integers(load_bytes(
                    True, side + (s.first_pixel + row) * e.residual_stride + s.first_channel + column, lanes
                )), vsplat(e.residual_scale), units)
            store_bytes(result_row(&s, row) + column, requantize(units, &e.output_range), lanes)
        column += LANES


cdef inline void to_vectors_of_floats(
    const bint in_floats, const int vectors, const IntegerEpilogue* e, const Frame* frame, const Sums* s,
    Py_ssize_t column, Py_ssize_t lanes,
) noexcept nogil:
    cdef const float* factors = <const float*>address(frame, e.factors) + s.first_channel + column
    cdef const char* residual = address(frame, e.residual)
    cdef vf[4] scales, biases, y
    cdef Py_ssize_t row, j, at = 4 * (s.first_channel + column) + s.first_pixel * e.residual_stride
    for j in range(vectors):
        scales[j], biases[j] = vload(factors + j * LANES), vload(factors + e.biases + j * LANES)
    for row in range(s.pixels):
        for j in range(vectors):
            y[j] = load_sums(in_floats, s.data + row * s.stride + 4 * (column + j * LANES))
            y[j] = vfma(y[j], scales[j], biases[j])
        if residual:
            for j in range(vectors):
                y[j] += vload_up_to(<const float*>(residual + at + row * e.residual_stride) + j * LANES, lanes)
        for j in range(vectors):
            y[j] = vclamp(y[j], vsplat(e.epilogue.low), vsplat(e.epilogue.high))
            vstore_up_to(<float*>result_row(s, row) + column + j * LANES, y[j], lanes)


cdef inline void to_floats(const bint in_floats, IntegerEpilogue e, const Frame* frame, Sums s) noexcept nogil:
    cdef Py_ssize_t column = 0
    while column + 4 * LANES <= s.channels:
        to_vectors_of_floats(in_floats, 4, &e, frame, &s, column, LANES)
        column += 4 * LANES
    if column + 2 * LANES <= s.channels:
        to_vectors_of_floats(in_floats, 2, &e, frame, &s, column, LANES)
        column += 2 * LANES
    while column < s.channels:
        to_vectors_of_floats(in_floats, 1, &e, frame, &s, column, s.channels - column)
        column += LANES


cdef inline void to_int32(const bint in_floats, Sums s) noexcept nogil:
    cdef const int32_t* sums
    cdef Py_ssize_t row, i
    for row in range(s.pixels):
        sums = <const int32_t*>(s.data + row * s.stride)
        for i in range(s.channels):
            (<int32_t*>result_row(&s, row))[i] = <int32_t>(<const float*>sums)[i] if in_floats else sums[i]


cdef inline void finish(
    const bint in_floats, const IntegerEpilogue* e, const Frame* frame, const Sums* s
) noexcept nogil:
    """`in_floats` says that the sums are whole numbers in float32. It hands on copies, which no store can change."""
    if e.kind == TO_BYTES:
        to_bytes(in_floats, e[0], frame, s[0])
    elif e.kind == TO_FLOATS:
        to_floats(in_floats, e[0], frame, s[0])
        run_stages(
            &e.epilogue, frame, <float*>s.y, s.y_stride // sizeof(float),
            s.first_pixel, s.pixels, s.first_channel, s.channels,
        )
    else:
        to_int32(in_floats, s[0])
