"""Non-maximum suppression. A work item is one class of one image.

The candidates come off a heap, best first, and each is compared only with the boxes that were kept, a vector at a
time. So nothing is sorted beyond the last box that is needed.

scratch:  [count] entries (see heap.pxd), then the kept boxes
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.search.heap cimport entry, float_key, heapify, index_of, pop
from minirt._kernels.simd cimport LANES, vf, vless, vload, vmax, vmin, vselect, vsplat, vtotal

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
