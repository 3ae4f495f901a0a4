"""Arithmetic and comparisons on int32 and int64, as block functions (see block.pxd). alpha is their size in bytes.

Models mostly use these on a few indices, where all that matters is that a run need not return to Python.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t

from minirt._kernels.elementwise.block cimport Block, element
from minirt._kernels.simd cimport with_constant

ctypedef fused Integer:
    int32_t
    int64_t

cpdef enum:
    Add, Sub, Mul, Div, Mod, Fmod, Maximum, Minimum, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual


cdef inline Integer result(int op, Integer a, Integer b) noexcept nogil:
    """Unsigned numbers wrap around, as NumPy's integers do. A divisor is never 0, but -1 could trap too."""
    cdef Integer rest
    if op == Add:
        return <uint64_t>a + <uint64_t>b
    if op == Sub:
        return <uint64_t>a - <uint64_t>b
    if op == Mul or (op == Div and b == -1):
        return <uint64_t>a * <uint64_t>b
    if op == Div:
        return a // b
    if op == Mod or op == Fmod:
        rest = 0 if b == -1 else a % b
        return rest + b if op == Mod and rest != 0 and (rest < 0) != (b < 0) else rest
    if op == Maximum or op == Minimum:
        return a if (a > b) == (op == Maximum) else b
    if op == Equal or op == NotEqual:
        return (a == b) == (op == Equal)
    return a < b if op == Less else a <= b if op == LessEqual else a > b if op == Greater else a >= b


cdef inline void apply_row(
    const int op, const Integer* a, Py_ssize_t a_stride, const Integer* b, Py_ssize_t b_stride,
    char* y, Py_ssize_t y_stride, Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if op >= Equal:
            y[i * y_stride] = result(op, a[i * a_stride], b[i * b_stride])
        else:
            (<Integer*>y)[i * y_stride] = result(op, a[i * a_stride], b[i * b_stride])


cdef inline void apply_op(const int op, const Block* block, Integer* typed) noexcept nogil:
    """The cases with constant strides are those that the compiler turns into vector code."""
    cdef Block k = block[0]
    cdef Py_ssize_t width = sizeof(Integer), a_stride = k.a.column // width, b_stride = k.b.column // width, row
    cdef Py_ssize_t y_stride = k.y.column if op >= Equal else k.y.column // width
    cdef const Integer* a
    cdef const Integer* b
    for row in range(k.rows):
        a = <const Integer*>element(&k.a, row, 0)
        b = <const Integer*>element(&k.b, row, 0)
        if y_stride == a_stride == 1 and b_stride == 0:
            apply_row(op, a, 1, b, 0, element(&k.y, row, 0), 1, k.columns)
        elif y_stride == b_stride == 1 and a_stride == 0:
            apply_row(op, a, 0, b, 1, element(&k.y, row, 0), 1, k.columns)
        else:
            apply_row(op, a, a_stride, b, b_stride, element(&k.y, row, 0), y_stride, k.columns)


cdef inline void apply(const int op, const Block* block) noexcept nogil:
    if block.alpha == sizeof(int32_t):
        apply_op(op, block, <int32_t*>NULL)
    else:
        apply_op(op, block, <int64_t*>NULL)


cdef void run_block(const Block* block) noexcept nogil:
    with_constant(apply, GreaterEqual + 1, block.op, block)


FUNCTION = <size_t>run_block
