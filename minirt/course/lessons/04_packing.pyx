"""Exercise 4: the same product with B packed into panels, and A cut into blocks. A work item is a block of MC rows."""

import numpy as np

from minirt.native.step cimport add_step, ceil_div

include "tiles.pxi"
include "product.pxi"

cdef enum:
    MC = 8 * MR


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


cdef void block(const Product* p, const Frame* frame, Py_ssize_t top, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t panel, i
    # Cover these rows with `one_tile`. Two orders of the loops are right, and one fetches each panel only once.
    # BEGIN SOLUTION
    for panel in range(ceil_div(p.n, NR)):
        for i in range(ceil_div(rows, MR)):
            one_tile(p, frame, top + i * MR, panel)
    # END SOLUTION


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Product* p = <const Product*>params
    cdef Py_ssize_t item
    for item in range(begin, end):
        block(p, frame, item * MC, min(<Py_ssize_t>MC, p.m - item * MC))
    return 0


def kernel(bench, a, b, bias):
    if b.ndim != 2:
        raise NotImplementedError("takes only one matrix B")
    cdef Product p = describe(bench, a, b, pack(constant_of(b), constant_of(bias)))
    add_step(bench, run, &p, sizeof(p), items=ceil_div(p.m, MC), scratch_bytes=0)
