"""Comparisons, the logical ops, selection, and arithmetic on indices, as block functions (see block.pxd).

Models mostly use these on a few numbers, where all that matters is that a run need not return to Python. A bool is a
byte. alpha tells the operands' type, as its place in TYPES.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, element
from minirt._kernels.simd cimport with_constant

ctypedef fused Number:
    uint8_t
    int32_t
    int64_t
    float

cpdef enum:
    Add, Sub, Mul, Div, Mod, Fmod, Maximum, Minimum   # of integers
    Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual
    And, Or, Not
    Where   # for this one, alpha is the bytes of an element

TYPES = ("bool", "int32", "int64", "float32")


cdef inline int64_t arithmetic(const int op, int64_t a, int64_t b) noexcept nogil:
    """Unsigned numbers wrap around, as NumPy's integers do. A divisor is never 0, but -1 could trap too."""
    if op == Add:
        return <uint64_t>a + <uint64_t>b
    if op == Sub:
        return <uint64_t>a - <uint64_t>b
    if op == Mul or (op == Div and b == -1):
        return <uint64_t>a * <uint64_t>b
    if op == Div:
        return a // b
    if op == Maximum or op == Minimum:
        return a if (a > b) == (op == Maximum) else b
    cdef int64_t rest = 0 if b == -1 else a % b
    return rest + b if op == Mod and rest != 0 and (rest < 0) != (b < 0) else rest


cdef inline bint holds(const int op, Number a, Number b) noexcept nogil:
    if op >= And:
        return not a if op == Not else (a != 0) & (b != 0) if op == And else (a != 0) | (b != 0)
    if op == Equal or op == NotEqual:
        return (a == b) == (op == Equal)
    return a < b if op == Less else a <= b if op == LessEqual else a > b if op == Greater else a >= b


cdef inline void apply_row(
    const int op, const Number* a, Py_ssize_t a_stride, const Number* b, Py_ssize_t b_stride,
    char* y, Py_ssize_t y_stride, Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if op >= Equal:
            y[i * y_stride] = holds(op, a[i * a_stride], b[i * b_stride])
        else:
            (<Number*>y)[i * y_stride] = arithmetic(op, <int64_t>a[i * a_stride], <int64_t>b[i * b_stride])


cdef inline void apply_typed(const int op, Block k, Number* typed) noexcept nogil:
    """The cases with constant strides are those that the compiler turns into vector code."""
    if op == Not:
        k.b = k.a
    cdef Py_ssize_t width = sizeof(Number), a_stride = k.a.column // width, b_stride = k.b.column // width, row
    cdef Py_ssize_t y_stride = k.y.column if op >= Equal else k.y.column // width
    cdef bint is_common = Number is float or (Number is int32_t and op <= Mul)   # on whole maps
    cdef const Number* a
    cdef const Number* b
    for row in range(k.rows):
        a = <const Number*>element(&k.a, row, 0)
        b = <const Number*>element(&k.b, row, 0)
        if is_common and y_stride == a_stride == 1 and b_stride == 0:
            apply_row(op, a, 1, b, 0, element(&k.y, row, 0), 1, k.columns)
        elif is_common and y_stride == b_stride == 1 and a_stride == 0:
            apply_row(op, a, 0, b, 1, element(&k.y, row, 0), 1, k.columns)
        else:
            apply_row(op, a, a_stride, b, b_stride, element(&k.y, row, 0), y_stride, k.columns)


cdef inline void apply(const int op, const Block* block) noexcept nogil:
    if op >= And:
        apply_typed(op, block[0], <uint8_t*>NULL)
    elif block.alpha == 1:
        apply_typed(op, block[0], <int32_t*>NULL)
    elif block.alpha == 2:
        apply_typed(op, block[0], <int64_t*>NULL)
    elif op >= Equal:
        apply_typed(op, block[0], <float*>NULL)


cdef inline void select(const int size, Block k) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef const Operand* chosen
    for row in range(k.rows):
        for column in range(k.columns):
            chosen = &k.b if element(&k.a, row, column)[0] else &k.c
            memcpy(element(&k.y, row, column), element(chosen, row, column), size)


cdef void run_block(const Block* block) noexcept nogil:
    if block.op == Where:
        with_constant(select, 9, <int>block.alpha, block[0])
    else:
        with_constant(apply, Where, block.op, block)


FUNCTION = <size_t>run_block
