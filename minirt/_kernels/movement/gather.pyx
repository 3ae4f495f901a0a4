"""Gathers and scatters. Each slice lies in x where its own position and its indices say.

A gather's work item is one slice. A scatter is a single item, so that of two updates of a cell the later one stays.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from minirt._kernels.executor.step cimport Frame, Ref, address, bind

cdef enum:
    AXES = 6

MAX_AXES = AXES

# Strides are in bytes of x.
cdef struct Axes:
    Py_ssize_t count
    Py_ssize_t[AXES] sizes
    Py_ssize_t[AXES] strides

cdef struct Gather:
    Ref x
    Ref indices     # [slice][indexed axis]
    Ref slices
    Py_ssize_t count
    bint scatters
    Axes own        # those that count the slices
    Axes indexed
    Py_ssize_t slice_bytes


cdef int run_gather(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Gather* p = <const Gather*>params
    cdef const int64_t* indices = <const int64_t*>address(frame, p.indices)
    cdef char* source
    cdef char* target
    cdef Py_ssize_t item, rest, offset, axis, index, size
    for item in range(begin, p.count if p.scatters else end):
        rest, offset = item, 0
        for axis in reversed(range(p.own.count)):
            offset += rest % p.own.sizes[axis] * p.own.strides[axis]
            rest //= p.own.sizes[axis]
        for axis in range(p.indexed.count):
            index, size = indices[item * p.indexed.count + axis], p.indexed.sizes[axis]
            if not -size <= index < size:
                return 1
            offset += (index + size if index < 0 else index) * p.indexed.strides[axis]
        source, target = address(frame, p.x) + offset, address(frame, p.slices) + item * p.slice_bytes
        if p.scatters:
            source, target = target, source
        if p.slice_bytes == sizeof(uint32_t):   # a constant size makes this one move, not a call
            memcpy(target, source, sizeof(uint32_t))
        else:
            memcpy(target, source, p.slice_bytes)
    return 0


def gather(Gather params):
    return bind(run_gather, &params, sizeof(params))
