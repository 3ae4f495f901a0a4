"""The public contract of a native step.

    cdef int run(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil

does the work items from `begin` up to `end`. Threads call it at once on other ranges, so no two items may write the
same memory. `params` is a struct of your own. It never changes, and names each tensor by a `Ref`, because addresses
differ from run to run. A result other than 0 stops the run with an error. `Ref` and `Frame` are opaque.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize

from minirt._kernels.executor.step cimport Frame, Ref, StepFunction, address, ceil_div  # no-cython-lint

cdef extern from *:
    """
    #ifndef MINIRT_BUILD_STAMP
    #error "compile this file with minirt.build"
    #endif
    """
    const char* MINIRT_BUILD_STAMP


cdef inline Ref ref(object operand) except *:
    """For an input, an output, a constant or a temporary. `address` gives its first element, or NULL for None."""
    if operand is None:
        return Ref(-1, 0)
    return operand._view().ref


cdef inline char* scratch(const Frame* frame) noexcept nogil:
    """This thread's own memory, of the size that `add_step` asked for, aligned to 64 bytes and not cleared."""
    return frame.scratch


cdef inline int add_step(
    object bench, StepFunction function, const void* params, size_t size, Py_ssize_t items, Py_ssize_t scratch_bytes
) except -1:
    """Append a step, with a copy of its `size` bytes of parameters. It starts when the one before it has finished."""
    copy = PyBytes_FromStringAndSize(<const char*>params, size)
    bench._add_step(MINIRT_BUILD_STAMP.decode("ascii"), <size_t>function, copy, items, scratch_bytes)
    return 0
