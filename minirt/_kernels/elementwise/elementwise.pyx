"""Elementwise float32 functions on blocks (see block.pxd).

Each op is one formula on vectors. `apply` is the loop around it, which the compiler copies for each op, keeping just
that formula. Rows whose elements are adjacent, or all the same, go a vector at a time; any others are gathered.
"""

from libc.math cimport ceilf, cosf, expf, fabsf, floorf, fmaxf, fmodf, log1pf, logf, powf, rintf, sinf
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, element, runs_on
from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages_from
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.simd cimport (
    LANES, vclamp, vf, vfma, vless, vload, vload_part, vmaximum, vminimum, vselect, vsplat, vsqrt, vstore,
    vstore_part, with_constant,
)
from minirt._kernels.simd.vector_math cimport vabs, verf, vexp, vexpm1, vnormal_distribution, vsigmoid, vtanh

cdef enum:
    STRETCH = 256

cpdef enum:
    Abs, Neg, Square, Sqrt, Rsqrt, Reciprocal, Exp, Tanh, Erf, Sigmoid, Swish, Clip, LeakyRelu, Elu, HardSigmoid
    HardSwish, Gelu, GeluTanh
    Add, AddScaled, Sub, Mul, Div, Maximum, Minimum, SquaredDifference, PRelu   # of two operands
    Sign, Ceil, Floor, Round, Sin, Cos, Log, Softplus   # CNNs seldom use the rest, which the C library computes
    Pow, Fmod, Mod


cdef inline vf ramp(vf x, vf slope, vf offset) noexcept nogil:
    return vclamp(vfma(slope, x, offset), vsplat(0), vsplat(1))


cdef inline vf below_zero(vf x, vf replacement) noexcept nogil:
    """A negative denormal does not count as below zero, so it is flushed, by a sum."""
    return vselect(vless(x, vsplat(0)), replacement, x + vsplat(0))


cdef inline vf formula(const int op, vf a, vf b, vf alpha, vf beta) noexcept nogil:
    if op == Abs:
        return vabs(a)
    if op == Neg:
        return -a
    if op == Square:
        return a * a
    if op == Sqrt:
        return vsqrt(a)
    if op == Rsqrt:
        return vsplat(1) / vsqrt(a)
    if op == Reciprocal:
        return vsplat(1) / a
    if op == Exp:
        return vexp(a)
    if op == Tanh:
        return vtanh(a)
    if op == Erf:
        return verf(a)
    if op == Sigmoid:
        return vsigmoid(a, vsplat(1))
    if op == Swish:
        return a * vsigmoid(a, alpha)
    if op == Clip:
        return vclamp(a, alpha, beta)
    if op == LeakyRelu:
        return below_zero(a, alpha * a)
    if op == Elu:
        return below_zero(a, alpha * vexpm1(a))
    if op == HardSigmoid:
        return ramp(a, alpha, beta)
    if op == HardSwish:
        return a * ramp(a, alpha, beta)
    if op == Gelu:
        return a * vnormal_distribution(a)
    if op == GeluTanh:
        # (1 + tanh(t)) / 2 is sigmoid(2 t).
        return a * vsigmoid(a * vfma(a * a, vsplat(0.044715), vsplat(1)), vsplat(1.595769122))
    if op == Add:
        return a + b
    if op == AddScaled:
        return vfma(alpha, b, a)
    if op == Sub:
        return a - b
    if op == Mul:
        return a * b
    if op == Div:
        return a / b
    if op == Maximum:
        return vmaximum(a, b)
    if op == Minimum:
        return vminimum(a, b)
    if op == SquaredDifference:
        return (a - b) * (a - b)
    return below_zero(a, a * b)   # PRelu


cdef inline float scalar_formula(int op, float a, float b) noexcept nogil:
    if op == Sign:
        return 1 if a > 0 else -1 if a < 0 else a
    if op == Ceil:
        return ceilf(a)
    if op == Floor:
        return floorf(a)
    if op == Round:
        return rintf(a)
    if op == Sin:
        return sinf(a)
    if op == Cos:
        return cosf(a)
    if op == Log:
        return logf(a)
    if op == Softplus:
        return fmaxf(a, 0) + log1pf(expf(-fabsf(a)))
    if op == Pow:
        return powf(a, b)
    cdef float rest = fmodf(a, b)
    return rest + b if op == Mod and rest != 0 and (rest < 0) != (b < 0) else rest


