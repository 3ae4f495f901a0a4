# What the convolution exercises share: a layer's sizes. All tensors are dense, with the channels last.
#
#   x [images][height][width][ins]    w [taps_down][taps_across][ins][outs]    y [images][y_height][y_width][outs]

from minirt.native.step cimport Ref, ref

cdef struct Layer:
    Ref x
    Ref w
    Ref bias        # its address is NULL if there is none
    Ref residual
    Ref y
    Py_ssize_t images, height, width, ins
    Py_ssize_t y_height, y_width, outs
    Py_ssize_t taps_down, taps_across, stride_down, stride_across
    Py_ssize_t top, left    # the padding before the first row and the first column
    float low, high


cdef Layer describe(bench, x, w, stride, padding) except *:
    """All but the Refs of the weights, which a kernel may want to pack first."""
    if x.ndim != 4:
        raise NotImplementedError("takes only images")
    cdef Layer p
    p.x, p.y = ref(x), ref(bench.outputs[0])
    p.w = p.bias = p.residual = ref(None)
    p.images, p.height, p.width, p.ins = x.shape
    p.y_height, p.y_width, p.outs = bench.outputs[0].shape[1:]
    p.taps_down, p.taps_across = w.shape[:2]
    p.stride_down, p.stride_across = stride
    p.top, p.left = padding[0][0], padding[1][0]
    p.low, p.high = float("-inf"), float("inf")
    return p


cdef inline const float* pixel_at(
    const Layer* p, const float* x, Py_ssize_t image, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    """Its first channel, or NULL if it lies in the padding."""
    if 0 <= row < p.height and 0 <= column < p.width:
        return x + ((image * p.height + row) * p.width + column) * p.ins
    return NULL
