"""RoiAlign by averages. A work item is one cell of one box, and its channels go in vectors."""

from libc.math cimport ceil, fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport LANES, vf, vfma, vload_up_to, vsplat, vstore_up_to

cdef struct RoiAlign:
    Ref x
    Ref boxes
    Ref images
    Ref y
    Py_ssize_t image_count
    Py_ssize_t[2] lengths   # the height and the width of an image
    Py_ssize_t[2] cells
    Py_ssize_t channels
    Py_ssize_t samples
    double scale
    double largest          # a box's start and extent
    bint half_pixel

# A cell's samples along one axis.
cdef struct Samples:
    Py_ssize_t count
    double first
    double spacing

cdef struct Taps:
    Py_ssize_t[2] pixels
    float[2] weights


cdef inline Samples find_samples(const RoiAlign* p, const float* box, Py_ssize_t axis, Py_ssize_t cell) noexcept nogil:
    """The count is negative for a box that is too large, or not finite."""
    cdef double start = box[1 - axis] * p.scale - 0.5 * p.half_pixel
    cdef double extent = box[3 - axis] * p.scale - 0.5 * p.half_pixel - start
    if extent < 1 and not p.half_pixel:
        extent = 1
    if not (fabs(start) < p.largest and fabs(extent) < p.largest):
        return Samples(-1, 0, 0)
    cdef double side = extent / p.cells[axis]
    cdef Py_ssize_t count = p.samples or max(<Py_ssize_t>ceil(side), 0)
    return Samples(count, start + (cell + 0.5 / count) * side, side / count)


cdef inline Taps find_taps(double position, Py_ssize_t length, Py_ssize_t count) noexcept nogil:
    cdef double share = 1.0 / count if -1 <= position <= length else 0
    cdef Taps taps
    position = min(max(position, 0), length - 1)
    taps.pixels[0] = <Py_ssize_t>position
    taps.pixels[1] = min(taps.pixels[0] + 1, length - 1)
    taps.weights[0] = (1 - (position - taps.pixels[0])) * share
    taps.weights[1] = (position - taps.pixels[0]) * share
    return taps


cdef inline void add_sample(const RoiAlign* p, const float* image, Taps rows, Taps columns, float* y) noexcept nogil:
    cdef Py_ssize_t channels = p.channels, done = 0, i, j
    cdef const float* pixel
    cdef vf total
    while done < channels:
        total = vload_up_to(y + done, channels - done)
        for i in range(2):
            for j in range(2):
                pixel = image + (rows.pixels[i] * p.lengths[1] + columns.pixels[j]) * channels + done
                total = vfma(vload_up_to(pixel, channels - done), vsplat(rows.weights[i] * columns.weights[j]), total)
        vstore_up_to(y + done, total, channels - done)
        done += LANES


cdef int run_roi_align(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const RoiAlign* p = <const RoiAlign*>params
    cdef Py_ssize_t item, index, image, i, j
    cdef const float* box
    cdef const float* x
    cdef float* y
    cdef Samples down, across
    cdef Taps rows
    for item in range(begin, end):
        index = item // (p.cells[0] * p.cells[1])
        box, image = <const float*>address(frame, p.boxes) + 4 * index, (<int64_t*>address(frame, p.images))[index]
        down = find_samples(p, box, 0, item // p.cells[1] % p.cells[0])
        across = find_samples(p, box, 1, item % p.cells[1])
        if down.count < 0 or across.count < 0 or not 0 <= image < p.image_count:
            return 1
        x = <const float*>address(frame, p.x) + image * p.lengths[0] * p.lengths[1] * p.channels
        y = <float*>address(frame, p.y) + item * p.channels
        memset(y, 0, p.channels * sizeof(float))
        for i in range(down.count):
            rows = find_taps(down.first + i * down.spacing, p.lengths[0], down.count)
            for j in range(across.count):
                add_sample(p, x, rows, find_taps(across.first + j * across.spacing, p.lengths[1], across.count), y)
    return 0


def roi_align(RoiAlign params):
    return bind(run_roi_align, &params, sizeof(params))
