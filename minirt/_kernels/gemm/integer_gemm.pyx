"""Quantized convolution and matmul: the GEMM of gemm.pyx on the words of products.pxd, with exact sums.

A is read in place, from a map that holds words. A line of a window is a run of words, whose last may reach into the
next pixel, where it meets weights of zero. `lay_out` makes such a map, with its border, where the input is none yet.
A layer without a window needs no border, and makes its words a block at a time.

Sums that become bytes are requantized in registers where they can be. Any others go through integer_epilogue.pxd.

B:        the first row of a panel is sum(w)
scratch:  [that of macrokernel.pxi][a block's words][sums]
"""

from libc.stdint cimport int32_t, uint8_t

from minirt._kernels.elementwise.integer_epilogue cimport IntegerEpilogue, Sums, finish, run_byte_stages
from minirt._kernels.executor.step cimport bind
from minirt._kernels.gemm.products cimport (
    BYTES, MAX_INTEGER_VECTORS, PAIRS, Reading, add_products, make_words, zero_point_of,
)
from minirt._kernels.simd cimport (
    BYTE_DOT_IS_SIGNED, DOT_TENTHS, HAS_BYTE_DOT, HAS_MASKS, iload, isplat, istore, istore_quarters, prefetch, vf, vfma,
    vfrom_integers, vi, vload,
)
from minirt._kernels.simd.requantize cimport OutputRange, requantize_four

cdef enum:
    MAX_VECTORS = MAX_INTEGER_VECTORS
    READS_IN_PLACE = 1

cdef struct TileEpilogue:
    int kind
    int32_t zero_point
    const float* scales         # NULL to store the sums as they are
    const float* biases
    OutputRange output_range

include "minirt/_kernels/gemm/macrokernel.pxi"

cdef struct IntegerGemm:
    Gemm gemm
    Reading reading
    Py_ssize_t run              # the bytes of a row, if they have yet to become words; else 0
    bint is_bounded             # the results are bytes, and fit int32 before they are clamped
    Py_ssize_t sum_rows         # so many rows of sums fit the L1 cache
    Py_ssize_t[2] places        # of the parts of the scratch
    IntegerEpilogue epilogue

cdef struct Layout:
    Ref x
    Ref y
    Reading reading
    Py_ssize_t[3] x_extent      # planes, rows, columns
    Py_ssize_t[3] y_extent
    Py_ssize_t[3] before
    Py_ssize_t channels


