# The loops of a block, for floats and integers alike: expand, depthwise, project.
#
# The wide map between the first two never exists whole. For a *slice* of a few vectors of channels, expand makes the
# rows under the depthwise window in a *ring*, which stays in the L1 cache. It stores them as depthwise multiplies them:
# each lane is a channel, and its 32-bit word (see products.pxd) holds one, two or four neighbouring PIXELS. So one
# instruction takes several taps, and the ring's borders are real padding. When all slices have gone over a *band* of
# rows, project multiplies that band while it is in the L2 cache. It is an ordinary GEMM step.
#
# Whoever includes this file defines:
#   Params          a struct whose field `ring` is a Ring
#   Word            the type of the depthwise sums
#   Results         a struct of what `store_results` needs
#   pixels_in_word, padding_word, set_factors
#   fill_row        makes a row of the ring, as a rule by `expand_row`, whose tiles end in `store_in_ring`
#   convolve_rows   makes a few rows of results by `depthwise_rows`. For each vector of channels that calls
#                   `start_results`, `store_results` at the end of each tile, and `end_results`
#
# taps:     [vector][a row that starts the sums, then a row for each line of the window, term and phase][LANES]
# scratch:  [project's][the band][the includer's][a pointer for each padded row][a row of padding, and the ring]

from minirt._kernels.blocks.ring cimport Axis
from minirt._kernels.executor.step cimport Frame, StepFunction, address, bind, ceil_div
from minirt._kernels.gemm.products cimport BYTES, FLOATS, PAIRS, Sum, add_products, dot
from minirt._kernels.simd cimport (
    ACCUMULATORS, LANES, iblend_halves, iload, iload_once, istore, opaque, prefetch, vf, vi, with_constant,
)

cdef extern from * nogil:
    """
    static const int TILED[7][3] = {{3, 1, 1}, {3, 2, 0}, {3, 2, 1}, {5, 1, 2}, {5, 2, 1}, {5, 2, 2}, {7, 1, 3}};
    """
    const int TILED[7][3]   # the windows that have loops of their own: width, stride, and padding on the left

cdef enum:
    ANY_WINDOW = 7
    SLICE_WIDTHS = 3 + ACCUMULATORS // 24   # 0 to MAX_INTEGER_VECTORS
    MAX_PIXELS = 8   # of a tile. Two multipliers with a latency of four need as many independent sums
    MAX_TAPS = 12    # rows of `taps` for a line of a tiled window

TILED_WINDOWS = [(TILED[window][0], TILED[window][1], TILED[window][2]) for window in range(ANY_WINDOW)]

# For each vector of a slice. A result is `scale * (start + the products) + bias`.
cdef struct Factors:
    Word[3] starts
    vf[3] scales
    vf[3] biases

cdef struct Slice:
    Py_ssize_t first            # channel
    Py_ssize_t channels
    Py_ssize_t vectors
    const char* panel
    const char* taps
    Factors expand
    Factors depthwise

# A few rows of depthwise results. In a narrow map, one alone would not repay the start of its loops.
cdef struct Strip:
    char** rows                 # of the ring, from the first window's top
    Py_ssize_t count
    Py_ssize_t first_pixel
    char* y

# Over one vector of a strip. It holds copies, which the compiler knows that no store can change.
cdef struct Pass:
    Py_ssize_t lines
    Py_ssize_t line_gap
    Py_ssize_t terms
    Py_ssize_t stride
    const Axis* across
    char** rows
    const char* padding         # the row of it
    Py_ssize_t offset           # of its vector in each
    const char* taps
    Word start
    Results results


