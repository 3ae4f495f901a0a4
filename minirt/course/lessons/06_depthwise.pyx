"""Exercise 6: a depthwise convolution, with w as [taps_down][taps_across][channels]. A work item is an output row.

scratch:  for each tap outside the padding, where its pixel lies; and then where its weights do
"""

from minirt.native.simd cimport LANES, vclamp, vf, vfma, vload_up_to, vsplat, vstore_up_to
from minirt.native.step cimport Frame, add_step, address, ceil_div, ref, scratch

include "layer.pxi"

cdef enum:
    CHAINS = 4

cdef struct Window:
    Py_ssize_t taps
    const float** pixels
    const float** weights


cdef inline void filter_channels(
    const int vectors, Py_ssize_t lanes, const Layer* p, Window window, const float* bias, float* y, Py_ssize_t first
) noexcept nogil:
    """`vectors` vectors of one output pixel, from the channel `first` on. Each has `lanes` channels."""
    cdef vf[CHAINS] sums
    cdef Py_ssize_t tap, j, at
    for j in range(vectors):
        sums[j] = vload_up_to(bias + first + j * LANES, lanes) if bias else vsplat(0)
    # Add each tap's products to the sums. Both operands are vectors now: nothing is broadcast.
    # BEGIN SOLUTION
    for tap in range(window.taps):
        for j in range(vectors):
            at = first + j * LANES
            sums[j] = vfma(
                vload_up_to(window.pixels[tap] + at, lanes), vload_up_to(window.weights[tap] + at, lanes), sums[j]
            )
    # END SOLUTION
    for j in range(vectors):
        vstore_up_to(y + first + j * LANES, vclamp(sums[j], vsplat(p.low), vsplat(p.high)), lanes)


cdef inline Window find_window(const Layer* p, const Frame* frame, Py_ssize_t item, Py_ssize_t column) noexcept nogil:
    cdef const float** entries = <const float**>scratch(frame)
    cdef Window window = Window(0, entries, entries + p.taps_down * p.taps_across)
    cdef Py_ssize_t image = item // p.y_height, top = item % p.y_height * p.stride_down - p.top, i, j
    cdef const float* x = <const float*>address(frame, p.x)
    cdef const float* pixel
    for i in range(p.taps_down):
        for j in range(p.taps_across):
            pixel = pixel_at(p, x, image, top + i, column * p.stride_across + j - p.left)
            if pixel:
                window.pixels[window.taps] = pixel
                window.weights[window.taps] = <const float*>address(frame, p.w) + (i * p.taps_across + j) * p.outs
                window.taps += 1
    return window


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef Layer p = (<const Layer*>params)[0]   # a copy, which the compiler knows that no store can change
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef Py_ssize_t whole = p.outs // (CHAINS * LANES), rest = whole * CHAINS * LANES, item, column, i
    cdef Window window
    cdef float* y
    for item in range(begin, end):
        for column in range(p.y_width):
            window = find_window(&p, frame, item, column)
            y = <float*>address(frame, p.y) + (item * p.y_width + column) * p.outs
            for i in range(whole):
                filter_channels(CHAINS, LANES, &p, window, bias, y, i * CHAINS * LANES)
            for i in range(ceil_div(p.outs - rest, LANES)):
                filter_channels(1, p.outs - rest - i * LANES, &p, window, bias, y, rest + i * LANES)
    return 0


def kernel(bench, x, w, bias, stride, padding, *, clamp):
    cdef Layer p = describe(bench, x, w, stride, padding)
    if p.ins != p.outs:
        raise NotImplementedError("takes one filter for each channel")
    p.w, p.bias = ref(w), ref(bias)
    p.low, p.high = clamp
    room = 2 * p.taps_down * p.taps_across * sizeof(void*)
    add_step(bench, run, &p, sizeof(p), items=p.images * p.y_height, scratch_bytes=room)
