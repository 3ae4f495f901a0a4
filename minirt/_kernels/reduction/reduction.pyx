"""Reductions, softmax and layer normalization, over the middle axis of a tensor seen as [outer, count, inner].

Where `inner` is more than 1, the lanes of a vector hold neighbouring lines and never meet. Where it is 1, a vector
holds a stretch of one line, and its lanes are combined at the end.
"""

from libc.math cimport INFINITY, logf, sqrtf

from minirt._kernels.simd cimport (
    LANES, ilane_numbers, vexchange, vf, vfrom_integers, vlane, vless, vload, vload_up_to, vmaximum, vminimum, vselect,
    vsplat, vstore, vstore_up_to, with_constant,
)
from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.simd.vector_math cimport vexp_saturating

cpdef enum:
    ReduceSum, ReduceProd, ReduceMax, ReduceMin

cdef enum:
    VECTORS = 4     # independent running results, which hide the latency of each
    RUN = 256       # a long sum goes in runs, or its late terms would be lost in its rounding
    LINES = 8       # that are standardized together, while they fit the L1 cache

REDUCED_TOGETHER = VECTORS * LANES

cdef struct Lines:
    Ref x
    Ref y
    Py_ssize_t count
    Py_ssize_t inner
    Py_ssize_t x_outer_stride
    Py_ssize_t x_stride
    Py_ssize_t y_outer_stride
    Py_ssize_t y_stride     # softmax only
    int kind                # reductions only
    float scale             # reductions only
    bint logarithm          # softmax only

# A work item is a line, whose elements are adjacent.
cdef struct Standardizing:
    Ref x
    Ref y
    Py_ssize_t count
    Py_ssize_t x_stride
    Py_ssize_t y_stride
    float epsilon
    Epilogue epilogue


cdef inline float neutral(const int kind) noexcept nogil:
    return 0 if kind == ReduceSum else 1 if kind == ReduceProd else -INFINITY if kind == ReduceMax else INFINITY


cdef inline vf combine(const int kind, vf total, vf x) noexcept nogil:
    if kind == ReduceSum:
        return total + x
    if kind == ReduceProd:
        return total * x
    return vmaximum(x, total) if kind == ReduceMax else vminimum(x, total)


cdef inline void reduce_across(
    const int kind, const int vectors, const float* x, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t lanes, vf* totals
) noexcept nogil:
    cdef vf[VECTORS] run
    cdef Py_ssize_t block, index, j
    for j in range(vectors):
        totals[j] = vsplat(neutral(kind))
    for block in range(ceil_div(count, RUN)):
        for j in range(vectors):
            run[j] = vsplat(neutral(kind))
        for index in range(block * RUN, min((block + 1) * RUN, count)):
            for j in range(vectors):
                run[j] = combine(kind, run[j], vload_up_to(x + index * stride + j * LANES, lanes))
        for j in range(vectors):
            totals[j] = combine(kind, totals[j], run[j])


cdef inline vf first_lanes_of(const int kind, vf v, Py_ssize_t lanes) noexcept nogil:
    if lanes >= LANES:
        return v
    return vselect(vless(vfrom_integers(ilane_numbers()), vsplat(lanes)), v, vsplat(neutral(kind)))


cdef inline vf in_all_lanes(const int kind, vf v) noexcept nogil:
    """Their total, in as many steps as their count has bits."""
    cdef int bit
    for bit in range(4):
        v = combine(kind, v, vexchange(v, 1 << bit)) if 1 << bit < LANES else v
    return v


