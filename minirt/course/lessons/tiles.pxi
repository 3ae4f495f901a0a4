# The register tile of lesson 3 and the panels of lesson 4, for the lessons that build on them.

import numpy as np

from minirt.native.simd cimport LANES, vf, vfma, vload, vsplat, vstore_up_to

cdef enum:
    MR = 6
    VECTORS = 2
    NR = VECTORS * LANES

cdef struct Tile:
    vf[MR][VECTORS] sums


def constant_of(operand):
    if operand is not None and operand.constant is None:
        raise NotImplementedError("packs only constant weights")
    return None if operand is None else operand.constant


def panels_of(w, bias):
    """From w [..., N] to [N / NR][the bias, and then a row for each k][NR], padded with zeros."""
    n = w.shape[-1]
    rows = np.vstack([np.zeros(n) if bias is None else bias, w.reshape(w.size // n, n)])
    rows = np.pad(rows, ((0, 0), (0, (NR - n % NR) % NR))).astype(np.float32)
    return rows.reshape(len(rows), -1, NR).transpose(1, 0, 2)


cdef inline void start_tile(Tile* tile, const float* bias) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(MR):
        for j in range(VECTORS):
            tile.sums[i][j] = vload(bias + j * LANES)


cdef inline void accumulate(Tile* tile, const float** rows, const float* panel, Py_ssize_t depth) noexcept nogil:
    """Add the product of MR rows of A, which may lie anywhere, and `depth` rows of a panel."""
    cdef Py_ssize_t k, i, j
    for k in range(depth):
        for i in range(MR):
            for j in range(VECTORS):
                tile.sums[i][j] = vfma(vsplat(rows[i][k]), vload(panel + k * NR + j * LANES), tile.sums[i][j])


cdef inline void store_tile(
    const Tile* tile, float* c, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Only as much of it as there are rows and columns left."""
    cdef Py_ssize_t i, j
    for i in range(MR):
        for j in range(VECTORS):
            if i < rows and j * LANES < columns:
                vstore_up_to(c + i * stride + j * LANES, tile.sums[i][j], columns - j * LANES)
