"""Comparisons of float32, the logical ops and selection, as block functions (see block.pxd). A bool is a byte."""

from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, element

cdef enum:
    EQUAL
    NOT_EQUAL
    LESS
    LESS_EQUAL
    AND
    OR
    NOT


cdef inline bint holds(const int test, const char* a, const char* b) noexcept nogil:
    if test == NOT:
        return not a[0]
    if test == AND:
        return a[0] != 0 and b[0] != 0
    if test == OR:
        return a[0] != 0 or b[0] != 0
    cdef float x = (<const float*>a)[0], y = (<const float*>b)[0]
    return x == y if test == EQUAL else x != y if test == NOT_EQUAL else x < y if test == LESS else x <= y


cdef inline void decide(const int test, const Block* block) noexcept nogil:
    cdef Block k = block[0]
    cdef Py_ssize_t row, column
    for row in range(k.rows):
        for column in range(k.columns):
            element(&k.y, row, column)[0] = holds(
                test, element(&k.a, row, column), NULL if test == NOT else element(&k.b, row, column)
            )


cdef inline void select(const int size, const Block* block) noexcept nogil:
    cdef Block k = block[0]
    cdef Py_ssize_t row, column
    cdef const Operand* chosen
    for row in range(k.rows):
        for column in range(k.columns):
            chosen = &k.b if element(&k.a, row, column)[0] else &k.c
            memcpy(element(&k.y, row, column), element(chosen, row, column), size)


cdef void equal_block(const Block* block) noexcept nogil:
    decide(EQUAL, block)

cdef void not_equal_block(const Block* block) noexcept nogil:
    decide(NOT_EQUAL, block)

cdef void less_block(const Block* block) noexcept nogil:
    decide(LESS, block)

cdef void less_equal_block(const Block* block) noexcept nogil:
    decide(LESS_EQUAL, block)

cdef void and_block(const Block* block) noexcept nogil:
    decide(AND, block)

cdef void or_block(const Block* block) noexcept nogil:
    decide(OR, block)

cdef void not_block(const Block* block) noexcept nogil:
    decide(NOT, block)

cdef void select_1(const Block* block) noexcept nogil:
    select(1, block)

cdef void select_2(const Block* block) noexcept nogil:
    select(2, block)

cdef void select_4(const Block* block) noexcept nogil:
    select(4, block)

cdef void select_8(const Block* block) noexcept nogil:
    select(8, block)


TESTS = {
    "Equal": <size_t>equal_block,
    "NotEqual": <size_t>not_equal_block,
    "Less": <size_t>less_block,
    "LessEqual": <size_t>less_equal_block,
    "And": <size_t>and_block,
    "Or": <size_t>or_block,
    "Not": <size_t>not_block,
}
SELECTS = {1: <size_t>select_1, 2: <size_t>select_2, 4: <size_t>select_4, 8: <size_t>select_8}
