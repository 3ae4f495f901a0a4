"""Resizing images whose pixels are bytes, or too narrow to fill a vector. A work item is one output row.

The input's rows are blended first, whole, into one row of floats. Then each output pixel is blended from that row with
full vectors, whose spare lanes the next pixel overwrites. Both rows stay in the L1 cache.

cells, weights:  [position][tap]
scratch:         the two rows, each with a vector to spare
"""

from libc.stdint cimport int64_t

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport (
    LANES, istore, vf, vfma, vfrom_integers, vload, vload_up_to, vsplat, vstore, vstore_up_to,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes

cdef enum:
    FLOAT32
    UINT8
    INT8

TYPES = {"float32": FLOAT32, "uint8": UINT8, "int8": INT8}

cdef struct Axis:
    Ref cells
    Ref weights
    Py_ssize_t taps
    Py_ssize_t x_length
    Py_ssize_t y_length

cdef struct ResizeImage:
    Ref x
    Ref y
    Ref shift       # a row that is added to each row of floats
    Axis height
    Axis width
    Py_ssize_t channels
    int x_type
    int y_type
    float zero_point            # of x
    OutputRange output_range    # for bytes


cdef inline vf load(const int kind, const char* x, Py_ssize_t index, Py_ssize_t lanes) noexcept nogil:
    if kind == FLOAT32:
        return vload_up_to(<const float*>x + index, lanes)
    return vfrom_integers(load_bytes(kind == INT8, x + index, lanes))


cdef inline void blend_rows(
    const int kind, const Py_ssize_t taps, const char* image, Py_ssize_t count, const int64_t* cells,
    const float* weights, vf zero_point, float* y,
) noexcept nogil:
    cdef Py_ssize_t done = 0, tap
    cdef vf total, x
    while done < count:
        total = vsplat(0)
        for tap in range(taps):
            x = load(kind, image, cells[tap] * count + done, count - done) - zero_point
            total = vfma(x, vsplat(weights[tap]), total)
        vstore(y + done, total)
        done += LANES


cdef inline void blend_pixels(
    const Py_ssize_t taps, const Py_ssize_t vectors, const ResizeImage* p, const Frame* frame, const float* x, float* y
) noexcept nogil:
    cdef const int64_t* cells = <const int64_t*>address(frame, p.width.cells)
    cdef const float* weights = <const float*>address(frame, p.width.weights)
    cdef Py_ssize_t channels = p.channels, pixel, vector, tap
    cdef vf total
    for pixel in range(p.width.y_length):
        for vector in range(vectors):
            total = vsplat(0)
            for tap in range(pixel * taps, pixel * taps + taps):
                total = vfma(vload(x + cells[tap] * channels + vector * LANES), vsplat(weights[tap]), total)
            vstore(y + pixel * channels + vector * LANES, total)


cdef inline void store_row(
    int kind, OutputRange bounds, const float* row, const float* shift, Py_ssize_t count, char* y
) noexcept nogil:
    cdef Py_ssize_t done = 0, j
    cdef vf[4] four
    while kind != FLOAT32 and done + 4 * LANES <= count:
        for j in range(4):
            four[j] = vload(row + done + j * LANES)
        istore(y + done, requantize_four(False, four, &bounds))
        done += 4 * LANES
    while done < count:
        if kind == FLOAT32:
            vstore_up_to(<float*>y + done, vload(row + done) + vload(shift + done), count - done)
        else:
            store_bytes(y + done, requantize(vload(row + done), &bounds), count - done)
        done += LANES


cdef int run_resize_image(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const ResizeImage* p = <const ResizeImage*>params
    cdef Py_ssize_t x_count = p.width.x_length * p.channels, y_count = p.width.y_length * p.channels
    cdef Py_ssize_t x_size = sizeof(float) if p.x_type == FLOAT32 else 1, taps = p.height.taps, row
    cdef float* blended = <float*>frame.scratch
    cdef float* result = blended + x_count + LANES
    cdef const char* image
    cdef const int64_t* cells
    cdef const float* weights
    cdef vf zero_point = vsplat(p.zero_point)
    vstore(blended + x_count, vsplat(0))
    for row in range(begin, end):
        image = address(frame, p.x) + row // p.height.y_length * p.height.x_length * x_count * x_size
        cells = <const int64_t*>address(frame, p.height.cells) + row % p.height.y_length * taps
        weights = <const float*>address(frame, p.height.weights) + row % p.height.y_length * taps
        if p.x_type == UINT8 and taps == 2:   # constants let the compiler unroll the usual cases
            blend_rows(UINT8, 2, image, x_count, [cells[0], cells[1]], [weights[0], weights[1]], zero_point, blended)
        else:
            blend_rows(p.x_type, taps, image, x_count, cells, weights, zero_point, blended)
        if p.width.taps == 2 and p.channels <= LANES:
            blend_pixels(2, 1, p, frame, blended, result)
        else:
            blend_pixels(p.width.taps, (p.channels + LANES - 1) // LANES, p, frame, blended, result)
        store_row(
            p.y_type, p.output_range, result, <const float*>address(frame, p.shift), y_count,
            address(frame, p.y) + row * y_count * (sizeof(float) if p.y_type == FLOAT32 else 1),
        )
    return 0


def resize_image(ResizeImage params):
    return bind(run_resize_image, &params, sizeof(params))
