"""The end of a microkernel whose results are floats: the epilogue in registers, and the stores."""

from libc.math cimport INFINITY

from minirt._kernels.simd cimport LANES, opaque, vf, vload_up_to, vmax, vmin, vsplat, vstore, vstore_part

cdef struct FloatTile:
    const float* residual   # NULL for none
    Py_ssize_t residual_stride
    float low
    float high


cdef inline void store_tile(
    const int mr, const int vectors, vf (*sums)[3], const FloatTile* epilogue, char* c, Py_ssize_t c_stride,
    const Py_ssize_t* targets, Py_ssize_t row, Py_ssize_t column, Py_ssize_t end_column,
) noexcept nogil:
    cdef Py_ssize_t last_lanes = end_column - column - (vectors - 1) * LANES, i, j
    cdef Py_ssize_t residual_stride = opaque(epilogue.residual_stride)
    cdef const float* residual
    if epilogue.residual:
        residual = epilogue.residual + row * residual_stride + column
        for i in range(mr):
            for j in range(vectors):
                sums[i][j] += vload_up_to(residual + j * LANES, last_lanes if j == vectors - 1 else LANES)
            residual += residual_stride
    # A minimum or a maximum takes the place of a multiply-add, so those that can do nothing are skipped.
    if epilogue.low > -INFINITY:
        for i in range(mr):
            for j in range(vectors):
                sums[i][j] = vmax(vsplat(epilogue.low), sums[i][j])
    if epilogue.high < INFINITY:
        for i in range(mr):
            for j in range(vectors):
                sums[i][j] = vmin(vsplat(epilogue.high), sums[i][j])
    c += column * sizeof(float)
    c_stride = opaque(c_stride)
    cdef char* rows[8]
    for i in range(mr):
        rows[i] = c + (row + i) * c_stride
    if targets:
        for i in range(mr):
            rows[i] = c + targets[row + i]
    for i in range(mr):
        for j in range(vectors - 1):
            vstore(<float*>rows[i] + j * LANES, sums[i][j])
    if last_lanes >= LANES:
        for i in range(mr):
            vstore(<float*>rows[i] + (vectors - 1) * LANES, sums[i][vectors - 1])
    else:
        for i in range(mr):
            vstore_part(<float*>rows[i] + (vectors - 1) * LANES, sums[i][vectors - 1], last_lanes)
