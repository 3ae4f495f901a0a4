"""Winograd convolution F(m x m, 3 x 3), for m = 4 or 2.

An m x m tile of outputs needs (m + 2)^2 inputs d. With fixed matrices B, G and A it equals

    A' [(G w G') * (B' d B)] A        where * multiplies element by element,

which takes 36 multiplications for F(4) where the direct sum takes 144. Summed over the input channels, each of
the (m + 2)^2 *points* becomes a GEMM of its own: [tiles, in] @ [in, out]. So there are three phases:
transform the inputs, multiply, and transform the results back. The transforms work on a vector of channels.

A third spatial axis is convolved directly: the planes that its taps meet count as more input channels.

weights:    [point][the panels of gemm/macrokernel.pxi], holding G w G'
inputs:     [point][tile][in], `input_point_stride` apart
results:    [point][tile][out], `result_point_stride` apart
"""

from libc.string cimport memcpy, memset

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.simd cimport LANES, vclamp, vf, vfma, vload, vload_part, vload_up_to, vsplat, vstore, vstore_up_to

# `dense_gemm` of gemm.pyx.
ctypedef void (*DenseGemm)(
    Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Py_ssize_t nr,
    const float* a, Py_ssize_t a_stride, const float* b, float* c, Py_ssize_t c_stride,
) noexcept nogil

cdef struct Winograd:
    size_t gemm               # a DenseGemm
    Ref x
    Ref y
    Ref weights
    Ref bias                  # padded to whole vectors
    Ref residual              # added before the epilogue
    Ref zeros                 # a pixel of them, which stands for the padding
    Ref inputs                # the transformed tiles, unless they stay in scratch
    Ref results
    Py_ssize_t m
    Py_ssize_t[3] x_extent
    Py_ssize_t[3] y_extent
    Py_ssize_t[3] before      # the padding in front
    Py_ssize_t planes         # the window's size along the first axis
    Py_ssize_t x_stride
    Py_ssize_t y_stride
    Py_ssize_t residual_stride
    Py_ssize_t in_channels
    Py_ssize_t out_channels
    Py_ssize_t tiles
    Py_ssize_t tile_block
    Py_ssize_t nc
    Py_ssize_t input_tile_stride    # with room for a whole last vector
    Py_ssize_t result_tile_stride
    Py_ssize_t input_point_stride
    Py_ssize_t result_point_stride
    Py_ssize_t nr
    Epilogue epilogue

# The first output pixel of a tile.
cdef struct TileOrigin:
    Py_ssize_t image
    Py_ssize_t plane
    Py_ssize_t row
    Py_ssize_t column


