"""Elementwise float32 functions on blocks (see block.pxd).

Each op is one formula on vectors. `apply` is the loop around it, and is copied for each formula so that the formula
is inlined. Rows whose elements are adjacent, or all the same, go a vector at a time; any others are gathered.
"""

from libc.math cimport ceilf, cosf, expf, fabsf, floorf, fmaxf, fmodf, log1pf, logf, powf, rintf, sinf
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, element
from minirt._kernels.simd cimport (
    LANES, vclamp, vf, vfma, vlane, vless, vload, vload_part, vmaximum, vminimum, vselect, vsplat, vsqrt, vstore,
    vstore_part,
)
from minirt._kernels.simd.vector_math cimport vabs, verf, vexp, vexpm1, vnormal_distribution, vsigmoid, vtanh

# A unary op ignores b, and most ops ignore their attributes.
cdef struct Arguments:
    vf a
    vf b
    vf alpha
    vf beta

ctypedef vf (*Formula)(Arguments v) noexcept nogil
ctypedef float (*ScalarFormula)(float a, float b) noexcept nogil


cdef vf gather(const Operand* operand, Py_ssize_t row, Py_ssize_t column, Py_ssize_t lanes) noexcept nogil:
    cdef float[LANES] gathered
    cdef Py_ssize_t lane
    for lane in range(LANES):
        gathered[lane] = (<const float*>element(operand, row, column + min(lane, lanes - 1)))[0]
    return vload(gathered)


cdef void scatter(const Operand* operand, Py_ssize_t row, Py_ssize_t column, Py_ssize_t lanes, vf v) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(lanes):
        (<float*>element(operand, row, column + lane))[0] = vlane(v, lane)


cdef inline bint runs_on(const Operand* operand, Py_ssize_t columns) noexcept nogil:
    return operand.row == columns * operand.column


cdef inline void apply_vectors(
    Formula formula, const int inputs, const bint a_repeats, const bint b_repeats, const Block* block
) noexcept nogil:
    cdef Block k = block[0]   # a copy, which the compiler knows that no store can change
    cdef Arguments v
    cdef Py_ssize_t row, column
    cdef const float* a
    cdef const float* b
    cdef float* y
    if runs_on(&k.y, k.columns) and runs_on(&k.a, k.columns) and (inputs == 1 or runs_on(&k.b, k.columns)):
        k.columns *= k.rows
        k.rows = 1
    cdef Py_ssize_t rest = k.columns % LANES, whole = k.columns - rest
    v.alpha = vsplat(k.alpha)
    v.beta = vsplat(k.beta)
    for row in range(k.rows):
        y = <float*>element(&k.y, row, 0)
        a = <const float*>element(&k.a, row, 0)
        b = <const float*>element(&k.b, row, 0) if inputs == 2 else a
        column = 0
        while column < whole:
            v.a = vsplat(a[0]) if a_repeats else vload(a + column)
            v.b = vsplat(b[0]) if b_repeats else vload(b + column)
            vstore(y + column, formula(v))
            column += LANES
        if rest:
            v.a = vsplat(a[0]) if a_repeats else vload_part(a + whole, rest)
            v.b = vsplat(b[0]) if b_repeats else vload_part(b + whole, rest)
            vstore_part(y + whole, formula(v), rest)


