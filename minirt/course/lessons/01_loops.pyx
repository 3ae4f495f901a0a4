"""Exercise 1: a convolution as plain loops. A work item is one row of the output."""

from minirt.native.step cimport Frame, add_step, address, ref

include "layer.pxi"


cdef float one_output(
    const Layer* p, const float* x, const float* w, Py_ssize_t image, Py_ssize_t row, Py_ssize_t column, Py_ssize_t out
) noexcept nogil:
    cdef float total = 0
    cdef const float* pixel
    cdef Py_ssize_t i, j, channel
    # Add up the window's products. Tap (i, j) reads row `row * p.stride_down + i - p.top`, and likewise across.
    # `pixel_at` gives NULL in the padding, which adds nothing. layer.pxi has the layout of w.
    # BEGIN SOLUTION
    for i in range(p.taps_down):
        for j in range(p.taps_across):
            pixel = pixel_at(p, x, image, row * p.stride_down + i - p.top, column * p.stride_across + j - p.left)
            for channel in range(p.ins if pixel else 0):
                total += pixel[channel] * w[((i * p.taps_across + j) * p.ins + channel) * p.outs + out]
    # END SOLUTION
    return total


# Threads call this at once, each with a range of items, and without the GIL.
cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Layer* p = <const Layer*>params
    cdef const float* x = <const float*>address(frame, p.x)
    cdef const float* w = <const float*>address(frame, p.w)
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef float* y = <float*>address(frame, p.y)
    cdef Py_ssize_t item, column, out
    cdef float total
    for item in range(begin, end):
        for column in range(p.y_width):
            for out in range(p.outs):
                total = one_output(p, x, w, item // p.y_height, item % p.y_height, column, out)
                y[(item * p.y_width + column) * p.outs + out] = total + (bias[out] if bias else 0)
    return 0


# This runs once, when shapes are known and data is not. It names no `dilation`, so minirt gives it no such layer.
def kernel(bench, x, w, bias, stride, padding):
    cdef Layer p = describe(bench, x, w, stride, padding)
    p.w, p.bias = ref(w), ref(bias)
    add_step(bench, run, &p, sizeof(p), items=p.images * p.y_height, scratch_bytes=0)
