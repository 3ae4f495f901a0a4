"""Replays the traces of core/free_sizes.py: a loop of calls, whose operands and results lie in one list.

code: for each entry [where its result goes][the number of its operands][where each of those is]
"""

from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject

cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t count, PyObject* names)


cdef class Code:
    """`imports` are (index, earlier values, index there), and `entries` are (index, function, operands' indices)."""

    cdef list values, imports, functions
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
        for function in self.functions:
            for index in range(entry[1]):
                self.arguments[index] = PyList_GET_ITEM(values, entry[2 + index])
            result = PyObject_Vectorcall(function, self.arguments, entry[1], NULL)
            if entry[0] > 1:
                values[entry[0]] = result
            elif <bint>result != entry[0]:
                return False
            entry += 2 + entry[1]
        return True


# What most entries call, besides the operators.

def make_tuple(*items):
    return items


def make_list(*items):
    return list(items)


def larger(a, b, /):
    return b if b > a else a


def smaller(a, b, /):
    return b if b < a else a


def changed(original, tuple names, /, *values):
    """A copy of a dict or of a Record, with new values for some names."""
    cdef dict state = (<dict>original if type(original) is dict else <dict?>original.__dict__).copy()
    cdef Py_ssize_t index
    for index in range(len(names)):
        state[names[index]] = values[index]
    if type(original) is dict:
        return state
    copy = object.__new__(type(original))
    object.__setattr__(copy, "__dict__", state)
    return copy
