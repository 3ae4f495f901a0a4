"""Exercise 0: Python's syntax, with C's types."""

import numpy as np

from libc.stdio cimport printf


# C: only C can call it, and it touches no Python object.
cdef float add_up(const float* x, Py_ssize_t count) noexcept nogil:
    cdef float total = 0
    cdef Py_ssize_t i
    for i in range(count):
        if i < 3 or i % 1024 == 0:
            printf("reading x[%zd]\n", i)
        total += x[i]
    return total


# Python: it gets an array of float32 without gaps, and hands its address to C.
def total(array, Py_ssize_t count):
    cdef const float* x = <const float*><size_t>array.ctypes.data
    cdef float result
    with nogil:
        result = add_up(x, count)
    return result


cdef void square_each(const float* x, float* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    # Write the square of each element of x into y.
    # BEGIN SOLUTION
    for i in range(count):
        y[i] = x[i] * x[i]
    # END SOLUTION


def square(array):
    result = np.full(array.shape, np.nan, np.float32)
    square_each(<const float*><size_t>array.ctypes.data, <float*><size_t>result.ctypes.data, array.size)
    return result
