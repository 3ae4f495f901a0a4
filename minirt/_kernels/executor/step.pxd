"""The contract between a native step and the executor.

A step is a function over a range of independent work items. Its parameters never change and hold no address of an
activation, only a `Ref`, so any number of runs can share them. Python passes them as a dict of the struct's fields.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize

cdef enum:
    BAND = -2           # a map of which only some rows exist, in the scratch of a step that calls another

cdef struct Ref:
    Py_ssize_t slot
    Py_ssize_t offset   # in bytes

cdef struct Frame:
    char** buffers      # this run's address for each slot
    char* scratch       # this worker's own memory, aligned to a cache line
    bint resumes        # the scratch is as this step left it after the items before `begin`
    char* band          # the address of the slot BAND

# A result other than 0 stops the run with an error that names the node.
ctypedef int (*StepFunction)(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil


cdef inline char* address(const Frame* frame, Ref ref) noexcept nogil:
    """NULL for an absent operand, whose slot is -1."""
    if ref.slot >= 0:
        return frame.buffers[ref.slot] + ref.offset
    return frame.band + ref.offset if ref.slot == BAND else NULL


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline bytes as_bytes(const void* data, size_t size):
    return PyBytes_FromStringAndSize(<const char*>data, size)


cdef inline tuple bind(StepFunction function, const void* params, size_t size):
    """A step's function and a copy of its parameters, in the form that Python hands to the executor."""
    return <size_t>function, as_bytes(params, size)
