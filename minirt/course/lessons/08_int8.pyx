"""Exercise 8: a matrix product of int8, with exact sums. A work item is one row of C.

weights:  [N, in whole groups of COLUMNS][K] int16, less their zero points
scratch:  the row of A as int16, less its zero point
"""

import numpy as np

from libc.math cimport rintf
from libc.stdint cimport int8_t, int16_t, int32_t

from minirt.native.step cimport Frame, Ref, add_step, address, ceil_div, ref, scratch

cdef enum:
    COLUMNS = 4

cdef struct Product:
    Ref a, weights, multipliers, offsets, c
    Py_ssize_t n, k
    int a_zero_point, c_zero_point
    float low, high     # the bounds of int8 and of the clamp, in the output's steps from its zero point


cdef inline int8_t requantize(const Product* p, int32_t total, float multiplier, float offset) noexcept nogil:
    cdef float steps = 0
    # Turn the sum into the output's steps, keep it from `p.low` to `p.high`, and round it half to even with `rintf`.
    # BEGIN SOLUTION
    steps = rintf(min(max(total * multiplier + offset, p.low), p.high))
    # END SOLUTION
    return <int>steps + p.c_zero_point


cdef inline void add_products(
    int32_t* sums, const int16_t* row, const int16_t* weights, Py_ssize_t depth
) noexcept nogil:
    """For COLUMNS columns, whose weights lie `depth` apart."""
    cdef Py_ssize_t k, j
    # Plain loops will do, with the one over k outside. The compiler knows the instruction for int16 pairs.
    # BEGIN SOLUTION
    for k in range(depth):
        for j in range(COLUMNS):
            sums[j] += row[k] * weights[j * depth + k]
    # END SOLUTION


cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef Product p = (<const Product*>params)[0]
    cdef const float* multipliers = <const float*>address(frame, p.multipliers)
    cdef const float* offsets = <const float*>address(frame, p.offsets)
    cdef const int8_t* a = <const int8_t*>address(frame, p.a)
    cdef int8_t* c = <int8_t*>address(frame, p.c)
    cdef int16_t* row = <int16_t*>scratch(frame)
    cdef int32_t[COLUMNS] sums
    cdef Py_ssize_t item, group, left, k, j
    for item in range(begin, end):
        for k in range(p.k):
            row[k] = a[item * p.k + k] - p.a_zero_point
        for group in range(ceil_div(p.n, COLUMNS)):
            left = group * COLUMNS
            for j in range(COLUMNS):
                sums[j] = 0
            add_products(sums, row, <const int16_t*>address(frame, p.weights) + left * p.k, p.k)
            for j in range(min(<Py_ssize_t>COLUMNS, p.n - left)):
                c[item * p.n + left + j] = requantize(&p, sums[j], multipliers[left + j], offsets[left + j])
    return 0


def kernel(bench, a, b, bias, *, clamp, quantization):
    if b.ndim != 2 or b.constant is None:
        raise NotImplementedError("takes only one constant matrix B")
    c, (k, n), (of_a, of_b), of_c = bench.outputs[0], b.shape, quantization.inputs[:2], quantization.output
    weights = np.pad((b.constant.astype(np.int16) - of_b.zero_point).T, ((0, COLUMNS), (0, 0))).astype(np.int16)
    multipliers = np.full(n, of_a.scale * np.array(of_b.scale) / of_c.scale, np.float32)
    offsets = np.full(n, (0 if bias is None else bias.constant) / of_c.scale, np.float32)
    cdef Product p
    p.a, p.c, p.n, p.k = ref(a), ref(c), n, k
    p.weights = ref(bench.constant(weights))
    p.multipliers, p.offsets = ref(bench.constant(multipliers)), ref(bench.constant(offsets))
    p.a_zero_point, p.c_zero_point = of_a.zero_point, of_c.zero_point
    p.low, p.high = np.clip(np.divide(clamp, of_c.scale), -128 - of_c.zero_point, 127 - of_c.zero_point)
    add_step(bench, run, &p, sizeof(p), items=c.size // n, scratch_bytes=k * sizeof(int16_t))