cdef inline float reduce_along(const int kind, const float* x, Py_ssize_t count) noexcept nogil:
    cdef vf total = vsplat(neutral(kind))
    cdef vf[VECTORS] totals
    cdef Py_ssize_t index, done = count - count % (VECTORS * LANES)
    if done:
        reduce_across(kind, VECTORS, x, VECTORS * LANES, done // (VECTORS * LANES), LANES, totals)
        for index in range(VECTORS):
            total = combine(kind, total, totals[index])
    while done < count:
        total = combine(kind, total, first_lanes_of(kind, vload_up_to(x + done, count - done), count - done))
        done += LANES
    return vlane(in_all_lanes(kind, total), 0)


cdef inline void reduce_item(const int kind, const Lines* p, const float* x, float* y, Py_ssize_t lines) noexcept nogil:
    cdef vf[VECTORS] totals
    cdef Py_ssize_t j
    if p.inner == 1 and p.x_stride == 1:
        y[0] = reduce_along(kind, x, p.count) * p.scale
    elif lines == VECTORS * LANES:
        reduce_across(kind, VECTORS, x, p.x_stride, p.count, LANES, totals)
        for j in range(VECTORS):
            vstore(y + j * LANES, totals[j] * vsplat(p.scale))
    else:
        for j in range(ceil_div(lines, LANES)):
            reduce_across(kind, 1, x + j * LANES, p.x_stride, p.count, lines - j * LANES, totals)
            vstore_up_to(y + j * LANES, totals[0] * vsplat(p.scale), lines - j * LANES)


cdef int run_reduction(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item is up to REDUCED_TOGETHER neighbouring lines."""
    cdef const Lines* p = <const Lines*>params
    cdef Py_ssize_t blocks = ceil_div(p.inner, VECTORS * LANES), item, first, lines
    cdef const float* x
    cdef float* y
    for item in range(begin, end):
        first = item % blocks * VECTORS * LANES
        lines = min(p.inner - first, VECTORS * LANES)
        x = <const float*>address(frame, p.x) + item // blocks * p.x_outer_stride + first
        y = <float*>address(frame, p.y) + item // blocks * p.y_outer_stride + first
        with_constant(reduce_item, ReduceMin + 1, p.kind, p, x, y, lines)
    return 0


cdef inline void softmax_of(
    const bint along, const Lines* p, const float* x, float* y, Py_ssize_t lines, vf largest
) noexcept nogil:
    """One line `along` the lanes, or one line in each lane. Subtracting the largest input keeps exp in range."""
    cdef Py_ssize_t vectors = ceil_div(p.count, LANES) if along else p.count, index, lanes
    cdef Py_ssize_t x_stride = LANES if along else p.x_stride, y_stride = LANES if along else p.y_stride
    cdef float[LANES] logarithms
    cdef vf total = vsplat(0), run = vsplat(0), v = vsplat(0)
    for index in range(vectors):
        lanes = p.count - index * LANES if along else lines
        v = vexp_saturating(vload_up_to(x + index * x_stride, lanes) - largest)
        run += first_lanes_of(ReduceSum, v, lanes)
        if index % RUN == RUN - 1:
            total += run
            run = vsplat(0)
        if index < vectors - 1:   # the last stays in its register, since a load would wait long for a masked store
            vstore_up_to(y + index * y_stride, v, lanes)
    total = in_all_lanes(ReduceSum, total + run) if along else total + run
    for index in range(LANES if p.logarithm else 0):
        logarithms[index] = logarithms[0] if along and index else logf(vlane(total, index))
    total = vsplat(1) / total
    for index in reversed(range(vectors)):
        lanes = p.count - index * LANES if along else lines
        if p.logarithm:
            v = vload_up_to(x + index * x_stride, lanes) - largest - vload(logarithms)
        else:
            v = (v if index == vectors - 1 else vload_up_to(y + index * y_stride, lanes)) * total
        vstore_up_to(y + index * y_stride, v, lanes)


cdef int run_softmax(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """An item is up to LANES neighbouring lines. A lone line's maximum is found a turn early, to hide its latency."""
    cdef const Lines* p = <const Lines*>params
    cdef const float* x = <const float*>address(frame, p.x)
    cdef float* y = <float*>address(frame, p.y)
    cdef Py_ssize_t blocks = ceil_div(p.inner, LANES), item, first
    cdef const float* lines
    cdef vf largest, following
    if p.inner == 1 and p.x_stride == 1 and p.y_stride == 1:
        following = vsplat(reduce_along(ReduceMax, x + begin * p.x_outer_stride, p.count))
        for item in range(begin, end):
            largest = following
            following = vsplat(reduce_along(ReduceMax, x + min(item + 1, end - 1) * p.x_outer_stride, p.count))
            softmax_of(True, p, x + item * p.x_outer_stride, y + item * p.y_outer_stride, 1, largest)
        return 0
    for item in range(begin, end):
        first = item % blocks * LANES
        lines = x + item // blocks * p.x_outer_stride + first
        reduce_across(ReduceMax, 1, lines, p.x_stride, p.count, p.inner - first, &largest)
        softmax_of(False, p, lines, y + item // blocks * p.y_outer_stride + first, p.inner - first, largest)
    return 0


cdef inline void centre(
    const bint squares, const float* x, float* y, Py_ssize_t count, vf mean, vf factor
) noexcept nogil:
    cdef Py_ssize_t index
    cdef vf centred
    for index in range(ceil_div(count, LANES)):
        centred = vload_up_to(x + index * LANES, count - index * LANES) - mean
        vstore_up_to(y + index * LANES, centred * (centred if squares else factor), count - index * LANES)


cdef int run_standardize(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    """A few lines at a time, so that each phase has sums and roots that do not wait for each other."""
    cdef const Standardizing* p = <const Standardizing*>params
    cdef const float* x = <const float*>address(frame, p.x)
    cdef float* y = <float*>address(frame, p.y)
    cdef Py_ssize_t together = LINES if p.count <= 4 * RUN else 1, last, line
    cdef float[LINES] means, factors
    cdef float variance
    while begin < end:
        last = min(begin + together, end)
        for line in range(begin, last):
            means[line - begin] = reduce_along(ReduceSum, x + line * p.x_stride, p.count) / p.count
        for line in range(begin, last):
            centre(True, x + line * p.x_stride, y + line * p.y_stride, p.count, vsplat(means[line - begin]), vsplat(1))
        for line in range(begin, last):
            variance = reduce_along(ReduceSum, y + line * p.y_stride, p.count) / p.count
            factors[line - begin] = 1 / sqrtf(variance + p.epsilon)
        for line in range(begin, last):
            centre(
                False, x + line * p.x_stride, y + line * p.y_stride, p.count,
                vsplat(means[line - begin]), vsplat(factors[line - begin]),
            )
        run_stages(&p.epilogue, frame, y + begin * p.y_stride, p.y_stride, begin, last - begin, 0, p.count)
        begin = last
    return 0


def standardize(Standardizing params):
    return bind(run_standardize, &params, sizeof(params))


def reduction(Lines params):
    return bind(run_reduction, &params, sizeof(params))


def softmax(Lines params):
    return bind(run_softmax, &params, sizeof(params))
