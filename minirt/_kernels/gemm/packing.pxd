"""Rounds rows of A to int16 for rounded_gemm.pyx, each with a scale of its own.

A row is some *runs* of neighbouring elements, one at each offset. A run is moved in whole vectors, and what spills over
its end is overwritten by the next. Whatever is left in a row's last 32 bits meets weights of zero.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy

from minirt._kernels.simd cimport (
    LANES, inarrow_to_16, isplat, istore, vf, vfma, vi, vload, vload_part, vload_up_to, vround, vsplat, vsqrt, vstore,
    vtotal,
)

cdef enum:
    NORM = 32700   # a little less than fits, to allow for rounding
    TOGETHER = 16  # rows

cdef struct Windows:
    const char* x
    const char* end               # nothing may be read from here on
    const Py_ssize_t* origins     # NULL: row m starts at m * stride
    const Py_ssize_t* offsets
    Py_ssize_t stride
    Py_ssize_t rows
    Py_ssize_t runs
    Py_ssize_t run                # in elements


cdef inline const char* origin_of(const Windows* w, Py_ssize_t row) noexcept nogil:
    return w.x + (w.origins[row] if w.origins else row * w.stride)


cdef inline const char* last_safe_origin(const Windows* w, Py_ssize_t reach) noexcept nogil:
    """Of a row that reads `reach` bytes for each run."""
    cdef Py_ssize_t farthest = 0, run
    for run in range(w.runs):
        farthest = max(farthest, w.offsets[run])
    return w.end - farthest - reach


cdef inline const float* gathered(const Windows* w, const char* x, const char* last_safe, float* row) noexcept nogil:
    cdef Py_ssize_t run, j
    for run in range(w.runs):
        if x > last_safe:
            memcpy(row + run * w.run, x + w.offsets[run], 4 * w.run)
            continue
        vstore(row + run * w.run, vload(<const float*>(x + w.offsets[run])))
        for j in range(1, (w.run + LANES - 1) // LANES):
            vstore(row + run * w.run + j * LANES, vload(<const float*>(x + w.offsets[run]) + j * LANES))
    return row


cdef inline void measure(const float** x, Py_ssize_t count, float* squares) noexcept nogil:
    """Four rows at once, so that no sum waits for itself."""
    cdef vf[4] sums
    cdef vf v
    cdef Py_ssize_t i = 0, row
    for row in range(4):
        sums[row] = vsplat(0)
    while i + LANES <= count:
        for row in range(4):
            v = vload(x[row] + i)
            sums[row] = vfma(v, v, sums[row])
        i += LANES
    for row in range(4):
        if i < count:
            v = vload_part(x[row] + i, count - i)
            sums[row] = vfma(v, v, sums[row])
        squares[row] = vtotal(sums[row])


cdef inline float extreme_step(const float* x, Py_ssize_t count) noexcept nogil:
    """The squares of tiny and of huge numbers need float64. NaN and infinity end in the row's scale, and so show."""
    cdef double squares = 0
    cdef Py_ssize_t i = 0
    cdef vi bits = isplat(0)
    while i < count:   # most such rows are all zeros
        bits = bits | (<vi>vload_up_to(x + i, count - i) & isplat(0x7FFFFFFF))
        i += LANES
    if vtotal(<vf>bits) != 0:
        for i in range(count):
            squares += <double>x[i] * x[i]
    return sqrt(squares + 1e-66) / <double>NORM


cdef inline void round_row(const float* x, Py_ssize_t count, vf factor, char* packed) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef vf low, high
    while i + 2 * LANES <= count:
        istore(packed + 2 * i, <vi>inarrow_to_16(vround(vload(x + i) * factor), vround(vload(x + i + LANES) * factor)))
        i += 2 * LANES
    if i < count:
        low = vload_up_to(x + i, count - i)
        high = vload_part(x + i + LANES, count - i - LANES) if i + LANES < count else low
        istore(packed + 2 * i, <vi>inarrow_to_16(vround(low * factor), vround(high * factor)))


cdef inline void pack_floats(Windows w, float* room, float* steps, char* packed, Py_ssize_t stride) noexcept nogil:
    """Scales each row to the length NORM, and rounds it to int16. `steps` gets what 1 then stands for.

    A square root and a division take long, so a few rows share them. `room` holds those that have to be gathered.
    """
    cdef Py_ssize_t count = w.runs * w.run, first = 0, rows, row, i
    cdef const char* last_safe = last_safe_origin(&w, (w.run + LANES - 1) // LANES * sizeof(vf))
    cdef const char* origin
    cdef const float* x[TOGETHER]
    cdef float[TOGETHER] squares, factors
    cdef vf step
    for row in range(TOGETHER):
        squares[row] = 1
    while first < w.rows:
        rows = min(w.rows - first, <Py_ssize_t>TOGETHER)
        for row in range(rows):
            origin = origin_of(&w, first + row)
            x[row] = <const float*>origin if w.runs == 1 else gathered(&w, origin, last_safe, room + row * count)
        for row in range(rows, TOGETHER):
            x[row] = x[0]
        for i in range((rows + 3) // 4):
            measure(&x[4 * i], count, &squares[4 * i])
        for i in range(TOGETHER // LANES):
            step = vsqrt(vload(&squares[i * LANES])) * vsplat(1.0 / <double>NORM)
            vstore(steps + first + i * LANES, step)
            vstore(&factors[i * LANES], vsplat(1) / step)
        for row in range(rows):
            if not <float>1e-30 < squares[row] < <float>1e30:
                steps[first + row] = extreme_step(x[row], count)
                factors[row] = 1 / steps[first + row]
            round_row(x[row], count, vsplat(factors[row]), packed + (first + row) * stride)
        first += rows
