"""Exercise 10: all yours. The notebook says what `kernel` gets."""

# BEGIN SOLUTION
# A work item is a row of the output. Its three rows of input are first copied into the scratch, with their padding, so
# that a line of any window is one run of 3 * ins floats, and no loop tests for a border.

import numpy as np

from libc.string cimport memcpy, memset

from minirt.native.simd cimport LANES, vclamp, vf, vfma, vlane, vload, vload_up_to, vsplat, vstore_up_to
from minirt.native.step cimport Frame, add_step, address, ceil_div, ref, scratch

include "layer.pxi"

cdef enum:
    VECTORS = 2 - LANES // 16        # so that a tile is no wider than 16 channels
    PIXELS = 6 + 2 * (LANES // 16)
    NR = VECTORS * LANES
    FEW_OUTS = 2


cdef inline Py_ssize_t line_length(const Layer* p) noexcept nogil:
    """With room for the last tile to run over."""
    return (p.y_width + 2 + PIXELS) * p.ins


cdef inline void finish(const Layer* p, const Frame* frame, vf sums, Py_ssize_t at, Py_ssize_t lanes) noexcept nogil:
    cdef const float* residual = <const float*>address(frame, p.residual)
    if residual:
        sums += vload_up_to(residual + at, lanes)
    vstore_up_to(<float*>address(frame, p.y) + at, vclamp(sums, vsplat(p.low), vsplat(p.high)), lanes)


cdef inline void wide_tile(
    const Layer* p, const Frame* frame, const float* x, Py_ssize_t pixel, Py_ssize_t pixels, Py_ssize_t out
) noexcept nogil:
    """The lanes are output channels. w is [panel][the bias, and then a row for each k][NR]."""
    cdef const float* w = <const float*>address(frame, p.w) + out * (1 + 9 * p.ins)
    cdef vf[PIXELS][VECTORS] sums
    cdef Py_ssize_t _line, k, i, j
    for i in range(PIXELS):
        for j in range(VECTORS):
            sums[i][j] = vload(w + j * LANES)
    for _line in range(3):
        for k in range(3 * p.ins):
            w += NR
            for i in range(PIXELS):
                for j in range(VECTORS):
                    sums[i][j] = vfma(vsplat(x[i * p.ins + k]), vload(w + j * LANES), sums[i][j])
        x += line_length(p)
    for i in range(PIXELS):
        for j in range(VECTORS):
            if i < pixels and out + j * LANES < p.outs:
                finish(p, frame, sums[i][j], (pixel + i) * p.outs + out + j * LANES, p.outs - out - j * LANES)


cdef inline void narrow_tile(
    const Layer* p, const Frame* frame, const float* x, Py_ssize_t pixel, Py_ssize_t pixels, Py_ssize_t out
) noexcept nogil:
    """The lanes are inputs, and are added up at the end. w is [out][the bias, and then each k]."""
    cdef const float* w = <const float*>address(frame, p.w) + out * (1 + 9 * p.ins)
    cdef Py_ssize_t run = 3 * p.ins, line, k, i, j
    cdef vf[PIXELS] sums
    cdef vf weights
    cdef float total
    for i in range(PIXELS):
        sums[i] = vsplat(0)
    for line in range(3):
        for j in range(ceil_div(run, LANES)):
            k = j * LANES
            weights = vload_up_to(w + 1 + line * run + k, run - k)
            for i in range(PIXELS):
                sums[i] = vfma(vload_up_to(x + line * line_length(p) + i * p.ins + k, run - k), weights, sums[i])
    for i in range(pixels):
        total = w[0]
        for j in range(LANES):
            total += vlane(sums[i], j)
        finish(p, frame, vsplat(total), (pixel + i) * p.outs + out, 1)


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef Layer p = (<const Layer*>params)[0]
    cdef const float* x = <const float*>address(frame, p.x)
    cdef float* lines = <float*>scratch(frame)
    cdef Py_ssize_t first = max(p.left, 0), count = min(p.width + p.left, p.y_width + 2) - first
    cdef Py_ssize_t item, tile, column, pixels, i
    cdef const float* row
    for item in range(begin, end):
        memset(lines, 0, 3 * line_length(&p) * sizeof(float))
        for i in range(3):
            row = pixel_at(&p, x, item // p.y_height, item % p.y_height + i - p.top, first - p.left)
            if row and count > 0:
                memcpy(lines + i * line_length(&p) + first * p.ins, row, count * p.ins * sizeof(float))
        for tile in range(ceil_div(p.y_width, PIXELS)):
            column = tile * PIXELS
            pixels = min(p.y_width - column, <Py_ssize_t>PIXELS)
            for i in range(p.outs if p.outs <= FEW_OUTS else 0):
                narrow_tile(&p, frame, lines + column * p.ins, item * p.y_width + column, pixels, i)
            for i in range(ceil_div(p.outs, NR) if p.outs > FEW_OUTS else 0):
                wide_tile(&p, frame, lines + column * p.ins, item * p.y_width + column, pixels, i * NR)
    return 0


def kernel(bench, x, w, bias, padding, *, clamp, residual):
    cdef Layer p = describe(bench, x, w, (1, 1), padding)
    width = 1 if p.outs <= FEW_OUTS else NR
    rows = np.zeros((1 + 9 * p.ins, ceil_div(p.outs, width) * width), np.float32)
    rows[0, : p.outs] = 0 if bias is None else bias.constant
    rows[1:, : p.outs] = w.constant.reshape(9 * p.ins, p.outs)
    p.w = ref(bench.constant(rows.reshape(len(rows), -1, width).transpose(1, 0, 2)))
    p.residual = ref(residual)
    p.low, p.high = clamp
    add_step(bench, run, &p, sizeof(p), p.images * p.y_height, scratch_bytes=3 * line_length(&p) * sizeof(float))
# END SOLUTION
