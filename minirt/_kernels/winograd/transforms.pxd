"""Winograd's transforms along one axis, for F(4, 3) and F(2, 3). They work on floats and on integers that wrap."""

from minirt._kernels.simd cimport isplat, ssplat, vf, vfma, vs, vsplat, vu

ctypedef fused Vector:
    vf
    vs
    vu


cdef inline Vector scaled_add(const int factor, Vector a, Vector b) noexcept nogil:
    if Vector is vf:
        return vfma(vsplat(factor), a, b)
    elif Vector is vs:
        return b + ssplat(factor) * a if factor > 0 else b - ssplat(-factor) * a
    else:
        return b + <vu>isplat(factor) * a


cdef inline void forward(const int m, const Vector* d, Vector* out) noexcept nogil:
    """B' d: the values at 0, 1, -1, 2, -2 and infinity, with the common terms shared."""
    cdef Vector even, odd
    if m == 2:
        out[0] = d[0] - d[2]
        out[1] = d[1] + d[2]
        out[2] = d[2] - d[1]
        out[3] = d[3] - d[1]
        return
    even = scaled_add[Vector](-4, d[2], d[4])
    odd = scaled_add[Vector](-4, d[1], d[3])
    out[1] = even + odd
    out[2] = even - odd
    even = d[4] - d[2]
    odd = d[3] - d[1]
    out[3] = scaled_add[Vector](2, odd, even)
    out[4] = scaled_add[Vector](-2, odd, even)
    out[0] = scaled_add[Vector](4, d[0] - d[2], even)
    out[5] = scaled_add[Vector](-4, odd, d[5] - d[3])


cdef inline void backward(const int m, const Vector* r, Vector* out) noexcept nogil:
    """A' r: output i weighs the result at point t with t^i."""
    cdef Vector sum1 = r[1] + r[2], difference1 = r[1] - r[2], sum2, difference2
    if m == 2:
        out[0] = r[0] + sum1
        out[1] = difference1 + r[3]
        return
    sum2 = r[3] + r[4]
    difference2 = r[3] - r[4]
    out[0] = r[0] + sum1 + sum2
    out[1] = scaled_add[Vector](2, difference2, difference1)
    out[2] = scaled_add[Vector](4, sum2, sum1)
    out[3] = scaled_add[Vector](8, difference2, difference1) + r[5]
    if Vector is vu:   # the weights at infinity were halved, to fit int16
        out[3] += r[5]
