"""The parameters of the loops in ring.pxi."""

from minirt._kernels.executor.step cimport Ref

# Along the rows or along the columns.
cdef struct Axis:
    Py_ssize_t wide_length
    Py_ssize_t y_length
    Py_ssize_t terms      # the products that a window takes
    Py_ssize_t gap        # from one to the next
    Py_ssize_t stride
    Py_ssize_t before

cdef struct Ring:
    Ref x
    Ref y                       # or the band, where there is a project
    Py_ssize_t[3] x_strides     # in bytes: images, and the rows and columns of the wide map
    Py_ssize_t y_stride
    Py_ssize_t element_size     # of y
    Axis down
    Axis across
    int window                  # its place in TILED
    Py_ssize_t channels
    Ref panels                  # of expand, as macrokernel.pxi has them. One is a slice
    Ref offsets
    Py_ssize_t k
    Py_ssize_t nr
    Ref taps
    Py_ssize_t vector_taps      # the rows of `taps` for each vector
    bint prefetches             # the weights are many
    Py_ssize_t strip            # the most rows of one
    Py_ssize_t height           # of the ring
    Py_ssize_t words            # in a row of the ring, for each vector
    Py_ssize_t margin           # of those, before the first pixel
    Py_ssize_t full_words       # and those that hold nothing but pixels
    Py_ssize_t rows             # of y, over all images
    Py_ssize_t band             # a work item is so many rows by so many channels
    Py_ssize_t channel_block
    size_t project              # a StepFunction, or 0
    Ref project_params
    Py_ssize_t project_items    # for each band
    Py_ssize_t[4] places        # of the parts of the scratch
