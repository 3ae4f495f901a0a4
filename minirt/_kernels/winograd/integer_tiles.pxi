# Winograd's transforms for quantized layers, whose sums stay exact.
#
# The transformed bytes fit int16, and so does G w G' once G is multiplied by 24 to make it whole. That gives 576 times
# each sum, modulo 2^32. But 576 is 64 * 9, and 9 has an inverse modulo 2^32, so any sum within +-2^25 can be had back.
# For F(2) the factor is just 4.
#
# scratch: [row of a tile][some tiles side by side][their columns][out] sums

from libc.stdint cimport uint8_t

from minirt._kernels.elementwise.integer_epilogue cimport IntegerEpilogue, Sums, finish
from minirt._kernels.simd cimport iload, isplat, istore, sload_uint8, ssplat, vi, vs, vu

cdef enum:
    INVERSE_OF_NINE = 0x38E38E39

cdef struct IntegerWinograd:
    Winograd shared
    Py_ssize_t sum_tiles      # so many tiles of sums are finished together
    uint8_t flip              # makes a byte unsigned
    IntegerEpilogue epilogue


cdef inline void bytes_to_points(
    const int m, const IntegerWinograd* q, const char** pixels, Py_ssize_t channel, uint8_t zero_point, char* target
) noexcept nogil:
    cdef vs[6][6] half
    cdef vs[6] line, out
    cdef Py_ssize_t i, j, point_stride = opaque(q.shared.input_point_stride)
    cdef uint8_t flip = q.flip
    for j in range(m + 2):
        for i in range(m + 2):
            line[i] = sload_uint8(pixels[i * 6 + j] + channel) ^ ssplat(flip)
        forward(m, 1, line, out)
        for i in range(m + 2):
            half[i][j] = out[i]
    for i in range(m + 2):
        forward(m, 1, half[i], out)
        if i == 1:   # a constant shows at this one point only
            out[1] -= ssplat(zero_point * (36 if m == 4 else 4))
        for j in range(m + 2):
            istore(target, <vi>out[j])
            target += point_stride


cdef inline void integer_inputs(const int m, const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    cdef const IntegerWinograd* q = <const IntegerWinograd*>p
    cdef const char* pixels[36]
    cdef uint8_t zero_point = address(frame, p.padding)[0] ^ q.flip
    cdef TileOrigin origin = origin_of(m, p, tiles.first)
    cdef Py_ssize_t channels = p.in_channels, index, tap, vector, channel
    cdef char* target
    for index in range(tiles.count):
        target = tiles.inputs + index * p.input_tile_stride
        for tap in range(p.planes):
            find_pixels(m, p, frame, origin, tap, pixels)
            for vector in range(ceil_div(channels, 2 * LANES)):
                channel = min(vector * 2 * LANES, channels - 2 * LANES)   # the last vector starts early
                bytes_to_points(m, q, pixels, channel, zero_point, target + 2 * channel)
            target += 2 * channels
        advance(m, p, &origin, 1, tiles.first + index + 1)


cdef inline void sums_from_points(const int m, const IntegerWinograd* q, const char* source, char* sums) noexcept nogil:
    cdef vu[4][6] half
    cdef vu[6] line, out
    cdef Py_ssize_t point_stride = opaque(q.shared.result_point_stride), stride = opaque(q.shared.result_tile_stride)
    cdef Py_ssize_t row_stride = q.sum_tiles * m * stride, i, j
    for i in range(m + 2):
        for j in range(m + 2):
            line[j] = <vu>iload(source)
            source += point_stride
        backward(m, 1, line, out)
        for j in range(m):
            half[j][i] = out[j]
    for j in range(m):
        backward(m, 1, half[j], out)
        for i in range(m):
            if m == 4:
                istore(sums + i * row_stride + j * stride, <vi>(out[i] * <vu>isplat(INVERSE_OF_NINE)) >> 6)
            else:
                istore(sums + i * row_stride + j * stride, <vi>out[i] >> 2)


cdef inline void integer_results(const int m, const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    """A few tiles that lie side by side are finished together."""
    cdef const IntegerWinograd* q = <const IntegerWinograd*>p
    cdef TileOrigin origin = origin_of(m, p, tiles.first)
    cdef Py_ssize_t stride = p.result_tile_stride, done = 0, count, tile, vector, row, at
    cdef Sums sums = Sums(NULL, stride, NULL, p.y_stride, NULL, 0, 0, 0, p.out_channels)
    while done < tiles.count:
        sums.pixels = min(m * min(q.sum_tiles, tiles.count - done), p.y_extent[2] - origin.column)
        count = ceil_div(sums.pixels, m)
        for tile in range(count):
            for vector in range(ceil_div(p.out_channels, LANES)):
                at = vector * sizeof(vi)
                sums_from_points(
                    m, q, tiles.results + (done + tile) * stride + at, frame.scratch + tile * m * stride + at
                )
        for row in range(min(m, p.y_extent[1] - origin.row)):
            sums.data = frame.scratch + row * q.sum_tiles * m * stride
            sums.first_pixel = pixel_of(p, origin) + row * p.y_extent[2]
            sums.y = address(frame, p.y) + sums.first_pixel * p.y_stride
            finish(&q.epilogue, frame, &sums)
        done += count
        advance(m, p, &origin, count, tiles.first + done)


cdef void integer_inputs_2(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    integer_inputs(2, p, frame, tiles)

cdef void integer_results_2(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    integer_results(2, p, frame, tiles)

cdef void integer_inputs_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    integer_inputs(4, p, frame, tiles)

cdef void integer_results_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    integer_results(4, p, frame, tiles)


INTEGER_TRANSFORMS = {   # by m
    2: (<size_t>integer_inputs_2, <size_t>integer_results_2),
    4: (<size_t>integer_inputs_4, <size_t>integer_results_4),
}


def integers(IntegerWinograd params):
    return bind(<StepFunction>params.shared.step, &params, sizeof(params))
