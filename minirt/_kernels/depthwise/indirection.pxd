"""The indirection buffer, through which depthwise convolution and pooling find their input.

Before each output row it is filled with a pointer to every input pixel that the row's windows meet. Padding points at
one constant pixel, so the microkernels have no border tests, and they need not know how many axes there are.
A *line* of the buffer is one row of the window, in one plane, across the whole padded width.

scratch: [the kernel's own], [line][column] pointers
"""

from minirt._kernels.executor.step cimport Frame, Ref, address

cdef struct Indirection:
    Ref x
    Ref y
    Ref padding               # one pixel of the padding's value
    Py_ssize_t[3] x_extent    # planes, rows, columns
    Py_ssize_t[3] y_extent
    Py_ssize_t[3] size
    Py_ssize_t[3] stride
    Py_ssize_t[3] dilation
    Py_ssize_t[3] before
    Py_ssize_t x_pixel_stride   # in bytes
    Py_ssize_t y_pixel_stride
    Py_ssize_t columns        # of the buffer
    Py_ssize_t place          # of the buffer, in the scratch
    Py_ssize_t rows           # of the output, over all images and planes
    Py_ssize_t channels
    Py_ssize_t row_block      # a work item is a block of rows by a block of channels
    Py_ssize_t channel_block
    Py_ssize_t channel_blocks   # the last takes what is left over as well
    Py_ssize_t ring_rows      # in a pipeline x holds only this many rows, the latest; otherwise 0
    bint prefetches           # x is too large for the caches
    bint keeps_padding_lines  # otherwise those that lie wholly in the padding are left out, at either end

# One output row of a work item.
cdef struct Row:
    const char** pointers
    Py_ssize_t first_line     # its number within the window
    Py_ssize_t lines
    Py_ssize_t first_pixel
    Py_ssize_t first_channel
    Py_ssize_t end_channel
    char* y
    const char* next_x        # the input rows that the next output row adds

ctypedef void (*RowFunction)(const void* params, const Frame* frame, const Row* row) noexcept nogil


cdef inline Py_ssize_t within_image(const Indirection* s, Py_ssize_t output_pixel) noexcept nogil:
    return output_pixel % (s.y_extent[0] * s.y_extent[1] * s.y_extent[2])


cdef inline void fill_line(
    const Indirection* s, const char** line, const char* pixel, const char* padding
) noexcept nogil:
    """`pixel` is the first of the input row, or NULL for a row of the padding."""
    cdef Py_ssize_t columns = s.columns, stride = s.x_pixel_stride, column
    cdef Py_ssize_t first = min(s.before[2], columns), end = min(first + s.x_extent[2], columns) if pixel else first
    for column in range(first):
        line[column] = padding
    for column in range(first, end):
        line[column] = pixel
        pixel += stride
    for column in range(end, columns):
        line[column] = padding


cdef inline void fill_pointers(const Indirection* s, const Frame* frame, Py_ssize_t index, Row* row) noexcept nogil:
    cdef Py_ssize_t y_plane = index // s.y_extent[1], y_row = index % s.y_extent[1]
    cdef Py_ssize_t image = y_plane // s.y_extent[0], row_bytes = s.x_extent[2] * s.x_pixel_stride
    cdef Py_ssize_t filled = 0, i, j, plane, x_row
    cdef const char* pixel
    row.first_line = row.lines = 0
    row.next_x = address(frame, s.x)
    for i in range(s.size[0]):
        plane = y_plane % s.y_extent[0] * s.stride[0] + i * s.dilation[0] - s.before[0]
        for j in range(s.size[1]):
            x_row = y_row * s.stride[1] + j * s.dilation[1] - s.before[1]
            pixel = NULL
            if 0 <= plane < s.x_extent[0] and 0 <= x_row < s.x_extent[1]:
                x_row += (image * s.x_extent[0] + plane) * s.x_extent[1]
                pixel = address(frame, s.x) + (x_row % s.ring_rows if s.ring_rows else x_row) * row_bytes
                row.next_x = pixel + row_bytes
            if pixel or filled or s.keeps_padding_lines:
                fill_line(s, row.pointers + filled * s.columns, pixel, address(frame, s.padding))
                filled += 1
            else:
                row.first_line += 1
            if pixel or s.keeps_padding_lines:
                row.lines = filled


cdef inline int for_each_row(
    const Indirection* s, RowFunction function, const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t item, block, first, index
    cdef Row row
    row.pointers = <const char**>(frame.scratch + s.place)
    for item in range(begin, end):
        block = item % s.channel_blocks
        first = item // s.channel_blocks * s.row_block
        row.first_channel = block * s.channel_block
        row.end_channel = s.channels if block == s.channel_blocks - 1 else row.first_channel + s.channel_block
        for index in range(first, min(first + s.row_block, s.rows)):
            fill_pointers(s, frame, index, &row)
            row.first_pixel = index * s.y_extent[2]
            row.y = address(frame, s.y) + row.first_pixel * s.y_pixel_stride
            function(params, frame, &row)
    return 0