cdef inline TileOrigin origin_of(const int m, const Winograd* p, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t across = ceil_div(p.y_extent[2], m), down = ceil_div(p.y_extent[1], m)
    cdef Py_ssize_t plane = index // (across * down)
    return TileOrigin(plane // p.y_extent[0], plane % p.y_extent[0], index // across % down * m, index % across * m)


cdef inline void advance(const int m, const Winograd* p, TileOrigin* origin, Py_ssize_t next_index) noexcept nogil:
    """Along a row of tiles this needs no division."""
    origin.column += m
    if origin.column >= p.y_extent[2]:
        origin[0] = origin_of(m, p, next_index)


cdef inline void forward(const int m, const vf* d, vf* out) noexcept nogil:
    """B' d along one axis: the values at 0, 1, -1, 2, -2 and infinity, with the common terms shared."""
    cdef vf even, odd
    if m == 2:
        out[0] = d[0] - d[2]
        out[1] = d[1] + d[2]
        out[2] = d[2] - d[1]
        out[3] = d[3] - d[1]
        return
    even = vfma(vsplat(-4), d[2], d[4])
    odd = vfma(vsplat(-4), d[1], d[3])
    out[1] = even + odd
    out[2] = even - odd
    even = d[4] - d[2]
    odd = d[3] - d[1]
    out[3] = vfma(vsplat(2), odd, even)
    out[4] = vfma(vsplat(-2), odd, even)
    out[0] = vfma(vsplat(4), d[0] - d[2], even)
    out[5] = vfma(vsplat(-4), odd, d[5] - d[3])


cdef inline void backward(const int m, const vf* r, vf* out) noexcept nogil:
    """A' r along one axis: output i weighs the result at point t with t^i."""
    cdef vf sum1 = r[1] + r[2], difference1 = r[1] - r[2], sum2, difference2
    if m == 2:
        out[0] = r[0] + sum1
        out[1] = difference1 + r[3]
        return
    sum2 = r[3] + r[4]
    difference2 = r[3] - r[4]
    out[0] = r[0] + sum1 + sum2
    out[1] = vfma(vsplat(2), difference2, difference1)
    out[2] = vfma(vsplat(4), sum2, sum1)
    out[3] = vfma(vsplat(8), difference2, difference1) + r[5]


cdef inline void transform_input(
    const int m, const float** pixels, Py_ssize_t channel, Py_ssize_t lanes, float* target, Py_ssize_t point_stride
) noexcept nogil:
    cdef vf[6][6] half
    cdef vf[6] line, out
    cdef Py_ssize_t i, j
    for j in range(m + 2):
        for i in range(m + 2):
            line[i] = vload(pixels[i * 6 + j] + channel) if lanes == LANES else vload_part(
                pixels[i * 6 + j] + channel, lanes
            )
        forward(m, line, out)
        for i in range(m + 2):
            half[i][j] = out[i]
    for i in range(m + 2):
        forward(m, half[i], out)
        for j in range(m + 2):
            vstore(target, out[j])
            target += point_stride


cdef inline void find_pixels(
    const int m, const Winograd* p, const Frame* frame, TileOrigin origin, Py_ssize_t plane, const float** pixels
) noexcept nogil:
    cdef const float* x = <const float*>address(frame, p.x)
    cdef const float* zeros = <const float*>address(frame, p.zeros)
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
            pixels[i * 6 + j] = zeros
    for i in range(max(0, -top), min(<Py_ssize_t>m + 2, height - top)):
        for j in range(max(0, -left), min(<Py_ssize_t>m + 2, width - left)):
            pixels[i * 6 + j] = x + (first + (i * width + j) * stride)


cdef inline void transform_inputs(
    const int m, const Winograd* p, const Frame* frame, TileOrigin origin, float* target
) noexcept nogil:
    cdef const float* pixels[36]
    cdef Py_ssize_t tap, channel
    for tap in range(p.planes):
        find_pixels(m, p, frame, origin, origin.plane + tap - p.before[0], pixels)
        channel = 0
        while channel + LANES <= p.in_channels:
            transform_input(m, pixels, channel, LANES, target + channel, p.input_point_stride)
            channel += LANES
        if channel < p.in_channels:
            transform_input(m, pixels, channel, p.in_channels % LANES, target + channel, p.input_point_stride)
        target += p.in_channels


cdef inline void transform_result(
    const int m, const Winograd* p, const float* source, vf bias,
    const float* residual, float* y, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t lanes,
) noexcept nogil:
    cdef vf[4][6] half
    cdef vf[6] line, out
    cdef vf low = vsplat(p.epilogue.low), high = vsplat(p.epilogue.high)
    cdef Py_ssize_t i, j, pixel
    for i in range(m + 2):
        for j in range(m + 2):
            line[j] = vload(source)
            source += p.result_point_stride
        backward(m, line, out)
        for j in range(m):
            half[j][i] = out[j]
    for j in range(columns):
        backward(m, half[j], out)
        for i in range(m):
            if i < rows:
                pixel = i * p.y_extent[2] + j
                out[i] += bias
                if residual:
                    out[i] += vload_up_to(residual + pixel * p.residual_stride, lanes)
                vstore_up_to(y + pixel * p.y_stride, vclamp(out[i], low, high), lanes)


cdef inline void transform_results(
    const int m, const Winograd* p, const Frame* frame, TileOrigin origin, const float* source
) noexcept nogil:
    cdef const float* bias = <const float*>address(frame, p.bias)
    cdef Py_ssize_t height = p.y_extent[1], width = p.y_extent[2], channel = 0, row
    cdef Py_ssize_t plane = origin.image * p.y_extent[0] + origin.plane
    cdef Py_ssize_t pixel = (plane * height + origin.row) * width + origin.column
    cdef Py_ssize_t rows = min(m, height - origin.row), columns = min(m, width - origin.column)
    cdef float* y = <float*>address(frame, p.y) + pixel * p.y_stride
    cdef const float* residual = <const float*>address(frame, p.residual)
    if residual:
        residual += pixel * p.residual_stride
    while not residual and rows == m and columns == m and channel + LANES <= p.out_channels:
        transform_result(m, p, source + channel, vload(bias + channel), NULL, y + channel, m, m, LANES)
        channel += LANES
    while residual and rows == m and columns == m and channel + LANES <= p.out_channels:
        transform_result(m, p, source + channel, vload(bias + channel), residual + channel, y + channel, m, m, LANES)
        channel += LANES
    while channel < p.out_channels:
        transform_result(
            m, p, source + channel, vload(bias + channel), residual + channel if residual else NULL, y + channel,
            rows, columns, p.out_channels - channel,
        )
        channel += LANES
    for row in range(rows):
        run_stages(
            &p.epilogue, frame, y + row * width * p.y_stride, p.y_stride,
            pixel + row * width, columns, 0, p.out_channels,
        )


cdef void input_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t first, Py_ssize_t count, float* inputs
) noexcept nogil:
    cdef TileOrigin origin = origin_of(p.m, p, first)
    cdef Py_ssize_t index
    for index in range(count):
        if p.m == 4:
            transform_inputs(4, p, frame, origin, inputs + index * p.input_tile_stride)
        else:
            transform_inputs(2, p, frame, origin, inputs + index * p.input_tile_stride)
        advance(p.m, p, &origin, first + index + 1)


cdef void product_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t begin, Py_ssize_t end,
    Py_ssize_t tiles, const float* inputs, float* results,
) noexcept nogil:
    """An item is a block of columns at one point."""
    cdef Py_ssize_t blocks = ceil_div(p.out_channels, p.nc), item, point, column
    cdef Py_ssize_t padded = ceil_div(p.out_channels, p.nr) * p.nr
    cdef Py_ssize_t k = p.planes * p.in_channels
    for item in range(begin, end):
        point = item // blocks
        column = item % blocks * p.nc
        (<DenseGemm>p.gemm)(
            tiles, min(p.nc, ceil_div(p.out_channels, LANES) * LANES - column), k, p.nr,
            inputs + point * p.input_point_stride, p.input_tile_stride,
            <const float*>address(frame, p.weights) + (point * padded + column) * (k + 1),
            results + point * p.result_point_stride + column, p.result_tile_stride,
        )


