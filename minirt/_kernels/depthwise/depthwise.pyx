"""Depthwise convolution in float32, channels last.

Each channel has a filter of its own, so one vector holds LANES neighbouring channels and no lane ever needs another.
The microkernel keeps a tile of a few output pixels in registers. For the common windows it loads each input once and
adds it to every pixel whose window covers it. It finds the inputs in the buffer of indirection.pxd. If the channels do
not fill the last vector, it starts early and computes a few of them a second time.

The same loops serve other cases, and differ only in how they load an input:

- GROUPED: a convolution whose groups have just one vector of outputs. As a GEMM it is bound by its loads, since each
  broadcast input feeds a single multiply-add. Here each input channel of the group takes its turn.
- SMALL_GROUPS: several groups in a vector, each with as many inputs as outputs. A shuffle gives each lane its input.

weights: [vector][the bias, then the taps of each line of the window and each input channel][LANES]
"""

from minirt._kernels.depthwise.indirection cimport Indirection, Row, for_each_row
from minirt._kernels.elementwise.epilogue cimport Epilogue, clamp, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport (
    LANES, PICK_LANES, ilane_numbers, isplat, opaque, prefetch, vf, vfma, vi, vload, vload_up_to, vpick, vsplat,
    vstore_up_to, with_constant,
)

cdef enum:
    FLOATS
    GROUPED
    SMALL_GROUPS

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


cdef inline vf load_pixel(
    const int kind, const char* pixel, Py_ssize_t source, vi picks, Py_ssize_t lanes
) noexcept nogil:
    if kind == SMALL_GROUPS:
        return vpick(vload(<const float*>pixel + source), picks)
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


cdef inline void microkernel(
    const int pixels, const int kind, const int width, const int stride,
    const Depthwise* p, const Frame* frame, const Row* row, Py_ssize_t column,
) noexcept nogil:
    """Some neighbouring output pixels, across the row's channels. Two rows at once gain 2 to 3% of a model."""
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t lanes = min(s.channels, <Py_ssize_t>LANES) if width == ANY else LANES
    cdef Py_ssize_t first = row.first_channel, end = row.end_channel, channel, source, turn, pixel
    cdef Py_ssize_t sources = 1 if kind == FLOATS else p.group_inputs, taps = s.size[2] if width == ANY else width
    cdef Py_ssize_t skipped = (1 + row.first_line * sources * taps) * LANES
    cdef Py_ssize_t channel_weights = 1 + s.size[0] * s.size[1] * sources * taps, columns = s.columns
    cdef const float* w = <const float*>address(frame, p.weights) + first * channel_weights
    cdef const char** first_line = row.pointers + column * s.stride[2]
    cdef const char** end_line = first_line + row.lines * columns
    cdef const char** line
    cdef const float* line_weights
    cdef Py_ssize_t y_stride = s.y_pixel_stride
    cdef char* y = row.y + column * y_stride
    cdef vf[MAX_PIXELS] sums
    cdef vi picks
    # A tile hops between too many cache lines for the hardware to foresee. So each prefetches its share of the input
    # rows that come next, and of the outputs two tiles on.
    cdef const char* x_ahead = row.next_x + column * stride * stride * s.x_pixel_stride
    cdef const char* y_ahead = y + 2 * pixels * y_stride
    while first < end:
        channel = min(first, end - lanes)
        for pixel in range(pixels):
            sums[pixel] = vload(w)
        if s.prefetches:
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
        clamp(pixels, sums, &p.epilogue + opaque(0))   # read anew, or the bounds would take two registers
        for pixel in range(pixels):
            vstore_up_to(<float*>(y + pixel * y_stride) + channel, sums[pixel], lanes)
        w += channel_weights * LANES
        first += LANES


cdef inline void in_tiles(
    const int kind, const int width, const int stride, const Depthwise* p, const Frame* frame, const Row* row
) noexcept nogil:
    cdef Py_ssize_t column = 0, left, pixels
    while column < p.indirection.y_extent[2]:
        left = p.indirection.y_extent[2] - column
        pixels = 7 if left % 7 == 0 else min(left, <Py_ssize_t>MAX_PIXELS)   # sevens fit the maps of a 224-pixel image
        with_constant(microkernel, MAX_PIXELS + 1, pixels, kind, width, stride, p, frame, row, column)
        column += pixels


cdef inline void convolve(const int kind, const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Indirection* s = &p.indirection
    cdef Py_ssize_t width = s.size[2] if s.dilation[2] == 1 and s.channels >= LANES else ANY, stride = s.stride[2]
    if width == 3 and stride == 1:
        in_tiles(kind, 3, 1, p, frame, row)
    elif width == 3 and stride == 2:
        in_tiles(kind, 3, 2, p, frame, row)
    elif kind == SMALL_GROUPS:   # other windows are too rare for loops of their own
        in_tiles(kind, ANY, 1, p, frame, row)
    elif width == 5 and stride == 1:
        in_tiles(kind, 5, 1, p, frame, row)
    elif width == 5 and stride == 2:
        in_tiles(kind, 5, 2, p, frame, row)
    elif width == 7 and stride == 1:
        in_tiles(kind, 7, 1, p, frame, row)
    else:
        in_tiles(kind, ANY, 1, p, frame, row)


cdef void convolve_floats(const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    convolve(FLOATS, p, frame, row)


cdef void convolve_groups(const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    convolve(GROUPED, p, frame, row)


cdef void convolve_small(const Depthwise* p, const Frame* frame, const Row* row) noexcept nogil:
    convolve(SMALL_GROUPS, p, frame, row)


cdef void convolve_row(const void* params, const Frame* frame, const Row* row) noexcept nogil:
    cdef const Depthwise* p = <const Depthwise*>params
    if p.group_inputs:
        (convolve_small if p.has_small_groups else convolve_groups)(p, frame, row)
    else:
        convolve_floats(p, frame, row)
    run_stages(
        &p.epilogue, frame, <float*>row.y + row.first_channel, p.indirection.y_pixel_stride // sizeof(float),
        row.first_pixel, p.indirection.y_extent[2], row.first_channel, row.end_channel - row.first_channel,
    )


cdef int run_floats(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return for_each_row(&(<const Depthwise*>params).indirection, convolve_row, params, frame, begin, end)


WIDEST_SMALL_GROUP = min(<int>PICK_LANES, LANES // 2)


def depthwise(Depthwise params):
    return bind(run_floats, &params, sizeof(params))
