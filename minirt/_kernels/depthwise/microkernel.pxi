# The microkernel of depthwise convolution and the loops around it, for floats and integers alike.
#
# Whoever includes this file defines:
#   Lanes           the type of a vector
#   Depthwise       the step's parameters, with `indirection` and `weights` among them
#   HEADER          how many vectors come before each filter's taps. The first starts the sums
#   load_weights, load_pixel, multiply_add, store_pixels
#                   all that touches a number. `variant` is a compile-time constant that is passed on unread
#   first_source, source_count
#                   the input channels that a vector of outputs sums over
#
# Each channel has a filter of its own, so one vector holds LANES neighbouring channels and no lane ever needs
# another. The microkernel keeps a tile of a few output pixels in registers. For the common windows it loads each input
# once and adds it to every pixel whose window covers it. It finds the inputs in the buffer of indirection.pxd.
#
# If the channels do not fill the last vector, it starts early and computes a few of them a second time.
#
# weights: [vector][the header, then the taps][LANES], of 32 bits each

from minirt._kernels.executor.step cimport address
from minirt._kernels.simd cimport prefetch

cdef enum:
    MAX_PIXELS = 8    # two multiply-add units with a latency of four need as many independent sums
    MAX_WIDTH = 7
    ANY = 0           # in place of a window's width: it is known only at run time


cdef inline void add_line(
    const int variant, const int pixels, const int width, const int stride,
    Lanes* sums, const char** line, Py_ssize_t channel, const float* w,
) noexcept nogil:
    cdef Lanes[MAX_WIDTH] taps
    cdef Lanes x
    cdef Py_ssize_t column, tap
    for tap in range(width):
        taps[tap] = load_weights(w + tap * LANES)
    for column in range((pixels - 1) * stride + width):
        x = load_pixel(variant, line[column], channel, LANES)
        for tap in range(width):
            if (column - tap) % stride == 0 and 0 <= column - tap < pixels * stride:
                sums[(column - tap) // stride] = multiply_add(x, taps[tap], sums[(column - tap) // stride])


cdef inline void add_any_line(
    const int variant, const int pixels, const Indirection* s,
    Lanes* sums, const char** line, Py_ssize_t channel, Py_ssize_t lanes, const float* w,
) noexcept nogil:
    cdef Lanes x
    cdef Py_ssize_t pixel, tap
    for tap in range(s.size[2]):
        for pixel in range(pixels):
            x = load_pixel(variant, line[pixel * s.stride[2] + tap * s.dilation[2]], channel, lanes)
            sums[pixel] = multiply_add(x, load_weights(w + tap * LANES), sums[pixel])


cdef inline const char* prefetched(const char* start, const int count) noexcept nogil:
    cdef int line
    for line in range((count + 63) // 64):
        prefetch(start + line * 64)
    return start + count


cdef inline void microkernel(
    const int variant, const int pixels, const int width, const int stride,
    const Depthwise* p, const Row* row, const float* w, Py_ssize_t column,
) noexcept nogil:
    """Some neighbouring output pixels, across the row's channels. Two rows at once gain 2 to 3% of a model."""
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t lanes = min(s.channels, <Py_ssize_t>LANES) if width == ANY else LANES
    cdef Py_ssize_t first = row.first_channel, channel, source, pixel, y_pixel_stride = s.y_pixel_stride
    cdef Py_ssize_t sources = source_count(variant, p), taps = s.size[2] if width == ANY else width
    cdef Py_ssize_t skipped = (HEADER + row.first_line * sources * taps) * LANES
    cdef Py_ssize_t vector_weights = (HEADER + s.size[0] * s.size[1] * sources * taps) * LANES
    cdef const char** first_line = row.pointers + column * s.stride[2]
    cdef const char** end_line = first_line + row.lines * s.columns
    cdef const char** line
    cdef const float* line_weights
    cdef char* y = row.y + column * y_pixel_stride
    cdef Lanes[MAX_PIXELS] sums
    # A tile hops between too many cache lines for the hardware to foresee. So each prefetches its share of the input
    # rows that come next, and of the outputs two tiles on.
    cdef const char* x_ahead = row.next_x + column * stride * stride * s.x_pixel_stride
    cdef const char* y_ahead = y + 2 * pixels * y_pixel_stride
    while first < row.end_channel:
        channel = min(first, row.end_channel - lanes)
        for pixel in range(pixels):
            sums[pixel] = load_weights(w)
        if s.prefetches:
            x_ahead = prefetched(x_ahead, pixels * stride * stride * sizeof(Lanes))
            y_ahead = prefetched(y_ahead, pixels * sizeof(Lanes))
        line = first_line
        line_weights = w + skipped
        while line != end_line:
            for source in range(first_source(variant, p, channel), first_source(variant, p, channel) + sources):
                if width == ANY:
                    add_any_line(variant, pixels, s, sums, line, source, lanes, line_weights)
                else:
                    add_line(variant, pixels, width, stride, sums, line, source, line_weights)
                line_weights += taps * LANES
            line += s.columns
        store_pixels(pixels, p, w, sums, y, y_pixel_stride, channel, lanes)
        w += vector_weights
        first += LANES


cdef inline void tile_row(
    const int variant, const int width, const int stride, const Depthwise* p, const Row* row, const float* w
) noexcept nogil:
    cdef Py_ssize_t column = 0, left
    while column < p.indirection.y_extent[2]:
        left = p.indirection.y_extent[2] - column
        if left % 7 == 0:     # the maps of a 224-pixel image
            microkernel(variant, 7, width, stride, p, row, w, column)
            column += 7
        elif left >= 8:
            microkernel(variant, 8, width, stride, p, row, w, column)
            column += 8
        elif left % 3 == 0:
            microkernel(variant, 3, width, stride, p, row, w, column)
            column += 3
        elif left >= 4:
            microkernel(variant, 4, width, stride, p, row, w, column)
            column += 4
        else:
            microkernel(variant, 1, width, stride, p, row, w, column)
            column += 1


cdef inline void convolve(const int variant, const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t taps = s.size[0] * s.size[1] * s.size[2] * source_count(variant, p), stride = s.stride[2]
    cdef Py_ssize_t width = s.size[2] if s.dilation[2] == 1 and s.channels >= LANES else ANY
    cdef const float* w = <const float*>address(frame, p.weights) + row.first_channel * (HEADER + taps)
    if width == 3 and stride == 1:
        tile_row(variant, 3, 1, p, row, w)
    elif width == 3 and stride == 2:
        tile_row(variant, 3, 2, p, row, w)
    elif width == 5 and stride == 1:
        tile_row(variant, 5, 1, p, row, w)
    elif width == 5 and stride == 2:
        tile_row(variant, 5, 2, p, row, w)
    elif width == 7 and stride == 1:
        tile_row(variant, 7, 1, p, row, w)
    else:
        tile_row(variant, ANY, 1, p, row, w)