cdef inline void apply_down(Formula formula, const Block* block) noexcept nogil:
    """For narrow rows and a `b` for each column, which then stays in a register."""
    cdef Block k = block[0]
    cdef Arguments v
    cdef Py_ssize_t row, vector
    v.alpha = vsplat(k.alpha)
    v.beta = vsplat(k.beta)
    for vector in range(k.columns // LANES):
        v.b = vload(<const float*>k.b.data + vector * LANES)
        for row in range(k.rows):
            v.a = vload(<const float*>element(&k.a, row, 0) + vector * LANES)
            vstore(<float*>element(&k.y, row, 0) + vector * LANES, formula(v))


cdef inline void apply_gathered(Formula formula, const int inputs, const Block* block) noexcept nogil:
    cdef Arguments v
    cdef Py_ssize_t row, column, lanes
    v.alpha = vsplat(block.alpha)
    v.beta = vsplat(block.beta)
    for row in range(block.rows):
        column = 0
        while column < block.columns:
            lanes = min(block.columns - column, <Py_ssize_t>LANES)
            v.a = gather(&block.a, row, column, lanes)
            v.b = gather(&block.b, row, column, lanes) if inputs == 2 else v.a
            scatter(&block.y, row, column, lanes, formula(v))
            column += LANES


cdef inline void apply(Formula formula, const int inputs, const Block* block) noexcept nogil:
    cdef bint y_dense = block.y.column == sizeof(float), a_dense = block.a.column == sizeof(float)
    cdef bint b_dense = inputs == 1 or block.b.column == sizeof(float)
    cdef bint narrow = block.columns % LANES == 0 and block.columns <= min(4 * LANES, block.rows)
    if inputs == 2 and y_dense and a_dense and b_dense and block.b.row == 0 and narrow:
        apply_down(formula, block)
    elif y_dense and a_dense and b_dense:
        apply_vectors(formula, inputs, False, False, block)
    elif inputs == 2 and y_dense and a_dense and block.b.column == 0:
        apply_vectors(formula, inputs, False, True, block)
    elif inputs == 2 and y_dense and b_dense and block.a.column == 0:
        apply_vectors(formula, inputs, True, False, block)
    else:
        apply_gathered(formula, inputs, block)


cdef inline float flushed(const char* source) noexcept nogil:
    """The processor takes a denormal for zero, but the C library also reads its bits, and would mix the two views."""
    cdef uint32_t bits
    cdef float x
    memcpy(&bits, source, sizeof(x))
    if not bits & 0x7F800000U:   # the exponent
        bits &= 0x80000000U
    memcpy(&x, &bits, sizeof(x))
    return x


cdef inline void apply_scalar(ScalarFormula formula, const int inputs, const Block* block) noexcept nogil:
    """For the functions that CNNs seldom use, which the C library computes."""
    cdef Py_ssize_t row, column
    cdef float a, b
    for row in range(block.rows):
        for column in range(block.columns):
            a = flushed(element(&block.a, row, column))
            b = flushed(element(&block.b, row, column)) if inputs == 2 else a
            (<float*>element(&block.y, row, column))[0] = formula(a, b)


cdef inline vf ramp(Arguments v) noexcept nogil:
    return vclamp(vfma(v.alpha, v.a, v.beta), vsplat(0), vsplat(1))


cdef inline vf below_zero(vf x, vf replacement) noexcept nogil:
    """A negative denormal does not count as below zero, so it is flushed, by a sum."""
    return vselect(vless(x, vsplat(0)), replacement, x + vsplat(0))


cdef inline vf abs_formula(Arguments v) noexcept nogil:
    return vabs(v.a)

cdef void abs_block(const Block* block) noexcept nogil:
    apply(abs_formula, 1, block)


cdef inline vf neg_formula(Arguments v) noexcept nogil:
    return -v.a

cdef void neg_block(const Block* block) noexcept nogil:
    apply(neg_formula, 1, block)


cdef inline vf square_formula(Arguments v) noexcept nogil:
    return v.a * v.a

cdef void square_block(const Block* block) noexcept nogil:
    apply(square_formula, 1, block)


cdef inline vf sqrt_formula(Arguments v) noexcept nogil:
    return vsqrt(v.a)

cdef void sqrt_block(const Block* block) noexcept nogil:
    apply(sqrt_formula, 1, block)


cdef inline vf rsqrt_formula(Arguments v) noexcept nogil:
    return vsplat(1) / vsqrt(v.a)

cdef void rsqrt_block(const Block* block) noexcept nogil:
    apply(rsqrt_formula, 1, block)


cdef inline vf reciprocal_formula(Arguments v) noexcept nogil:
    return vsplat(1) / v.a

cdef void reciprocal_block(const Block* block) noexcept nogil:
    apply(reciprocal_formula, 1, block)


cdef inline vf exp_formula(Arguments v) noexcept nogil:
    return vexp(v.a)

cdef void exp_block(const Block* block) noexcept nogil:
    apply(exp_formula, 1, block)


cdef inline vf tanh_formula(Arguments v) noexcept nogil:
    return vtanh(v.a)

cdef void tanh_block(const Block* block) noexcept nogil:
    apply(tanh_formula, 1, block)


cdef inline vf erf_formula(Arguments v) noexcept nogil:
    return verf(v.a)

cdef void erf_block(const Block* block) noexcept nogil:
    apply(erf_formula, 1, block)


cdef inline vf sigmoid_formula(Arguments v) noexcept nogil:
    return vsigmoid(v.a, vsplat(1))

cdef void sigmoid_block(const Block* block) noexcept nogil:
    apply(sigmoid_formula, 1, block)


cdef inline vf swish_formula(Arguments v) noexcept nogil:
    return v.a * vsigmoid(v.a, v.alpha)

cdef void swish_block(const Block* block) noexcept nogil:
    apply(swish_formula, 1, block)


cdef inline vf clip_formula(Arguments v) noexcept nogil:
    return vclamp(v.a, v.alpha, v.beta)

cdef void clip_block(const Block* block) noexcept nogil:
    apply(clip_formula, 1, block)


cdef inline vf leaky_relu_formula(Arguments v) noexcept nogil:
    return below_zero(v.a, v.alpha * v.a)

cdef void leaky_relu_block(const Block* block) noexcept nogil:
    apply(leaky_relu_formula, 1, block)


cdef inline vf elu_formula(Arguments v) noexcept nogil:
    return below_zero(v.a, v.alpha * vexpm1(v.a))

cdef void elu_block(const Block* block) noexcept nogil:
    apply(elu_formula, 1, block)


cdef inline vf hard_sigmoid_formula(Arguments v) noexcept nogil:
    return ramp(v)

cdef void hard_sigmoid_block(const Block* block) noexcept nogil:
    apply(hard_sigmoid_formula, 1, block)


cdef inline vf hard_swish_formula(Arguments v) noexcept nogil:
    return v.a * ramp(v)

cdef void hard_swish_block(const Block* block) noexcept nogil:
    apply(hard_swish_formula, 1, block)


cdef inline vf gelu_formula(Arguments v) noexcept nogil:
    return v.a * vnormal_distribution(v.a)

cdef void gelu_block(const Block* block) noexcept nogil:
    apply(gelu_formula, 1, block)


cdef inline vf gelu_tanh_formula(Arguments v) noexcept nogil:
    # (1 + tanh(t)) / 2 is sigmoid(2 t).
    return v.a * vsigmoid(v.a * vfma(v.a * v.a, vsplat(0.044715), vsplat(1)), vsplat(1.595769122))

cdef void gelu_tanh_block(const Block* block) noexcept nogil:
    apply(gelu_tanh_formula, 1, block)


cdef inline vf add_formula(Arguments v) noexcept nogil:
    return v.a + v.b

cdef void add_block(const Block* block) noexcept nogil:
    apply(add_formula, 2, block)


cdef inline vf add_scaled_formula(Arguments v) noexcept nogil:
    return vfma(v.alpha, v.b, v.a)

cdef void add_scaled_block(const Block* block) noexcept nogil:
    apply(add_scaled_formula, 2, block)


cdef inline vf sub_formula(Arguments v) noexcept nogil:
    return v.a - v.b

cdef void sub_block(const Block* block) noexcept nogil:
    apply(sub_formula, 2, block)


cdef inline vf mul_formula(Arguments v) noexcept nogil:
    return v.a * v.b

cdef void mul_block(const Block* block) noexcept nogil:
    apply(mul_formula, 2, block)


cdef inline vf div_formula(Arguments v) noexcept nogil:
    return v.a / v.b

cdef void div_block(const Block* block) noexcept nogil:
    apply(div_formula, 2, block)


cdef inline vf maximum_formula(Arguments v) noexcept nogil:
    return vmaximum(v.a, v.b)

cdef void maximum_block(const Block* block) noexcept nogil:
    apply(maximum_formula, 2, block)


cdef inline vf minimum_formula(Arguments v) noexcept nogil:
    return vminimum(v.a, v.b)

cdef void minimum_block(const Block* block) noexcept nogil:
    apply(minimum_formula, 2, block)


cdef inline vf squared_difference_formula(Arguments v) noexcept nogil:
    return (v.a - v.b) * (v.a - v.b)

cdef void squared_difference_block(const Block* block) noexcept nogil:
    apply(squared_difference_formula, 2, block)


cdef inline vf prelu_formula(Arguments v) noexcept nogil:
    return below_zero(v.a, v.a * v.b)

cdef void prelu_block(const Block* block) noexcept nogil:
    apply(prelu_formula, 2, block)


cdef inline float sign_formula(float a, float b) noexcept nogil:
    return 1 if a > 0 else -1 if a < 0 else a

cdef void sign_block(const Block* block) noexcept nogil:
    apply_scalar(sign_formula, 1, block)


cdef inline float ceil_formula(float a, float b) noexcept nogil:
    return ceilf(a)

cdef void ceil_block(const Block* block) noexcept nogil:
    apply_scalar(ceil_formula, 1, block)


cdef inline float floor_formula(float a, float b) noexcept nogil:
    return floorf(a)

cdef void floor_block(const Block* block) noexcept nogil:
    apply_scalar(floor_formula, 1, block)


cdef inline float round_formula(float a, float b) noexcept nogil:
    return rintf(a)

cdef void round_block(const Block* block) noexcept nogil:
    apply_scalar(round_formula, 1, block)


cdef inline float sin_formula(float a, float b) noexcept nogil:
    return sinf(a)

cdef void sin_block(const Block* block) noexcept nogil:
    apply_scalar(sin_formula, 1, block)


cdef inline float cos_formula(float a, float b) noexcept nogil:
    return cosf(a)

cdef void cos_block(const Block* block) noexcept nogil:
    apply_scalar(cos_formula, 1, block)


cdef inline float log_formula(float a, float b) noexcept nogil:
    return logf(a)

cdef void log_block(const Block* block) noexcept nogil:
    apply_scalar(log_formula, 1, block)


cdef inline float softplus_formula(float a, float b) noexcept nogil:
    return fmaxf(a, 0) + log1pf(expf(-fabsf(a)))

cdef void softplus_block(const Block* block) noexcept nogil:
    apply_scalar(softplus_formula, 1, block)


cdef inline float pow_formula(float a, float b) noexcept nogil:
    return powf(a, b)

cdef void pow_block(const Block* block) noexcept nogil:
    apply_scalar(pow_formula, 2, block)


cdef inline float fmod_formula(float a, float b) noexcept nogil:
    return fmodf(a, b)

cdef void fmod_block(const Block* block) noexcept nogil:
    apply_scalar(fmod_formula, 2, block)


cdef inline float mod_formula(float a, float b) noexcept nogil:
    cdef float rest = fmodf(a, b)
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest

cdef void mod_block(const Block* block) noexcept nogil:
    apply_scalar(mod_formula, 2, block)


FUNCTIONS = {
    "Abs": <size_t>abs_block,
    "Neg": <size_t>neg_block,
    "Square": <size_t>square_block,
    "Sqrt": <size_t>sqrt_block,
    "Rsqrt": <size_t>rsqrt_block,
    "Reciprocal": <size_t>reciprocal_block,
    "Exp": <size_t>exp_block,
    "Tanh": <size_t>tanh_block,
    "Erf": <size_t>erf_block,
    "Sigmoid": <size_t>sigmoid_block,
    "Swish": <size_t>swish_block,
    "Clip": <size_t>clip_block,
    "LeakyRelu": <size_t>leaky_relu_block,
    "Elu": <size_t>elu_block,
    "HardSigmoid": <size_t>hard_sigmoid_block,
    "HardSwish": <size_t>hard_swish_block,
    "Gelu": <size_t>gelu_block,
    "GeluTanh": <size_t>gelu_tanh_block,
    "Add": <size_t>add_block,
    "AddScaled": <size_t>add_scaled_block,
    "Sub": <size_t>sub_block,
    "Mul": <size_t>mul_block,
    "Div": <size_t>div_block,
    "Maximum": <size_t>maximum_block,
    "Minimum": <size_t>minimum_block,
    "SquaredDifference": <size_t>squared_difference_block,
    "PRelu": <size_t>prelu_block,
    "Sign": <size_t>sign_block,
    "Ceil": <size_t>ceil_block,
    "Floor": <size_t>floor_block,
    "Round": <size_t>round_block,
    "Sin": <size_t>sin_block,
    "Cos": <size_t>cos_block,
    "Log": <size_t>log_block,
    "Softplus": <size_t>softplus_block,
    "Pow": <size_t>pow_block,
    "Fmod": <size_t>fmod_block,
    "Mod": <size_t>mod_block,
}
