"""Max and average pooling on bytes: pooling.pyx with each byte widened to a 32-bit lane.

The padding is the lowest byte for a maximum. For an average it is the zero point, and `start` takes the zero points
of all the taps off the sum.

scales: for an average, the units of the output in one unit of the sum, for each output pixel of an image
"""

from libc.stdint cimport int32_t

from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, store_bytes
from minirt._kernels.simd cimport LANES, imax, isplat, vfrom_integers, vi, vsplat
from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row, within_image

cdef struct Pooling:
    Indirection indirection
    Ref scales    # absent for a maximum
    int32_t start
    bint is_signed
    OutputRange output_range


cdef inline void pool_vector(
    const bint average, const bint is_signed, const Pooling* p, const Row* row, const float* scales,
    Py_ssize_t column, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef const char** cells = row.pointers + column * s.stride[2]
    cdef vi pooled = isplat(p.start), x
    cdef Py_ssize_t line, tap
    for line in range(row.lines):
        for tap in range(s.size[2]):
            x = load_bytes(is_signed, cells[line * s.columns + tap * s.dilation[2]] + channel, lanes)
            pooled = pooled + x if average else imax(pooled, x)
    if average:
        pooled = requantize(vfrom_integers(pooled) * vsplat(scales[column]), &p.output_range)
    store_bytes(row.y + column * s.y_pixel_stride + channel, pooled, lanes)


cdef inline void pool_pixels(
    const bint average, const bint is_signed, const Pooling* p, const Row* row, const float* scales
) noexcept nogil:
    cdef Py_ssize_t column, channel
    for column in range(p.indirection.y_extent[2]):
        channel = row.first_channel
        while channel + LANES <= row.end_channel:
            pool_vector(average, is_signed, p, row, scales, column, channel, LANES)
            channel += LANES
        if channel < row.end_channel:
            pool_vector(average, is_signed, p, row, scales, column, channel, row.end_channel - channel)


cdef void pool_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Pooling* p = <const Pooling*>params
    cdef const float* scales = <const float*>address(frame, p.scales)
    if scales:
        pool_pixels(True, p.is_signed, p, row, scales + within_image(&p.indirection, row.first_pixel))
    elif p.is_signed:
        pool_pixels(False, True, p, row, NULL)
    else:
        pool_pixels(False, False, p, row, NULL)


cdef int run_pooling(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Pooling*>params).indirection, pool_row, params, frame, begin, end)


def pooling(Pooling params):
    return bind(run_pooling, &params, sizeof(params))
