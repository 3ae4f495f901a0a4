"""Comparisons of float32, the logical ops and selection, as block functions (see block.pxd). A bool is a byte."""

from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, element
from minirt._kernels.simd cimport with_constant

cpdef enum:
    Equal, NotEqual, Less, LessEqual, And, Or, Not
    select_1, select_2, select_4, select_8   # by the bytes of an element


cdef inline bint holds(const int test, const char* a, const char* b) noexcept nogil:
    if test == Not:
        return not a[0]
    if test == And:
        return a[0] != 0 and b[0] != 0
    if test == Or:
        return a[0] != 0 or b[0] != 0
    cdef float x = (<const float*>a)[0], y = (<const float*>b)[0]
    return x == y if test == Equal else x != y if test == NotEqual else x < y if test == Less else x <= y


cdef inline void apply(const int op, Block k) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef const Operand* chosen
    for row in range(k.rows):
        for column in range(k.columns):
            if op >= select_1:
                chosen = &k.b if element(&k.a, row, column)[0] else &k.c
                memcpy(element(&k.y, row, column), element(chosen, row, column), 1 << max(op - select_1, 0))
            else:
                element(&k.y, row, column)[0] = holds(
                    op, element(&k.a, row, column), NULL if op == Not else element(&k.b, row, column)
                )


cdef void run_block(const Block* block) noexcept nogil:
    with_constant(apply, select_8 + 1, block.op, block[0])


FUNCTION = <size_t>run_block
