"""Winograd convolution F(m x m, 3 x 3), for m = 4 or 2.

An m x m tile of outputs needs (m + 2)^2 inputs d. With fixed matrices B, G and A it equals

    A' [(G w G') * (B' d B)] A        where * multiplies element by element,

which takes 36 multiplications for F(4) where the direct sum takes 144. Summed over the input channels, each of
the (m + 2)^2 *points* becomes a GEMM of its own: [tiles, in] @ [in, out]. So there are three phases:
transform the inputs, multiply, and transform the results back. The transforms work on a vector of channels.

A third spatial axis is convolved directly: the planes that its taps meet count as more input channels.

Quantized layers take the same way in integers, and their sums stay exact. The transformed bytes fit int16, and so does
G w G' once G is multiplied by 24 to make it whole. That gives 576 times each sum, modulo 2^32. But 576 is 64 * 9, and 9
has an inverse modulo 2^32, so any sum within +-2^25 can be had back. For F(2) the factor is just 4.

weights:    [point][the panels of gemm/macrokernel.pxi], holding G w G'
inputs:     [point][tile][in]
results:    [point][tile][out]
scratch:    [for integers some tiles' sums, or the GEMM's own][inputs][results]
Strides are in bytes.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from minirt._kernels.elementwise.epilogue cimport run_stages
from minirt._kernels.elementwise.integer_epilogue cimport IntegerEpilogue, Sums, finish
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.gemm.dense cimport Batch, DenseGemm, Matrices
from minirt._kernels.simd cimport (
    LANES, iload, isplat, istore, opaque, sload_uint8, ssplat, vclamp, vf, vfma, vi, vload, vload_up_to, vs,
    vsplat, vstore, vstore_up_to, vu,
)
from minirt._kernels.winograd.transforms cimport backward, forward

cdef enum:
    INVERSE_OF_NINE = 0x38E38E39

ctypedef fused Input:
    vf
    vs

cdef struct Winograd:
    size_t gemm               # a DenseGemm
    Ref x
    Ref y
    Ref weights
    Ref padding               # one pixel: zeros, or zero points
    Ref inputs                # the transformed tiles, unless they stay in scratch
    Ref results
    Py_ssize_t m
    Py_ssize_t[3] x_extent
    Py_ssize_t[3] y_extent
    Py_ssize_t[3] before      # the padding in front
    Py_ssize_t planes         # the window's size along the first axis
    Py_ssize_t x_stride
    Py_ssize_t y_stride
    Py_ssize_t in_channels
    Py_ssize_t out_channels
    Py_ssize_t tiles
    Py_ssize_t tile_block
    Py_ssize_t nc
    bint is_batched           # the GEMMs are so small that one call makes them all
    Py_ssize_t input_tile_stride    # with room for a whole last vector
    Py_ssize_t result_tile_stride
    Py_ssize_t input_point_stride
    Py_ssize_t result_point_stride
    Py_ssize_t k              # in elements of 32 bits
    Py_ssize_t column_bytes   # of the weights at one point
    Py_ssize_t nr
    Py_ssize_t own_scratch    # what comes before the inputs
    bint is_balanced          # F(4) at the points that suit rounded products
    bint in_integers
    Py_ssize_t sum_tiles      # so many tiles of sums are finished together
    uint8_t flip              # makes a byte unsigned
    IntegerEpilogue epilogue  # floats use its biases, its residual and its own epilogue

# The first output pixel of a tile.
cdef struct TileOrigin:
    Py_ssize_t image
    Py_ssize_t plane
    Py_ssize_t row
    Py_ssize_t column


cdef inline float balanced() noexcept nogil:
    return 45.0 / 64


cdef inline TileOrigin origin_of(const int m, const Winograd* p, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t across = ceil_div(p.y_extent[2], m), down = ceil_div(p.y_extent[1], m)
    cdef Py_ssize_t plane = index // (across * down)
    return TileOrigin(plane // p.y_extent[0], plane % p.y_extent[0], index // across % down * m, index % across * m)


cdef inline void advance(
    const int m, const Winograd* p, TileOrigin* origin, Py_ssize_t tiles, Py_ssize_t next_index
) noexcept nogil:
    """Along a row of tiles this needs no division."""
    origin.column += tiles * m
    if origin.column >= p.y_extent[2]:
        origin[0] = origin_of(m, p, next_index)


cdef inline void transform_input(
    const int m, const float a, const Winograd* p, Input* typed, const char** pixels,
    Py_ssize_t channel, Py_ssize_t lanes, uint8_t zero_point, char* target,
) noexcept nogil:
    cdef Input[6][6] half
    cdef Input[6] line, out
    cdef Py_ssize_t i, j, point_stride = opaque(p.input_point_stride)
    cdef uint8_t flip = p.flip
    for j in range(m + 2):
        for i in range(m + 2):
            if Input is vf:
                line[i] = vload_up_to(<const float*>pixels[i * 6 + j] + channel, lanes)
            else:
                line[i] = sload_uint8(pixels[i * 6 + j] + channel) ^ ssplat(flip)
        forward(m, a, line, out)
        for i in range(m + 2):
            half[i][j] = out[i]
    for i in range(m + 2):
        forward(m, a, half[i], out)
        if Input is vs and i == 1:   # a constant shows at this one point only
            out[1] -= ssplat(zero_point * (36 if m == 4 else 4))
        for j in range(m + 2):
            if Input is vf:
                vstore(<float*>target, out[j])
            else:
                istore(target, <vi>out[j])
            target += point_stride


cdef inline void find_pixels(
    const int m, const Winograd* p, const Frame* frame, TileOrigin origin, Py_ssize_t plane, const char** pixels
) noexcept nogil:
    cdef const char* x = address(frame, p.x)
    cdef const char* padding = address(frame, p.padding)
    cdef Py_ssize_t top = origin.row - p.before[1], left = origin.column - p.before[2], i, j
    cdef Py_ssize_t height = p.x_extent[1] if 0 <= plane < p.x_extent[0] else 0, width = p.x_extent[2]
    cdef Py_ssize_t first = (((origin.image * p.x_extent[0] + plane) * height + top) * width + left) * p.x_stride
    cdef Py_ssize_t stride = p.x_stride
    if 0 <= top <= height - m - 2 and 0 <= left <= width - m - 2:
        for i in range(m + 2):
            for j in range(m + 2):
                pixels[i * 6 + j] = x + first + (i * width + j) * stride
        return
    for i in range(m + 2):
        for j in range(m + 2):
            pixels[i * 6 + j] = padding
    for i in range(max(0, -top), min(<Py_ssize_t>m + 2, height - top)):
        for j in range(max(0, -left), min(<Py_ssize_t>m + 2, width - left)):
            pixels[i * 6 + j] = x + (first + (i * width + j) * stride)


cdef inline void transform_inputs(
    const int m, const float a, const Winograd* p, const Frame* frame, TileOrigin origin, char* target
) noexcept nogil:
    cdef const char* pixels[36]
    cdef Py_ssize_t tap, channel, channels = p.in_channels
    cdef uint8_t zero_point = address(frame, p.padding)[0] ^ p.flip
    for tap in range(p.planes):
        find_pixels(m, p, frame, origin, origin.plane + tap - p.before[0], pixels)
        channel = 0
        while a == 1 and p.in_integers and channel < channels:
            channel = min(channel, channels - 2 * LANES)   # the last vector starts early
            transform_input(m, a, p, <vs*>NULL, pixels, channel, 0, zero_point, target + 2 * channel)
            channel += 2 * LANES
        while channel + LANES <= channels:
            transform_input(m, a, p, <vf*>NULL, pixels, channel, LANES, 0, target + 4 * channel)
            channel += LANES
        if channel < channels:
            transform_input(m, a, p, <vf*>NULL, pixels, channel, channels % LANES, 0, target + 4 * channel)
        target += channels * (2 if p.in_integers else 4)


cdef inline void transform_floats(
    const int m, const float a, const Winograd* p, const char* source, vf bias,
    const char* residual, char* y, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t lanes,
) noexcept nogil:
    cdef vf[4][6] half
    cdef vf[6] line, out
    cdef vf low = vsplat(p.epilogue.epilogue.low), high = vsplat(p.epilogue.epilogue.high)
    cdef Py_ssize_t i, j, pixel, width = opaque(p.y_extent[2]), y_stride = opaque(p.y_stride)
    cdef Py_ssize_t residual_stride = opaque(p.epilogue.residual_stride), point_stride = opaque(p.result_point_stride)
    for i in range(m + 2):
        for j in range(m + 2):
            line[j] = vload(<const float*>source)
            source += point_stride
        backward(m, a, line, out)
        for j in range(m):
            half[j][i] = out[j]
    for j in range(columns):
        if a == 1:   # every output then has this point once
            half[j][1] += bias
        backward(m, a, half[j], out)
        for i in range(m):
            if i < rows:
                pixel = i * width + j
                if a != 1:
                    out[i] += bias
                if residual:
                    out[i] += vload_up_to(<const float*>(residual + pixel * residual_stride), lanes)
                vstore_up_to(<float*>(y + pixel * y_stride), vclamp(out[i], low, high), lanes)


cdef inline void float_results(
    const int m, const float a, const Winograd* p, const Frame* frame, const char* source,
    Py_ssize_t pixel, Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil:
    cdef const float* bias = <const float*>address(frame, p.epilogue.factors) + p.epilogue.biases
    cdef char* y = address(frame, p.y) + pixel * p.y_stride
    cdef const char* residual = address(frame, p.epilogue.residual)
    cdef Py_ssize_t channel = 0, whole = p.out_channels - LANES if rows == columns == m else -1, at, row
    if residual:
        residual += pixel * p.epilogue.residual_stride
    while channel < p.out_channels:
        at = 4 * channel
        if channel > whole:
            transform_floats(
                m, a, p, source + at, vload(bias + channel), residual + at if residual else NULL, y + at,
                rows, columns, p.out_channels - channel,
            )
        elif residual:
            transform_floats(m, a, p, source + at, vload(bias + channel), residual + at, y + at, m, m, LANES)
        else:
            transform_floats(m, a, p, source + at, vload(bias + channel), NULL, y + at, m, m, LANES)
        channel += LANES
    for row in range(rows if p.epilogue.epilogue.count else 0):
        run_stages(
            &p.epilogue.epilogue, frame, <float*>(y + row * p.y_extent[2] * p.y_stride), p.y_stride // sizeof(float),
            pixel + row * p.y_extent[2], columns, 0, p.out_channels,
        )


cdef inline void transform_integers(
    const int m, const Winograd* p, const char* source, char* sums
) noexcept nogil:
    cdef vu[4][6] half
    cdef vu[6] line, out
    cdef Py_ssize_t i, j, point_stride = opaque(p.result_point_stride), stride = opaque(p.result_tile_stride)
    cdef Py_ssize_t row_stride = p.sum_tiles * m * stride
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


cdef inline void integer_results(
    const int m, const Winograd* p, const Frame* frame, const char* source,
    Py_ssize_t pixel, Py_ssize_t rows, Py_ssize_t columns,
) noexcept nogil:
    """Of a few tiles that lie side by side."""
    cdef Py_ssize_t stride = p.result_tile_stride, tile, vector, row, at
    for tile in range(ceil_div(columns, m)):
        for vector in range(ceil_div(p.out_channels, LANES)):
            at = vector * sizeof(vi)
            transform_integers(m, p, source + tile * stride + at, frame.scratch + tile * m * stride + at)
    cdef Sums sums = Sums(NULL, stride, NULL, p.y_stride, NULL, 0, columns, 0, p.out_channels)
    for row in range(rows):
        sums.data = frame.scratch + row * p.sum_tiles * m * stride
        sums.first_pixel = pixel + row * p.y_extent[2]
        sums.y = address(frame, p.y) + sums.first_pixel * p.y_stride
        finish(False, &p.epilogue, frame, &sums)


cdef inline void transform_results(
    const int m, const float a, const Winograd* p, const Frame* frame,
    Py_ssize_t first, Py_ssize_t end, const char* source,
) noexcept nogil:
    cdef Py_ssize_t height = p.y_extent[1], width = p.y_extent[2], pixel, rows, columns, tiles
    cdef TileOrigin origin = origin_of(m, p, first)
    while first < end:
        pixel = ((origin.image * p.y_extent[0] + origin.plane) * height + origin.row) * width + origin.column
        rows, columns = min(m, height - origin.row), min(m * min(p.sum_tiles, end - first), width - origin.column)
        if a == 1 and p.in_integers:
            integer_results(m, p, frame, source, pixel, rows, columns)
        else:
            float_results(m, a, p, frame, source, pixel, rows, columns)
        tiles = ceil_div(columns, m)
        first += tiles
        source += tiles * p.result_tile_stride
        advance(m, p, &origin, tiles, first)


cdef void input_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t first, Py_ssize_t count, char* inputs
) noexcept nogil:
    cdef TileOrigin origin = origin_of(p.m, p, first)
    cdef Py_ssize_t index
    for index in range(count):
        if p.is_balanced:
            transform_inputs(4, balanced(), p, frame, origin, inputs + index * p.input_tile_stride)
        elif p.m == 4:
            transform_inputs(4, 1, p, frame, origin, inputs + index * p.input_tile_stride)
        else:
            transform_inputs(2, 1, p, frame, origin, inputs + index * p.input_tile_stride)
        advance(p.m, p, &origin, 1, first + index + 1)


cdef void product_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t begin, Py_ssize_t end,
    Py_ssize_t tiles, const char* inputs, char* results,
) noexcept nogil:
    """An item is a block of columns at one point."""
    cdef Py_ssize_t blocks = ceil_div(p.out_channels, p.nc), padded = ceil_div(p.out_channels, p.nr) * p.nr
    cdef Py_ssize_t point = begin // blocks, column = begin % blocks * p.nc
    cdef Matrices matrices = Matrices(
        tiles, 0, p.k, p.nr, p.nc, NULL, p.input_tile_stride, NULL, NULL, p.result_tile_stride,
        Batch(1, p.input_point_stride, padded * p.column_bytes, p.result_point_stride), frame.scratch,
    )
    if p.is_batched:
        matrices.batch.count = end - begin
    while point * blocks < end:
        matrices.n = min((end - point * blocks) * p.nc, p.result_tile_stride // 4) - column
        matrices.a = <const float*>(inputs + point * p.input_point_stride)
        matrices.b = <const float*>(address(frame, p.weights) + (point * padded + column) * p.column_bytes)
        matrices.c = <float*>(results + point * p.result_point_stride) + column
        (<DenseGemm>p.gemm)(&matrices)
        point, column = point + matrices.batch.count, 0


cdef void result_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t first, Py_ssize_t count, const char* results
) noexcept nogil:
    if p.is_balanced:
        transform_results(4, balanced(), p, frame, first, first + count, results)
    elif p.m == 4:
        transform_results(4, 1, p, frame, first, first + count, results)
    else:
        transform_results(2, 1, p, frame, first, first + count, results)


cdef int run_blocks(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item takes a block of tiles through all three phases, in scratch that stays in the cache."""
    cdef const Winograd* p = <const Winograd*>params
    cdef Py_ssize_t points = (p.m + 2) * (p.m + 2), item, first, count
    cdef char* inputs = frame.scratch + p.own_scratch
    cdef char* results = inputs + points * p.input_point_stride
    for item in range(begin, end):
        first = item * p.tile_block
        count = min(p.tile_block, p.tiles - first)
        input_phase(p, frame, first, count, inputs)
        product_phase(p, frame, 0, points * ceil_div(p.out_channels, p.nc), count, inputs, results)
        result_phase(p, frame, first, count, results)
    return 0


