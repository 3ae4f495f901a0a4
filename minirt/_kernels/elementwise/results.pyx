"""What 32-bit sums can become (see integer_epilogue.pxd): bytes, floats, or themselves.

The loops go down a few vectors of channels, whose scales and biases stay in registers, or loads would set the pace.
"""

from libc.string cimport memcpy

from minirt._kernels.elementwise.epilogue cimport run_stages
from minirt._kernels.elementwise.integer_epilogue cimport (
    Gated, IntegerEpilogue, Sums, ToBytes, ToFloats, run_byte_stages,
)
from minirt._kernels.executor.step cimport Frame, address
from minirt._kernels.simd cimport (
    LANES, iload, istore, vclamp, vf, vfma, vfrom_integers, vload, vload_up_to, vsplat, vstore_up_to, with_constant,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes
from minirt._kernels.simd.vector_math cimport vsigmoid

cdef struct Factors:
    vf[4] scales
    vf[4] biases


cdef inline Factors factors_at(
    const int vectors, const IntegerEpilogue* e, const Frame* frame, Py_ssize_t channel
) noexcept nogil:
    cdef Factors factors
    cdef Py_ssize_t j
    for j in range(vectors):
        factors.scales[j] = vload(<const float*>address(frame, e.scales) + channel + j * LANES)
        factors.biases[j] = vload(<const float*>address(frame, e.biases) + channel + j * LANES)
    return factors


cdef inline vf scaled(const Sums* s, const Factors* f, Py_ssize_t row, Py_ssize_t column, const int j) noexcept nogil:
    return vfma(vfrom_integers(iload(s.data + row * s.stride + 4 * (column + j * LANES))), f.scales[j], f.biases[j])


cdef inline char* result_row(const Sums* s, Py_ssize_t row) noexcept nogil:
    return s.y + (s.targets[row] if s.targets else row * s.y_stride)


cdef inline void to_vectors_of_bytes(
    const IntegerEpilogue* e, const Frame* frame, const Sums* s, Py_ssize_t column, Py_ssize_t rows
) noexcept nogil:
    cdef Factors factors = factors_at(4, e, frame, s.first_channel + column)
    cdef OutputRange output_range = e.variant.to_bytes.output_range
    cdef vf[4] units
    cdef Py_ssize_t row, j
    for row in range(rows):
        for j in range(4):
            units[j] = scaled(s, &factors, row, column, j)
        istore(result_row(s, row) + column, requantize_four(True, units, &output_range))


cdef inline void requantize_sums(const IntegerEpilogue* e, const Frame* frame, Sums s) noexcept nogil:
    cdef const ToBytes* p = &e.variant.to_bytes
    cdef OutputRange output_range = p.output_range   # a copy, which the compiler knows that no store can change
    cdef const char* side = address(frame, p.side)
    cdef Py_ssize_t count = s.pixels * s.channels, column = 0, row, at
    cdef Factors factors
    cdef vf units, other
    if p.period and s.y_stride == p.channels == s.channels and s.stride == 4 * s.channels:
        # With no gaps between the pixels, the rows can be cut anew, into whole vectors of bytes.
        s.y_stride = p.period
        s.stride = 4 * p.period
        while column < p.period:
            to_vectors_of_bytes(e, frame, &s, column, (count - column - 4 * LANES + p.period) // p.period)
            column += 4 * LANES
        s.data += count // p.period * s.stride
        s.y += count // p.period * s.y_stride
        s.pixels = 1
        s.channels = count % p.period
        column = s.channels - s.channels % (4 * LANES)
    while p.is_bounded and column + 4 * LANES <= s.channels:
        to_vectors_of_bytes(e, frame, &s, column, s.pixels)
        column += 4 * LANES
    while column < s.channels:
        factors = factors_at(1, e, frame, s.first_channel + column)
        for row in range(s.pixels):
            units = scaled(&s, &factors, row, column, 0)
            if side:
                at = (s.first_pixel + row) * p.side_stride + s.first_channel + column
                other = vfrom_integers(load_bytes(True, side + at, s.channels - column))
                units = vfma(other, vsplat(p.side_scale), units)
            store_bytes(result_row(&s, row) + column, requantize(units, &output_range), s.channels - column)
        column += LANES


cdef void to_bytes(const IntegerEpilogue* e, const Frame* frame, Sums s) noexcept nogil:
    requantize_sums(e, frame, s)
    run_byte_stages(&e.variant.to_bytes, frame, &s)


cdef inline void gate_vectors(
    const bint is_hard, const int vectors, const IntegerEpilogue* e, const Frame* frame, const Sums* s,
    Py_ssize_t column,
) noexcept nogil:
    cdef Gated p = e.variant.gated
    cdef Factors factors = factors_at(vectors, e, frame, s.first_channel + column)
    cdef const float* gains = <const float*>address(frame, p.gains) + s.first_channel + column
    cdef Py_ssize_t together = 4 // vectors, lanes = s.channels - column, row = 0, j
    cdef vf[4] units
    cdef vf x
    while row < s.pixels:
        for j in range(4):
            x = scaled(s, &factors, min(row + j // vectors, s.pixels - 1), column, j % vectors)
            units[j] = x * vload(gains + j % vectors * LANES) * (
                vclamp(vfma(x, vsplat(p.alpha), vsplat(p.beta)), vsplat(0), vsplat(1)) if is_hard
                else vsigmoid(x, vsplat(p.alpha))
            )
        if vectors == 4:
            istore(result_row(s, row) + column, requantize_four(False, units, &p.output_range))
        for j in range(together if vectors == 1 else 0):
            if row + j < s.pixels:
                store_bytes(result_row(s, row + j) + column, requantize(units[j], &p.output_range), lanes)
        row += together


cdef inline void gate_sums(
    const bint is_hard, const IntegerEpilogue* e, const Frame* frame, const Sums* s
) noexcept nogil:
    cdef Py_ssize_t column = 0
    while column + 4 * LANES <= s.channels:
        gate_vectors(is_hard, 4, e, frame, s, column)
        column += 4 * LANES
    while column < s.channels:
        gate_vectors(is_hard, 1, e, frame, s, column)
        column += LANES


cdef void to_gated_bytes(const IntegerEpilogue* e, const Frame* frame, Sums s) noexcept nogil:
    with_constant(gate_sums, 2, e.variant.gated.is_hard, e, frame, &s)


cdef inline void to_vectors_of_floats(
    const int vectors, const IntegerEpilogue* e, const Frame* frame, const Sums* s, Py_ssize_t column, Py_ssize_t lanes
) noexcept nogil:
    cdef const ToFloats* p = &e.variant.to_floats
    cdef const float* residual = <const float*>address(frame, p.residual)
    cdef Factors factors = factors_at(vectors, e, frame, s.first_channel + column)
    cdef vf low = vsplat(p.epilogue.low), high = vsplat(p.epilogue.high), y
    cdef Py_ssize_t stride = p.residual_stride, at = s.first_pixel * stride + s.first_channel + column, row, j
    for row in range(s.pixels):
        for j in range(vectors):
            y = scaled(s, &factors, row, column, j)
            if residual:
                y += vload_up_to(residual + at + row * stride + j * LANES, lanes)
            vstore_up_to(<float*>result_row(s, row) + column + j * LANES, vclamp(y, low, high), lanes)


cdef void to_floats(const IntegerEpilogue* e, const Frame* frame, Sums s) noexcept nogil:
    cdef Py_ssize_t column = 0
    while column + 4 * LANES <= s.channels:
        to_vectors_of_floats(4, e, frame, &s, column, LANES)
        column += 4 * LANES
    if column + 2 * LANES <= s.channels:
        to_vectors_of_floats(2, e, frame, &s, column, LANES)
        column += 2 * LANES
    while column < s.channels:
        to_vectors_of_floats(1, e, frame, &s, column, s.channels - column)
        column += LANES
    run_stages(
        &e.variant.to_floats.epilogue, frame, <float*>s.y, s.y_stride // sizeof(float),
        s.first_pixel, s.pixels, s.first_channel, s.channels,
    )


cdef void to_int32(const IntegerEpilogue* e, const Frame* frame, Sums s) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(s.pixels):
        memcpy(result_row(&s, row), s.data + row * s.stride, 4 * s.channels)


TO_BYTES = <size_t>to_bytes
TO_GATED_BYTES = <size_t>to_gated_bytes
TO_FLOATS = <size_t>to_floats
TO_INT32 = <size_t>to_int32
