"""Picking and blending along one axis: gather, resize, and the paddings that repeat the input.

The tensors are seen as [outer, length, rows, width], and a work item is one position along `length`. A resize takes
one such step for each axis, so bilinear is linear twice, and any filter is just a table.

indices, weights: [position][tap]
"""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from minirt._kernels.simd cimport LANES, vf, vfma, vload_up_to, vsplat, vstore_up_to
from minirt._kernels.executor.step cimport Frame, Ref, address, bind

cdef struct Resample:
    Ref x
    Ref y
    Ref indices
    Ref weights               # absent for a gather
    Py_ssize_t taps
    Py_ssize_t x_length
    Py_ssize_t y_length
    Py_ssize_t rows
    Py_ssize_t width          # in bytes, as are the strides
    Py_ssize_t[3] x_strides
    Py_ssize_t[3] y_strides


cdef inline void blend(
    Py_ssize_t taps, const Resample* p, const char* x, const int64_t* indices, const float* weights, float* y
) noexcept nogil:
    cdef Py_ssize_t count = p.width // sizeof(float), stride = p.x_strides[1], done = 0, tap
    cdef vf total, v
    while done < count:
        total = vsplat(0)
        for tap in range(taps):
            v = vload_up_to(<const float*>(x + indices[tap] * stride) + done, count - done)
            total = vfma(v, vsplat(weights[tap]), total)
        vstore_up_to(y + done, total, count - done)
        done += LANES


cdef int run_resample(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Resample* p = <const Resample*>params
    cdef const int64_t* indices = <const int64_t*>address(frame, p.indices)
    cdef const float* weights = <const float*>address(frame, p.weights)
    cdef Py_ssize_t outer = begin // p.y_length, position = begin % p.y_length, row, _
    cdef int64_t index
    cdef const char* x
    cdef char* y
    for _ in range(begin, end):
        index = indices[position * p.taps]
        if not -p.x_length <= index < p.x_length:
            return 1
        if index < 0:
            index += p.x_length
        for row in range(p.rows):
            x = address(frame, p.x) + outer * p.x_strides[0] + row * p.x_strides[2]
            y = address(frame, p.y) + outer * p.y_strides[0] + position * p.y_strides[1] + row * p.y_strides[2]
            if weights and p.taps == 2:
                blend(2, p, x, indices + position * 2, weights + position * 2, <float*>y)
            elif weights:
                blend(p.taps, p, x, indices + position * p.taps, weights + position * p.taps, <float*>y)
            elif p.width == sizeof(uint32_t):   # a constant size makes this one move, not a call
                memcpy(y, x + index * p.x_strides[1], sizeof(uint32_t))
            else:
                memcpy(y, x + index * p.x_strides[1], p.width)
        position += 1
        if position == p.y_length:
            position = 0
            outer += 1
    return 0


def resample(Resample params):
    return bind(run_resample, &params, sizeof(params))
