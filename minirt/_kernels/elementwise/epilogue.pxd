"""The epilogue: the elementwise ops that a kernel applies to its results before they leave the cache."""

from libc.math cimport INFINITY

from minirt._kernels.elementwise.block cimport Block, Operand, Operation, element, operate
from minirt._kernels.executor.step cimport Frame, Ref, address
from minirt._kernels.simd cimport vf, vmax, vmin, vsplat

cdef enum:
    MAX_STAGES = 4

cdef struct Stage:
    Operation operation
    Ref operand
    Py_ssize_t pixel_stride     # the operand's, in bytes
    Py_ssize_t channel_stride
    bint operand_first
    Ref constants               # for a function on bytes: its table or its struct
    Py_ssize_t constants_stride   # from one channel's to the next

# A kernel clamps its sums while they are in registers, which covers ReLU and its kin at no cost. Any further stages
# run over each finished block while it is still in the L1 cache, so no microkernel branches on them.
cdef struct Epilogue:
    float low
    float high
    Py_ssize_t count
    Stage[MAX_STAGES] stages


cdef inline void clamp(const int count, vf* y, const Epilogue* epilogue) noexcept nogil:
    """A minimum or a maximum costs as much as a product, so those that can do nothing are skipped."""
    cdef Py_ssize_t i
    if epilogue.low > -INFINITY:
        for i in range(count):
            y[i] = vmax(vsplat(epilogue.low), y[i])
    if epilogue.high < INFINITY:
        for i in range(count):
            y[i] = vmin(vsplat(epilogue.high), y[i])


cdef inline void run_stages_from(
    const Epilogue* epilogue, const Frame* frame, Operand x, Operand y,
    Py_ssize_t first_pixel, Py_ssize_t pixels, Py_ssize_t first_channel, Py_ssize_t channels,
) noexcept nogil:
    """Apply the stages to a block, whose first element `x` points at. All but the first work in place, on `y`."""
    cdef Block block
    cdef Operand other
    cdef const Stage* stage
    cdef Py_ssize_t index
    for index in range(epilogue.count):
        stage = &epilogue.stages[index]
        other = Operand(address(frame, stage.operand), stage.pixel_stride, stage.channel_stride)
        if other.data:
            other.data = element(&other, first_pixel, first_channel)
        block.rows = pixels
        block.columns = channels
        block.y = y
        block.a = other if stage.operand_first else x
        block.b = x if stage.operand_first else other
        block.c = Operand(address(frame, stage.constants), 0, stage.constants_stride)
        if stage.constants_stride:
            block.c.data = element(&block.c, 0, first_channel)
        operate(&stage.operation, &block)
        x = y


cdef inline void run_stages(
    const Epilogue* epilogue, const Frame* frame, float* y, Py_ssize_t y_stride,
    Py_ssize_t first_pixel, Py_ssize_t pixels, Py_ssize_t first_channel, Py_ssize_t channels,
) noexcept nogil:
    cdef Operand floats = Operand(<char*>y, y_stride * sizeof(float), sizeof(float))
    run_stages_from(epilogue, frame, floats, floats, first_pixel, pixels, first_channel, channels)
