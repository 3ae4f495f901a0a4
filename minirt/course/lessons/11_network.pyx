"""Exercise 11: the mean over `length` of x [images][length][channels]. A work item is one vector of one image."""

import math

from minirt.native.simd cimport LANES, vf, vload_up_to, vsplat, vstore_up_to
from minirt.native.step cimport Frame, Ref, add_step, address, ceil_div, ref

cdef struct Mean:
    Ref x, y
    Py_ssize_t length, channels


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Mean* p = <const Mean*>params
    cdef const float* x = <const float*>address(frame, p.x)
    cdef float* y = <float*>address(frame, p.y)
    cdef Py_ssize_t vectors = ceil_div(p.channels, LANES), item, image, first, i
    cdef vf total
    # This one is all yours: items, vectors and their tail.
    # BEGIN SOLUTION
    for item in range(begin, end):
        image, first = item // vectors, item % vectors * LANES
        total = vsplat(0)
        for i in range(p.length):
            total += vload_up_to(x + (image * p.length + i) * p.channels + first, p.channels - first)
        vstore_up_to(y + image * p.channels + first, total / vsplat(p.length), p.channels - first)
    # END SOLUTION
    return 0


def kernel(bench, x, axes):
    first, end = min(axes), max(axes) + 1
    cdef Mean p = Mean(ref(x), ref(bench.outputs[0]), math.prod(x.shape[first:end]), math.prod(x.shape[end:]))
    if len(axes) != end - first or p.length > 4096:
        raise NotImplementedError("takes only neighbouring axes, and sums short enough not to drift")
    add_step(bench, run, &p, sizeof(p), math.prod(x.shape[:first]) * ceil_div(p.channels, LANES), scratch_bytes=0)
