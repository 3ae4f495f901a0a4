"""Elementwise functions work on a two-dimensional block that fits the L1 cache, alone or in an epilogue."""

cdef struct Operand:
    char* data
    Py_ssize_t row      # the bytes from one row to the next; 0 repeats a row
    Py_ssize_t column

cdef struct Block:
    Py_ssize_t rows
    Py_ssize_t columns
    Operand y
    Operand a
    Operand b
    Operand c
    int op
    float alpha         # the op's attributes, if it has any
    float beta

ctypedef void (*BlockFunction)(const Block* block) noexcept nogil

# A file has one block function, FUNCTION, and names the ops that it knows in a public enum.
cdef struct Operation:
    size_t function
    int op
    float alpha
    float beta


cdef inline void operate(const Operation* operation, Block* block) noexcept nogil:
    block.op = operation.op
    block.alpha = operation.alpha
    block.beta = operation.beta
    (<BlockFunction>operation.function)(block)


cdef inline char* element(const Operand* operand, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return operand.data + row * operand.row + column * operand.column


cdef inline bint runs_on(const Operand* operand, Py_ssize_t columns) noexcept nogil:
    """Whether its rows are one long one."""
    return operand.row == columns * operand.column
