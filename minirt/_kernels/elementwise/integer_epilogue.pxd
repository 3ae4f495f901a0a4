"""The epilogue of the integer kernels, which turns a block of their sums into results while it is in the L1 cache.

Each sum is scaled and gets its bias. The result is bytes, as in requantize.pxd, or floats with the stages of
epilogue.pxd, or the sums as they are. The microkernels only store their sums, so they stay small, and here the loops
are long enough to fill whole vectors of bytes.

scales, biases: a float for each channel, repeated over and over up to `period` and four vectors beyond
"""

from libc.stdint cimport int32_t

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport Frame, Ref, address
from minirt._kernels.simd cimport (
    LANES, iload, istore, vclamp, vf, vfma, vfrom_integers, vload, vload_up_to, vsplat, vstore_up_to,
)
from minirt._kernels.simd.requantize cimport OutputRange, load_bytes, requantize, requantize_four, store_bytes

cdef enum:
    TO_BYTES
    TO_FLOATS
    TO_INT32

cdef struct IntegerEpilogue:
    int kind
    Py_ssize_t element_size
    Ref scales
    Ref biases
    Py_ssize_t channels
    Py_ssize_t period             # a multiple of the channels, and at least four vectors
    Ref residual                  # int8 for bytes, else floats
    Py_ssize_t residual_stride    # in bytes
    float residual_scale          # of int8
    OutputRange output_range      # of bytes
    Epilogue epilogue             # of floats

# A block of sums, and where its results go. Strides are in bytes.
cdef struct Sums:
    const char* data              # a vector beyond each row may be read
    Py_ssize_t stride
    const float* row_scales       # a further factor for each pixel, for floats; NULL for none
    char* y
    Py_ssize_t y_stride
    const Py_ssize_t* targets     # where each pixel starts, if they are not evenly spaced; else NULL
    Py_ssize_t first_pixel
    Py_ssize_t pixels
    Py_ssize_t first_channel
    Py_ssize_t channels

# Sums that lie side by side, as their results will.
cdef struct Run:
    const int32_t* sums
    const float* scales
    const float* biases
    const char* residual
    char* y
    Py_ssize_t count


cdef inline vf load_sums(const bint in_floats, const int32_t* sums) noexcept nogil:
    return vload(<const float*>sums) if in_floats else vfrom_integers(iload(sums))


cdef inline vf scaled(const bint in_floats, const Run* run, Py_ssize_t index, Py_ssize_t channel) noexcept nogil:
    return vfma(load_sums(in_floats, run.sums + index), vload(run.scales + channel), vload(run.biases + channel))


cdef inline void to_bytes(const bint in_floats, const IntegerEpilogue* e, const Run* run) noexcept nogil:
    cdef Py_ssize_t index = 0, channel = 0, j
    cdef vf[4] units
    cdef vf residual
    while index + 4 * LANES <= run.count and not run.residual:
        for j in range(4):
            units[j] = scaled(in_floats, run, index + j * LANES, channel + j * LANES)
        istore(run.y + index, requantize_four(units, &e.output_range))
        index += 4 * LANES
        channel += 4 * LANES
        channel -= e.period if channel >= e.period else 0
    while index < run.count:
        units[0] = scaled(in_floats, run, index, channel)
        if run.residual:
            residual = vfrom_integers(load_bytes(True, run.residual + index, run.count - index))
            units[0] = vfma(residual, vsplat(e.residual_scale), units[0])
        store_bytes(run.y + index, requantize(units[0], &e.output_range), run.count - index)
        index += LANES
        channel += LANES


cdef inline void to_float_vector(
    const bint in_floats, const IntegerEpilogue* e, const Run* run, vf row_scale, Py_ssize_t index, Py_ssize_t lanes
) noexcept nogil:
    cdef vf y = load_sums(in_floats, run.sums + index) * vload(run.scales + index)
    y = vfma(y, row_scale, vload(run.biases + index))
    if run.residual:
        y += vload_up_to(<const float*>run.residual + index, lanes)
    vstore_up_to(<float*>run.y + index, vclamp(y, vsplat(e.epilogue.low), vsplat(e.epilogue.high)), lanes)


cdef inline void to_floats(const bint in_floats, const IntegerEpilogue* e, const Run* run, vf row_scale) noexcept nogil:
    cdef Py_ssize_t index = 0
    while index + LANES <= run.count:
        to_float_vector(in_floats, e, run, row_scale, index, LANES)
        index += LANES
    if index < run.count:
        to_float_vector(in_floats, e, run, row_scale, index, run.count % LANES)


cdef inline void to_int32(const bint in_floats, const Run* run) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(run.count):
        (<int32_t*>run.y)[index] = <int32_t>(<const float*>run.sums)[index] if in_floats else run.sums[index]


cdef inline void finish_rows(
    const int kind, const bint in_floats, IntegerEpilogue e, const Frame* frame, Sums s
) noexcept nogil:
    """It takes copies, which the compiler knows that no store can change."""
    cdef const char* residual = address(frame, e.residual)
    cdef Py_ssize_t row, rows = s.pixels
    cdef Run run
    run.scales = <const float*>address(frame, e.scales) + s.first_channel
    run.biases = <const float*>address(frame, e.biases) + s.first_channel
    run.count = s.channels
    if kind == TO_BYTES and s.y_stride == e.channels == s.channels and s.stride == 4 * s.channels and not residual:
        run.count *= rows   # with no gaps between the pixels, all make one run
        rows = 1
    if residual:
        residual += s.first_pixel * e.residual_stride + s.first_channel * e.element_size
    for row in range(rows):
        run.sums = <const int32_t*>(s.data + row * s.stride)
        run.y = s.y + (s.targets[row] if s.targets else row * s.y_stride)
        run.residual = residual + row * e.residual_stride if residual else NULL
        if kind == TO_BYTES:
            to_bytes(in_floats, &e, &run)
        elif kind == TO_FLOATS:
            to_floats(in_floats, &e, &run, vsplat(s.row_scales[row] if s.row_scales else 1))
        else:
            to_int32(in_floats, &run)


cdef inline void finish(
    const bint in_floats, const IntegerEpilogue* e, const Frame* frame, const Sums* s
) noexcept nogil:
    """`in_floats` says that the sums are whole numbers in float32."""
    if e.kind == TO_BYTES:
        finish_rows(TO_BYTES, in_floats, e[0], frame, s[0])
    elif e.kind == TO_FLOATS:
        finish_rows(TO_FLOATS, in_floats, e[0], frame, s[0])
        run_stages(
            &e.epilogue, frame, <float*>s.y, s.y_stride // sizeof(float),
            s.first_pixel, s.pixels, s.first_channel, s.channels,
        )
    else:
        finish_rows(TO_INT32, in_floats, e[0], frame, s[0])
