"""Exercise 2: ReLU, a vector at a time. A work item is CHUNK elements, but the last may be fewer."""

from minirt.native.simd cimport LANES, vload, vload_up_to, vmaximum, vsplat, vstore, vstore_up_to
from minirt.native.step cimport Frame, Ref, add_step, address, ceil_div, ref

cdef enum:
    CHUNK = 1024

cdef struct Relu:
    Ref x
    Ref y
    Py_ssize_t size


cdef void relu(const float* x, float* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t whole = count // LANES, i
    # First the `whole` vectors. That leaves fewer than LANES elements: do those, and touch nothing beyond them.
    # BEGIN SOLUTION
    for i in range(whole):
        vstore(y + i * LANES, vmaximum(vload(x + i * LANES), vsplat(0)))
    i = whole * LANES
    if i < count:
        vstore_up_to(y + i, vmaximum(vload_up_to(x + i, count - i), vsplat(0)), count - i)
    # END SOLUTION


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Relu* p = <const Relu*>params
    cdef Py_ssize_t first = begin * CHUNK, count = min(end * CHUNK, p.size) - first
    relu(<const float*>address(frame, p.x) + first, <float*>address(frame, p.y) + first, count)
    return 0


def kernel(bench, x):
    cdef Relu p = Relu(ref(x), ref(bench.outputs[0]), x.size)
    add_step(bench, run, &p, sizeof(p), items=ceil_div(x.size, CHUNK), scratch_bytes=0)