cdef inline void store_bytes(
    const int mr, const int vectors, const bint indirect, vi (*sums)[3], const GemmBlock* block,
    Py_ssize_t row, Py_ssize_t column, Py_ssize_t count,
) noexcept nogil:
    """Four vectors of sums narrow into one of bytes, so a narrow tile's rows share one."""
    cdef Py_ssize_t together = 4 // vectors, c_stride = opaque(block.c_stride), i, j
    cdef char* c = block.c + row * c_stride + column
    cdef vf[MAX_MR][3] units
    cdef vf[4] four
    cdef vf scales, biases
    cdef vi y
    for j in range(vectors):
        scales = vload(block.epilogue.scales + column + j * LANES)
        biases = vload(block.epilogue.biases + column + j * LANES)
        for i in range(mr):
            units[i][j] = vfma(vfrom_integers(sums[i][j]), scales, biases)
    for i in range(mr):
        if i % together == 0:
            for j in range(4):
                four[j] = units[min(i + j // vectors % together, mr - 1)][j % vectors]
            y = requantize_four(True, four, &block.epilogue.output_range)
        if indirect and block.targets:
            c = block.c + block.targets[row + i] + column
        istore_quarters(c, y, i % together * vectors, vectors, count)
        c += c_stride


cdef inline void microkernel(
    const int kind, const int mr, const int vectors, const bint indirect,
    const GemmBlock* block, Region* region, const char** a, const float* b, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef vi[MAX_MR][3] sums
    cdef Py_ssize_t i, j, k
    for i in range(mr):
        for j in range(vectors):
            sums[i][j] = iload(b + j * LANES) * isplat(-block.epilogue.zero_point) if kind == BYTES else isplat(0)
    for k in range(block.k):
        b += block.nr
        if vectors > 1:   # the narrowest tile has no loads to spare
            prefetch(region.ahead)
            region.ahead += region.ahead_stride
        add_products(kind, mr, vectors, sums, a, block.offsets[k] if indirect else 4 * k, b)
    if block.epilogue.scales:
        store_bytes(mr, vectors, indirect, sums, block, row, column, min(region.end_column - column, vectors * LANES))
        return
    cdef Py_ssize_t c_stride = opaque(block.c_stride)
    for i in range(mr):
        for j in range(vectors):
            istore(block.c + (row + i) * c_stride + 4 * (column + j * LANES), sums[i][j])


cdef void multiply_region(Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region) noexcept nogil:
    if HAS_BYTE_DOT and block.epilogue.kind == BYTES:
        multiply_tiles(BYTES, mr, vectors, block, region)
    else:
        multiply_tiles(PAIRS, mr, vectors, block, region)


cdef void convert(const Reading* reading, uint8_t z, const char* x, Py_ssize_t count, char* y) noexcept nogil:
    if reading.kind == BYTES:
        make_words(BYTES, x, count, reading.flip, z, y)
    else:
        make_words(PAIRS, x, count, reading.flip, z, y)


cdef void convert_block(const IntegerGemm* p, const GemmBlock* block, char* words) noexcept nogil:
    cdef Py_ssize_t row, origin
    if not block.origins and block.a_stride == p.run == p.reading.kind * block.k:   # all the rows are one run
        convert(&p.reading, block.epilogue.zero_point, block.a, block.m * p.run, words)
        return
    for row in range(block.m):
        origin = block.origins[row] if block.origins else row * block.a_stride
        convert(&p.reading, block.epilogue.zero_point, block.a + origin, p.run, words + 4 * row * block.k)


cdef void multiply_through_scratch(const IntegerGemm* p, const Frame* frame, const GemmBlock* block) noexcept nogil:
    cdef GemmBlock part = block[0]
    part.epilogue.scales = NULL
    part.c = frame.scratch + p.places[1]
    part.c_stride = ceil_div(block.n, LANES) * sizeof(vi)
    cdef Sums sums = Sums(part.c, part.c_stride, NULL, block.c_stride, NULL, 0, 0, block.first_column, block.n)
    cdef Py_ssize_t row = 0
    while row < block.m:
        part.m = sums.pixels = min(block.m - row, p.sum_rows)
        part.a = block.a + row * block.a_stride
        part.origins = block.origins + row if block.origins else NULL
        macrokernel(&part)
        sums.y = block.c + row * block.c_stride
        sums.first_pixel = block.first_row + row
        sums.targets = block.targets + row if block.targets else NULL
        finish(&p.epilogue, frame, &sums)
        row += part.m


cdef int run_gemm(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const IntegerGemm* p = <const IntegerGemm*>params
    cdef Py_ssize_t item
    cdef GemmBlock block
    cdef Sums done
    block.epilogue.kind = p.reading.kind
    block.epilogue.zero_point = zero_point_of(&p.reading, frame)
    for item in range(begin, end):
        if find_block(&p.gemm, frame, item, begin, &block) and p.run:
            convert_block(p, &block, frame.scratch + p.places[0])
        if p.run:
            block.a = frame.scratch + p.places[0]
            block.a_stride = 4 * block.k
            block.origins = NULL
        if p.is_bounded and (HAS_MASKS or block.n % LANES == 0) and not (p.run and p.gemm.scatters):
            block.epilogue.scales = <const float*>address(frame, p.epilogue.scales) + block.first_column
            block.epilogue.biases = <const float*>address(frame, p.epilogue.biases) + block.first_column
            block.epilogue.output_range = p.epilogue.variant.to_bytes.output_range
            macrokernel(&block)
            done = Sums(NULL, 0, block.c, block.c_stride, NULL, block.first_row, block.m, block.first_column, block.n)
            run_byte_stages(&p.epilogue.variant.to_bytes, frame, &done)
        else:
            multiply_through_scratch(p, frame, &block)
    return 0


cdef int run_layout(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """A work item is a row of y, and x is dense."""
    cdef const Layout* p = <const Layout*>params
    cdef uint8_t z = zero_point_of(&p.reading, frame)
    cdef Py_ssize_t pixel_bytes = p.channels * 4 // p.reading.kind, row_bytes = p.y_extent[2] * pixel_bytes
    cdef Py_ssize_t run = p.x_extent[2] * p.channels, item, plane, row
    cdef char* y = address(frame, p.y) + begin * row_bytes
    for item in range(begin, end):
        memset(y, z if p.reading.kind == BYTES else 0, row_bytes)
        plane = item // p.y_extent[1] % p.y_extent[0] - p.before[0]
        row = item % p.y_extent[1] - p.before[1]
        if 0 <= plane < p.x_extent[0] and 0 <= row < p.x_extent[1]:
            row += (item // p.y_extent[1] // p.y_extent[0] * p.x_extent[0] + plane) * p.x_extent[1]
            convert(&p.reading, z, address(frame, p.x) + row * run, run, y + p.before[2] * pixel_bytes)
        y += row_bytes
    return 0


cdef void dense_gemm(const Matrices* p) noexcept nogil:
    """A is pairs of int16 already, and C is int32."""
    cdef GemmBlock block = dense_block(p, p.k, <const char*>p.a, p.a_stride)
    across_columns(&block, p.n, p.nc)


TAKES_BYTES = HAS_BYTE_DOT
BYTES_ARE_SIGNED = BYTE_DOT_IS_SIGNED
DOT_COST = <double>DOT_TENTHS / 10
DENSE_GEMM = <size_t>dense_gemm


def gemm(IntegerGemm params):
    return bind(run_gemm, &params, sizeof(params))


def lay_out(Layout params):
    return bind(run_layout, &params, sizeof(params))
