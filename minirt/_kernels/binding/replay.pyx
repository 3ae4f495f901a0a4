"""Replays the traces of core/free_sizes.py: a loop of calls, whose operands and results lie in one list.

code: for each entry [where its result goes][the number of its operands][where each of those is]
"""

import numpy

from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject

cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t count, PyObject* names)

cdef object ndarray = numpy.ndarray


cdef class Code:
    """`imports` are (index, earlier values, index there), and `entries` are (index, function, operands' indices)."""

    cdef list values, imports, functions
    cdef readonly Py_ssize_t reached   # the entry at which the latest replay stopped
    cdef int* code
    cdef PyObject** arguments

    def __cinit__(self, list values, list imports, list entries):
        cdef list words = []
        cdef Py_ssize_t index, most = 0
        self.values, self.imports, self.functions = values, imports, [entry[1] for entry in entries]
        for target, _, operands in entries:
            words += (target, len(operands))
            words += operands
            most = max(most, len(operands))
        self.code = <int*>PyMem_Malloc(len(words) * sizeof(int))
        self.arguments = <PyObject**>PyMem_Malloc(most * sizeof(PyObject*))
        if not self.code or not self.arguments:
            raise MemoryError
        for index in range(len(words)):
            self.code[index] = words[index]

    def __dealloc__(self):
        PyMem_Free(self.code)
        PyMem_Free(self.arguments)

    def replay(self):
        """Whether every guard holds. A guard's index is 0 or 1, which is the truth that it expects."""
        cdef list values = self.values, earlier
        cdef const int* entry = self.code
        cdef Py_ssize_t index, position
        for index, earlier, position in self.imports:
            values[index] = earlier[position]
        self.reached = -1
        try:
            for function in self.functions:
                self.reached += 1
                for index in range(entry[1]):
                    self.arguments[index] = PyList_GET_ITEM(values, entry[2 + index])
                result = PyObject_Vectorcall(function, self.arguments, entry[1], NULL)
                if entry[0] <= 1:
                    if <bint>result != entry[0]:
                        return False
                elif is_alike(result, values[entry[0]]):
                    values[entry[0]] = result
                else:
                    return False
                entry += 2 + entry[1]
        except Exception:
            # An entry's own error is for the code to meet. That of a signal handler does not come twice.
            if not fails(function, [values[entry[2 + index]] for index in range(entry[1])]):
                raise
            return False
        return True


cdef inline bint is_alike(a, b) except -1:
    return type(a) is type(b) and (type(a) is not ndarray or a.dtype == b.dtype)


cdef bint fails(function, list operands) except -1:
    try:
        function(*operands)
    except Exception:
        return True
    return False


# What most entries call, besides the operators. Which operand wins must not change the result's type.

def larger(a, b, /):
    winner = b if b > a else a
    return float(winner) if isinstance(a, float) or isinstance(b, float) else winner


def smaller(a, b, /):
    winner = b if b < a else a
    return float(winner) if isinstance(a, float) or isinstance(b, float) else winner
