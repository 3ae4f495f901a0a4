"""The loop over tensors of any rank and strides, and the copy, which is the simplest thing to run in it.

Every op that only moves data is a copy between two views, and every broadcast is a stride of zero. The last two
axes go to a block function (see block.pxd). A work item is one block.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from minirt._kernels.elementwise.block cimport Block, Operand, Operation, element, operate
from minirt._kernels.simd cimport iload, istore, transpose_4x4, vi
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div

cdef enum:
    AXES = 6        # a loop with fewer has leading axes of size 1
    OPERANDS = 4    # y, a, b, c
    ROWS = AXES - 2
    COLUMNS = AXES - 1

cpdef enum:
    copy_1, copy_2, copy_4, copy_8   # by the bytes of an element

MAX_AXES = AXES
MAX_OPERANDS = OPERANDS

cdef struct Loop:
    Operation operation
    Py_ssize_t operand_count
    Ref[OPERANDS] operands
    Py_ssize_t[AXES] sizes
    Py_ssize_t[OPERANDS][AXES] strides    # in bytes
    Py_ssize_t row_block
    Py_ssize_t column_block

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef int run_loop(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Loop* p = <const Loop*>params
    cdef Py_ssize_t[AXES] position, advance
    cdef Py_ssize_t axis, index, count, offset, rest = begin, _
    cdef Block block
    cdef Operand* operands[OPERANDS]
    operands[:] = [&block.y, &block.a, &block.b, &block.c]
    for index in range(p.operand_count):
        operands[index].row = p.strides[index][ROWS]
        operands[index].column = p.strides[index][COLUMNS]
    for axis in reversed(range(AXES)):
        advance[axis] = p.row_block if axis == ROWS else p.column_block if axis == COLUMNS else 1
        position[axis] = 0
        if rest:   # divisions would be most of a tiny step
            count = ceil_div(p.sizes[axis], advance[axis])
            position[axis] = rest % count * advance[axis]
            rest //= count

    for _ in range(begin, end):
        for index in range(p.operand_count):
            offset = 0
            for axis in range(AXES):
                offset += position[axis] * p.strides[index][axis]
            operands[index].data = address(frame, p.operands[index]) + offset
        block.rows = min(p.row_block, p.sizes[ROWS] - position[ROWS])
        block.columns = min(p.column_block, p.sizes[COLUMNS] - position[COLUMNS])
        operate(&p.operation, &block)
        for axis in reversed(range(AXES)):   # advance as an odometer does
            position[axis] += advance[axis]
            if position[axis] < p.sizes[axis]:
                break
            position[axis] = 0
    return 0


cdef inline void copy_bytes(char* y, const char* x, Py_ssize_t count) noexcept nogil:
    """For the few vectors of a pixel, a call to memcpy would cost more than the copy."""
    cdef Py_ssize_t done = 0, width = sizeof(vi)
    if not width <= count <= 32 * width:
        memcpy(y, x, count)
        return
    while done + width < count:
        istore(y + done, iload(x + done))
        done += width
    istore(y + count - width, iload(x + count - width))


cdef inline void copy_line(
    Word* y, Py_ssize_t y_stride, const Word* x, Py_ssize_t x_stride, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(count):
        y[index * y_stride] = x[index * x_stride]


cdef inline void interleave(
    const int planes, Word* y, const Word* x, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t index, plane
    for index in range(count):
        for plane in range(planes):
            y[planes * index + plane] = x[index + plane * stride]


cdef inline void transpose(const Block* k) noexcept nogil:
    """The last square of a row or a column starts early, and copies a few elements again."""
    cdef Py_ssize_t i, j, row, column
    for i in range(ceil_div(k.rows, 4)):
        row = min(4 * i, k.rows - 4)
        for j in range(ceil_div(k.columns, 4)):
            column = min(4 * j, k.columns - 4)
            transpose_4x4(element(&k.y, row, column), k.y.row, element(&k.a, row, column), k.a.column)


cdef inline void copy(const Block* block, Word* typed) noexcept nogil:
    """The cases with constant strides are those that the compiler turns into vector code."""
    cdef Block k = block[0]
    cdef Py_ssize_t width = sizeof(Word), row, column
    cdef Py_ssize_t y_row = k.y.row // width, y_column = k.y.column // width
    cdef Py_ssize_t x_row = k.a.row // width, x_column = k.a.column // width
    cdef Word* y = <Word*>k.y.data
    cdef const Word* x = <const Word*>k.a.data
    if k.columns == y_row == 2 and x_row == y_column == 1:    # a channel shuffle
        interleave(2, y, x, x_column, k.rows)
    elif k.columns == y_row == 3 and x_row == y_column == 1:   # an image's planes
        interleave(3, y, x, x_column, k.rows)
    elif width == 4 and x_row == 1 and y_column == 1 and x_column != 0 and k.rows >= 4 and k.columns >= 4:
        transpose(&k)
    elif k.columns < 8 and k.columns < k.rows:
        for column in range(k.columns):
            copy_line(y + column * y_column, y_row, x + column * x_column, x_row, k.rows)
    else:
        for row in range(k.rows):
            if y_column == 1 and x_column == 1:
                copy_bytes(element(&k.y, row, 0), element(&k.a, row, 0), k.columns * width)
            elif y_column == 1 and x_column == 0:
                copy_line(y + row * y_row, 1, x + row * x_row, 0, k.columns)
            elif y_column == 1 and x_column == 2:
                copy_line(y + row * y_row, 1, x + row * x_row, 2, k.columns)
            else:
                copy_line(y + row * y_row, y_column, x + row * x_row, x_column, k.columns)


cdef void run_block(const Block* block) noexcept nogil:
    if block.op == copy_1:
        copy(block, <uint8_t*>NULL)
    elif block.op == copy_2:
        copy(block, <uint16_t*>NULL)
    elif block.op == copy_4:
        copy(block, <uint32_t*>NULL)
    else:
        copy(block, <uint64_t*>NULL)


FUNCTION = <size_t>run_block


def loop(Loop params):
    return bind(run_loop, &params, sizeof(params))
