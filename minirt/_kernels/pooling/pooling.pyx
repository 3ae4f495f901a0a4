"""Max and average pooling, channels last.

This is depthwise convolution without weights: a vector holds neighbouring channels, a tile holds a few output
pixels, and indirection.pxd finds the inputs. The padding is minus infinity for a maximum and zero for a sum.

scales: for an average, what 1 in the sum is in the output, for each output pixel of an image
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row, within_image
from minirt._kernels.simd cimport (
    LANES, iload, imax, imax_bytes, isplat, istore, vf, vfrom_integers, vi, vload_up_to, vmaximum, vsplat, vstore_up_to,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, store_bytes

cdef enum:
    PIXELS = 4
    PART_CELLS = 1024   # a longer sum goes in parts, so that it does not drift

# Along a row.
cdef struct Window:
    Py_ssize_t width
    Py_ssize_t stride
    Py_ssize_t dilation

cdef struct Pooling:
    Indirection indirection
    Ref scales    # absent for a maximum


cdef inline void microkernel(
    const int pixels, const bint average, Window window, const Indirection* s, const Row* row, const float* scales,
    Py_ssize_t column, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    cdef vf[PIXELS] pooled, earlier_parts
    cdef vf x
    cdef const char** cells
    cdef Py_ssize_t line, tap, pixel, summed = 0
    for pixel in range(pixels):
        pooled[pixel] = vsplat(0 if average else -INFINITY)
        earlier_parts[pixel] = vsplat(0)
    for line in range(row.lines):
        cells = row.pointers + line * s.columns + column * window.stride
        for tap in range(window.width):
            for pixel in range(pixels):
                x = vload_up_to(<const float*>cells[pixel * window.stride + tap * window.dilation] + channel, lanes)
                pooled[pixel] = pooled[pixel] + x if average else vmaximum(x, pooled[pixel])
            summed += 1
            for pixel in range(pixels if average and summed % PART_CELLS == 0 else 0):
                earlier_parts[pixel] += pooled[pixel]
                pooled[pixel] = vsplat(0)
    for pixel in range(pixels):
        x = (earlier_parts[pixel] + pooled[pixel]) * vsplat(scales[column + pixel]) if average else pooled[pixel]
        vstore_up_to(<float*>(row.y + (column + pixel) * s.y_pixel_stride) + channel, x, lanes)


cdef inline void across_channels(
    const int pixels, const bint average, Window window, const Indirection* s, const Row* row, const float* scales,
    Py_ssize_t column,
) noexcept nogil:
    cdef Py_ssize_t channel = row.first_channel
    while channel + LANES <= row.end_channel:
        microkernel(pixels, average, window, s, row, scales, column, channel, LANES)
        channel += LANES
    if channel < row.end_channel:
        microkernel(pixels, average, window, s, row, scales, column, channel, (row.end_channel - channel) % LANES)


cdef inline void tile_row(
    const bint average, Window window, const Indirection* s, const Row* row, const float* scales
) noexcept nogil:
    cdef Py_ssize_t column = 0
    while column + PIXELS <= s.y_extent[2]:
        across_channels(PIXELS, average, window, s, row, scales, column)
        column += PIXELS
    while column < s.y_extent[2]:
        across_channels(1, average, window, s, row, scales, column)
        column += 1


cdef void pool_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Indirection* s = &(<const Pooling*>params).indirection
    cdef const float* scales = <const float*>address(frame, (<const Pooling*>params).scales)
    cdef Window window = Window(s.size[2], s.stride[2], s.dilation[2])
    if scales:
        tile_row(True, window, s, row, scales + within_image(s, row.first_pixel))
    elif window.width == 2 and window.stride == 2 and window.dilation == 1:   # constants let the loops unroll
        tile_row(False, Window(2, 2, 1), s, row, NULL)
    elif window.width == 3 and window.stride == 2 and window.dilation == 1:
        tile_row(False, Window(3, 2, 1), s, row, NULL)
    else:
        tile_row(False, window, s, row, NULL)


cdef int run_pooling(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Pooling*>params).indirection, pool_row, params, frame, begin, end)


def pooling(Pooling params):
    return bind(run_pooling, &params, sizeof(params))


# Each byte is widened to a lane. The padding is the lowest byte for a maximum. For an average it is the zero point,
# and `start` takes the zero points of all the taps off the sum.
cdef struct IntegerPooling:
    Indirection indirection
    Ref scales    # absent for a maximum
    int32_t start
    bint is_signed
    bint gives_floats
    OutputRange output_range


cdef inline void pool_vector(
    const bint average, const bint is_signed, const IntegerPooling* p, const Row* row, const float* scales,
    Py_ssize_t column, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef const char** cells = row.pointers + column * s.stride[2]
    cdef char* y = row.y + column * s.y_pixel_stride
    cdef vi pooled = isplat(p.start), x
    cdef Py_ssize_t line, tap
    for line in range(row.lines):
        for tap in range(s.size[2]):
            x = load_bytes(is_signed, cells[line * s.columns + tap * s.dilation[2]] + channel, lanes)
            pooled = pooled + x if average else imax(pooled, x)
    if average and p.gives_floats:
        vstore_up_to(<float*>y + channel, vfrom_integers(pooled) * vsplat(scales[column]), lanes)
        return
    if average:
        pooled = requantize(vfrom_integers(pooled) * vsplat(scales[column]), &p.output_range)
    store_bytes(y + channel, pooled, lanes)


cdef inline void largest_bytes(
    const bint is_signed, const Indirection* s, const Row* row, Py_ssize_t column, Py_ssize_t channel
) noexcept nogil:
    """A maximum needs no widening, where the channels fill a vector."""
    cdef const char** cells = row.pointers + column * s.stride[2]
    cdef vi flips = isplat(<int32_t>0x80808080U if is_signed else 0), largest = isplat(0)
    cdef Py_ssize_t line, tap
    for line in range(row.lines):
        for tap in range(s.size[2]):
            largest = imax_bytes(largest, iload(cells[line * s.columns + tap * s.dilation[2]] + channel) ^ flips)
    istore(row.y + column * s.y_pixel_stride + channel, largest ^ flips)


cdef inline void pool_pixels(
    const bint average, const bint is_signed, const IntegerPooling* p, const Row* row, const float* scales
) noexcept nogil:
    cdef Py_ssize_t column, channel
    for column in range(p.indirection.y_extent[2]):
        channel = row.first_channel
        while not average and channel + 4 * LANES <= row.end_channel:
            largest_bytes(is_signed, &p.indirection, row, column, channel)
            channel += 4 * LANES
        while channel + LANES <= row.end_channel:
            pool_vector(average, is_signed, p, row, scales, column, channel, LANES)
            channel += LANES
        if channel < row.end_channel:
            pool_vector(average, is_signed, p, row, scales, column, channel, row.end_channel - channel)


cdef void integer_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const IntegerPooling* p = <const IntegerPooling*>params
    cdef const float* scales = <const float*>address(frame, p.scales)
    if scales:
        pool_pixels(True, p.is_signed, p, row, scales + within_image(&p.indirection, row.first_pixel))
    elif p.is_signed:
        pool_pixels(False, True, p, row, NULL)
    else:
        pool_pixels(False, False, p, row, NULL)


cdef int run_integers(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const IntegerPooling*>params).indirection, integer_row, params, frame, begin, end)


def integer_pooling(IntegerPooling params):
    return bind(run_integers, &params, sizeof(params))
