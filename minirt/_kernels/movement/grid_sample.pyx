"""GridSample on images, nearest or bilinear. A work item is one output pixel, and its channels go in vectors."""

from libc.math cimport fabs, floor, fmod, rint

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport LANES, vf, vfma, vload_up_to, vsplat, vstore_up_to

cdef enum:   # what lies outside
    ZEROS
    BORDER
    REFLECTION

# Where -1 and 1 are, in pixels.
cdef struct Axis:
    Py_ssize_t length
    double first
    double last

cdef struct GridSample:
    Ref x
    Ref grid
    Ref y
    Axis height
    Axis width
    Py_ssize_t channels
    Py_ssize_t y_pixels     # of one image
    int outside
    bint nearest

cdef struct Taps:
    Py_ssize_t[2] cells
    float[2] weights


cdef inline double reflect(double position, const Axis* axis) noexcept nogil:
    cdef double span = axis.last - axis.first
    if axis.first <= position <= axis.last:
        return position
    return axis.last - fabs(fmod(fabs(position - axis.first), 2 * span) - span) if span else 0


cdef inline Taps find_taps(const GridSample* p, const Axis* axis, double coordinate) noexcept nogil:
    """In float64, so that a position is on the same side of a tie as the reference has it."""
    cdef double position = axis.first + (coordinate + 1) / 2 * (axis.last - axis.first), cell
    cdef Taps taps
    cdef Py_ssize_t tap
    if p.outside == BORDER:
        position = -2 if position < -2 else axis.length + 1 if position > axis.length + 1 else position
    if p.outside == REFLECTION and p.nearest:
        position = reflect(position, axis)
    for tap in range(2):
        cell = rint(position) if p.nearest else floor(position) + tap
        taps.weights[tap] = 1 - tap if p.nearest else 1 - fabs(cell - position)
        if p.outside == ZEROS and (cell < 0 or cell >= axis.length):
            taps.weights[tap] = 0
        if p.outside == REFLECTION:
            cell = reflect(cell, axis)
        taps.cells[tap] = axis.length - 1 if cell >= axis.length else <Py_ssize_t>cell if cell > 0 else 0
    return taps


cdef int run_grid_sample(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const GridSample* p = <const GridSample*>params
    cdef const float* grid = <const float*>address(frame, p.grid)
    cdef const float* x = <const float*>address(frame, p.x)
    cdef float* y = <float*>address(frame, p.y)
    cdef const float* corners[4]
    cdef float[4] weights
    cdef Py_ssize_t channels = p.channels, pixel, first_row, corner, done
    cdef Taps rows, columns
    cdef vf total
    for pixel in range(begin, end):
        columns = find_taps(p, &p.width, grid[2 * pixel])
        rows = find_taps(p, &p.height, grid[2 * pixel + 1])
        first_row = pixel // p.y_pixels * p.height.length
        for corner in range(4):
            weights[corner] = rows.weights[corner // 2] * columns.weights[corner % 2]
            corners[corner] = x + channels * (
                (first_row + rows.cells[corner // 2]) * p.width.length + columns.cells[corner % 2]
            )
        done = 0
        while done < channels:
            total = vsplat(0)
            for corner in range(1 if p.nearest else 4):
                if weights[corner] != 0:   # a pixel without weight may hold NaN
                    total = vfma(vload_up_to(corners[corner] + done, channels - done), vsplat(weights[corner]), total)
            vstore_up_to(y + pixel * channels + done, total, channels - done)
            done += LANES
    return 0


def grid_sample(GridSample params):
    return bind(run_grid_sample, &params, sizeof(params))
