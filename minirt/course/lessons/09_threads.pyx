"""Exercise 9: the product of lesson 4, shared out. A work item is a block of MC rows by NC columns."""

from minirt.native.step cimport add_step, ceil_div

include "tiles.pxi"
include "product.pxi"

cdef enum:
    MC = 8 * MR
    PANELS = 4      # in a block, so NC is PANELS * NR


cdef Py_ssize_t column_blocks(const Product* p) noexcept nogil:
    return ceil_div(p.n, PANELS * NR)


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Product* p = <const Product*>params
    cdef Py_ssize_t top = 0, first_panel = 0, item, panel, i
    for item in range(begin, end):
        # Which block is this item? Let neighbours share their rows of A, since one thread is likely to get both.
        # BEGIN SOLUTION
        top, first_panel = item // column_blocks(p) * MC, item % column_blocks(p) * PANELS
        # END SOLUTION
        for panel in range(first_panel, min(first_panel + PANELS, ceil_div(p.n, NR))):
            for i in range(ceil_div(min(<Py_ssize_t>MC, p.m - top), MR)):
                one_tile(p, frame, top + i * MR, panel)
    return 0


def kernel(bench, a, b, bias):
    if b.ndim != 2:
        raise NotImplementedError("takes only one matrix B")
    cdef Product p = describe(bench, a, b, panels_of(constant_of(b), constant_of(bias)))
    add_step(bench, run, &p, sizeof(p), items=ceil_div(p.m, MC) * column_blocks(&p), scratch_bytes=0)
