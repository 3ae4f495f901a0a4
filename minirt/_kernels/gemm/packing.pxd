"""Packs rows of A for integer_gemm.pyx: gathers each window, and converts it to what the microkernel multiplies.

A row is some *runs* of neighbouring elements, one at each offset. A run is moved in whole vectors, and what spills over
its end is overwritten by the next. Whatever is left in a row's last 32 bits meets weights of zero.
"""

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport uint8_t, uint16_t

from minirt._kernels.simd cimport (
    LANES, iload, inarrow_to_16, isplat, istore, sload_uint8, ssplat, vf, vfma, vi, vload, vload_up_to, vround, vsplat,
    vstore, vtotal,
)

cdef enum:
    NORM = 32700   # a little less than fits, to allow for rounding

cdef struct Windows:
    const char* x
    const char* end               # nothing may be read from here on
    const Py_ssize_t* origins     # NULL: row m is one run, at m * stride
    const Py_ssize_t* offsets
    Py_ssize_t stride
    Py_ssize_t rows
    Py_ssize_t runs
    Py_ssize_t run                # in elements


cdef inline const char* run_of(const Windows* w, Py_ssize_t row, Py_ssize_t run) noexcept nogil:
    return w.x + (w.origins[row] + w.offsets[run] if w.origins else row * w.stride)


cdef inline void pack_bytes(
    const bint widens, Windows w, uint8_t flip, uint8_t zero_point, char* packed, Py_ssize_t stride
) noexcept nogil:
    """Flips the bits of `flip`. If it `widens`, it then takes the zero point off, which has been flipped too."""
    cdef Py_ssize_t width = (2 if widens else 4) * LANES, size = 2 if widens else 1, row, run, i
    cdef Py_ssize_t reach = (w.run + width - 1) // width * width
    cdef const char* x
    cdef char* target
    for row in range(w.rows):
        for run in range(w.runs):
            x = run_of(&w, row, run)
            target = packed + row * stride + run * w.run * size
            i = 0
            while i < (w.run if x + reach <= w.end else w.run - width + 1):
                if widens:
                    istore(target + 2 * i, <vi>((sload_uint8(x + i) ^ ssplat(flip)) - ssplat(zero_point)))
                else:
                    istore(target + i, iload(x + i) ^ <vi>ssplat(flip * 0x101))
                i += width
            while i < w.run:
                if widens:
                    (<uint16_t*>target)[i] = (<uint8_t>x[i] ^ flip) - zero_point
                else:
                    target[i] = x[i] ^ flip
                i += 1


cdef inline const float* gathered(const Windows* w, Py_ssize_t row, float* target) noexcept nogil:
    cdef const float* x
    cdef Py_ssize_t run, i
    for run in range(w.runs):
        x = <const float*>run_of(w, row, run)
        i = 0
        while i < w.run:
            vstore(target + run * w.run + i, vload_up_to(x + i, w.run - i))
            i += LANES
    return target


cdef inline float norm_of(const float* x, Py_ssize_t count) noexcept nogil:
    cdef vf even = vsplat(0), odd = vsplat(0), v
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= count:
        even = vfma(vload(x + i), vload(x + i), even)
        odd = vfma(vload(x + i + LANES), vload(x + i + LANES), odd)
        i += 2 * LANES
    while i < count:
        v = vload_up_to(x + i, count - i)
        even = vfma(v, v, even)
        i += LANES
    cdef float squares = vtotal(even + odd)
    if <float>1e-30 < squares < <float>1e30:
        return sqrtf(squares)
    return extreme_norm(x, count)


cdef inline float extreme_norm(const float* x, Py_ssize_t count) noexcept nogil:
    """The squares of tiny and of huge numbers need float64. NaN and infinity end in the row's scale, and so show."""
    cdef double squares = 0
    cdef Py_ssize_t i = 0
    cdef vf largest = vsplat(0)
    while i < count:   # most such rows are all zeros
        largest = <vf>(<vi>largest | <vi>vload_up_to(x + i, count - i) & isplat(0x7FFFFFFF))
        i += LANES
    if vtotal(largest) != 0:
        for i in range(count):
            squares += <double>x[i] * x[i]
    return sqrt(squares + 1e-66)


cdef inline void pack_floats(Windows w, float* room, float* steps, char* packed, Py_ssize_t stride) noexcept nogil:
    """Scales each row to the length NORM, and rounds it to int16. `steps` gets what 1 then stands for.

    A square root and a division take long, so a few rows are measured before any is rounded. `room` holds them.
    """
    cdef Py_ssize_t count = w.runs * w.run, first = 0, rows, row, i
    cdef const float* x[8]
    cdef float[8] factors
    cdef vf factor, low, high
    while first < w.rows:
        rows = min(w.rows - first, 8)
        for row in range(rows):
            x[row] = <const float*>run_of(&w, first + row, 0)
            if w.runs != 1:
                x[row] = gathered(&w, first + row, room + row * count)
        for row in range(rows):
            steps[first + row] = norm_of(x[row], count) * <float>(1.0 / NORM)
            factors[row] = 1 / steps[first + row]
        for row in range(rows):
            factor = vsplat(factors[row])
            i = 0
            while i + 2 * LANES <= count:
                low, high = vload(x[row] + i), vload(x[row] + i + LANES)
                istore(packed + 2 * i, <vi>inarrow_to_16(vround(low * factor), vround(high * factor)))
                i += 2 * LANES
            if i < count:
                low = vload_up_to(x[row] + i, count - i)
                high = vload_up_to(x[row] + i + LANES, count - i - LANES) if i + LANES < count else low
                istore(packed + 2 * i, <vi>inarrow_to_16(vround(low * factor), vround(high * factor)))
            packed += stride
        first += rows
