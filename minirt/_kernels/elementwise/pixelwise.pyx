"""An epilogue with no kernel before it: a chain of elementwise ops, on a few pixels at a time while they are warm."""

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages_from
from minirt._kernels.executor.step cimport Frame, Ref, address, bind

cdef struct Pixelwise:
    Ref x
    Ref y
    Py_ssize_t x_stride
    Py_ssize_t y_stride
    Py_ssize_t pixels
    Py_ssize_t channels
    Py_ssize_t pixel_block    # a work item
    Epilogue epilogue         # all of it in stages


cdef int run_pixelwise(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Pixelwise* p = <const Pixelwise*>params
    cdef Py_ssize_t item, first
    for item in range(begin, end):
        first = item * p.pixel_block
        run_stages_from(
            &p.epilogue, frame, <float*>address(frame, p.x) + first * p.x_stride, p.x_stride,
            <float*>address(frame, p.y) + first * p.y_stride, p.y_stride,
            first, min(p.pixel_block, p.pixels - first), 0, p.channels,
        )
    return 0


def pixelwise(Pixelwise params):
    return bind(run_pixelwise, &params, sizeof(params))
