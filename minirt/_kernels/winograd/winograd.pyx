"""Winograd convolution F(m x m, 3 x 3), for m = 4 or 2.

An m x m tile of outputs needs a *patch* of (m + 2)^2 inputs d. With fixed matrices B, G and A it equals

    A' [(G w G') * (B' d B)] A        where * multiplies element by element,

which takes 36 multiplications for F(4) where the direct sum takes 144. Summed over the input channels, each of
the (m + 2)^2 *points* becomes a GEMM of its own: [tiles, in] @ [in, out]. So there are three phases:
transform the inputs, multiply, and transform the results back. The transforms work on a vector of channels.
This file runs the phases. float_tiles.pxi and integer_tiles.pxi each have the two transforms for their numbers.

A third spatial axis is convolved directly: the planes that its taps meet count as more input channels.

weights:    [point][the panels of gemm/macrokernel.pxi], holding G w G'
inputs:     [point, and one more for notes][tile][in]
results:    [point][tile][out]
scratch:    [the GEMM's own, or a transform's][inputs][results]
Strides are in bytes.
"""

from libc.string cimport memcpy, memset

from minirt._kernels.executor.step cimport Frame, Ref, address, ceil_div
from minirt._kernels.gemm.dense cimport Batch, DenseGemm, Matrices
from minirt._kernels.simd cimport LANES, vf, vfma, vload, vsplat, vstore

# The parameters of each kind of tile start with these.
cdef struct Winograd:
    size_t step               # a StepFunction
    size_t transform_inputs   # a Transform
    size_t gemm               # a DenseGemm
    size_t transform_results  # a Transform
    Ref x
    Ref y
    Ref weights
    Ref padding               # one pixel: zeros, or zero points
    Ref inputs                # the transformed tiles, unless they stay in scratch
    Ref results
    Py_ssize_t points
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

# Some tiles in a row, and where the first one's points lie.
cdef struct Tiles:
    Py_ssize_t first
    Py_ssize_t count
    char* inputs
    char* results

ctypedef void (*Transform)(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil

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


cdef inline void advance(
    const int m, const Winograd* p, TileOrigin* origin, Py_ssize_t tiles, Py_ssize_t next_index
) noexcept nogil:
    """Along a row of tiles this needs no division."""
    origin.column += tiles * m
    if origin.column >= p.y_extent[2]:
        origin[0] = origin_of(m, p, next_index)


cdef inline Py_ssize_t pixel_of(const Winograd* p, TileOrigin origin) noexcept nogil:
    return ((origin.image * p.y_extent[0] + origin.plane) * p.y_extent[1] + origin.row) * p.y_extent[2] + origin.column


cdef inline void find_pixels(
    const int m, const Winograd* p, const Frame* frame, TileOrigin origin, Py_ssize_t tap, const char** pixels
) noexcept nogil:
    """The patch under one tap of the first axis, in rows of six."""
    cdef Py_ssize_t plane = origin.plane + tap - p.before[0]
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


include "minirt/_kernels/winograd/float_tiles.pxi"
include "minirt/_kernels/winograd/integer_tiles.pxi"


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
        point += matrices.batch.count
        column = 0


cdef int run_blocks(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item takes a block of tiles through all three phases, in scratch that stays in the cache."""
    cdef const Winograd* p = <const Winograd*>params
    cdef Py_ssize_t item
    cdef Tiles tiles
    tiles.inputs = frame.scratch + p.own_scratch
    tiles.results = tiles.inputs + (p.points + 1) * p.input_point_stride
    for item in range(begin, end):
        tiles.first = item * p.tile_block
        tiles.count = min(p.tile_block, p.tiles - tiles.first)
        (<Transform>p.transform_inputs)(p, frame, &tiles)
        product_phase(p, frame, 0, p.points * ceil_div(p.out_channels, p.nc), tiles.count, tiles.inputs, tiles.results)
        (<Transform>p.transform_results)(p, frame, &tiles)
    return 0


# With few tiles and many weights each phase is a step, so that the threads share out the weights, not the tiles.

cdef int run_transform(
    size_t transform, const Winograd* p, const Frame* frame, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef Tiles tiles = Tiles(
        begin, end - begin,
        address(frame, p.inputs) + begin * p.input_tile_stride,
        address(frame, p.results) + begin * p.result_tile_stride,
    )
    (<Transform>transform)(p, frame, &tiles)
    return 0


cdef int run_inputs(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return run_transform((<const Winograd*>params).transform_inputs, <const Winograd*>params, frame, begin, end)


cdef int run_products(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Winograd* p = <const Winograd*>params
    product_phase(p, frame, begin, end, p.tiles, address(frame, p.inputs), address(frame, p.results))
    return 0


cdef int run_results(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    return run_transform((<const Winograd*>params).transform_results, <const Winograd*>params, frame, begin, end)


BLOCKS = <size_t>run_blocks
INPUTS = <size_t>run_inputs
PRODUCTS = <size_t>run_products
RESULTS = <size_t>run_results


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
