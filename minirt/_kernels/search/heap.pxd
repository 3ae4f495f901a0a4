"""Ranking by whole numbers. An *entry* holds an element's key above its index, so no two entries tie.

Of equal keys the earlier index makes the larger entry. A heap has its largest entry first.
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t


cdef inline int32_t float_key(int32_t bits) noexcept nogil:
    """An integer that sorts as the float with these bits does. The two zeros are equal, and NaN is largest."""
    cdef int32_t magnitude = bits & INT32_MAX
    return INT32_MAX if magnitude > 0x7F800000 else -magnitude if bits < 0 else magnitude


cdef inline int64_t entry(int32_t key, Py_ssize_t index) noexcept nogil:
    return <int64_t>key * (<int64_t>1 << 32) + <uint32_t>~index


cdef inline Py_ssize_t index_of(int64_t entry) noexcept nogil:
    return <uint32_t>~entry


cdef inline void sift_down(int64_t* heap, Py_ssize_t size, Py_ssize_t place, int64_t entry) noexcept nogil:
    cdef Py_ssize_t child = 2 * place + 1
    while child < size:
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] < entry:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = entry


cdef inline void heapify(int64_t* heap, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t place
    for place in reversed(range(size // 2)):
        sift_down(heap, size, place, heap[place])


cdef inline int64_t pop(int64_t* heap, Py_ssize_t size) noexcept nogil:
    cdef int64_t largest = heap[0]
    sift_down(heap, size - 1, 0, heap[size - 1])
    return largest
