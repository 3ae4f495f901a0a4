"""Quantized convolution and matmul: the GEMM of gemm.pyx with exact integer sums.

Each 32 bits of A and B hold a few neighbours along K, and one instruction adds all their products to a sum.

- Pairs of int16 serve every layer on every instruction set. Inputs and weights arrive widened, their zero points
  already taken off. The 8-bit multiply-add of AVX2 would be a fifth faster, but it saturates on full-range tensors.
- Fours of bytes need `idot_bytes`. The input's zero point z cannot be taken off, since the difference needs nine bits.
  But sum((x - z) w) = sum(x w) - z sum(w), and the second term starts the sum. For that to hold, the padding is z.
  A sum may wrap around on the way, and still ends on the exact result.

scales, biases: a float for each output channel, in units of the output, padded by a vector
"""

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from minirt._kernels.executor.step cimport bind
from minirt._kernels.simd cimport (
    BYTE_DOT_IS_SIGNED, HAS_BYTE_DOT, idot, idot_bytes, iload, isplat, prefetch, vf, vfma, vfrom_integers, vi, vload,
    vsplat,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, store_bytes

cdef enum:
    MAX_VECTORS = 2   # each product needs a register before it is added

cdef struct TileEpilogue:
    bint in_bytes
    const float* scales
    const float* biases
    const char* side      # int8, laid out as C is; NULL for none
    float side_scale
    OutputRange output_range

include "minirt/_kernels/gemm/macrokernel.pxi"

cdef struct IntegerGemm:
    Gemm gemm
    bint in_bytes
    Ref scales
    Ref biases
    Ref side
    float side_scale
    OutputRange output_range


cdef inline void microkernel(
    const int in_bytes, const int mr, const int vectors, const bint indirect,
    const GemmBlock* block, Region* region, const char** a, const float* b, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef vi[MAX_MR][MAX_VECTORS] sums
    cdef int32_t x
    cdef Py_ssize_t i, j, k, offset
    for i in range(mr):
        for j in range(vectors):
            sums[i][j] = iload(b + j * LANES) if in_bytes else isplat(0)
    for k in range(block.k):
        b += block.nr
        offset = block.offsets[k] if indirect else k * sizeof(x)
        prefetch(region.ahead)
        region.ahead += region.ahead_stride
        for i in range(mr):
            memcpy(&x, a[i] + offset, sizeof(x))
            for j in range(vectors):
                if in_bytes:
                    sums[i][j] = idot_bytes(isplat(x), iload(b + j * LANES), sums[i][j])
                else:
                    sums[i][j] = idot(isplat(x), iload(b + j * LANES), sums[i][j])

    cdef vi[MAX_MR][MAX_VECTORS] spilled
    if region.end_column - column >= vectors * LANES and not block.epilogue.side:
        for j in range(vectors):
            for i in range(mr):
                store(sums[i][j], &block.epilogue, row_of_c(indirect, block, row + i), NULL, column + j * LANES, LANES)
    else:
        for j in range(vectors):
            for i in range(mr):
                spilled[i][j] = sums[i][j]
        store_slowly(&spilled[0][0], mr, row, column, min(region.end_column, column + vectors * LANES), block[0])


cdef inline void store(
    vi sums, const TileEpilogue* e, char* c, const char* side, Py_ssize_t column, Py_ssize_t lanes
) noexcept nogil:
    cdef vf units = vfma(vfrom_integers(sums), vload(e.scales + column), vload(e.biases + column))
    if side:
        units = vfma(vfrom_integers(load_bytes(True, side + column, lanes)), vsplat(e.side_scale), units)
    store_bytes(c + column, requantize(units, &e.output_range), lanes)


cdef void store_slowly(
    const vi* sums, Py_ssize_t mr, Py_ssize_t row, Py_ssize_t first, Py_ssize_t end, GemmBlock block
) noexcept nogil:
    """Partial vectors and side inputs, kept out of the microkernel so that its many copies stay small."""
    cdef Py_ssize_t i, j
    cdef char* c
    cdef const char* side
    for i in range(mr):
        c = row_of_c(True, &block, row + i)
        side = block.epilogue.side + (c - block.c) if block.epilogue.side else NULL
        for j in range(ceil_div(end - first, LANES)):
            store(sums[i * MAX_VECTORS + j], &block.epilogue, c, side, first + j * LANES, end - first - j * LANES)


cdef void multiply_region(Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region) noexcept nogil:
    if HAS_BYTE_DOT and block.epilogue.in_bytes:
        multiply_tiles(True, mr, vectors, block, region)
    else:
        multiply_tiles(False, mr, vectors, block, region)


cdef int run_gemm(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const IntegerGemm* p = <const IntegerGemm*>params
    cdef const char* side = address(frame, p.side)
    cdef Py_ssize_t item
    cdef GemmBlock block
    block.epilogue.in_bytes = p.in_bytes
    block.epilogue.side_scale = p.side_scale
    block.epilogue.output_range = p.output_range
    for item in range(begin, end):
        find_block(&p.gemm, frame, item, item == begin, &block)
        block.epilogue.scales = <const float*>address(frame, p.scales) + block.first_column
        block.epilogue.biases = <const float*>address(frame, p.biases) + block.first_column
        block.epilogue.side = side + (block.c - address(frame, p.gemm.c)) if side else NULL
        macrokernel(&block)
    return 0


# The type in which `idot_bytes` takes the input, if there is such an instruction.
BYTE_INPUT = None if not HAS_BYTE_DOT else "int8" if BYTE_DOT_IS_SIGNED else "uint8"


def gemm(IntegerGemm params):
    return bind(run_gemm, &params, sizeof(params))
