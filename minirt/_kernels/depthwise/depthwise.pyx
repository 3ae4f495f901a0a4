"""Depthwise convolution, channels last.

Each channel has a filter of its own, so one vector holds LANES neighbouring channels and no lane ever needs another.
The microkernel keeps a tile of a few output pixels in registers. For the common windows it loads each input once and
adds it to every pixel whose window covers it. It finds the inputs in the buffer of indirection.pxd. If the channels do
not fill the last vector, it starts early and computes a few of them a second time.

The same loops serve other cases, and differ only in how they load an input:

- GROUPED: a convolution whose groups have just one vector of outputs. As a GEMM it is bound by its loads, since each
  broadcast input feeds a single multiply-add. Here each input channel of the group takes its turn.
- SMALL_GROUPS: several groups in a vector, each with as many inputs as outputs. A shuffle gives each lane its input.
- INT8 and UINT8: bytes. float32 holds whole numbers up to 2^24 exactly, and a window's sum stays below that. The zero
  point z is never subtracted: sum((x - z) w) = sum(x w) - z sum(w), and the second term starts the sum. For that to
  hold, the padding is z and is multiplied like any pixel. The sums go through scratch to integer_epilogue.pxd.

weights: [vector][the bias, or for bytes sum(w); then the taps of each line of the window and each input channel][LANES]
scratch: [sums][that of indirection.pxd]
"""

from libc.math cimport INFINITY

from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row
from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.elementwise.integer_epilogue cimport IntegerEpilogue, Sums, finish
from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport (
    LANES, PICK_LANES, ilane_numbers, isplat, opaque, prefetch, vf, vfma, vfrom_integers, vi, vload, vload_up_to,
    vmax, vmin, vpick, vround, vsplat, vstore_up_to, with_constant,
)
from minirt._kernels.simd.requantize cimport load_bytes

cdef enum:
    FLOATS
    GROUPED
    SMALL_GROUPS
    INT8
    UINT8

cdef enum:
    MAX_PIXELS = 8    # two multiply-add units with a latency of four need as many independent sums
    MAX_WIDTH = 7
    ANY = 0           # in place of a window's width: it is known only at run time

cdef struct Depthwise:
    Indirection indirection
    Ref weights
    Py_ssize_t group_inputs   # 0 for a depthwise convolution
    bint has_small_groups
    Epilogue epilogue

cdef struct IntegerDepthwise:
    Indirection indirection
    Ref weights
    bint is_signed
    Py_ssize_t sum_pixels     # so many pixels of sums are finished together
    IntegerEpilogue epilogue

ctypedef fused Params:
    Depthwise
    IntegerDepthwise

# Some pixels of an output row.
cdef struct Stretch:
    Py_ssize_t first
    Py_ssize_t end
    char* y                   # the first one's first channel
    Py_ssize_t y_stride


cdef inline vf load_pixel(
    const int kind, const char* pixel, Py_ssize_t source, vi picks, Py_ssize_t lanes
) noexcept nogil:
    if kind == SMALL_GROUPS:
        return vpick(vload(<const float*>pixel + source), picks)
    if kind >= INT8:
        return vfrom_integers(load_bytes(kind == INT8, pixel + source, lanes))
    if kind == GROUPED:
        return vsplat((<const float*>pixel)[source])
    return vload_up_to(<const float*>pixel + source, lanes)


