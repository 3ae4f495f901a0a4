"""ArgMax, ArgMin and TopK on [outer, length, inner] elements of 32 bits. A work item is one line along `length`.

scratch:  [k] entries (see heap.pxd), then the line's [length] keys
"""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, int64_t

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.search.heap cimport entry, float_key, heapify, index_of, pop, sift_down

cdef struct Search:
    Ref x
    Ref indices
    Py_ssize_t length
    Py_ssize_t inner
    Py_ssize_t k
    bint is_float
    bint smallest
    bint nan_wins       # even where the smallest is wanted
    bint last           # of equal elements, if k is 1


cdef inline int32_t read_keys(const Search* p, const int32_t* x, const Py_ssize_t stride, int32_t* keys) noexcept nogil:
    """The better an element, the larger its key. Returns the largest."""
    cdef int32_t flip = -1 if p.smallest else 0, nan_key = INT32_MAX if p.nan_wins else INT32_MAX ^ flip
    cdef int32_t best = INT32_MIN, key
    cdef Py_ssize_t length = p.length, i
    if p.is_float:
        for i in range(length):
            key = float_key(x[i * stride])
            keys[i] = nan_key if key == INT32_MAX else key ^ flip
    else:
        for i in range(length):
            keys[i] = x[i * stride] ^ flip
    for i in range(length):
        best = max(best, keys[i])
    return best


cdef inline Py_ssize_t find(const int32_t* keys, Py_ssize_t length, int32_t key, bint last) noexcept nogil:
    """No early exit, so that the compiler can use vectors."""
    cdef int32_t found = -1 if last else INT32_MAX, i
    if last:
        for i in range(<int32_t>length):
            found = max(found, i | -(keys[i] != key))
    else:
        for i in range(<int32_t>length):
            found = min(found, (i | -(keys[i] != key)) & INT32_MAX)
    return found


cdef void rank(const Search* p, const int32_t* keys, int64_t* heap, int64_t* indices) noexcept nogil:
    """The heap holds the best k so far, inverted: the worst is then first, and most elements lose to it at once."""
    cdef Py_ssize_t i
    for i in range(p.k):
        heap[i] = ~entry(keys[i], i)
    heapify(heap, p.k)
    for i in range(p.k, p.length):
        if ~entry(keys[i], i) < heap[0]:
            sift_down(heap, p.k, 0, ~entry(keys[i], i))
    for i in reversed(range(p.k)):
        indices[i * p.inner] = index_of(~pop(heap, i + 1))


cdef int run_search(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Search* p = <const Search*>params
    cdef int64_t* heap = <int64_t*>frame.scratch
    cdef int32_t* keys = <int32_t*>(heap + p.k)
    cdef const int32_t* x
    cdef int64_t* indices
    cdef Py_ssize_t item, outer, inner
    cdef int32_t best
    for item in range(begin, end):
        outer, inner = item // p.inner, item % p.inner
        x = <const int32_t*>address(frame, p.x) + outer * p.length * p.inner + inner
        indices = <int64_t*>address(frame, p.indices) + outer * p.k * p.inner + inner
        best = read_keys(p, x, 1, keys) if p.inner == 1 else read_keys(p, x, p.inner, keys)
        if p.k == 1:
            indices[0] = find(keys, p.length, best, p.last)
        else:
            rank(p, keys, heap, indices)
    return 0


def search(Search params):
    return bind(run_search, &params, sizeof(params))
