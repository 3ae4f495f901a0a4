"""Exercise 5: a convolution as a GEMM whose A is never laid out. A work item is MR output pixels.

scratch:  the indirection buffer [tap][MR], and then a pixel of zeros
"""

from libc.string cimport memset

from minirt.native.step cimport Frame, add_step, address, ceil_div, ref, scratch

include "layer.pxi"
include "tiles.pxi"


cdef void find_window(
    const Layer* p, const float* x, const float* zeros, Py_ssize_t pixel, const float** taps
) noexcept nogil:
    """`pixel` counts through the output's images, rows and columns. The entries for its taps lie MR apart."""
    cdef Py_ssize_t image, row, column, i, j
    cdef const float* found
    # Point each tap at the input pixel that it reads, or at `zeros` if that lies in the padding.
    # BEGIN SOLUTION
    image, row, column = pixel // (p.y_height * p.y_width), pixel // p.y_width % p.y_height, pixel % p.y_width
    for i in range(p.taps_down):
        for j in range(p.taps_across):
            found = pixel_at(p, x, image, row * p.stride_down + i - p.top, column * p.stride_across + j - p.left)
            taps[(i * p.taps_across + j) * MR] = found if found else zeros
    # END SOLUTION


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Layer* p = <const Layer*>params
    cdef Py_ssize_t taps = p.taps_down * p.taps_across, pixels = p.images * p.y_height * p.y_width, item, panel, i
    cdef const float** indirection = <const float**>scratch(frame)
    cdef float* zeros = <float*>(indirection + taps * MR)
    cdef const float* b
    cdef float* y
    cdef Tile tile
    memset(zeros, 0, p.ins * sizeof(float))
    for i in range(taps * MR):
        indirection[i] = zeros
    for item in range(begin, end):
        for i in range(min(<Py_ssize_t>MR, pixels - item * MR)):
            find_window(p, <const float*>address(frame, p.x), zeros, item * MR + i, indirection + i)
        for panel in range(ceil_div(p.outs, NR)):
            b = <const float*>address(frame, p.w) + panel * (1 + taps * p.ins) * NR
            start_tile(&tile, b)
            for i in range(taps):
                accumulate(&tile, indirection + i * MR, b + (1 + i * p.ins) * NR, p.ins)
            y = <float*>address(frame, p.y) + item * MR * p.outs + panel * NR
            store_tile(&tile, y, p.outs, pixels - item * MR, p.outs - panel * NR)
    return 0


def kernel(bench, x, w, bias, stride, padding):
    cdef Layer p = describe(bench, x, w, stride, padding)
    p.w = ref(bench.constant(panels_of(constant_of(w), constant_of(bias))))
    room = p.taps_down * p.taps_across * MR * sizeof(void*) + p.ins * sizeof(float)
    add_step(bench, run, &p, sizeof(p), items=ceil_div(p.images * p.y_height * p.y_width, MR), scratch_bytes=room)
