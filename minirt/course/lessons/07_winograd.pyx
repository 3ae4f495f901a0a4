"""Exercise 7: Winograd's F(2x2, 3x3). A *patch* is 4x4 inputs that give 2x2 outputs, and a work item is MR patches.

weights:  [16 points] panels, each as in tiles.pxi
scratch:  the transformed inputs [16 points][MR][ins, in whole vectors], then the products [16 points][MR][NR]
"""

import numpy as np

from minirt.native.simd cimport LANES, vf, vload, vload_up_to, vsplat, vstore, vstore_up_to
from minirt.native.step cimport Frame, add_step, address, ceil_div, ref, scratch

include "layer.pxi"
include "tiles.pxi"

G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])

cdef struct Corner:
    Py_ssize_t image, row, column   # of a patch's first output


cdef inline void to_points(vf* d, Py_ssize_t gap) noexcept nogil:
    """B^T d, in place, on the four values that lie `gap` apart."""
    # BEGIN SOLUTION
    d[0], d[gap], d[2 * gap], d[3 * gap] = (
        d[0] - d[2 * gap], d[gap] + d[2 * gap], d[2 * gap] - d[gap], d[gap] - d[3 * gap]
    )
    # END SOLUTION


cdef inline void from_points(vf* m, Py_ssize_t gap) noexcept nogil:
    """A^T m. The two results take the places of the first two values."""
    # BEGIN SOLUTION
    m[0], m[gap] = m[0] + m[gap] + m[2 * gap], m[gap] - m[2 * gap] - m[3 * gap]
    # END SOLUTION


cdef inline Corner corner_of(const Layer* p, Py_ssize_t patch) noexcept nogil:
    cdef Py_ssize_t down = ceil_div(p.y_height, 2), across = ceil_div(p.y_width, 2)
    return Corner(patch // (down * across), patch // across % down * 2, patch % across * 2)


cdef void transform_inputs(const Layer* p, const float* x, Corner at, float* points, Py_ssize_t width) noexcept nogil:
    cdef const float* pixels[16]
    cdef vf[16] d
    cdef Py_ssize_t vector, i
    for i in range(16):
        pixels[i] = pixel_at(p, x, min(at.image, p.images - 1), at.row + i // 4 - p.top, at.column + i % 4 - p.left)
    for vector in range(width // LANES):
        for i in range(16):
            d[i] = vload_up_to(pixels[i] + vector * LANES, p.ins - vector * LANES) if pixels[i] else vsplat(0)
        for i in range(4):
            to_points(&d[i], 4)
        for i in range(4):
            to_points(&d[4 * i], 1)
        for i in range(16):
            vstore(points + i * MR * width + vector * LANES, d[i])


cdef void transform_results(
    const Layer* p, const Frame* frame, Corner at, const float* products, Py_ssize_t out
) noexcept nogil:
    """One vector of output channels, from `out` on."""
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef vf shift = vload_up_to(bias + out, p.outs - out) if bias else vsplat(0)
    cdef float* y = <float*>address(frame, p.y)
    cdef vf[16] m
    cdef Py_ssize_t pixel, i
    for i in range(16):
        m[i] = vload(products + i * MR * NR)
    for i in range(4):
        from_points(&m[i], 4)
    for i in range(2):
        from_points(&m[4 * i], 1)
    for i in range(4):
        if at.image < p.images and at.row + i // 2 < p.y_height and at.column + i % 2 < p.y_width:
            pixel = (at.image * p.y_height + at.row + i // 2) * p.y_width + at.column + i % 2
            vstore_up_to(y + pixel * p.outs + out, m[i // 2 * 4 + i % 2] + shift, p.outs - out)


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Layer* p = <const Layer*>params
    cdef Py_ssize_t width = ceil_div(p.ins, LANES) * LANES, panels = ceil_div(p.outs, NR), item, panel, point, i, j
    cdef float* points = <float*>scratch(frame)
    cdef float* products = points + 16 * MR * width
    cdef const float* rows[MR]
    cdef const float* b
    cdef Corner[MR] corners
    cdef Tile tile
    for item in range(begin, end):
        for i in range(MR):
            corners[i] = corner_of(p, item * MR + i)
            transform_inputs(p, <const float*>address(frame, p.x), corners[i], points + i * width, width)
        for panel in range(panels):
            for point in range(16):
                for i in range(MR):
                    rows[i] = points + (point * MR + i) * width
                b = <const float*>address(frame, p.w) + (point * panels + panel) * (1 + p.ins) * NR
                start_tile(&tile, b)
                accumulate(&tile, rows, b + NR, p.ins)
                store_tile(&tile, products + point * MR * NR, NR, MR, NR)
            for i in range(MR):
                for j in range(min(<Py_ssize_t>VECTORS, ceil_div(p.outs - panel * NR, LANES))):
                    transform_results(p, frame, corners[i], products + i * NR + j * LANES, panel * NR + j * LANES)
    return 0


def kernel(bench, x, w, bias, padding):
    cdef Layer p = describe(bench, x, w, (1, 1), padding)
    if w.shape[:2] != (3, 3):
        raise NotImplementedError("takes only 3x3 windows")
    points = np.einsum("ai,bj,ijco->abco", G, G, constant_of(w)).reshape(16, p.ins, p.outs)
    p.w, p.bias = ref(bench.constant(np.stack([panels_of(each, None) for each in points]))), ref(bias)
    patches = p.images * ceil_div(p.y_height, 2) * ceil_div(p.y_width, 2)
    room = 16 * MR * (p.ins + LANES + NR) * sizeof(float)
    add_step(bench, run, &p, sizeof(p), items=ceil_div(patches, MR), scratch_bytes=room)
