"""Winograd's transforms along one axis, for F(4, 3) and F(2, 3). They work on floats and on integers that wrap.

F(4) evaluates at 0, +-a, +-2a and infinity. With a = 1 the factors are whole, and many products are plain sums. Near
1 / sqrt(2) the transforms magnify an error least: seven times at worst, against 31.
"""

from minirt._kernels.simd cimport isplat, ssplat, vf, vfma, vs, vsplat, vu

ctypedef fused Vector:
    vf
    vs
    vu


cdef inline Vector scaled_add(const float factor, Vector x, Vector y) noexcept nogil:
    if factor == 1 or factor == -1:
        return y + x if factor > 0 else y - x
    if Vector is vf:
        return vfma(vsplat(factor), x, y)
    elif Vector is vs:
        return y + ssplat(<int>factor) * x if factor > 0 else y - ssplat(<int>-factor) * x
    else:
        return y + <vu>isplat(<int>factor) * x


cdef inline void forward(const int m, const float a, const Vector* d, Vector* out) noexcept nogil:
    """B' d, with the common terms shared."""
    cdef float b = 2 * a
    cdef Vector even, odd
    if m == 2:
        out[0] = d[0] - d[2]
        out[1] = d[1] + d[2]
        out[2] = d[2] - d[1]
        out[3] = d[3] - d[1]
        return
    even = scaled_add[Vector](-b * b, d[2], d[4])
    odd = scaled_add[Vector](-b * b, d[1], d[3])
    out[1] = scaled_add[Vector](a, odd, even)
    out[2] = scaled_add[Vector](-a, odd, even)
    even = scaled_add[Vector](-a * a, d[2], d[4])
    odd = scaled_add[Vector](-a * a, d[1], d[3])
    out[3] = scaled_add[Vector](b, odd, even)
    out[4] = scaled_add[Vector](-b, odd, even)
    out[0] = scaled_add[Vector](-b * b, scaled_add[Vector](-a * a, d[0], d[2]), even)
    out[5] = scaled_add[Vector](-b * b, odd, scaled_add[Vector](-a * a, d[3], d[5]))


cdef inline void backward(const int m, const float a, const Vector* r, Vector* out) noexcept nogil:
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
    out[3] = scaled_add[Vector](a * a * a, scaled_add[Vector](8, difference2, difference1), r[5])
    if Vector is vu:   # the weights at infinity were halved, to fit int16
        out[3] += r[5]
    elif Vector is vf:
        out[1] *= vsplat(a)
        out[2] *= vsplat(a * a)
