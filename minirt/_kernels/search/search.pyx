"""Ranking: ArgMax, ArgMin and TopK, and non-maximum suppression.

All rank whole numbers. An *entry* holds an element's key above its index, so no two entries tie, and of equal keys the
earlier index makes the larger entry. A heap has its largest entry first.
"""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.simd cimport LANES, vf, vless, vload, vmax, vmin, vselect, vsplat, vtotal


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


# A work item is a line along `length`, of [outer, length, inner] elements. scratch: [k] entries, [length] keys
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


# A work item is one class of one image. The candidates come off a heap, best first, and each is compared only with
# the boxes that were kept, so nothing is sorted beyond the last that is needed. scratch: [count] entries, kept boxes
cdef struct Suppression:
    Ref boxes
    Ref scores
    Ref kept
    Ref kept_scores
    Ref kept_counts
    Py_ssize_t classes
    Py_ssize_t count
    Py_ssize_t most
    float iou_threshold
    float score_threshold
    bint centered

cdef struct Box:
    float[2] low
    float[2] high
    float area

# LANES kept boxes side by side. The lanes that are not yet used hold empty boxes.
cdef struct Boxes:
    float[2][LANES] low
    float[2][LANES] high
    float[LANES] area

BOX_BYTES = sizeof(Box)


cdef inline Box read_box(const float* numbers, bint centered) noexcept nogil:
    """A NaN reaches the area, and so overlaps nothing."""
    cdef Box box
    cdef float first, second
    cdef Py_ssize_t axis
    for axis in range(2):
        first, second = numbers[axis], numbers[2 + axis]
        if centered:
            first, second = first - second / <float>2, first + second / <float>2
        box.low[axis] = first if first < second else second
        box.high[axis] = second if first < second else first
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1])
    return box


cdef inline bint is_suppressed(Box box, const Boxes* kept, Py_ssize_t count, float threshold) noexcept nogil:
    cdef vf common, overlap, hits = vsplat(0)
    cdef Py_ssize_t i, axis
    for i in range(ceil_div(count, LANES)):
        common = vsplat(1)
        for axis in range(2):
            common *= vmax(
                vmin(vsplat(box.high[axis]), vload(kept[i].high[axis]))
                - vmax(vsplat(box.low[axis]), vload(kept[i].low[axis])),
                vsplat(0),
            )
        overlap = common / (vload(kept[i].area) + vsplat(box.area) - common)
        hits = vselect(vless(vsplat(threshold), overlap), vsplat(1), hits)
        if i % 4 == 0 and vtotal(hits):
            return True
    return vtotal(hits) != 0


cdef inline void keep(Box box, Boxes* kept, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t lane = count % LANES, axis
    kept += count // LANES
    if lane == 0:
        memset(kept, 0, sizeof(Boxes))
    for axis in range(2):
        kept.low[axis][lane], kept.high[axis][lane] = box.low[axis], box.high[axis]
    kept.area[lane] = box.area


cdef int run_suppression(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Suppression* p = <const Suppression*>params
    cdef int64_t* heap = <int64_t*>frame.scratch
    cdef Boxes* kept_boxes = <Boxes*>(heap + p.count)
    cdef const float* boxes
    cdef const float* scores
    cdef int32_t* kept
    cdef float* kept_scores
    cdef Py_ssize_t item, waiting, found, i
    cdef int32_t bits
    cdef Box box
    for item in range(begin, end):
        boxes = <const float*>address(frame, p.boxes) + item // p.classes * p.count * 4
        scores = <const float*>address(frame, p.scores) + item * p.count
        kept = <int32_t*>address(frame, p.kept) + item * p.most
        kept_scores = <float*>address(frame, p.kept_scores) + item * p.most
        waiting = found = 0
        for i in range(p.count):
            if scores[i] > p.score_threshold:
                memcpy(&bits, &scores[i], sizeof(bits))
                heap[waiting] = entry(float_key(bits), i)
                waiting += 1
        heapify(heap, waiting)
        while waiting and found < p.most:
            i = index_of(pop(heap, waiting))
            waiting -= 1
            box = read_box(boxes + 4 * i, p.centered)
            if not is_suppressed(box, kept_boxes, found, p.iou_threshold):
                keep(box, kept_boxes, found)
                kept[found], kept_scores[found] = i, scores[i]
                found += 1
        memset(kept + found, 0, (p.most - found) * sizeof(int32_t))
        memset(kept_scores + found, 0, (p.most - found) * sizeof(float))
        (<int32_t*>address(frame, p.kept_counts))[item] = found
    return 0


def suppression(Suppression params):
    return bind(run_suppression, &params, sizeof(params))
