# What lessons 4 and 9 share: a product with packed weights, and one tile of it.

from minirt.native.step cimport Frame, Ref, address, ref

cdef struct Product:
    Ref a, panels, c
    Py_ssize_t m, n, k


cdef Product describe(bench, a, b, panels) except *:
    c, (k, n) = bench.outputs[0], b.shape
    return Product(ref(a), ref(bench.constant(panels)), ref(c), c.size // n, n, k)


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
