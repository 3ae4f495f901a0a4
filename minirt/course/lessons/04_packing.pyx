"""Exercise 4: the same product with B packed into panels. A work item is a block of C: MC rows by PANELS panels."""

import numpy as np

from minirt.native.step cimport Frame, Ref, add_step, address, ceil_div, ref

include "tiles.pxi"

cdef enum:
    STRIPS = 8
    PANELS = 2
    MC = STRIPS * MR

cdef struct Product:
    Ref a, panels, c
    Py_ssize_t m, n, k


def pack(b, bias):
    k, n = b.shape
    panels = np.zeros((ceil_div(n, NR), 1 + k, NR), np.float32)
    # Each panel takes NR columns: first their bias, if there is one, and then their K rows. The last may be narrower.
    # BEGIN SOLUTION
    for index, left in enumerate(range(0, n, NR)):
        width = min(NR, n - left)
        panels[index, 0, :width] = 0 if bias is None else bias[left : left + width]
        panels[index, 1:, :width] = b[:, left : left + width]
    # END SOLUTION
    return panels


cdef void one_tile(const Product* p, const Frame* frame, Py_ssize_t top, Py_ssize_t panel) noexcept nogil:
    """The MR rows of C from `top` on, in the columns of one panel."""
    cdef const float* b = <const float*>address(frame, p.panels) + panel * (p.k + 1) * NR
    cdef const float* rows[MR]
    cdef Tile tile
    cdef Py_ssize_t i
    for i in range(MR):
        rows[i] = <const float*>address(frame, p.a) + min(top + i, p.m - 1) * p.k
    start_tile(&tile, b)
    accumulate(&tile, rows, b + NR, p.k)
    store_tile(&tile, <float*>address(frame, p.c) + top * p.n + panel * NR, p.n, p.m - top, p.n - panel * NR)


cdef Py_ssize_t count_blocks(const Product* p) noexcept nogil:
    cdef Py_ssize_t count = 1
    # How many blocks cover C? Those at its edges may be smaller.
    # BEGIN SOLUTION
    count = ceil_div(p.m, MC) * ceil_div(p.n, PANELS * NR)
    # END SOLUTION
    return count


cdef void one_block(const Product* p, const Frame* frame, Py_ssize_t item) noexcept nogil:
    cdef Py_ssize_t top, first_panel, panel, i
    # Find this item's block, and cover it with `one_tile`. Use up a panel before you turn to the next.
    # BEGIN SOLUTION
    top = item % ceil_div(p.m, MC) * MC
    first_panel = item // ceil_div(p.m, MC) * PANELS
    for panel in range(first_panel, min(first_panel + PANELS, ceil_div(p.n, NR))):
        for i in range(ceil_div(min(<Py_ssize_t>MC, p.m - top), MR)):
            one_tile(p, frame, top + i * MR, panel)
    # END SOLUTION


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t item
    for item in range(begin, end):
        one_block(<const Product*>params, frame, item)
    return 0


def kernel(bench, a, b, bias):
    if b.ndim != 2:
        raise NotImplementedError("takes only one matrix B")
    c, (k, n) = bench.outputs[0], b.shape
    panels = bench.constant(pack(constant_of(b), constant_of(bias)))
    cdef Product p = Product(ref(a), ref(panels), ref(c), c.size // n, n, k)
    add_step(bench, run, &p, sizeof(p), items=count_blocks(&p), scratch_bytes=0)
