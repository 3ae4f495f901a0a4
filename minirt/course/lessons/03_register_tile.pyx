"""Exercise 3: C[M, N] = A[M, K] @ B[K, N] + bias, a tile at a time. A work item is MR rows of C."""

from minirt.native.simd cimport LANES, vf, vfma, vload_up_to, vsplat, vstore_up_to
from minirt.native.step cimport Frame, Ref, add_step, address, ceil_div, ref

cdef enum:
    MR = 6
    VECTORS = 2

cdef struct Product:
    Ref a, b, bias, c
    Py_ssize_t m, n, k


# Each call gives `vectors` as a constant. Inlining then unrolls the loops over i and j, and `sums` become registers.
cdef inline void tile(
    const int vectors, Py_ssize_t columns, const Product* p, const Frame* frame, Py_ssize_t top, Py_ssize_t left
) noexcept nogil:
    cdef const float* b = <const float*>address(frame, p.b) + left
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef float* c = <float*>address(frame, p.c) + top * p.n + left
    cdef const float* rows[MR]
    cdef vf[MR][VECTORS] sums
    cdef vf[VECTORS] from_b
    cdef Py_ssize_t i, j, k
    for i in range(MR):
        rows[i] = <const float*>address(frame, p.a) + min(top + i, p.m - 1) * p.k   # past the end, the last row again
        for j in range(vectors):
            sums[i][j] = vload_up_to(bias + left + j * LANES, columns - j * LANES) if bias else vsplat(0)
    # For each k, load row k of B once, as `vectors` vectors. Multiply them by element k of each of the MR rows.
    # BEGIN SOLUTION
    for k in range(p.k):
        for j in range(vectors):
            from_b[j] = vload_up_to(b + k * p.n + j * LANES, columns - j * LANES)
        for i in range(MR):
            for j in range(vectors):
                sums[i][j] = vfma(vsplat(rows[i][k]), from_b[j], sums[i][j])
    # END SOLUTION
    for i in range(MR):
        for j in range(vectors):
            if top + i < p.m:
                vstore_up_to(c + i * p.n + j * LANES, sums[i][j], columns - j * LANES)


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Product* p = <const Product*>params
    cdef Py_ssize_t whole = p.n // (VECTORS * LANES), rest = whole * VECTORS * LANES, item, i
    for item in range(begin, end):
        for i in range(whole):
            tile(VECTORS, VECTORS * LANES, p, frame, item * MR, i * VECTORS * LANES)
        for i in range(ceil_div(p.n - rest, LANES)):
            tile(1, p.n - rest - i * LANES, p, frame, item * MR, rest + i * LANES)
    return 0


def kernel(bench, a, b, bias):
    if b.ndim != 2:
        raise NotImplementedError("takes only one matrix B")
    c, (k, n) = bench.outputs[0], b.shape
    cdef Product p = Product(ref(a), ref(b), ref(bias), ref(c), c.size // n, n, k)
    add_step(bench, run, &p, sizeof(p), items=ceil_div(p.m, MR), scratch_bytes=0)
