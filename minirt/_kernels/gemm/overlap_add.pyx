"""The second half of a transposed convolution with few output channels, whose phases differ in their taps.

A GEMM has multiplied each input pixel with the whole filter, which fills its vectors however few the channels are.
Here tap t of input i is added to output `i * stride + t * dilation - before`. A work item is a row of the output.

products:   [image][plane][row][column][the window's taps][channel]
scratch:    the sums of a row
"""

from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div

cdef struct Axis:
    Py_ssize_t inputs
    Py_ssize_t outputs
    Py_ssize_t taps
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t before

cdef struct OverlapAdd:
    Ref products
    Ref bias
    Ref y
    Py_ssize_t y_stride   # of a pixel, in floats
    Py_ssize_t channels
    Axis[3] axes
    float low
    float high


cdef inline Py_ssize_t input_under(const Axis* axis, Py_ssize_t output, Py_ssize_t tap) noexcept nogil:
    """Or -1, if that tap does not reach the output."""
    cdef Py_ssize_t position = output + axis.before - tap * axis.dilation
    cdef bint is_met = position >= 0 and position % axis.stride == 0 and position // axis.stride < axis.inputs
    return position // axis.stride if is_met else -1


cdef inline void add_line(
    Axis axis, Py_ssize_t channels, const float* products, Py_ssize_t pixel_size, float* sums
) noexcept nogil:
    """One row of the window, from a row of inputs. The inputs are innermost, so that no sum waits for itself."""
    cdef Py_ssize_t tap, shift, first, end, channel, column
    for tap in range(axis.taps):
        shift = tap * axis.dilation - axis.before
        first = ceil_div(max(0, -shift), axis.stride)
        end = min(axis.inputs, ceil_div(max(0, axis.outputs - shift), axis.stride))
        for channel in range(channels):
            for column in range(first, end):
                sums[(column * axis.stride + shift) * channels + channel] += products[column * pixel_size + channel]
        products += channels


cdef int run_rows(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef OverlapAdd p = (<const OverlapAdd*>params)[0]
    cdef Axis planes = p.axes[0], rows = p.axes[1], columns = p.axes[2]
    cdef Py_ssize_t line_size = columns.taps * p.channels, pixel_size = planes.taps * rows.taps * line_size
    cdef const float* products = <const float*>address(frame, p.products)
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef float* sums = <float*>frame.scratch
    cdef float* y
    cdef float total
    cdef Py_ssize_t item, line, plane, row, start, column, channel
    for item in range(begin, end):
        for channel in range(p.channels):
            for column in range(columns.outputs):
                sums[column * p.channels + channel] = bias[channel] if bias else 0
        for line in range(planes.taps * rows.taps):
            plane = input_under(&planes, item // rows.outputs % planes.outputs, line // rows.taps)
            row = input_under(&rows, item % rows.outputs, line % rows.taps)
            if plane >= 0 and row >= 0:
                row += (item // rows.outputs // planes.outputs * planes.inputs + plane) * rows.inputs
                start = row * columns.inputs * pixel_size + line * line_size
                add_line(columns, p.channels, products + start, pixel_size, sums)
        y = <float*>address(frame, p.y) + item * columns.outputs * p.y_stride
        for channel in range(p.channels):
            for column in range(columns.outputs):
                total = sums[column * p.channels + channel]
                y[column * p.y_stride + channel] = p.high if total > p.high else p.low if total < p.low else total
    return 0


def overlap_add(OverlapAdd params):
    return bind(run_rows, &params, sizeof(params))
