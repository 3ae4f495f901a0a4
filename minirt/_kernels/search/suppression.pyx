"""Non-maximum suppression. A work item is one class of one image.

The candidates come off a heap, best first, and each is compared only with the boxes that were kept. So nothing is
sorted beyond the last box that is needed.

scratch:  [count] entries (see heap.pxd), then the kept boxes
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.search.heap cimport entry, float_key, heapify, index_of, pop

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


cdef inline bint is_suppressed(const Box* box, const Box* kept, Py_ssize_t count, float threshold) noexcept nogil:
    cdef float height, width
    cdef Py_ssize_t i
    for i in range(count):
        height = min(box.high[0], kept[i].high[0]) - max(box.low[0], kept[i].low[0])
        width = min(box.high[1], kept[i].high[1]) - max(box.low[1], kept[i].low[1])
        if min(height, width) > 0 and height * width / (kept[i].area + box.area - height * width) > threshold:
            return True
    return False


cdef int run_suppression(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Suppression* p = <const Suppression*>params
    cdef int64_t* heap = <int64_t*>frame.scratch
    cdef Box* kept_boxes = <Box*>(heap + p.count)
    cdef const float* boxes
    cdef const float* scores
    cdef int32_t* kept
    cdef float* kept_scores
    cdef Py_ssize_t item, waiting, found, i
    cdef int32_t bits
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
            kept_boxes[found] = read_box(boxes + 4 * i, p.centered)
            if not is_suppressed(&kept_boxes[found], kept_boxes, found, p.iou_threshold):
                kept[found], kept_scores[found] = i, scores[i]
                found += 1
        memset(kept + found, 0, (p.most - found) * sizeof(int32_t))
        memset(kept_scores + found, 0, (p.most - found) * sizeof(float))
        (<int32_t*>address(frame, p.kept_counts))[item] = found
    return 0


def suppression(Suppression params):
    return bind(run_suppression, &params, sizeof(params))