cdef void result_phase(
    const Winograd* p, const Frame* frame, Py_ssize_t first, Py_ssize_t count, const float* results
) noexcept nogil:
    cdef TileOrigin origin = origin_of(p.m, p, first)
    cdef Py_ssize_t index
    for index in range(count):
        if p.m == 4:
            transform_results(4, p, frame, origin, results + index * p.result_tile_stride)
        else:
            transform_results(2, p, frame, origin, results + index * p.result_tile_stride)
        advance(p.m, p, &origin, first + index + 1)


cdef int run_blocks(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item takes a block of tiles through all three phases, in scratch that stays in the cache."""
    cdef const Winograd* p = <const Winograd*>params
    cdef Py_ssize_t points = (p.m + 2) * (p.m + 2), item, first, count
    cdef float* inputs = <float*>frame.scratch
    cdef float* results = inputs + points * p.input_point_stride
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
    input_phase(p, frame, begin, end - begin, <float*>address(frame, p.inputs) + begin * p.input_tile_stride)
    return 0


cdef int run_products(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    product_phase(p, frame, begin, end, p.tiles, <float*>address(frame, p.inputs), <float*>address(frame, p.results))
    return 0


cdef int run_results(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    result_phase(p, frame, begin, end - begin, <float*>address(frame, p.results) + begin * p.result_tile_stride)
    return 0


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