# With few tiles and many weights each phase is a step, so that the threads share out the weights, not the tiles.

cdef int run_inputs(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    input_phase(p, frame, begin, end - begin, address(frame, p.inputs) + begin * p.input_tile_stride)
    return 0


cdef int run_products(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    product_phase(p, frame, begin, end, p.tiles, address(frame, p.inputs), address(frame, p.results))
    return 0


cdef int run_results(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    result_phase(p, frame, begin, end - begin, address(frame, p.results) + begin * p.result_tile_stride)
    return 0


BALANCED_POINT = balanced()


def blocks(Winograd params):
    return bind(run_blocks, &params, sizeof(params))


def inputs(Winograd params):
    return bind(run_inputs, &params, sizeof(params))


def products(Winograd params):
    return bind(run_products, &params, sizeof(params))


def results(Winograd params):
    return bind(run_results, &params, sizeof(params))


def transform_filters(
    size_t filters, tuple strides, Py_ssize_t k, Py_ssize_t n, size_t factors, Py_ssize_t points,
    size_t panels, Py_ssize_t nr, Py_ssize_t point_stride, Py_ssize_t panel_stride,
):
    """G w G' for k x n filters at an address, given their strides in bytes: [3][3][k][n]. `factors` is [points][9].

    Filter (i, j) goes to row i of panel j // nr. The panels' strides count floats.
    """
    cdef Py_ssize_t[4] s = strides
    cdef const float* g = <const float*>factors
    cdef float[9][LANES] taps
    cdef float* target
    cdef vf total
    cdef Py_ssize_t vector, i, tap, lane, point, first
    with nogil:
        for vector in range(ceil_div(n, LANES)):
            first = vector * LANES
            memset(taps, 0, sizeof(taps))
            for i in range(k):
                for lane in range(min(n - first, <Py_ssize_t>LANES)):
                    for tap in range(9):
                        memcpy(
                            &taps[tap][lane],
                            <const char*>filters + tap // 3 * s[0] + tap % 3 * s[1] + i * s[2] + (first + lane) * s[3],
                            sizeof(float),
                        )
                target = <float*>panels + first // nr * panel_stride + i * nr + first % nr
                for point in range(points):
                    total = vsplat(0)
                    for tap in range(9):
                        total = vfma(vsplat(g[9 * point + tap]), vload(taps[tap]), total)
                    vstore(target + point * point_stride, total)
