"""Convolution and matmul in float32, as GEMM: a row for each output pixel, and a column for each output channel.

The microkernel keeps a tile of MR x NR outputs in registers. For each k it loads one row of weights and broadcasts
one element of each row of A: 8 loads feed 12 multiply-adds in a tile of 6 rows by 2 vectors, so the arithmetic units
set the pace. The tile's size is a compile-time constant, and that is what lets the sums stay in registers.

macrokernel.pxi has the loops around it, and the layout of the weights. Their first row is the bias.
"""

from libc.math cimport INFINITY

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport bind
from minirt._kernels.gemm.float_tile cimport FloatTile, store_tile
from minirt._kernels.simd cimport prefetch, vclamp, vf, vfma, vload, vsplat, vstore

cdef enum:
    MAX_VECTORS = 3
    READS_IN_PLACE = 1
    STREAMS = 4

ctypedef FloatTile TileEpilogue

include "minirt/_kernels/gemm/macrokernel.pxi"
include "minirt/_kernels/gemm/byte_weights.pxi"

cdef struct FloatGemm:
    Gemm gemm
    Ref residual
    Py_ssize_t residual_stride    # in floats
    Epilogue epilogue


cdef inline void microkernel(
    const int variant, const int mr, const int vectors, const bint indirect,
    const GemmBlock* block, Region* region, const char** a, const float* b, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef vf[MAX_MR][MAX_VECTORS] sums
    cdef vf[MAX_VECTORS] w
    cdef vf x
    cdef Py_ssize_t i, j, k, offset
    for i in range(mr):
        for j in range(vectors):
            sums[i][j] = vload(b + j * LANES)
    for k in range(block.k):   # unrolling this gains on a core that is shared, and loses more on a free one
        b += block.nr
        offset = block.offsets[k] if indirect else k * sizeof(float)
        if mr < MAX_MR:   # the tallest tile has no general registers to spare
            prefetch(region.ahead)
            region.ahead += region.ahead_stride
        for j in range(vectors):
            w[j] = vload(b + j * LANES)
        for i in range(mr):
            x = vsplat((<const float*>(a[i] + offset))[0])
            for j in range(vectors):
                sums[i][j] = vfma(x, w[j], sums[i][j])
    store_tile(
        mr, vectors, sums, &block.epilogue, block.c, block.c_stride, block.targets if indirect else NULL,
        row, column, region.end_column,
    )


cdef void multiply_region(Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region) noexcept nogil:
    multiply_tiles(0, mr, vectors, block, region)


cdef void gemv(const GemmBlock* block) noexcept nogil:
    """A single row uses each weight once, so memory sets the pace. Several streams gain here, and prefetches lose."""
    cdef vf[STREAMS][2] sums
    cdef vf x, w, low = vsplat(block.epilogue.low), high = vsplat(block.epilogue.high)
    cdef Py_ssize_t panel_size = (block.k + 1) * 2 * LANES, k, stream, j
    for stream in range(STREAMS):
        for j in range(2):
            sums[stream][j] = vload(block.b + stream * panel_size + j * LANES)
    for k in range(block.k):
        x = vsplat((<const float*>block.a)[k])
        for stream in range(STREAMS):
            for j in range(2):
                w = vload(block.b + stream * panel_size + (2 * k + 2 + j) * LANES)
                sums[stream][j] = vfma(x, w, sums[stream][j])
    for stream in range(STREAMS):
        for j in range(2):
            if block.epilogue.residual:
                sums[stream][j] += vload(block.epilogue.residual + (2 * stream + j) * LANES)
            vstore(<float*>block.c + (2 * stream + j) * LANES, vclamp(sums[stream][j], low, high))


cdef int run_gemm(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const FloatGemm* p = <const FloatGemm*>params
    cdef const float* residual = <const float*>address(frame, p.residual)
    cdef Py_ssize_t item
    cdef GemmBlock block
    block.epilogue = FloatTile(NULL, p.residual_stride, p.epilogue.low, p.epilogue.high)
    for item in range(begin, end):
        find_block(&p.gemm, frame, item, begin, &block)
        if residual:
            block.epilogue.residual = residual + block.first_row * p.residual_stride + block.first_column
        if block.m == 1 and block.nr == 2 * LANES and block.n == STREAMS * block.nr and not block.origins:
            gemv(&block)
        else:
            macrokernel(&block)
        run_stages(
            &p.epilogue, frame, <float*>block.c, block.c_stride // sizeof(float),
            block.first_row, block.m, block.first_column, block.n,
        )
    return 0


cdef void dense_gemm(const Matrices* p) noexcept nogil:
    cdef GemmBlock block = dense_block(p, p.k, <const char*>p.a, p.a_stride)
    block.epilogue = FloatTile(NULL, 0, -INFINITY, INFINITY)
    cdef Py_ssize_t n = p.n
    while p.m == p.batch.count == 1 and p.nr == 2 * LANES and n >= STREAMS * p.nr:
        gemv(&block)
        block.b += STREAMS * p.nr * (p.k + 1)
        block.c += STREAMS * p.nr * sizeof(float)
        n -= STREAMS * p.nr
    across_columns(&block, n, p.nc)


VECTOR_LANES = LANES
GEMV_PANELS = STREAMS
DENSE_GEMM = <size_t>dense_gemm


def gemm(FloatGemm params):
    return bind(run_gemm, &params, sizeof(params))
