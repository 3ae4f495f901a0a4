"""A block of quantized layers, with exact sums. It gives the same bits as its layers do one by one.

A depthwise layer on its own is a block too, whose ring is filled from its input. The ring keeps the bytes as they are,
with their zero point z in the padding, and -z sum(w) starts the sums (see products.pxd).
"""

from libc.stdint cimport int32_t, uint8_t

from minirt._kernels.blocks.ring cimport Ring
from minirt._kernels.elementwise.integer_epilogue cimport IntegerEpilogue, Sums, finish
from minirt._kernels.executor.step cimport Ref
from minirt._kernels.gemm.products cimport Reading, zero_point_of
from minirt._kernels.simd cimport (
    HAS_BYTE_DOT, HAS_MASKS, iin_order, ilane_numbers, ilook_up, ishift_left, ishuffle_bytes, isplat, istore_quarters,
    vf, vfma, vfrom_integers, vi, vload, vround,
)
from minirt._kernels.simd.requantize cimport OutputRange, is_plain, load_bytes, packed

ctypedef vi Word

# How a layer's sums become bytes, in registers.
cdef struct Requantizing:
    Ref scales                  # absent if they cannot
    Ref biases
    OutputRange output_range
    Ref table                   # of an activation that follows the rounding, if there is one

cdef struct Params:
    Ring ring
    Reading x_reading           # if there is an expand
    Reading wide_reading
    Requantizing expand
    Requantizing depthwise
    IntegerEpilogue epilogue    # for any other results, which go through a strip of sums in the scratch

cdef struct Results:
    char* target
    Py_ssize_t row_bytes
    Py_ssize_t stride           # from one pixel's sums to the next, or 0 to store packs of four pixels' bytes
    bint is_plain
    vf scale
    vf bias
    OutputRange output_range

include "minirt/_kernels/blocks/ring.pxi"


cdef inline int pixels_in_word(const int kind) noexcept nogil:
    return kind


cdef inline vi in_each_pixel(int kind, uint8_t byte) noexcept nogil:
    return isplat(<int32_t>(byte * (0x01010101U if kind == BYTES else 0x00010001U)))


cdef inline vi padding_word(const Params* p, const Frame* frame) noexcept nogil:
    return in_each_pixel(p.wide_reading.kind, zero_point_of(&p.wide_reading, frame))


