"""A block of float32 layers. With precision="fast", expand multiplies int16 as rounded_gemm.pyx does.

Only the narrow input is then measured and rounded, once for all slices. The ring stays float32, so an activation needs
no bound, small values keep their precision, and an odd one stays in its window.
"""

from minirt._kernels.blocks.ring cimport Ring
from minirt._kernels.elementwise.epilogue cimport Epilogue, clamp, run_stages
from minirt._kernels.executor.step cimport Ref
from minirt._kernels.gemm.packing cimport TOGETHER, Windows, pack_floats
from minirt._kernels.simd cimport isplat, vbits, vf, vfma, vfrom_integers, vload, vsplat, vstore, vstore_up_to

ctypedef vf Word

cdef struct Params:
    Ring ring
    Ref steps           # what 1 stands for in each pixel of x, if that is rounded
    Ref biases          # then those of expand
    Epilogue expand
    Epilogue depthwise

cdef struct Results:
    char* y
    Py_ssize_t stride
    Py_ssize_t width
    Py_ssize_t lanes
    const Epilogue* epilogue

# Rounds a block's input. A work item is TOGETHER pixels.
cdef struct Rounding:
    Ref x
    Ref y
    Ref steps
    Py_ssize_t x_stride
    Py_ssize_t y_stride
    Py_ssize_t pixels
    Py_ssize_t channels

include "minirt/_kernels/blocks/ring.pxi"


cdef inline int pixels_in_word(const int kind) noexcept nogil:
    return 1


cdef inline vi padding_word(const Params* p, const Frame* frame) noexcept nogil:
    return isplat(0)


cdef inline void set_factors(const Params* p, const Frame* frame, Slice* part) noexcept nogil:
    cdef const float* biases = <const float*>address(frame, p.biases)
    cdef Py_ssize_t j
    for j in range(part.vectors):
        part.expand.starts[j] = part.expand.scales[j] = vload(<const float*>part.panel + j * LANES)
        part.expand.biases[j] = vload(biases + part.first + j * LANES) if biases else vsplat(0)
        part.depthwise.starts[j] = vload(<const float*>part.taps + j * p.ring.vector_taps * LANES)


cdef inline void store_in_ring(
    const int kind, const int pixels, const int vectors, Sum (*sums)[3], const Params* p, const Frame* frame,
    const Slice* part, Py_ssize_t pixel, char* words,
) noexcept nogil:
    cdef const float* steps = <const float*>address(frame, p.steps)
    cdef Py_ssize_t vector_bytes = p.ring.words * sizeof(vi), i, j
    cdef vf[MAX_PIXELS * 3] y
    for j in range(vectors):
        for i in range(pixels):
            if Sum is vf:
                y[j * pixels + i] = sums[i][j]
            else:
                y[j * pixels + i] = vfma(
                    vfrom_integers(sums[i][j]) * part.expand.scales[j], vsplat(steps[pixel + i]), part.expand.biases[j]
                )
    clamp(vectors * pixels, y, &p.expand)
    for j in range(vectors):
        for i in range(pixels):
            istore(words + j * vector_bytes + i * sizeof(vi), vbits(y[j * pixels + i]))


cdef void fill_row(
    const Params* p, const Frame* frame, const Slice* part, const char* x, Py_ssize_t pixel, char* row
) noexcept nogil:
    cdef vi[3] zeros = [isplat(0), isplat(0), isplat(0)]
    if address(frame, p.steps):
        expand_row(PAIRS, p, frame, part, <const vi*>zeros, x, pixel, row)
    else:
        expand_row(FLOATS, p, frame, part, <const vf*>part.expand.starts, x, pixel, row)
    cdef Py_ssize_t length = p.ring.across.wide_length * LANES
    run_stages(&p.expand, frame, <float*>row, p.ring.words * LANES, 0, part.vectors, 0, length)


cdef inline void start_results(
    Results* r, const Params* p, const Frame* frame, const Slice* part, const Strip* strip, Py_ssize_t vector
) noexcept nogil:
    r.y = strip.y + vector * sizeof(vf)
    r.stride = p.ring.y_stride
    r.width = p.ring.across.y_length
    r.lanes = part.channels - vector * LANES
    r.epilogue = &p.depthwise


cdef inline void store_results(
    const int pixels, vf* sums, const Results* r, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef char* y = r.y + (row * r.width + column) * r.stride
    cdef Py_ssize_t stride = opaque(r.stride), pixel
    clamp(pixels, sums, r.epilogue)
    if column + pixels <= r.width and r.lanes >= LANES:
        for pixel in range(pixels):
            vstore(<float*>(y + pixel * stride), sums[pixel])
        return
    for pixel in range(pixels):
        if column + pixel < r.width:
            vstore_up_to(<float*>(y + pixel * stride), sums[pixel], r.lanes)


cdef inline void end_results(
    const Params* p, const Frame* frame, const Slice* part, const Strip* strip, Py_ssize_t vector
) noexcept nogil:
    """Nothing is left to do: the tiles store straight to y."""


cdef void convolve_rows(const Params* p, const Frame* frame, const Slice* part, const Strip* strip) noexcept nogil:
    depthwise_rows(FLOATS, p, frame, part, strip)
    run_stages(
        &p.depthwise, frame, <float*>strip.y, p.ring.y_stride // sizeof(float),
        strip.first_pixel, strip.count * p.ring.across.y_length, part.first, part.channels,
    )


cdef int run_rounding(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Rounding* p = <const Rounding*>params
    cdef Py_ssize_t first = begin * TOGETHER, zero = 0
    cdef const char* x = address(frame, p.x) + first * p.x_stride
    cdef Windows rows = Windows(x, x, NULL, &zero, p.x_stride, min(end * TOGETHER, p.pixels) - first, 1, p.channels)
    cdef char* y = address(frame, p.y) + first * p.y_stride
    pack_floats(rows, NULL, <float*>address(frame, p.steps) + first, y, p.y_stride)
    return 0


def round_pixels(Rounding params):
    return bind(run_rounding, &params, sizeof(params))
