"""The public vector primitives. A kernel that uses only these builds for every instruction set.

A `vf` holds LANES floats, and + - * / work on two of them. Loads and stores need no alignment.

vload(p), vstore(p, v)                     LANES floats
vload_up_to(p, n), vstore_up_to(p, v, n)   the first min(n, LANES), for n >= 1. The other lanes load as zero
vsplat(x), vlane(v, i)                     a float into every lane, and one lane out
vfma(a, b, c)                              a * b + c, rounded once where the instruction set can
vmaximum(a, b), vminimum(a, b)             NaN if either is
vclamp(x, low, high)                       keeps a NaN in x
vsqrt(v)                                   the square root
vless(a, b), vselect(mask, a, b)           a mask (a `vi`) of where a < b, and a choice by one
"""

from minirt._kernels.simd cimport (  # no-cython-lint
    LANES, vclamp, vf, vfma, vi, vlane, vless, vload, vload_up_to, vmaximum, vminimum, vselect, vsplat, vsqrt, vstore,
    vstore_up_to,
)
