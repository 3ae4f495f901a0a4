"""Arithmetic and comparisons on int32 and int64, as block functions (see block.pxd). alpha says which op it is.

Models use these on a few indices, so they are plain loops: all that matters is that a run need not return to Python.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t

from minirt._kernels.elementwise.block cimport Block, element

ctypedef fused Integer:
    int32_t
    int64_t

cdef enum:
    ADD, SUB, MUL, DIV, MOD, FMOD, MAXIMUM, MINIMUM, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL

OPS = "Add Sub Mul Div Mod Fmod Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual".split()


cdef inline int64_t result(int op, int64_t a, int64_t b) noexcept nogil:
    """Unsigned numbers wrap around, as NumPy's integers do. A divisor is never 0, but -1 could trap too."""
    cdef int64_t rest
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


cdef inline void apply(const Block* block, Integer* typed) noexcept nogil:
    cdef Block k = block[0]
    cdef int op = <int>k.alpha
    cdef Py_ssize_t row, column
    cdef int64_t y
    for row in range(k.rows):
        for column in range(k.columns):
            y = result(op, (<Integer*>element(&k.a, row, column))[0], (<Integer*>element(&k.b, row, column))[0])
            if op >= EQUAL:
                element(&k.y, row, column)[0] = y
            else:
                (<Integer*>element(&k.y, row, column))[0] = <Integer>y


cdef void on_int32(const Block* block) noexcept nogil:
    apply(block, <int32_t*>NULL)

cdef void on_int64(const Block* block) noexcept nogil:
    apply(block, <int64_t*>NULL)


FUNCTIONS = {"int32": <size_t>on_int32, "int64": <size_t>on_int64}
