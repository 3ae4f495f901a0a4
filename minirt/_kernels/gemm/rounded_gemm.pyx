"""precision="fast": the GEMM of gemm.pyx with its floats rounded to int16, of which one instruction multiplies two.

Each row of A and each filter is scaled to a fixed length first. No sum can exceed the product of the two lengths
(Cauchy-Schwarz), so none overflows and nothing needs calibrating. The microkernel turns its sums back into floats.

B:        the first row of a panel holds the filters' scales
scratch:  [that of macrokernel.pxi][the rows' scales][room to gather rows][a block of A, rounded by packing.pxd]
"""

from libc.math cimport INFINITY

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport bind
from minirt._kernels.gemm.float_tile cimport FloatTile, store_tile
from minirt._kernels.gemm.packing cimport Windows, pack_floats
from minirt._kernels.gemm.products cimport MAX_INTEGER_VECTORS, PAIRS, add_products
from minirt._kernels.simd cimport isplat, prefetch, vf, vfma, vfrom_integers, vi, vload, vsplat

cdef enum:
    MAX_VECTORS = MAX_INTEGER_VECTORS
    READS_IN_PLACE = 0

cdef struct TileEpilogue:
    const float* steps          # what 1 stands for in each row
    const float* biases         # NULL for none
    FloatTile floats

include "minirt/_kernels/gemm/macrokernel.pxi"

cdef struct RoundedGemm:
    Gemm gemm
    Py_ssize_t run
    Py_ssize_t a_bytes          # from the first element of A to the end of its buffer
    Py_ssize_t[3] places        # of the parts of the scratch
    Ref biases
    Ref residual
    Py_ssize_t residual_stride
    Epilogue epilogue


cdef inline void microkernel(
    const int variant, const int mr, const int vectors, const bint indirect,
    const GemmBlock* block, Region* region, const char** a, const float* b, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef vi[MAX_MR][3] sums
    cdef vf[MAX_MR][3] y
    cdef vf bias
    cdef const float* scales = b
    cdef Py_ssize_t i, j, k
    for i in range(mr):
        for j in range(vectors):
            sums[i][j] = isplat(0)
    for k in range(block.k):
        b += block.nr
        prefetch(region.ahead)
        region.ahead += region.ahead_stride
        add_products(PAIRS, mr, vectors, sums, a, 4 * k, b)
    for j in range(vectors):
        bias = vload(block.epilogue.biases + column + j * LANES) if block.epilogue.biases else vsplat(0)
        for i in range(mr):
            y[i][j] = vfrom_integers(sums[i][j]) * vload(scales + j * LANES)
            y[i][j] = vfma(y[i][j], vsplat(block.epilogue.steps[row + i]), bias)
    store_tile(
        mr, vectors, y, &block.epilogue.floats, block.c, block.c_stride, block.targets, row, column, region.end_column
    )


cdef void multiply_region(Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region) noexcept nogil:
    multiply_tiles(0, mr, vectors, block, region)


cdef void round_rows(const Windows* w, float* room, float* steps, char* packed, Py_ssize_t stride) noexcept nogil:
    pack_floats(w[0], room, steps, packed, stride)


cdef int run_gemm(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const RoundedGemm* p = <const RoundedGemm*>params
    cdef const float* residual = <const float*>address(frame, p.residual)
    cdef float* steps = <float*>(frame.scratch + p.places[0])
    cdef char* packed = frame.scratch + p.places[2]
    cdef Py_ssize_t zero = 0, item
    cdef Windows windows
    cdef GemmBlock block
    block.epilogue = TileEpilogue(steps, NULL, FloatTile(NULL, p.residual_stride, p.epilogue.low, p.epilogue.high))
    for item in range(begin, end):
        if find_block(&p.gemm, frame, item, begin, &block):
            windows = Windows(
                block.a, address(frame, p.gemm.a) + p.a_bytes, block.origins, &zero,
                block.a_stride, block.m, p.gemm.offset_count, p.run,
            )
            if block.origins:
                windows.offsets = block.offsets
            round_rows(&windows, <float*>(frame.scratch + p.places[1]), steps, packed, 4 * block.k)
        block.a = packed
        block.a_stride = 4 * block.k
        block.epilogue.biases = <const float*>address(frame, p.biases) + block.first_column
        if residual:
            block.epilogue.floats.residual = residual + block.first_row * p.residual_stride + block.first_column
        macrokernel(&block)
        run_stages(
            &p.epilogue, frame, <float*>block.c, block.c_stride // sizeof(float),
            block.first_row, block.m, block.first_column, block.n,
        )
    return 0


cdef void dense_gemm(const Matrices* p) noexcept nogil:
    """A and C are floats."""
    cdef Py_ssize_t zero = 0, k = ceil_div(p.k, 2)
    cdef Windows rows = Windows(<const char*>p.a, <const char*>p.a, NULL, &zero, p.a_stride, p.m, 1, p.k)
    cdef float* steps = <float*>p.scratch
    cdef GemmBlock block = dense_block(p, k, <const char*>(steps + ceil_div(p.m, 16) * 16), 4 * k)
    round_rows(&rows, NULL, steps, <char*>block.a, block.a_stride)
    block.epilogue = TileEpilogue(steps, NULL, FloatTile(NULL, 0, -INFINITY, INFINITY))
    across_columns(&block, p.n, p.nc)


DENSE_GEMM = <size_t>dense_gemm


def gemm(RoundedGemm params):
    return bind(run_gemm, &params, sizeof(params))