cdef inline void expand_tiles(
    const int pixels, const int vectors, const int kind, const Params* p, const Frame* frame, const Slice* part,
    const Sum* starts, const char* x, Py_ssize_t pixel, char* words, Py_ssize_t tiles,
) noexcept nogil:
    """The microkernel of a GEMM."""
    cdef const Py_ssize_t* offsets = <const Py_ssize_t*>address(frame, p.ring.offsets)
    cdef Sum[MAX_PIXELS][3] sums
    cdef const char* a[MAX_PIXELS]
    cdef const float* b
    cdef Py_ssize_t i, j, k, _
    for _ in range(tiles if 0 < pixels * vectors <= ACCUMULATORS else 0):
        for i in range(pixels):
            a[i] = <const char*>opaque(<Py_ssize_t>x)
            x += p.ring.x_strides[2]
            for j in range(vectors):
                sums[i][j] = starts[j]
        b = <const float*>part.panel
        for k in range(p.ring.k):
            b += p.ring.nr
            add_products(kind, pixels, vectors, sums, a, offsets[k], b)
        store_in_ring(kind, pixels, vectors, sums, p, frame, part, pixel, words)
        pixel += pixels
        words += pixels * sizeof(vi) // pixels_in_word(kind)


cdef inline void expand_vectors(
    const int vectors, const int kind, const Params* p, const Frame* frame, const Slice* part,
    const Sum* starts, const char* x, Py_ssize_t pixel, char* words,
) noexcept nogil:
    """The widest tiles, and then one for what is left."""
    cdef Py_ssize_t most = min(<int>MAX_PIXELS, ACCUMULATORS // max(vectors, 1)) // kind * kind
    cdef Py_ssize_t tiles = p.ring.across.wide_length // most, done = tiles * most
    expand_tiles(most, vectors, kind, p, frame, part, starts, x, pixel, words, tiles)
    x += done * p.ring.x_strides[2]
    words += done * sizeof(vi) // pixels_in_word(kind)
    cdef Py_ssize_t rest = p.ring.across.wide_length - done
    pixel += done
    with_constant(expand_tiles[Sum], MAX_PIXELS, rest, vectors, kind, p, frame, part, starts, x, pixel, words, 1)


cdef inline void expand_row(
    const int kind, const Params* p, const Frame* frame, const Slice* part, const Sum* starts, const char* x,
    Py_ssize_t pixel, char* row,
) noexcept nogil:
    with_constant(expand_vectors[Sum], SLICE_WIDTHS, part.vectors, kind, p, frame, part, starts, x, pixel, row)


cdef inline Py_ssize_t terms_of(const int window, const int kind) noexcept nogil:
    return 1 if kind == BYTES and TILED[window][0] == 3 else ceil_div(TILED[window][0] + kind - 1, kind)


cdef inline void add_line(
    const int window, const int kind, const int pixels, Word* sums, const char* words, const char* taps
) noexcept nogil:
    """Each word is loaded once, and added to every pixel whose window meets it.

    A window may start anywhere within its first word. That is its *phase*, and each has weights of its own, which are
    zero for the pixels outside. Three bytes that straddle two words fit into one, made of a half of each.
    """
    cdef Py_ssize_t width = TILED[window][0], stride = TILED[window][1], before = TILED[window][2]
    cdef Py_ssize_t margin = ceil_div(before, kind), word, pixel, start, term, tap
    cdef bint is_halved = kind == BYTES and width == 3
    cdef vi x, halves
    cdef vi[MAX_TAPS] w
    words -= margin * sizeof(vi)
    for word in range(margin + ceil_div((pixels - 1) * stride + width - before, kind)):
        x = iload_once(words + word * sizeof(vi))
        halves = iblend_halves(x, iload(words + (word + 1) * sizeof(vi)))
        for pixel in range(pixels):
            start = margin * kind + pixel * stride - before
            term = word - start // kind
            if 0 <= term < terms_of(window, kind) and word * kind < start + width:
                tap = term * kind + start % kind
                if pixel * stride < kind:   # the first of its phase. Loading no sooner spares registers
                    w[tap] = iload_once(taps + tap * sizeof(vi))
                sums[pixel] = dot(kind, halves if is_halved and start & 2 else x, w[tap], sums[pixel])


cdef inline void add_any_line(
    const int kind, const int pixels, const Axis* across, Word* sums, const char* words, const char* taps
) noexcept nogil:
    cdef Py_ssize_t term, pixel, start
    for term in range(across.terms):
        start = term * across.gap - across.before
        for pixel in range(pixels):
            sums[pixel] = dot(
                kind, iload(words + (start & -kind) * (sizeof(vi) // kind)),
                iload(taps + (start & kind - 1) * sizeof(vi)), sums[pixel],
            )
            start += across.stride
        taps += kind * sizeof(vi)


cdef inline void depthwise_tile(
    const int window, const int kind, const int pixels, const Pass* d, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef Py_ssize_t offset = column * d.stride * (sizeof(vi) // kind) + d.offset, pixel, line
    cdef const char* taps = <const char*>opaque(<Py_ssize_t>d.taps)
    cdef const char* words
    cdef Word[MAX_PIXELS] sums
    for pixel in range(pixels):
        sums[pixel] = d.start
    for line in range(d.lines):
        words = <const char*>opaque(<Py_ssize_t>d.rows[line * d.line_gap] + offset)
        if kind == FLOATS and d.lines > 3 and d.rows[line * d.line_gap] == d.padding:
            pass   # in a low map, much of a tall window meets only zeros
        elif window == ANY_WINDOW:
            add_any_line(kind, pixels, d.across, sums, words, taps)
        else:
            add_line(window, kind, pixels, sums, words, taps)
        taps += d.terms * kind * sizeof(vi)
    store_results(pixels, sums, &d.results, row, column)


cdef inline void depthwise_row(
    const int window, const int kind, const Pass* d, Py_ssize_t row, Py_ssize_t width
) noexcept nogil:
    """The last tile may compute a few pixels too many, from the padding."""
    cdef Py_ssize_t column = 0
    while kind == FLOATS and width % 7 == 0 and column < width:   # as in the maps of a 224-pixel image
        depthwise_tile(window, kind, 7, d, row, column)
        column += 7
    while column + 4 < width:
        depthwise_tile(window, kind, 8, d, row, column)
        column += 8
    if column < width:
        depthwise_tile(window, kind, 4, d, row, column)


cdef inline void depthwise_vectors(
    const int window, const int kind, const Params* p, const Frame* frame, const Slice* part, const Strip* strip
) noexcept nogil:
    cdef const Ring* r = &p.ring
    cdef Py_ssize_t width = r.across.y_length, vector, row
    cdef Pass d
    d.lines = 3 if window != ANY_WINDOW and TILED[window][0] == 3 else r.down.terms   # a constant unrolls their loop
    d.line_gap = r.down.gap
    d.terms = r.across.terms if window == ANY_WINDOW else terms_of(window, kind)
    d.stride = r.across.stride if window == ANY_WINDOW else TILED[window][1]
    d.across = &r.across
    d.padding = frame.scratch + r.places[3] + r.margin * sizeof(vi)
    for vector in range(part.vectors):
        d.rows = strip.rows
        d.offset = vector * r.words * sizeof(vi)
        d.taps = part.taps + (vector * r.vector_taps + 1) * sizeof(vi)
        d.start = part.depthwise.starts[vector]
        start_results(&d.results, p, frame, part, strip, vector)
        for row in range(strip.count):
            depthwise_row(window, kind, &d, row, width)
            d.rows += r.down.stride
        end_results(p, frame, part, strip, vector)


cdef inline void depthwise_rows(
    const int kind, const Params* p, const Frame* frame, const Slice* part, const Strip* strip
) noexcept nogil:
    with_constant(depthwise_vectors, ANY_WINDOW + 1, p.ring.window, kind, p, frame, part, strip)


cdef inline const char* prefetched(const char* start, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(count // 64 + 1):
        prefetch(start + line * 64)
    return start + count


cdef void run_slice(
    const Params* p, const Frame* frame, const Slice* part, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """Some rows of y. Meanwhile it prefetches the next slice's weights."""
    cdef const Ring* r = &p.ring
    cdef char** rows = <char**>(frame.scratch + r.places[2]) + r.down.before
    cdef Py_ssize_t panel_bytes = 4 * r.nr * (r.k + 1), tap_bytes = 4 * r.nr * r.vector_taps
    cdef Py_ssize_t shares = (end - first) * r.down.stride
    cdef Py_ssize_t panel_share = panel_bytes // shares if r.prefetches else 0
    cdef Py_ssize_t tap_share = tap_bytes // shares if r.prefetches else 0
    cdef const char* next_panel = part.panel + panel_bytes
    cdef const char* next_taps = part.taps + tap_bytes
    cdef Py_ssize_t image = first // r.down.y_length, y_row = first % r.down.y_length, made = 0, top, bottom, row
    cdef char* x = address(frame, r.x)
    cdef char* y = address(frame, r.y) + part.first * r.element_size
    cdef Strip strip
    while first < end:
        strip.count = min(r.strip, end - first, r.down.y_length - y_row)
        top = y_row * r.down.stride - r.down.before
        bottom = top + (strip.count - 1) * r.down.stride + span_of(&r.down)
        for row in range(max(made, top), min(bottom, r.down.wide_length)):
            fill_row(
                p, frame, part, x + image * r.x_strides[0] + row * r.x_strides[1],
                (image * r.down.wide_length + row) * r.across.wide_length, rows[row],
            )
            made = row + 1
            next_panel = prefetched(next_panel, panel_share)
            next_taps = prefetched(next_taps, tap_share)
        strip.rows = rows + top
        strip.first_pixel = first * r.across.y_length
        strip.y = y + strip.first_pixel * r.y_stride
        convolve_rows(p, frame, part, &strip)
        first += strip.count
        y_row += strip.count
        if y_row == r.down.y_length:
            image += 1
            y_row = made = 0


cdef inline Py_ssize_t span_of(const Axis* axis) noexcept nogil:
    return (axis.terms - 1) * axis.gap + 1


cdef void lay_ring_out(const Ring* r, char* scratch, vi padding) noexcept nogil:
    """Padding goes wherever `fill_row` will not write. Each row of the padded map gets the place that it will have."""
    cdef char** rows = <char**>(scratch + r.places[2])
    cdef char* ring = scratch + r.places[3]
    cdef Py_ssize_t row_bytes = 4 * r.nr * r.words, vectors = r.nr // LANES, place = 0, word, line, row
    cdef Py_ssize_t height = (r.down.y_length - 1) * r.down.stride + span_of(&r.down)
    for word in range(vectors * r.words if r.down.before or height > r.down.wide_length else 0):
        istore(ring + word * sizeof(vi), padding)
    for line in range(vectors, (r.height + 1) * vectors):
        for word in range(r.margin):
            istore(ring + (line * r.words + word) * sizeof(vi), padding)
        for word in range(r.margin + r.full_words, r.words):
            istore(ring + (line * r.words + word) * sizeof(vi), padding)
    for row in range(height):
        place = place + 1 if place < r.height else 1
        rows[row] = ring + r.margin * sizeof(vi) + (0 <= row - r.down.before < r.down.wide_length) * place * row_bytes


cdef int run_block(const void* params, const Frame* given, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Params* p = <const Params*>params
    cdef const Ring* r = &p.ring
    cdef Frame frame = given[0]
    cdef Py_ssize_t blocks = ceil_div(r.channels, r.channel_block), item, first, last, end_channel
    cdef Slice part
    if not frame.resumes:
        lay_ring_out(r, frame.scratch, padding_word(p, &frame))
    frame.resumes = False   # for project
    for item in range(begin, end):
        first = item // blocks * r.band
        last = min(first + r.band, r.rows)
        frame.band = <char*>(<size_t>frame.scratch + r.places[0] - first * r.across.y_length * r.y_stride)
        part.first = item % blocks * r.channel_block
        end_channel = min(part.first + r.channel_block, r.channels)
        while part.first < end_channel:
            part.channels = min(end_channel - part.first, r.nr)
            part.vectors = ceil_div(part.channels, LANES)
            part.panel = address(&frame, r.panels) + 4 * part.first * (r.k + 1)
            part.taps = address(&frame, r.taps) + 4 * part.first * r.vector_taps
            set_factors(p, &frame, &part)
            run_slice(p, &frame, &part, first, last)
            part.first += r.nr
        if r.project:
            first = item * r.project_items
            (<StepFunction>r.project)(address(&frame, r.project_params), &frame, first, first + r.project_items)
    return 0


def block(Params params):
    return bind(run_block, &params, sizeof(params))
