"""The epilogue of the integer kernels, which turns a block of their sums into results while it is in the L1 cache.

Each sum is scaled and gets its bias. results.pyx has a function for each kind of result.
"""

from minirt._kernels.elementwise.block cimport Operand
from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages_from
from minirt._kernels.executor.step cimport Frame, Ref
from minirt._kernels.simd.requantize cimport OutputRange

cdef struct ToBytes:
    OutputRange output_range
    bint is_bounded               # no result can leave the range of int32, and there is no side input
    Py_ssize_t channels
    Py_ssize_t period             # whole pixels that are whole vectors of bytes, if it `is_bounded`; else 0
    Ref side                      # int8, which is added before the rounding
    Py_ssize_t side_stride
    float side_scale
    Epilogue epilogue             # functions on the bytes, which round again

cdef struct ToFloats:
    Ref residual
    Py_ssize_t residual_stride
    Epilogue epilogue

# gain * x * gate(alpha * x + beta), rounded. The gate is a hard-swish's ramp or a swish's sigmoid.
cdef struct Gated:
    OutputRange output_range
    bint is_hard
    float alpha
    float beta
    Ref gains                     # for each channel

cdef union Variant:
    Gated gated
    ToBytes to_bytes
    ToFloats to_floats

cdef struct IntegerEpilogue:
    size_t function               # a Finish
    Py_ssize_t element_size
    Ref scales                    # a float for each channel, repeated up to any `period`, and a spare vector
    Ref biases
    Variant variant

# A block of sums, and where its results go. Strides are in bytes.
cdef struct Sums:
    const char* data              # a vector beyond each row may be read
    Py_ssize_t stride
    char* y
    Py_ssize_t y_stride
    const Py_ssize_t* targets     # where each pixel starts, if they are not evenly spaced; else NULL
    Py_ssize_t first_pixel
    Py_ssize_t pixels
    Py_ssize_t first_channel
    Py_ssize_t channels

ctypedef void (*Finish)(const IntegerEpilogue* epilogue, const Frame* frame, Sums sums) noexcept nogil


cdef inline void finish(const IntegerEpilogue* epilogue, const Frame* frame, const Sums* sums) noexcept nogil:
    (<Finish>epilogue.function)(epilogue, frame, sums[0])


cdef inline void run_byte_stages(const ToBytes* p, const Frame* frame, const Sums* s) noexcept nogil:
    cdef Operand y = Operand(s.y, s.y_stride, 1)
    run_stages_from(&p.epilogue, frame, y, y, s.first_pixel, s.pixels, s.first_channel, s.channels)
