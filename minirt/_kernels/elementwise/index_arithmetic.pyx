"""Arithmetic and comparisons on int32 and int64, as block functions (see block.pxd). alpha says which op it is.

Models mostly use these on a few indices, where all that matters is that a run need not return to Python.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t

from minirt._kernels.elementwise.block cimport Block, element

ctypedef fused Integer:
    int32_t
    int64_t

cdef enum:
    ADD, SUB, MUL, DIV, MOD, FMOD, MAXIMUM, MINIMUM, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL

OPS = "Add Sub Mul Div Mod Fmod Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual".split()


cdef inline Integer result(int op, Integer a, Integer b) noexcept nogil:
    """Unsigned numbers wrap around, as NumPy's integers do. A divisor is never 0, but -1 could trap too."""
    cdef Integer rest
    if op == ADD:
        return <uint64_t>a + <uint64_t>b
    if op == SUB:
        return <uint64_t>a - <uint64_t>b
    if op == MUL or (op == DIV and b == -1):
        return <uint64_t>a * <uint64_t>b
    if op == DIV:
        return a // b
    if op == MOD or op == FMOD:
        rest = 0 if b == -1 else a % b
        return rest + b if op == MOD and rest != 0 and (rest < 0) != (b < 0) else rest
    if op == MAXIMUM or op == MINIMUM:
        return a if (a > b) == (op == MAXIMUM) else b
    if op == EQUAL or op == NOT_EQUAL:
        return (a == b) == (op == EQUAL)
    return a < b if op == LESS else a <= b if op == LESS_EQUAL else a > b if op == GREATER else a >= b


cdef inline void apply_row(
    const int op, const Integer* a, Py_ssize_t a_stride, const Integer* b, Py_ssize_t b_stride,
    char* y, Py_ssize_t y_stride, Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if op >= EQUAL:
            y[i * y_stride] = result(op, a[i * a_stride], b[i * b_stride])
        else:
            (<Integer*>y)[i * y_stride] = result(op, a[i * a_stride], b[i * b_stride])


cdef inline void apply_op(const int op, const Block* block, Integer* typed) noexcept nogil:
    """The cases with constant strides are those that the compiler turns into vector code."""
    cdef Block k = block[0]
    cdef Py_ssize_t width = sizeof(Integer), a_stride = k.a.column // width, b_stride = k.b.column // width, row
    cdef Py_ssize_t y_stride = k.y.column if op >= EQUAL else k.y.column // width
    cdef const Integer* a
    cdef const Integer* b
    for row in range(k.rows):
        a, b = <const Integer*>element(&k.a, row, 0), <const Integer*>element(&k.b, row, 0)
        if y_stride == a_stride == 1 and b_stride == 0:
            apply_row(op, a, 1, b, 0, element(&k.y, row, 0), 1, k.columns)
        elif y_stride == b_stride == 1 and a_stride == 0:
            apply_row(op, a, 0, b, 1, element(&k.y, row, 0), 1, k.columns)
        else:
            apply_row(op, a, a_stride, b, b_stride, element(&k.y, row, 0), y_stride, k.columns)


cdef inline void apply(const Block* block, Integer* typed) noexcept nogil:
    """The commonest ops get loops of their own."""
    cdef int op = <int>block.alpha
    if op == ADD:
        apply_op(ADD, block, typed)
    elif op == SUB:
        apply_op(SUB, block, typed)
    elif op == MUL:
        apply_op(MUL, block, typed)
    elif op == EQUAL:
        apply_op(EQUAL, block, typed)
    elif op == LESS:
        apply_op(LESS, block, typed)
    else:
        apply_op(op, block, typed)


cdef void on_int32(const Block* block) noexcept nogil:
    apply(block, <int32_t*>NULL)

cdef void on_int64(const Block* block) noexcept nogil:
    apply(block, <int64_t*>NULL)


FUNCTIONS = {"int32": <size_t>on_int32, "int64": <size_t>on_int64}
