"""From exact 32-bit sums back to bytes: scale in float32, clamp, round half to even, add the zero point.

A *unit* is what the integer 1 stands for: a tensor's scale.
Only the low byte of a result is stored, so the same code writes int8 and uint8. The bounds tell them apart.
"""

from libc.stdint cimport int32_t

from minirt._kernels.simd cimport (
    LANES, iin_order, iload_int8, iload_uint8, iload_uint8_part, ipack, ipack_within, isplat, istore_bytes,
    istore_bytes_part, vf, vi, vmax, vmin, vround, vsplat,
)

cdef struct OutputRange:
    int32_t low         # the bounds of the type and of any fused ReLU, in units from the zero point
    int32_t high
    int32_t zero_point


cdef inline vi rounded(vf units, const OutputRange* output_range) noexcept nogil:
    return vround(vmin(vmax(units, vsplat(output_range.low)), vsplat(output_range.high)))   # NaN gives `low`


cdef inline vi requantize(vf units, const OutputRange* output_range) noexcept nogil:
    return rounded(units, output_range) + isplat(output_range.zero_point)


cdef inline bint is_plain(const OutputRange* r) noexcept nogil:
    """As a ReLU's mostly is: all of uint8, so that saturation alone does the rest."""
    return (r.low | r.zero_point | r.high ^ 255) == 0


cdef inline vi packed(const bint plain, const vi* whole, const OutputRange* r) noexcept nogil:
    """Four vectors of whole units as one of bytes, in the order of `ipack`."""
    if plain:
        return ipack(whole[0], whole[1], whole[2], whole[3])
    return ipack_within(whole[0], whole[1], whole[2], whole[3], r.low, r.high - r.low, r.low + r.zero_point)


cdef inline vi requantize_four(const bint is_bounded, const vf* units, const OutputRange* r) noexcept nogil:
    """A whole vector of bytes, at less cost for each. If the units are known to fit int32, narrowing clamps them."""
    cdef vi[4] whole
    cdef Py_ssize_t j
    for j in range(4):
        whole[j] = vround(units[j]) if is_bounded else rounded(units[j], r)
    return iin_order(packed(False, whole, r))


cdef inline vi load_bytes(const bint is_signed, const char* p, Py_ssize_t lanes) noexcept nogil:
    if lanes >= LANES:
        return iload_int8(p) if is_signed else iload_uint8(p)
    return (iload_uint8_part(p, lanes) ^ isplat(128)) - isplat(128) if is_signed else iload_uint8_part(p, lanes)


cdef inline void store_bytes(char* p, vi v, Py_ssize_t lanes) noexcept nogil:
    if lanes >= LANES:
        istore_bytes(p, v)
    else:
        istore_bytes_part(p, v, lanes)
