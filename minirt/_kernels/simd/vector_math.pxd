"""exp and the functions built on it, for whole vectors. All keep NaN, and are good to a few units of float32."""

from minirt._kernels.simd cimport (
    isplat, ishift_left, vbits, vclamp, vf, vfma, vfrom_bits, vless, vselect, vsplat,
)

# exp(x) = power * (1 + fraction)
cdef struct Exponential:
    vf power
    vf fraction


cdef inline vf vabs(vf x) noexcept nogil:
    return vfrom_bits(vbits(x) & isplat(0x7FFFFFFF))


cdef inline Exponential split_exp(vf x, const int shift) noexcept nogil:
    """With x = n ln 2 + r and |r| <= ln(2) / 2, exp(x) is 2^n exp(r). The power comes out times 2^shift."""
    # Floats this large have no fraction, so the sum is rounded, and its low bits hold n plus the exponent's bias.
    cdef vf rounder = vsplat(1.5 * 2 ** 23 + 127 + shift)
    cdef vf biased = vfma(x, vsplat(1.442695041), rounder)
    cdef vf n = biased - rounder
    # ln 2 in two parts. The first has so few bits that its product with n is exact.
    cdef vf r = vfma(n, vsplat(2.12194440e-4), vfma(n, vsplat(-0.693359375), x))
    # A minimax fit of (exp(r) - 1 - r) / r^2, with a relative error of 1.1e-7 in exp(r).
    cdef vf series = vfma(vsplat(0.00831252505), r, vsplat(0.0418901134))
    series = vfma(series, r, vsplat(0.166671145))
    series = vfma(series, r, vsplat(0.499992318))
    cdef Exponential result
    result.power = vfrom_bits(ishift_left(vbits(biased), 23))
    result.fraction = vfma(series, r * r, r)
    return result


cdef inline vf vexp_saturating(vf x) noexcept nogil:
    """Reaches infinity a little early, from 88.4 on, which is all the same to a sigmoid or a softmax."""
    cdef Exponential e = split_exp(vclamp(x, vsplat(-88), vsplat(89)), 0)
    return e.power * (e.fraction + vsplat(1))


cdef inline vf vexp(vf x) noexcept nogil:
    cdef Exponential halved = split_exp(vclamp(x, vsplat(0), vsplat(89)), -1)
    return vselect(vless(x, vsplat(88)), vexp_saturating(x), halved.power * vfma(halved.fraction, vsplat(2), vsplat(2)))


cdef inline vf vexpm1(vf x) noexcept nogil:
    """exp(x) - 1 for x up to 40, without the cancellation near zero."""
    cdef Exponential e = split_exp(vclamp(x, vsplat(-40), vsplat(40)), 0)
    return vfma(e.power, e.fraction, e.power - vsplat(1))


cdef inline vf vsigmoid(vf x, vf slope) noexcept nogil:
    """1 / (1 + exp(-slope x)), or 1 / (1 + 2^n 2^r) with a whole n and |r| <= 1/2.

    It has to divide anyway, so 2^r is a quotient too, p(r) / p(-r). Degree two is then good to 4.4e-7.
    The core overlaps neighbouring vectors by itself: interleaving four by hand gains under 3% of a model.
    """
    cdef vf rounder = vsplat(1.5 * 2 ** 23 + 127)
    cdef vf t = vclamp(x * (slope * vsplat(-1.442695041)), vsplat(-127), vsplat(128))
    cdef vf biased = t + rounder
    cdef vf r = t - (biased - rounder)
    cdef vf even = vfma(r, r, vsplat(25.03898595))
    cdef vf above = vfma(r, vsplat(8.677797311), even), below = vfma(r, vsplat(-8.677797311), even)
    return below / vfma(vfrom_bits(ishift_left(vbits(biased), 23)), above, below)


cdef inline vf vnormal_distribution(vf x) noexcept nogil:
    """(1 + erf(x / sqrt 2)) / 2, as the sigmoid of a minimax fit to its logit. x times it is good to 1.8e-7."""
    cdef vf square = x * x
    cdef vf series = vfma(vsplat(2.72643502e-09), square, vsplat(-2.30311636e-07))
    series = vfma(series, square, vsplat(7.39402118e-06))
    series = vfma(series, square, vsplat(-1.06843898e-04))
    series = vfma(series, square, vsplat(-7.73610993e-05))
    series = vfma(series, square, vsplat(0.0726824213))
    return vsigmoid(x * vfma(series, square, vsplat(1.59576348)), vsplat(1))


cdef inline vf vtanh(vf x) noexcept nogil:
    cdef vf e = vexpm1(x + x)
    return e / (e + vsplat(2))


cdef inline vf verfc_of_magnitude(vf x) noexcept nogil:
    """1 - erf(|x|), by formula 7.1.26 of Abramowitz and Stegun."""
    cdef vf t = vsplat(1) / vfma(vabs(x), vsplat(0.3275911), vsplat(1))
    cdef vf series = vfma(vsplat(1.061405429), t, vsplat(-1.453152027))
    series = vfma(series, t, vsplat(1.421413741))
    series = vfma(series, t, vsplat(-0.284496736))
    series = vfma(series, t, vsplat(0.254829592))
    return series * t * vexp_saturating(-x * x)


cdef inline vf verf(vf x) noexcept nogil:
    cdef vf square = x * x, tail = verfc_of_magnitude(x)
    # Near zero 1 - erfc cancels, and the Taylor series takes over.
    cdef vf series = vfma(vsplat(-1.0 / 42), square, vsplat(1.0 / 10))
    series = vfma(series, square, vsplat(-1.0 / 3))
    series = vfma(series, square, vsplat(1)) * x * vsplat(1.128379167)
    cdef vf far = vselect(vless(x, vsplat(0)), tail - vsplat(1), vsplat(1) - tail)
    return vselect(vless(square, vsplat(0.0625)), series, far)
