"""Convolution and matmul with integer products: the GEMM of gemm.pyx with exact sums.

Each 32 bits of A and B hold a few neighbours along K, and one instruction adds all their products to a sum. A block of
A is first packed into scratch (packing.pxd), in one of three ways:

- CENTRED: bytes as pairs of int16, with their zero point taken off. This serves every quantized layer on every
  instruction set. The 8-bit multiply-add of AVX2 would be a quarter faster, but it saturates on full-range tensors.
- BYTES: in fours, which need `idot_bytes`. The zero point z cannot be taken off, since the difference needs nine bits.
  But sum((x - z) w) = sum(x w) - z sum(w), and the second term starts the sum. The first row of a panel is sum(w).
  A sum may wrap around on the way, and still ends on the exact result.
- ROUNDED: floats as pairs of int16, for precision="fast". Each row and each filter is scaled to a fixed length first.
  No sum can exceed the product of the two lengths (Cauchy-Schwarz), so none overflows and nothing needs calibrating.
  The first row of a panel holds the filters' scales, and the microkernel turns its sums back into floats.

Sums that become whole vectors of bytes are requantized in registers. Any others go to scratch too, where
integer_epilogue.pxd finds them.

scratch: [that of macrokernel.pxi][the rows' scales][room to gather rows][packed A][sums]
"""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t, uint8_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.epilogue cimport run_stages
from minirt._kernels.elementwise.integer_epilogue cimport TO_BYTES, IntegerEpilogue, Sums, finish
from minirt._kernels.executor.step cimport bind
from minirt._kernels.gemm.float_tile cimport FloatTile, store_tile
from minirt._kernels.gemm.packing cimport Windows, pack_bytes, pack_floats
from minirt._kernels.simd cimport (
    ACCUMULATORS, BYTE_DOT_IS_SIGNED, DOT_TENTHS, HAS_BYTE_DOT, idot, idot_bytes, iload, isplat, istore, opaque,
    prefetch, vf, vfma, vfrom_integers, vi, vload, vsplat,
)
from minirt._kernels.simd.requantize cimport OutputRange, requantize_four

cdef enum:
    MAX_VECTORS = 2 + ACCUMULATORS // 24   # with 16 registers, a product needs the one that a third vector would take
    READS_IN_PLACE = 0

cdef enum:
    CENTRED
    BYTES
    ROUNDED

cdef struct TileEpilogue:
    int packing
    int32_t zero_point          # for BYTES
    const float* scales         # ROUNDED: of the rows. Otherwise of the columns, or NULL to store the sums as they are
    const float* biases         # NULL for none
    OutputRange bytes
    FloatTile floats

include "minirt/_kernels/gemm/macrokernel.pxi"

cdef struct IntegerGemm:
    Gemm gemm
    int packing
    Py_ssize_t run
    Py_ssize_t a_bytes          # from the first element of A to the end of its buffer
    bint is_signed
    Ref zero_point              # a byte, which may be known only at run time
    Py_ssize_t sum_rows         # so many rows of sums fit the L1 cache
    Py_ssize_t[4] places        # of the parts of the scratch
    IntegerEpilogue epilogue


