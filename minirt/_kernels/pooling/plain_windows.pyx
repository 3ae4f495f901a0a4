"""The windowed ops that are too rare for a microkernel: float64, the pooling gradients, and pooling with indices.

Each is the textbook loop over a row of output pixels, with the channels innermost. indirection.pxd finds the inputs,
and keeps every line of the window, so tap t of a pixel is always cell t.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row, within_image

ctypedef fused Real:
    float
    double

cpdef enum:
    Conv, MaxPool, AvgPool, MaxPoolGrad, AvgPoolGrad, MaxPoolIndices

# For a gradient the indirection's y is the gradient of the output, which is read, and a work item holds whole images,
# because neighbouring windows add to the same cells.
cdef struct Plain:
    Indirection indirection
    int kind
    bint is_double
    Ref weights           # [tap][in / groups][out]
    Ref bias
    Py_ssize_t group_inputs
    Py_ssize_t group_outputs
    Ref divisors          # int64, for each output pixel of an image
    Ref gradient          # of the input: zeroed, and laid out as the indirection's x is

cdef struct Unpool:
    Ref x                 # all three dense, y zeroed
    Ref indices
    Ref y
    Py_ssize_t x_pixels
    Py_ssize_t y_pixels
    Py_ssize_t channels
    Py_ssize_t element_size


cdef inline Py_ssize_t tap_count(const Indirection* s) noexcept nogil:
    return s.size[0] * s.size[1] * s.size[2]


cdef inline const char* cell(const Indirection* s, const Row* row, Py_ssize_t column, Py_ssize_t tap) noexcept nogil:
    return row.pointers[tap // s.size[2] * s.columns + column * s.stride[2] + tap % s.size[2] * s.dilation[2]]


cdef inline int64_t divisor(const Plain* p, const Frame* frame, Py_ssize_t pixel) noexcept nogil:
    return (<const int64_t*>address(frame, p.divisors))[within_image(&p.indirection, pixel)]


cdef void convolve(const Plain* p, const Frame* frame, const Row* row, Py_ssize_t column, double* y) noexcept nogil:
    cdef const double* w = <const double*>address(frame, p.weights)
    cdef const double* bias = <const double*>address(frame, p.bias)
    cdef const double* x
    cdef Py_ssize_t outputs = p.indirection.channels, tap, source, group, out
    for out in range(outputs):
        y[out] = bias[out] if bias else 0
    for tap in range(tap_count(&p.indirection)):
        x = <const double*>cell(&p.indirection, row, column, tap)
        for source in range(p.group_inputs):
            for group in range(outputs // p.group_outputs):
                for out in range(group * p.group_outputs, (group + 1) * p.group_outputs):
                    y[out] += x[group * p.group_inputs + source] * w[out]
            w += outputs


cdef void pool(const Plain* p, const Frame* frame, const Row* row, Py_ssize_t column, double* y) noexcept nogil:
    cdef const double* x
    cdef Py_ssize_t tap, channel
    for channel in range(row.first_channel, row.end_channel):
        y[channel] = 0 if p.kind == AvgPool else -INFINITY
    for tap in range(tap_count(&p.indirection)):
        x = <const double*>cell(&p.indirection, row, column, tap)
        for channel in range(row.first_channel, row.end_channel):
            if p.kind == AvgPool:
                y[channel] += x[channel]
            elif x[channel] > y[channel] or x[channel] != x[channel]:
                y[channel] = x[channel]
    if p.kind == AvgPool:
        for channel in range(row.first_channel, row.end_channel):
            y[channel] /= divisor(p, frame, row.first_pixel + column)


cdef inline Py_ssize_t first_maximum(
    const Indirection* s, const Frame* frame, const Row* row, Py_ssize_t column, Py_ssize_t channel, Real best
) noexcept nogil:
    """The byte offset in x of the pixel that wins, or -1 if there is only padding. NaN counts as the maximum."""
    cdef Py_ssize_t winner = -1, line, tap
    cdef const char* pixel
    cdef Real x
    for line in range(row.lines):
        for tap in range(s.size[2]):
            pixel = row.pointers[line * s.columns + column * s.stride[2] + tap * s.dilation[2]]
            if pixel != address(frame, s.padding):
                x = (<const Real*>pixel)[channel]
                if winner < 0 or (best == best and not x <= best):
                    best = x
                    winner = pixel - address(frame, s.x)
    return winner


cdef inline void follow_maxima(
    const Plain* p, const Frame* frame, const Row* row, Py_ssize_t column, Real* y
) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t pixels = s.x_extent[0] * s.x_extent[1] * s.x_extent[2], channel, winner
    for channel in range(row.first_channel, row.end_channel):
        winner = first_maximum[Real](s, frame, row, column, channel, 0)
        if p.kind == MaxPoolIndices:
            (<int64_t*>y)[channel] = winner // s.x_pixel_stride % pixels if winner >= 0 else -1
        elif winner >= 0:
            (<Real*>(address(frame, p.gradient) + winner))[channel] += y[channel]


cdef inline void spread(const Plain* p, const Frame* frame, const Row* row, Py_ssize_t column, Real* y) noexcept nogil:
    cdef Real count = divisor(p, frame, row.first_pixel + column)
    cdef Py_ssize_t tap, channel
    cdef Real* gradient
    for tap in range(tap_count(&p.indirection)):
        gradient = <Real*>cell(&p.indirection, row, column, tap)   # here the indirection's x is the gradient itself
        if <char*>gradient != address(frame, p.indirection.padding):
            for channel in range(row.first_channel, row.end_channel):
                gradient[channel] += y[channel] / count


cdef void run_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Plain* p = <const Plain*>params
    cdef Py_ssize_t column
    cdef char* y
    for column in range(p.indirection.y_extent[2]):
        y = row.y + column * p.indirection.y_pixel_stride
        if p.kind == Conv:
            convolve(p, frame, row, column, <double*>y)
        elif p.kind == MaxPool or p.kind == AvgPool:
            pool(p, frame, row, column, <double*>y)
        elif p.kind == AvgPoolGrad and p.is_double:
            spread(p, frame, row, column, <double*>y)
        elif p.kind == AvgPoolGrad:
            spread(p, frame, row, column, <float*>y)
        elif p.is_double:
            follow_maxima(p, frame, row, column, <double*>y)
        else:
            follow_maxima(p, frame, row, column, <float*>y)


cdef int run_plain(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Plain*>params).indirection, run_row, params, frame, begin, end)


cdef int run_unpool(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item is an image."""
    cdef const Unpool* p = <const Unpool*>params
    cdef const int64_t* indices = <const int64_t*>address(frame, p.indices)
    cdef Py_ssize_t image, pixel, channel, source, target
    for image in range(begin, end):
        for pixel in range(p.x_pixels):
            for channel in range(p.channels):
                source = (image * p.x_pixels + pixel) * p.channels + channel
                if not 0 <= indices[source] < p.y_pixels:
                    return 1
                target = (image * p.y_pixels + indices[source]) * p.channels + channel
                memcpy(
                    address(frame, p.y) + target * p.element_size,
                    address(frame, p.x) + source * p.element_size, p.element_size,
                )
    return 0


def plain(Plain params):
    return bind(run_plain, &params, sizeof(params))


def unpool(Unpool params):
    return bind(run_unpool, &params, sizeof(params))
