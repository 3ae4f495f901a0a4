"""Packs buffers into one arena, reusing the memory of those that are no longer needed."""

from libc.string cimport memmove

# A free stretch. They are kept in order, and the last one has no end.
cdef struct Gap:
    Py_ssize_t start
    Py_ssize_t end

cdef Py_ssize_t ENDLESS = <size_t>-1 >> 1


cdef Py_ssize_t take(Gap* gaps, Py_ssize_t* count, Py_ssize_t size) noexcept:
    cdef Py_ssize_t index = 0
    while gaps[index].end - gaps[index].start < size:
        index += 1
    cdef Py_ssize_t start = gaps[index].start
    gaps[index].start += size
    if gaps[index].start == gaps[index].end:
        drop_gap(gaps, count, index)
    return start


cdef void drop_gap(Gap* gaps, Py_ssize_t* count, Py_ssize_t index) noexcept:
    count[0] -= 1
    memmove(gaps + index, gaps + index + 1, (count[0] - index) * sizeof(Gap))


cdef void give_back(Gap* gaps, Py_ssize_t* count, Gap gap) noexcept:
    cdef Py_ssize_t index = 0
    while gaps[index].start < gap.start:
        index += 1
    if gaps[index].start == gap.end:
        gap.end = gaps[index].end
        drop_gap(gaps, count, index)
    if index and gaps[index - 1].end == gap.start:
        gaps[index - 1].end = gap.end
        return
    memmove(gaps + index + 1, gaps + index, (count[0] - index) * sizeof(Gap))
    gaps[index] = gap
    count[0] += 1


cdef inline Py_ssize_t rounded(Py_ssize_t size, Py_ssize_t alignment) noexcept:
    return (size + alignment - 1) // alignment * alignment


def plan_arena(uses, dict sizes, Py_ssize_t alignment):
    """Each buffer's offset and the arena's size, given the slots that each node touches.

    A buffer goes into the lowest gap that holds it. That keeps the arena small, and what is reused warm in the cache.
    """
    cdef dict last_use = {}, offsets = {}
    cdef Py_ssize_t count = 1, end = 0, size, start
    cdef bytearray memory = bytearray((len(sizes) + 2) * sizeof(Gap))
    cdef Gap* gaps = <Gap*><char*>memory
    if sum(sizes.values()) > ENDLESS // 2:
        raise MemoryError("the activations of this plan are beyond the limit of any machine's memory")
    gaps[0] = Gap(0, ENDLESS)
    for time, slots in enumerate(uses):
        for slot in slots:
            last_use[slot] = time
    for time, slots in enumerate(uses):
        for slot in slots:
            if slot not in offsets:
                size = sizes[slot]
                start = offsets[slot] = take(gaps, &count, rounded(size, alignment))
                end = max(end, start + size)
        for slot in slots:
            if last_use.get(slot) == time:
                del last_use[slot]
                size, start = sizes[slot], offsets[slot]
                if size:
                    give_back(gaps, &count, Gap(start, start + rounded(size, alignment)))
    return offsets, end
