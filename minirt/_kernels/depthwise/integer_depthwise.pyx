"""Quantized depthwise convolution, with exact integer sums. microkernel.pxi has the idea and the loops.

Each byte is widened to a 32-bit lane, and each weight fills the low half of one, so `idot` is a plain multiply-add.
The input's zero point z is never subtracted: sum((x - z) w) = sum(x w) - z sum(w), and the second term starts the
sum. For that to hold, the padding is z and is multiplied like any pixel.

weights: [vector][-z sum(w), the scale, the bias, then the taps][LANES]
"""

from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, store_bytes
from minirt._kernels.simd cimport LANES, idot, iload, vf, vfma, vfrom_integers, vi, vload
from minirt._kernels.executor.step cimport Frame, Ref, bind
from minirt._kernels.depthwise.indirection cimport Indirection, Row, RowFunction, for_each_row

ctypedef vi Lanes

cdef enum:
    HEADER = 3

cdef struct Depthwise:
    Indirection indirection
    Ref weights
    bint is_signed
    OutputRange output_range

include "minirt/_kernels/depthwise/microkernel.pxi"


cdef inline Py_ssize_t source_count(const int is_signed, const Depthwise* p) noexcept nogil:
    return 1


cdef inline Py_ssize_t first_source(const int is_signed, const Depthwise* p, Py_ssize_t channel) noexcept nogil:
    return channel


cdef inline vi load_weights(const float* w) noexcept nogil:
    return iload(w)


cdef inline vi load_pixel(const int is_signed, const char* pixel, Py_ssize_t channel, Py_ssize_t lanes) noexcept nogil:
    return load_bytes(is_signed, pixel + channel, lanes)


cdef inline vi multiply_add(vi x, vi w, vi total) noexcept nogil:
    return idot(x, w, total)


cdef inline void store_pixels(
    const int pixels, const Depthwise* p, const float* header, const vi* sums,
    char* y, Py_ssize_t y_pixel_stride, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    cdef vf units, scale = vload(header + LANES), bias = vload(header + 2 * LANES)
    cdef OutputRange output_range = p.output_range
    cdef Py_ssize_t pixel
    for pixel in range(pixels):
        units = vfma(vfrom_integers(sums[pixel]), scale, bias)
        store_bytes(y + pixel * y_pixel_stride + channel, requantize(units, &output_range), lanes)


cdef void convolve_signed(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    convolve(True, <const Depthwise*>params, frame, row)


cdef void convolve_unsigned(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    convolve(False, <const Depthwise*>params, frame, row)


cdef int run_depthwise(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Depthwise* p = <const Depthwise*>params
    cdef RowFunction function = convolve_signed if p.is_signed else convolve_unsigned
    return for_each_row(&p.indirection, function, params, frame, begin, end)


def depthwise(Depthwise params):
    return bind(run_depthwise, &params, sizeof(params))