cdef inline void add_line(
    const int kind, const int pixels, const int width, const int stride,
    vf* sums, const char** line, Py_ssize_t channel, vi picks, const float* w,
) noexcept nogil:
    cdef vf[MAX_WIDTH] taps
    cdef vf x
    cdef Py_ssize_t column, tap
    for tap in range(width):
        taps[tap] = vload(w + tap * LANES)
    for column in range((pixels - 1) * stride + width):
        x = load_pixel(kind, line[column], channel, picks, LANES)
        for tap in range(width):
            if (column - tap) % stride == 0 and 0 <= column - tap < pixels * stride:
                sums[(column - tap) // stride] = vfma(x, taps[tap], sums[(column - tap) // stride])


cdef inline void add_any_line(
    const int kind, const int pixels, const Indirection* s,
    vf* sums, const char** line, Py_ssize_t channel, vi picks, Py_ssize_t lanes, const float* w,
) noexcept nogil:
    cdef vf x
    cdef Py_ssize_t pixel, tap
    for tap in range(s.size[2]):
        for pixel in range(pixels):
            x = load_pixel(kind, line[pixel * s.stride[2] + tap * s.dilation[2]], channel, picks, lanes)
            sums[pixel] = vfma(x, vload(w + tap * LANES), sums[pixel])


cdef inline const char* prefetched(const char* start, const int count) noexcept nogil:
    cdef int line
    for line in range((count + 63) // 64):
        prefetch(start + line * 64)
    return start + count


cdef inline void clamp(const int pixels, const Epilogue* epilogue, vf* sums) noexcept nogil:
    """A minimum or a maximum costs as much as a tap, so those that can do nothing are skipped."""
    cdef Py_ssize_t pixel
    if epilogue.low > -INFINITY:
        for pixel in range(pixels):
            sums[pixel] = vmax(vsplat(epilogue.low), sums[pixel])
    if epilogue.high < INFINITY:
        for pixel in range(pixels):
            sums[pixel] = vmin(vsplat(epilogue.high), sums[pixel])


cdef inline void microkernel(
    const int pixels, const int kind, const int width, const int stride,
    const Params* p, const Frame* frame, const Row* row, const Stretch* stretch, Py_ssize_t column,
) noexcept nogil:
    """Some neighbouring output pixels, across the row's channels. Two rows at once gain 2 to 3% of a model."""
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t lanes = min(s.channels, <Py_ssize_t>LANES) if width == ANY else LANES
    cdef Py_ssize_t first = row.first_channel, end = row.end_channel, channel, source, turn, pixel
    cdef Py_ssize_t sources = 1, taps = s.size[2] if width == ANY else width
    if Params is Depthwise and kind != FLOATS:
        sources = p.group_inputs
    cdef Py_ssize_t skipped = (1 + row.first_line * sources * taps) * LANES
    cdef Py_ssize_t channel_weights = 1 + s.size[0] * s.size[1] * sources * taps, columns = s.columns
    cdef const float* w = <const float*>address(frame, p.weights) + first * channel_weights
    cdef const char** first_line = row.pointers + column * s.stride[2]
    cdef const char** end_line = first_line + row.lines * columns
    cdef const char** line
    cdef const float* line_weights
    cdef Py_ssize_t y_stride = stretch.y_stride
    cdef char* y = stretch.y + (column - stretch.first) * y_stride - first * sizeof(float)
    cdef const char* padding = address(frame, s.padding)
    cdef float zero_point = <float><signed char>padding[0] if kind == INT8 else <float><unsigned char>padding[0]
    cdef vf[MAX_PIXELS] sums
    cdef vi picks
    # A tile hops between too many cache lines for the hardware to foresee. So each prefetches its share of the input
    # rows that come next, and of the outputs two tiles on.
    cdef const char* x_ahead = row.next_x + column * stride * stride * s.x_pixel_stride
    cdef const char* y_ahead = y + 2 * pixels * y_stride
    while first < end:
        channel = min(first, end - lanes)
        for pixel in range(pixels):
            sums[pixel] = vload(w) * vsplat(-zero_point) if kind >= INT8 else vload(w)
        if kind < INT8 and s.prefetches:
            x_ahead = prefetched(x_ahead, pixels * stride * stride * sizeof(vf))
            y_ahead = prefetched(y_ahead, pixels * sizeof(vf))
        line = first_line
        line_weights = w + skipped
        while line != end_line:
            for turn in range(sources):
                source = channel // LANES * sources + turn if kind == GROUPED else channel
                if kind == SMALL_GROUPS:   # loading the inputs again costs less than keeping them on the stack
                    source = opaque(source)
                picks = (ilane_numbers() & isplat(-sources)) + isplat(turn)
                if width == ANY:
                    add_any_line(kind, pixels, s, sums, line, source, picks, lanes, line_weights)
                else:
                    add_line(kind, pixels, width, stride, sums, line, source, picks, line_weights)
                line_weights += taps * LANES
            line += columns
        if Params is Depthwise:
            clamp(pixels, &p.epilogue + opaque(0), sums)   # read anew, or the bounds would take two registers
        for pixel in range(pixels):
            if kind >= INT8:
                sums[pixel] = <vf>vround(sums[pixel])
            vstore_up_to(<float*>(y + pixel * y_stride) + channel, sums[pixel], lanes)
        w += channel_weights * LANES
        first += LANES


cdef inline void in_tiles(
    const int kind, const int width, const int stride,
    const Params* p, const Frame* frame, const Row* row, const Stretch* stretch,
) noexcept nogil:
    cdef Py_ssize_t column = stretch.first, left, pixels
    while column < stretch.end:
        left = stretch.end - column
        pixels = 7 if left % 7 == 0 else min(left, <Py_ssize_t>MAX_PIXELS)   # sevens fit the maps of a 224-pixel image
        with_constant(microkernel[Params], MAX_PIXELS + 1, pixels, kind, width, stride, p, frame, row, stretch, column)
        column += pixels


cdef inline void convolve(
    const int kind, const Params* p, const Frame* frame, const Row* row, const Stretch* stretch
) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t width = s.size[2] if s.dilation[2] == 1 and s.channels >= LANES else ANY, stride = s.stride[2]
    if width == 3 and stride == 1:
        in_tiles(kind, 3, 1, p, frame, row, stretch)
    elif width == 3 and stride == 2:
        in_tiles(kind, 3, 2, p, frame, row, stretch)
    elif kind == SMALL_GROUPS:   # other windows are too rare for loops of their own
        in_tiles(kind, ANY, 1, p, frame, row, stretch)
    elif width == 5 and stride == 1:
        in_tiles(kind, 5, 1, p, frame, row, stretch)
    elif width == 5 and stride == 2:
        in_tiles(kind, 5, 2, p, frame, row, stretch)
    elif width == 7 and stride == 1:
        in_tiles(kind, 7, 1, p, frame, row, stretch)
    else:
        in_tiles(kind, ANY, 1, p, frame, row, stretch)


cdef void convolve_floats(const Depthwise* p, const Frame* frame, const Row* row, const Stretch* s) noexcept nogil:
    convolve(FLOATS, p, frame, row, s)


cdef void convolve_groups(const Depthwise* p, const Frame* frame, const Row* row, const Stretch* s) noexcept nogil:
    convolve(GROUPED, p, frame, row, s)


cdef void convolve_small(const Depthwise* p, const Frame* frame, const Row* row, const Stretch* s) noexcept nogil:
    convolve(SMALL_GROUPS, p, frame, row, s)


cdef void convolve_int8(const IntegerDepthwise* p, const Frame* frame, const Row* row, const Stretch* s) noexcept nogil:
    convolve(INT8, p, frame, row, s)


cdef void convolve_uint8(
    const IntegerDepthwise* p, const Frame* frame, const Row* row, const Stretch* s
) noexcept nogil:
    convolve(UINT8, p, frame, row, s)


cdef void float_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Depthwise* p = <const Depthwise*>params
    cdef float* y = <float*>row.y + row.first_channel
    cdef Stretch whole = Stretch(0, p.indirection.y_extent[2], <char*>y, p.indirection.y_pixel_stride)
    if p.group_inputs:
        (convolve_small if p.has_small_groups else convolve_groups)(p, frame, row, &whole)
    else:
        convolve_floats(p, frame, row, &whole)
    run_stages(
        &p.epilogue, frame, y, whole.y_stride // sizeof(float),
        row.first_pixel, whole.end, row.first_channel, row.end_channel - row.first_channel,
    )


cdef void integer_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const IntegerDepthwise* p = <const IntegerDepthwise*>params
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t channels = row.end_channel - row.first_channel
    cdef Stretch part = Stretch(0, 0, frame.scratch, channels * sizeof(float))
    cdef Sums sums = Sums(part.y, part.y_stride, NULL, s.y_pixel_stride, NULL, 0, 0, row.first_channel, channels)
    while part.first < s.y_extent[2]:
        part.end = min(part.first + p.sum_pixels, s.y_extent[2])
        (convolve_int8 if p.is_signed else convolve_uint8)(p, frame, row, &part)
        sums.y = row.y + part.first * s.y_pixel_stride + row.first_channel * p.epilogue.element_size
        sums.first_pixel, sums.pixels = row.first_pixel + part.first, part.end - part.first
        finish(&p.epilogue, frame, &sums)
        part.first = part.end


cdef int run_floats(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Depthwise*>params).indirection, float_row, params, frame, begin, end)


cdef int run_integers(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const IntegerDepthwise*>params).indirection, integer_row, params, frame, begin, end)


WIDEST_SMALL_GROUP = min(<int>PICK_LANES, LANES // 2)


def depthwise(Depthwise params):
    return bind(run_floats, &params, sizeof(params))


def integer_depthwise(IntegerDepthwise params):
    return bind(run_integers, &params, sizeof(params))