cdef inline void apply_vectors(const int op, const bint a_repeats, const bint b_repeats, Block k) noexcept nogil:
    """`k` is a copy, which the compiler knows that no store can change."""
    cdef vf x, other
    cdef Py_ssize_t row, column
    cdef const float* a
    cdef const float* b
    cdef float* y
    if runs_on(&k.y, k.columns) and runs_on(&k.a, k.columns) and (op < Add or runs_on(&k.b, k.columns)):
        k.columns *= k.rows
        k.rows = 1
    cdef Py_ssize_t rest = k.columns % LANES
    for row in range(k.rows):
        y = <float*>element(&k.y, row, 0)
        a = <const float*>element(&k.a, row, 0)
        b = <const float*>element(&k.b, row, 0) if op >= Add else a
        column = 0
        while column < k.columns - rest:
            x = vsplat(a[0]) if a_repeats else vload(a + column)
            other = vsplat(b[0]) if b_repeats else vload(b + column)
            vstore(y + column, formula(op, x, other, vsplat(k.alpha), vsplat(k.beta)))
            column += LANES
        if rest:
            x = vsplat(a[0]) if a_repeats else vload_part(a + column, rest)
            other = vsplat(b[0]) if b_repeats else vload_part(b + column, rest)
            vstore_part(y + column, formula(op, x, other, vsplat(k.alpha), vsplat(k.beta)), rest)


cdef inline void apply_down(const int op, Block k) noexcept nogil:
    """For narrow rows and a `b` for each column, which then stays in a register."""
    cdef vf a, b
    cdef Py_ssize_t row, vector
    for vector in range(k.columns // LANES):
        b = vload(<const float*>k.b.data + vector * LANES)
        for row in range(k.rows):
            a = vload(<const float*>element(&k.a, row, 0) + vector * LANES)
            vstore(<float*>element(&k.y, row, 0) + vector * LANES, formula(op, a, b, vsplat(k.alpha), vsplat(k.beta)))


cdef inline void apply(const int op, const Block* block) noexcept nogil:
    cdef bint narrow = block.columns % LANES == 0 and block.columns <= min(4 * LANES, block.rows)
    if op >= Add and block.b.column == 0:
        apply_vectors(op, False, True, block[0])
    elif op >= Add and block.a.column == 0:
        apply_vectors(op, True, False, block[0])
    elif op >= Add and block.b.row == 0 and narrow:
        apply_down(op, block[0])
    else:
        apply_vectors(op, False, False, block[0])


cdef void apply_gathered(const Block* block) noexcept nogil:
    """Through a dense copy of a stretch of a row."""
    cdef float[STRETCH] a, b
    cdef Block part = block[0]
    cdef Py_ssize_t row, stretch, i
    part.rows = 1
    part.y = part.a = Operand(<char*>a, 0, sizeof(float))
    part.b = Operand(<char*>b, 0, sizeof(float))
    for row in range(block.rows):
        for stretch in range(ceil_div(block.columns, STRETCH)):
            part.columns = min(block.columns - stretch * STRETCH, <Py_ssize_t>STRETCH)
            for i in range(part.columns):
                a[i] = (<const float*>element(&block.a, row, stretch * STRETCH + i))[0]
                b[i] = (<const float*>element(&block.b, row, stretch * STRETCH + i))[0] if block.op >= Add else 0
            run_block(&part)
            for i in range(part.columns):
                (<float*>element(&block.y, row, stretch * STRETCH + i))[0] = a[i]


cdef inline float flushed(const char* source) noexcept nogil:
    """The processor takes a denormal for zero, but the C library also reads its bits, and would mix the two views."""
    cdef uint32_t bits
    cdef float x
    memcpy(&bits, source, sizeof(x))
    if not bits & 0x7F800000U:   # the exponent
        bits &= 0x80000000U
    memcpy(&x, &bits, sizeof(x))
    return x


cdef void apply_scalar(const Block* block) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef float a, b
    for row in range(block.rows):
        for column in range(block.columns):
            a = flushed(element(&block.a, row, column))
            b = flushed(element(&block.b, row, column)) if block.op >= Pow else a
            (<float*>element(&block.y, row, column))[0] = scalar_formula(block.op, a, b)


cdef void run_block(const Block* block) noexcept nogil:
    cdef Py_ssize_t a = block.a.column
    cdef Py_ssize_t b = block.b.column if block.op >= Add else a
    if block.op >= Sign:
        apply_scalar(block)
    elif block.y.column == max(a, b) == sizeof(float) and min(a, b) >= 0:
        with_constant(apply, Sign, block.op, block)
    else:
        apply_gathered(block)


FUNCTION = <size_t>run_block


# An epilogue with no kernel before it: a chain of ops, on a few pixels at a time while they are warm.
cdef struct Pixelwise:
    Ref x
    Ref y
    Py_ssize_t x_stride       # in bytes
    Py_ssize_t y_stride
    Py_ssize_t pixels
    Py_ssize_t channels
    Py_ssize_t pixel_block    # a work item
    Epilogue epilogue         # all of it in stages


cdef int run_pixelwise(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Pixelwise* p = <const Pixelwise*>params
    cdef Py_ssize_t item, first
    cdef Operand x, y
    for item in range(begin, end):
        first = item * p.pixel_block
        x = Operand(address(frame, p.x) + first * p.x_stride, p.x_stride, sizeof(float))
        y = Operand(address(frame, p.y) + first * p.y_stride, p.y_stride, sizeof(float))
        run_stages_from(&p.epilogue, frame, x, y, first, min(p.pixel_block, p.pixels - first), 0, p.channels)
    return 0


def pixelwise(Pixelwise params):
    return bind(run_pixelwise, &params, sizeof(params))