cdef inline void load_factors(
    Factors* factors, const Requantizing* layer, const Frame* frame, const Slice* part
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(part.vectors if address(frame, layer.scales) else 0):
        factors.scales[j] = vload(<const float*>address(frame, layer.scales) + part.first + j * LANES)
        factors.biases[j] = vload(<const float*>address(frame, layer.biases) + part.first + j * LANES)


cdef inline void set_factors(const Params* p, const Frame* frame, Slice* part) noexcept nogil:
    cdef vi x_zero_point = isplat(zero_point_of(&p.x_reading, frame) if p.x_reading.kind == BYTES else 0)
    cdef vi zero_point = isplat(zero_point_of(&p.wide_reading, frame))
    cdef Py_ssize_t j
    for j in range(part.vectors):
        part.expand.starts[j] = -x_zero_point * iload(part.panel + j * sizeof(vi)) if p.ring.k else zero_point
        part.depthwise.starts[j] = -zero_point * iload(part.taps + j * p.ring.vector_taps * sizeof(vi))
    load_factors(&part.expand, &p.expand, frame, part)
    load_factors(&part.depthwise, &p.depthwise, frame, part)


cdef inline vi whole_units(vi sums, vf scale, vf bias) noexcept nogil:
    return vround(vfma(vfrom_integers(sums), scale, bias))


cdef inline vi word_of_pack(const int kind, vi pack, const int which) noexcept nogil:
    """A pack has four bytes for each of four pixels, side by side. A word has one of each, or of two."""
    cdef vi channel = ilane_numbers() & isplat(3)
    if kind == BYTES:
        return ishuffle_bytes(pack, channel * isplat(0x01010101) + isplat(0x0C080400))
    return ishuffle_bytes(pack, (channel + isplat(8 * which)) * isplat(0x00010001) + isplat(<int32_t>0x80048000U))


cdef inline void store_words(
    const bint plain, const int kind, const int pixels, const int vectors, vi (*sums)[3], const Params* p,
    const Slice* part, char* words,
) noexcept nogil:
    """Four vectors of sums make a pack, which is one word or two."""
    cdef OutputRange output_range = p.expand.output_range
    cdef Py_ssize_t count = ceil_div(pixels, kind), vector_bytes = p.ring.words * sizeof(vi), group, word, i
    cdef vi[4] four
    cdef vi pack
    for group in range(ceil_div(vectors * count * kind, 4)):
        for i in range(4):
            word = min((4 * group + i) // kind, vectors * count - 1)
            four[i] = sums[min(word % count * kind + i % kind, pixels - 1)][word // count]
            four[i] = whole_units(four[i], part.expand.scales[word // count], part.expand.biases[word // count])
        pack = packed(plain, four, &output_range)
        for i in range(4 // kind):
            word = 4 * group // kind + i
            if word < vectors * count:
                istore(words + word // count * vector_bytes + word % count * sizeof(vi), word_of_pack(kind, pack, i))


cdef inline void store_in_ring(
    const int kind, const int pixels, const int vectors, Sum (*sums)[3], const Params* p, const Frame* frame,
    const Slice* part, Py_ssize_t pixel, char* words,
) noexcept nogil:
    if is_plain(&p.expand.output_range):
        store_words(True, kind, pixels, vectors, <vi (*)[3]>sums, p, part, words)
    else:
        store_words(False, kind, pixels, vectors, <vi (*)[3]>sums, p, part, words)


cdef inline void load_words(
    const int kind, const Params* p, const char* x, Py_ssize_t lanes, char* words
) noexcept nogil:
    cdef Py_ssize_t stride = p.ring.x_strides[2], word, i
    cdef const char* last = x + (p.ring.across.wide_length - 1) * stride
    cdef vi flips = in_each_pixel(kind, p.wide_reading.flip), pixels
    for word in range(ceil_div(p.ring.across.wide_length, kind)):
        pixels = flips
        for i in range(kind):
            pixels ^= ishift_left(load_bytes(False, x if x < last else last, lanes), 32 // kind * i)
            x += stride
        istore(words + word * sizeof(vi), pixels)


cdef inline void look_up_words(const int kind, const uint8_t* table, char* words, Py_ssize_t count) noexcept nogil:
    """Pairs are half empty, so two words go through the table as one."""
    cdef vi low_bytes = isplat(0x00FF00FF), found
    cdef Py_ssize_t word = 0
    while word < count:
        found = iload(words + word * sizeof(vi))
        if kind == PAIRS:
            found |= ishift_left(iload(words + (word + 1) * sizeof(vi)), 8)
        found = ilook_up(table, found)
        istore(words + word * sizeof(vi), found & low_bytes if kind == PAIRS else found)
        if kind == PAIRS and word + 1 < count:
            istore(words + (word + 1) * sizeof(vi), found >> 8 & low_bytes)
        word += 4 // kind


cdef inline void fill_words(
    const int kind, const Params* p, const Frame* frame, const Slice* part, const char* x, char* row
) noexcept nogil:
    cdef const uint8_t* table = <const uint8_t*>address(frame, p.expand.table)
    cdef Py_ssize_t width = p.ring.across.wide_length, j
    cdef vi pixels_kept = isplat((1 << 32 // kind * (width % kind)) - 1)   # of a last word that is not full
    cdef char* last
    if p.ring.k:
        expand_row(kind, p, frame, part, <const vi*>part.expand.starts, x, 0, row)
    for j in range(part.vectors):
        if not p.ring.k and part.channels >= (j + 1) * LANES:
            load_words(kind, p, x + part.first + j * LANES, LANES, row)
        elif not p.ring.k:
            load_words(kind, p, x + part.first + j * LANES, part.channels % LANES, row)
        if table:
            look_up_words(kind, table, row, ceil_div(width, kind))
        if width % kind:
            last = row + width // kind * sizeof(vi)
            istore(last, iload(last) & pixels_kept | padding_word(p, frame) & ~pixels_kept)
        row += p.ring.words * sizeof(vi)


cdef void fill_row(
    const Params* p, const Frame* frame, const Slice* part, const char* x, Py_ssize_t pixel, char* row
) noexcept nogil:
    if HAS_BYTE_DOT and p.wide_reading.kind == BYTES:
        fill_words(BYTES, p, frame, part, x, row)
    else:
        fill_words(PAIRS, p, frame, part, x, row)


cdef inline bint is_in_packs(const Params* p, const Slice* part) noexcept nogil:
    return p.depthwise.scales.slot >= 0 and (HAS_MASKS or part.channels % LANES == 0)


cdef inline Py_ssize_t tiled_width(const Params* p) noexcept nogil:
    return (p.ring.across.y_length + 3) & -4


cdef inline void start_results(
    Results* r, const Params* p, const Frame* frame, const Slice* part, const Strip* strip, Py_ssize_t vector
) noexcept nogil:
    r.stride = 0 if is_in_packs(p, part) else 4 * p.ring.nr
    r.target = frame.scratch + p.ring.places[1] + (vector * sizeof(vi) if r.stride else 0)
    r.row_bytes = p.ring.across.y_length * r.stride if r.stride else tiled_width(p) * LANES
    r.scale = part.depthwise.scales[vector]
    r.bias = part.depthwise.biases[vector]
    r.output_range = p.depthwise.output_range
    r.is_plain = is_plain(&r.output_range)


cdef inline void store_results(
    const int pixels, vi* sums, const Results* r, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef char* target = r.target + row * r.row_bytes
    cdef Py_ssize_t pixel, group
    if r.stride:
        target += column * r.stride
        for pixel in range(pixels):
            istore(target, sums[pixel])
            target += opaque(r.stride)
        return
    for pixel in range(pixels):
        sums[pixel] = whole_units(sums[pixel], r.scale, r.bias)
    for group in range(pixels // 4):
        istore(target + (column + 4 * group) * LANES, packed(r.is_plain, sums + 4 * group, &r.output_range))


cdef inline void spread_pack(
    const char* pack, Py_ssize_t pixels, Py_ssize_t lanes, char* y, Py_ssize_t stride
) noexcept nogil:
    cdef vi four = iin_order(iload(pack))
    cdef Py_ssize_t i
    for i in range(4):
        if i < pixels:
            istore_quarters(y + i * stride, four, i, 1, lanes)


cdef inline void spread_packs(
    const char* packs, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t lanes, char* y, Py_ssize_t stride
) noexcept nogil:
    """To the pixels of y. Within a tile, this would lengthen a chain that is too long for tiles to overlap."""
    cdef Py_ssize_t _row, _group
    for _row in range(rows):
        for _group in range(width >> 2):
            spread_pack(packs, 4, lanes, y, stride)
            packs += sizeof(vi)
            y += 4 * stride
        if width & 3:
            spread_pack(packs, width & 3, lanes, y, stride)
            packs += sizeof(vi)
            y += (width & 3) * stride


cdef void end_results(
    const Params* p, const Frame* frame, const Slice* part, const Strip* strip, Py_ssize_t vector
) noexcept nogil:
    cdef const uint8_t* table = <const uint8_t*>address(frame, p.depthwise.table)
    cdef char* packs = frame.scratch + p.ring.places[1]
    cdef Py_ssize_t lanes = part.channels - vector * LANES, width = p.ring.across.y_length
    if not is_in_packs(p, part):
        return
    if table:
        look_up_words(BYTES, table, packs, strip.count * tiled_width(p) // 4)
    if lanes >= LANES:
        spread_packs(packs, strip.count, width, LANES, strip.y + vector * LANES, p.ring.y_stride)
    else:
        spread_packs(packs, strip.count, width, lanes, strip.y + vector * LANES, p.ring.y_stride)


cdef void convolve_rows(const Params* p, const Frame* frame, const Slice* part, const Strip* strip) noexcept nogil:
    cdef const Ring* r = &p.ring
    cdef Sums sums
    if HAS_BYTE_DOT and p.wide_reading.kind == BYTES:
        depthwise_rows(BYTES, p, frame, part, strip)
    else:
        depthwise_rows(PAIRS, p, frame, part, strip)
    if not is_in_packs(p, part):
        sums = Sums(
            frame.scratch + r.places[1], 4 * r.nr, strip.y, r.y_stride, NULL,
            strip.first_pixel, strip.count * r.across.y_length, part.first, part.channels,
        )
        finish(&p.epilogue, frame, &sums)
