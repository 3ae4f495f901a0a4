"""Depthwise convolution in float32, channels last. microkernel.pxi has the idea and the loops.

It also serves a convolution whose groups have just one vector of outputs. As a GEMM such a layer is bound by its
loads: each broadcast input feeds a single multiply-add. Here it feeds every pixel whose window covers it, and each
input channel of the group takes its turn.

weights: [vector][bias, then for each line of the window and each input channel its taps][LANES]
"""

from libc.math cimport INFINITY

from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row
from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, bind
from minirt._kernels.simd cimport LANES, vf, vfma, vload, vload_up_to, vmax, vmin, vsplat, vstore_up_to

ctypedef vf Lanes

cdef enum:
    HEADER = 1

cdef struct Depthwise:
    Indirection indirection
    Ref weights
    Py_ssize_t group_inputs   # 0 for a depthwise convolution
    Epilogue epilogue

include "minirt/_kernels/depthwise/microkernel.pxi"


cdef inline Py_ssize_t source_count(const int grouped, const Depthwise* p) noexcept nogil:
    return p.group_inputs if grouped else 1


cdef inline Py_ssize_t first_source(const int grouped, const Depthwise* p, Py_ssize_t channel) noexcept nogil:
    return channel // LANES * p.group_inputs if grouped else channel


cdef inline vf load_pixel(const int grouped, const char* pixel, Py_ssize_t source, Py_ssize_t lanes) noexcept nogil:
    return vsplat((<const float*>pixel)[source]) if grouped else vload_up_to(<const float*>pixel + source, lanes)


cdef inline vf load_weights(const float* w) noexcept nogil:
    return vload(w)


cdef inline vf multiply_add(vf x, vf w, vf total) noexcept nogil:
    return vfma(x, w, total)


cdef inline void store_pixels(
    const int pixels, const Depthwise* p, const float* header, vf* sums,
    char* y, Py_ssize_t y_pixel_stride, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    cdef Py_ssize_t pixel
    if p.epilogue.low > -INFINITY:   # a minimum or a maximum costs as much as a tap
        for pixel in range(pixels):
            sums[pixel] = vmax(vsplat(p.epilogue.low), sums[pixel])
    if p.epilogue.high < INFINITY:
        for pixel in range(pixels):
            sums[pixel] = vmin(vsplat(p.epilogue.high), sums[pixel])
    for pixel in range(pixels):
        vstore_up_to(<float*>(y + pixel * y_pixel_stride) + channel, sums[pixel], lanes)


cdef void convolve_channels(const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    convolve(False, p, frame, row)


cdef void convolve_groups(const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    convolve(True, p, frame, row)


cdef void convolve_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Depthwise* p = <const Depthwise*>params
    (convolve_groups if p.group_inputs else convolve_channels)(p, frame, row)
    run_stages(
        &p.epilogue, frame, <float*>row.y + row.first_channel, p.indirection.y_pixel_stride // sizeof(float),
        row.first_pixel, p.indirection.y_extent[2], row.first_channel, row.end_channel - row.first_channel,
    )


cdef int run_depthwise(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Depthwise*>params).indirection, convolve_row, params, frame, begin, end)


def depthwise(Depthwise params):
    return bind(run_depthwise, &params, sizeof(params))
