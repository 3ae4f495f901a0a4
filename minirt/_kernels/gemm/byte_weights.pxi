# A few rows of floats times weights that were bytes. Each weight is used once, so memory sets the pace, and bytes
# come four times as fast. They become floats in registers: w = step * byte, with a step for each column.
#
# panel:  [the bias, the step][BYTE_NR] floats, then [K][BYTE_NR] int8

from minirt._kernels.simd cimport iload_int8, vfrom_integers, vstore_up_to

cdef enum:
    BYTE_VECTORS = 8
    BYTE_NR = BYTE_VECTORS * LANES

cdef struct ByteProduct:
    Ref a
    Ref b
    Ref c
    Py_ssize_t n
    Py_ssize_t k
    Epilogue epilogue


cdef void multiply_byte_panel(const float* a, const float* b, float* c, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    cdef const char* w = <const char*>(b + 2 * BYTE_NR)
    cdef vf[BYTE_VECTORS] sums
    cdef vf x
    cdef Py_ssize_t i, j
    for j in range(BYTE_VECTORS):
        sums[j] = vsplat(0)
    for i in range(k):
        x = vsplat(a[i])
        for j in range(BYTE_VECTORS):
            sums[j] = vfma(x, vfrom_integers(iload_int8(w + i * BYTE_NR + j * LANES)), sums[j])
    for j in range(BYTE_VECTORS):
        x = vfma(sums[j], vload(b + BYTE_NR + j * LANES), vload(b + j * LANES))
        if j * LANES < n:
            vstore_up_to(c + j * LANES, x, n - j * LANES)


cdef inline const float* byte_panel(const void* b, Py_ssize_t index, Py_ssize_t k) noexcept nogil:
    return <const float*>(<const char*>b + index * (2 * sizeof(float) + k) * BYTE_NR)


cdef void dense_byte_product(const Matrices* p) noexcept nogil:
    cdef Py_ssize_t panel, row
    for panel in range(ceil_div(p.n, BYTE_NR)):
        for row in range(p.m):
            multiply_byte_panel(
                p.a + row * p.a_stride // sizeof(float), byte_panel(p.b, panel, p.k),
                p.c + row * p.c_stride // sizeof(float) + panel * BYTE_NR, p.n - panel * BYTE_NR, p.k,
            )


cdef int run_byte_product(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """One row. A work item is a panel."""
    cdef const ByteProduct* p = <const ByteProduct*>params
    cdef const float* a = <const float*>address(frame, p.a)
    cdef float* c = <float*>address(frame, p.c)
    cdef Py_ssize_t first = begin * BYTE_NR, panel
    for panel in range(begin, end):
        multiply_byte_panel(
            a, byte_panel(address(frame, p.b), panel, p.k), c + panel * BYTE_NR, p.n - panel * BYTE_NR, p.k
        )
    run_stages(&p.epilogue, frame, c + first, p.n, 0, 1, first, min(end * BYTE_NR, p.n) - first)
    return 0


BYTE_PANEL = BYTE_NR
DENSE_BYTE_PRODUCT = <size_t>dense_byte_product


def byte_product(ByteProduct params):
    return bind(run_byte_product, &params, sizeof(params))