cdef inline void microkernel(
    const int packing, const int mr, const int vectors, const bint indirect,
    const GemmBlock* block, Region* region, const char** a, const float* b, Py_ssize_t row, Py_ssize_t column,
) noexcept nogil:
    cdef vi[MAX_MR][MAX_VECTORS] sums
    cdef int32_t x
    cdef const float* header = b
    cdef Py_ssize_t i, j, k
    for i in range(mr):
        for j in range(vectors):
            sums[i][j] = iload(b + j * LANES) * isplat(-block.epilogue.zero_point) if packing == BYTES else isplat(0)
    for k in range(block.k):   # unrolling this makes GCC spill, and loses 2 to 4%
        b += block.nr
        prefetch(region.ahead)
        region.ahead += region.ahead_stride
        for i in range(mr):
            memcpy(&x, a[i] + k * sizeof(x), sizeof(x))
            for j in range(vectors):
                if packing == BYTES:
                    sums[i][j] = idot_bytes(isplat(x), iload(b + j * LANES), sums[i][j])
                else:
                    sums[i][j] = idot(isplat(x), iload(b + j * LANES), sums[i][j])

    cdef vf[MAX_MR][3] y
    cdef vf bias
    if packing == ROUNDED:
        for j in range(vectors):
            bias = vload(block.epilogue.biases + column + j * LANES) if block.epilogue.biases else vsplat(0)
            for i in range(mr):
                y[i][j] = vfrom_integers(sums[i][j]) * vload(header + j * LANES)
                y[i][j] = vfma(y[i][j], vsplat(block.epilogue.scales[row + i]), bias)
        store_tile(
            mr, vectors, y, &block.epilogue.floats, block.c, block.c_stride, block.targets,
            row, column, region.end_column,
        )
        return
    cdef Py_ssize_t c_stride = opaque(block.c_stride)
    cdef vf[MAX_MR * MAX_VECTORS] units
    cdef vi[2 * MAX_VECTORS] results
    if block.epilogue.scales:
        for i in range((mr * vectors + 3) // 4 * 4):
            j = column + i % vectors * LANES
            units[i] = vfrom_integers(sums[min(i // vectors, mr - 1)][i % vectors])
            units[i] = vfma(units[i], vload(block.epilogue.scales + j), vload(block.epilogue.biases + j))
            if i % 4 == 3:
                results[i // 4] = requantize_four(True, &units[i - 3], &block.epilogue.bytes)
        for i in range(mr):
            memcpy(block.c + (row + i) * c_stride + column, <char*>results + i * vectors * LANES, vectors * LANES)
        return
    cdef char* c = block.c + row * c_stride + column * sizeof(x)
    for i in range(mr):
        for j in range(vectors):
            istore(c + i * c_stride + j * sizeof(vi), sums[i][j])


cdef void multiply_region(Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region) noexcept nogil:
    if HAS_BYTE_DOT and block.epilogue.packing == BYTES:
        multiply_tiles(BYTES, mr, vectors, block, region)
    elif block.epilogue.packing == ROUNDED:
        multiply_tiles(ROUNDED, mr, vectors, block, region)
    else:
        multiply_tiles(CENTRED, mr, vectors, block, region)


cdef void round_rows(const Windows* w, float* room, float* steps, char* packed, Py_ssize_t stride) noexcept nogil:
    pack_floats(w[0], room, steps, packed, stride)


cdef void pack(
    const IntegerGemm* p, const Frame* frame, const GemmBlock* block, uint8_t flip, uint8_t z
) noexcept nogil:
    cdef Py_ssize_t zero = 0
    cdef Windows windows = Windows(
        block.a, address(frame, p.gemm.a) + p.a_bytes, block.origins, &zero,
        block.a_stride, block.m, p.gemm.offset_count, p.run,
    )
    if block.origins:
        windows.offsets = block.offsets
    elif p.packing != ROUNDED and block.a_stride == p.run and p.run % 4 == 0:
        if block.a + block.m * p.run + sizeof(vi) <= windows.end:   # with no gaps between the rows, all are one run
            windows.rows, windows.run = 1, block.m * p.run
    cdef char* packed = frame.scratch + p.places[2]
    if p.packing == ROUNDED:
        round_rows(
            &windows, <float*>(frame.scratch + p.places[1]), <float*>(frame.scratch + p.places[0]), packed, 4 * block.k
        )
    elif HAS_BYTE_DOT and p.packing == BYTES:
        pack_bytes(False, windows, flip, z, packed, 4 * block.k)
    else:
        pack_bytes(True, windows, flip, z, packed, 4 * block.k)


cdef void multiply_block(const IntegerGemm* p, const Frame* frame, const GemmBlock* block) noexcept nogil:
    cdef GemmBlock part = block[0]
    part.epilogue.scales = NULL
    part.a_stride = 4 * block.k
    part.c = frame.scratch + p.places[3]
    part.c_stride = ceil_div(block.n, LANES) * sizeof(vi)
    cdef Sums sums = Sums(part.c, part.c_stride, NULL, block.c_stride, NULL, 0, 0, block.first_column, block.n)
    cdef Py_ssize_t row = 0
    while row < block.m:
        part.m = sums.pixels = min(block.m - row, p.sum_rows)
        part.a = frame.scratch + p.places[2] + row * part.a_stride
        macrokernel(&part)
        sums.y = block.c + row * block.c_stride
        sums.first_pixel = block.first_row + row
        sums.targets = block.targets + row if block.targets else NULL
        finish(False, &p.epilogue, frame, &sums)
        row += part.m


cdef void multiply_to_bytes(const IntegerGemm* p, const Frame* frame, GemmBlock* block) noexcept nogil:
    block.a, block.a_stride = frame.scratch + p.places[2], 4 * block.k
    block.epilogue.scales = <const float*>address(frame, p.epilogue.factors) + block.first_column
    block.epilogue.biases = block.epilogue.scales + p.epilogue.biases
    block.epilogue.bytes = p.epilogue.output_range
    macrokernel(block)


cdef void multiply_rounded(const IntegerGemm* p, const Frame* frame, GemmBlock* block) noexcept nogil:
    cdef const IntegerEpilogue* e = &p.epilogue
    cdef const float* residual = <const float*>address(frame, e.residual)
    cdef Py_ssize_t residual_stride = e.residual_stride // sizeof(float)
    if residual:
        residual += block.first_row * residual_stride + block.first_column
    block.a, block.a_stride = frame.scratch + p.places[2], 4 * block.k
    block.epilogue.scales = <const float*>(frame.scratch + p.places[0])
    block.epilogue.biases = <const float*>address(frame, e.factors) + e.biases + block.first_column
    block.epilogue.floats = FloatTile(residual, residual_stride, e.epilogue.low, e.epilogue.high)
    macrokernel(block)
    run_stages(
        &e.epilogue, frame, <float*>block.c, block.c_stride // sizeof(float),
        block.first_row, block.m, block.first_column, block.n,
    )


cdef int run_gemm(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const IntegerGemm* p = <const IntegerGemm*>params
    # Flipping the top bit turns an int8 into a uint8 that is 128 larger, and back.
    cdef bint to_signed = p.packing == BYTES and BYTE_DOT_IS_SIGNED
    cdef uint8_t flip = 128 if p.is_signed != to_signed else 0
    cdef uint8_t z = 0 if p.packing == ROUNDED else address(frame, p.zero_point)[0] ^ flip
    cdef Py_ssize_t item
    cdef GemmBlock block
    block.epilogue.packing = p.packing
    block.epilogue.zero_point = <int8_t>z if to_signed else <int32_t>z
    for item in range(begin, end):
        if find_block(&p.gemm, frame, item, begin, &block):
            pack(p, frame, &block, flip, z)
        if p.packing == ROUNDED:
            multiply_rounded(p, frame, &block)
        elif p.epilogue.kind == TO_BYTES and p.epilogue.is_bounded and block.n % LANES == 0 and not block.targets:
            multiply_to_bytes(p, frame, &block)
        else:
            multiply_block(p, frame, &block)
    return 0


cdef void dense_gemm(const Matrices* p) noexcept nogil:
    """A is pairs of int16 already, and C is int32."""
    cdef GemmBlock block = dense_block(p, p.k, <const char*>p.a, p.a_stride)
    across_columns(&block, p.n, p.nc)


cdef void rounded_dense_gemm(const Matrices* p) noexcept nogil:
    """A and C are floats."""
    cdef Py_ssize_t zero = 0, k = ceil_div(p.k, 2)
    cdef Windows rows = Windows(<const char*>p.a, <const char*>p.a, NULL, &zero, p.a_stride, p.m, 1, p.k)
    cdef float* steps = <float*>p.scratch
    cdef GemmBlock block = dense_block(p, k, <const char*>(steps + ceil_div(p.m, 16) * 16), 4 * k)
    round_rows(&rows, NULL, steps, <char*>block.a, block.a_stride)
    block.epilogue.packing, block.epilogue.scales = ROUNDED, steps
    block.epilogue.floats = FloatTile(NULL, 0, -INFINITY, INFINITY)
    across_columns(&block, p.n, p.nc)


PACKINGS = {"centred": CENTRED, "bytes": BYTES, "rounded": ROUNDED}
TAKES_BYTES = HAS_BYTE_DOT
DOT_COST = <double>DOT_TENTHS / 10
DENSE_GEMM = <size_t>dense_gemm
ROUNDED_DENSE_GEMM = <size_t>rounded_dense_gemm


def gemm(IntegerGemm params):
    return bind(run_gemm, &params, sizeof(params))
