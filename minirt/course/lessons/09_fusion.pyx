"""Exercise 9: the convolution of lesson 5 with an epilogue, y = clamp(conv(x) + residual). An item is MR pixels.

scratch:  the indirection buffer [tap][MR], and then a pixel of zeros
"""

from libc.string cimport memset

from minirt.native.simd cimport LANES, vclamp, vload_up_to, vsplat
from minirt.native.step cimport Frame, add_step, address, ceil_div, ref, scratch

include "layer.pxi"
include "tiles.pxi"


cdef inline void epilogue(
    const Layer* p, Tile* tile, const float* residual, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """`residual` is NULL, or lies as the tile will in y. Only `rows` and `columns` of it exist."""
    cdef Py_ssize_t i, j
    # Add the residual, and then clamp from `p.low` to `p.high`. Constant bounds keep the sums in registers.
    # BEGIN SOLUTION
    for i in range(MR):
        for j in range(VECTORS):
            if residual and i < rows and j * LANES < columns:
                tile.sums[i][j] += vload_up_to(residual + i * p.outs + j * LANES, columns - j * LANES)
            tile.sums[i][j] = vclamp(tile.sums[i][j], vsplat(p.low), vsplat(p.high))
    # END SOLUTION


cdef void find_window(
    const Layer* p, const float* x, const float* zeros, Py_ssize_t pixel, const float** taps
) noexcept nogil:
    cdef Py_ssize_t line = pixel // p.y_width, image = line // p.y_height, i, j
    cdef Py_ssize_t top = line % p.y_height * p.stride_down - p.top, left = pixel % p.y_width * p.stride_across - p.left
    cdef const float* found
    for i in range(p.taps_down):
        for j in range(p.taps_across):
            found = pixel_at(p, x, image, top + i, left + j)
            taps[(i * p.taps_across + j) * MR] = found if found else zeros


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Layer* p = <const Layer*>params
    cdef Py_ssize_t taps = p.taps_down * p.taps_across, pixels = p.images * p.y_height * p.y_width, item, panel, at, i
    cdef const float* residual = <const float*>address(frame, p.residual)
    cdef const float** indirection = <const float**>scratch(frame)
    cdef float* zeros = <float*>(indirection + taps * MR)
    cdef const float* b
    cdef Tile tile
    memset(zeros, 0, p.ins * sizeof(float))
    for item in range(begin, end):
        for i in range(MR):
            find_window(p, <const float*>address(frame, p.x), zeros, min(item * MR + i, pixels - 1), indirection + i)
        for panel in range(ceil_div(p.outs, NR)):
            b = <const float*>address(frame, p.w) + panel * (1 + taps * p.ins) * NR
            start_tile(&tile, b)
            for i in range(taps):
                accumulate(&tile, indirection + i * MR, b + (1 + i * p.ins) * NR, p.ins)
            at = item * MR * p.outs + panel * NR
            epilogue(p, &tile, residual + at if residual else NULL, pixels - item * MR, p.outs - panel * NR)
            store_tile(&tile, <float*>address(frame, p.y) + at, p.outs, pixels - item * MR, p.outs - panel * NR)
    return 0


# Naming `clamp` and `residual` tells minirt that it may fuse those into this kernel.
def kernel(bench, x, w, bias, stride, padding, *, clamp, residual):
    cdef Layer p = describe(bench, x, w, stride, padding)
    p.w, p.residual = ref(bench.constant(panels_of(constant_of(w), constant_of(bias)))), ref(residual)
    p.low, p.high = clamp
    room = p.taps_down * p.taps_across * MR * sizeof(void*) + p.ins * sizeof(float)
    add_step(bench, run, &p, sizeof(p), items=ceil_div(p.images * p.y_height * p.y_width, MR), scratch_bytes=room)
