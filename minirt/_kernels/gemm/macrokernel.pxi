# The loops around a GEMM microkernel, for floats and integers alike: C[M, N] = A[M, K] @ B[K, N].
#
# Whoever includes this file defines:
#   MAX_VECTORS     the widest tile, NR = MAX_VECTORS * LANES
#   READS_IN_PLACE  whether the microkernel follows the indirection buffer itself
#   TileEpilogue    a struct of what the microkernel needs in order to finish a tile
#   microkernel(variant, mr, vectors, indirect, block, region, a, b, row, column)
#                   computes the tile of C at (row, column), from the MR rows `a` and the panel `b`. Its first four
#                   arguments are compile-time constants, and `variant` is passed on unread from `multiply_tiles`
#   multiply_region(mr, vectors, block, region)
#                   calls `multiply_tiles` with a constant variant
#
# The GEMM is implicit: A is never laid out. Its element (m, k) is read in place at `a + origins[m] + offsets[k]`, where
# a convolution's origin is the first pixel of a window, and its offset a tap and a channel within the window. These
# two lists are the indirection buffer. An element of A or B is 32 bits: a float, or a few neighbouring integers.
#
# A work item is a block of MC rows by NC columns, in one group. A convolution has its groups, and a matmul one for
# each matrix of its batch. K is never split, so a sum's order does not depend on the blocks. Strides are in bytes.
#
# B:        [N / NR][a row that starts the sums, then a row for each k][NR], zero-padded. [K + 1][NR] is a *panel*
# scratch:  the offsets, [MC] origins, [MC] targets

from libc.string cimport memset

from minirt._kernels.executor.step cimport Frame, Ref, address, ceil_div
from minirt._kernels.gemm.dense cimport Batch, Matrices
from minirt._kernels.simd cimport ACCUMULATORS, LANES, opaque, with_constant

cdef enum:
    MAX_MR = 8    # each row takes a general register for its pointer
    AXES = 4

MR_BY_VECTORS = {vectors: min(MAX_MR, ACCUMULATORS // vectors) for vectors in range(1, MAX_VECTORS + 1)}

# Some axes of a tensor, counted through as one.
cdef struct Axes:
    Py_ssize_t[AXES] sizes
    Py_ssize_t[AXES] strides

# Where a group starts.
cdef struct Group:
    Py_ssize_t a
    Py_ssize_t b
    Py_ssize_t row
    Py_ssize_t column

cdef struct Gemm:
    Ref a
    Ref b
    Ref c
    Ref groups
    Py_ssize_t group_count
    Py_ssize_t m
    Py_ssize_t n
    Py_ssize_t k
    Py_ssize_t nr
    Py_ssize_t mc
    Py_ssize_t nc       # whole panels
    Py_ssize_t element_size   # of C
    Py_ssize_t offset_count   # K, unless an offset stands for a run of neighbours
    Axes origins
    Axes offsets
    Axes targets        # where the rows of C start
    bint indirect       # otherwise the rows of A are evenly spaced, and their elements adjacent
    bint scatters       # otherwise the rows of C are evenly spaced. It needs `indirect`
    bint prefetches

# A work item, with this run's addresses.
cdef struct GemmBlock:
    Py_ssize_t m
    Py_ssize_t n
    Py_ssize_t k
    Py_ssize_t nr
    Py_ssize_t first_row        # within C
    Py_ssize_t first_column
    const char* a
    const Py_ssize_t* origins   # NULL: row m starts at m * a_stride
    const Py_ssize_t* offsets
    Py_ssize_t a_stride
    const float* b
    char* c
    const Py_ssize_t* targets   # NULL: row m starts at m * c_stride
    Py_ssize_t c_stride
    bint prefetches             # the panels after these come next, and are not in the cache
    Batch batch
    TileEpilogue epilogue

# The part of a block that has tiles of one size.
cdef struct Region:
    Py_ssize_t first_row
    Py_ssize_t end_row
    Py_ssize_t first_column
    Py_ssize_t end_column
    const char* ahead           # the microkernel prefetches this for each k, and moves it on
    Py_ssize_t ahead_stride


cdef inline void tile_loops(
    const int variant, const int mr, const int vectors, const bint indirect, const GemmBlock* block, Region* region
) noexcept nogil:
    """The rows of A stay in the L1 cache while the panels go by, and the panels while the rows do."""
    cdef GemmBlock p = block[0]   # copies, which the compiler knows that no store can change
    cdef Region r = region[0]
    cdef const char* a[MAX_MR]
    cdef const float* b
    cdef Py_ssize_t row, column, origin, i, _
    for _ in range(1 if indirect else p.batch.count):
        row = r.first_row
        while row < r.end_row:
            for i in range(mr):
                origin = p.origins[row + i] if indirect else (row + i) * p.a_stride
                a[i] = <const char*>opaque(<Py_ssize_t>p.a + origin)
            b = p.b + r.first_column * (p.k + 1)
            column = r.first_column
            while column < r.end_column:
                microkernel(variant, mr, vectors, indirect, &p, &r, a, b, row, column)
                b += (p.k + 1) * p.nr
                column += p.nr
            row += mr
        p.a += p.batch.a
        p.b += p.batch.b // sizeof(float)
        p.c += p.batch.c
    region.ahead = r.ahead


cdef inline void with_size(
    const int mr, const int vectors, const int variant, const GemmBlock* block, Region* region
) noexcept nogil:
    if not 0 < mr * vectors <= ACCUMULATORS:
        return
    if READS_IN_PLACE and block.origins:
        tile_loops(variant, mr, vectors, True, block, region)
    else:
        tile_loops(variant, mr, vectors, False, block, region)


cdef inline void with_width(
    const int vectors, Py_ssize_t mr, const int variant, const GemmBlock* block, Region* region
) noexcept nogil:
    with_constant(with_size, MAX_MR + 1, mr, vectors, variant, block, region)


cdef inline void multiply_tiles(
    const int variant, Py_ssize_t mr, Py_ssize_t vectors, const GemmBlock* block, Region* region
) noexcept nogil:
    """Turn the tile's size into constants: the compiler makes a copy of the loops for each."""
    with_constant(with_width, MAX_VECTORS + 1, vectors, mr, variant, block, region)


cdef inline void multiply_columns(const GemmBlock* block, Region* region, Py_ssize_t vectors) noexcept nogil:
    """Share the rows evenly: 49 go as 6, 6, 6, 6, 5, 5, 5, 5, 5. A tile of one row would wait on its own sums."""
    cdef Py_ssize_t strips = ceil_div(block.m, min(<Py_ssize_t>MAX_MR, ACCUMULATORS // vectors))
    cdef Py_ssize_t mr = block.m // strips, taller = block.m % strips
    # Spread the next panels' trip from memory over all the strips, where the first alone would stall on it.
    region.ahead_stride = ceil_div(block.nr * sizeof(float), strips) if block.prefetches else 0
    region.first_row = 0
    region.end_row = taller * (mr + 1)
    if taller:
        multiply_region(mr + 1, vectors, block, region)
    region.first_row = region.end_row
    region.end_row = block.m
    multiply_region(mr, vectors, block, region)


cdef void macrokernel(const GemmBlock* block) noexcept nogil:
    cdef Py_ssize_t panels = ceil_div(block.n, block.nr), last = (panels - 1) * block.nr
    cdef Py_ssize_t last_vectors = ceil_div(block.n - last, LANES)
    cdef Region region
    region.ahead = <const char*>(block.b + (panels * block.nr * (block.k + 1) if block.prefetches else 0))
    region.first_column = 0
    if last and last_vectors * LANES < block.nr:   # the last panel gets narrower tiles
        region.end_column = last
        multiply_columns(block, &region, block.nr // LANES)
        region.first_column = last
    region.end_column = block.n
    multiply_columns(block, &region, last_vectors)


cdef inline GemmBlock dense_block(const Matrices* p, Py_ssize_t k, const char* a, Py_ssize_t a_stride) noexcept nogil:
    """All but its width."""
    cdef GemmBlock block
    memset(&block, 0, sizeof(block))
    block.m, block.k, block.nr = p.m, k, p.nr
    block.a, block.a_stride, block.b = a, a_stride, p.b
    block.c, block.c_stride = <char*>p.c, p.c_stride
    block.batch, block.prefetches = p.batch, True
    return block


cdef inline void across_columns(GemmBlock* block, Py_ssize_t n, Py_ssize_t nc) noexcept nogil:
    while n > 0:
        block.n = min(n, nc)
        macrokernel(block)
        block.b += nc * (block.k + 1)
        block.c += nc * sizeof(float)
        n -= nc


cdef void list_positions(const Axes* axes, Py_ssize_t first, Py_ssize_t count, Py_ssize_t* positions) noexcept nogil:
    """Where the elements from `first` on lie. It counts on as an odometer does, a run of the last axis at a time."""
    cdef Py_ssize_t stride = axes.strides[AXES - 1], position, run, axis, i
    cdef Py_ssize_t[AXES] index
    for axis in reversed(range(AXES if count else 0)):
        index[axis] = first % axes.sizes[axis]
        first //= axes.sizes[axis]
    while count:
        position = 0
        for axis in range(AXES):
            position += index[axis] * axes.strides[axis]
        run = min(count, axes.sizes[AXES - 1] - index[AXES - 1])
        for i in range(run):
            positions[i] = position
            position += stride
        positions += run
        count -= run
        index[AXES - 1] += run
        for axis in reversed(range(1, AXES)):
            if index[axis] == axes.sizes[axis]:
                index[axis] = 0
                index[axis - 1] += 1


cdef inline bint find_block(
    const Gemm* g, const Frame* frame, Py_ssize_t item, Py_ssize_t begin, GemmBlock* block
) noexcept nogil:
    """Fill in all but the epilogue. Returns whether the block has other rows of A than the scratch last saw."""
    cdef bint is_first = item == begin and not frame.resumes
    cdef Py_ssize_t column_blocks = ceil_div(g.n, g.nc), column = item % column_blocks * g.nc
    # The groups of a convolution share cache lines, so all take their turn at a block of rows while it is warm.
    cdef Py_ssize_t index = item // column_blocks % g.group_count, row = item // column_blocks // g.group_count * g.mc
    cdef const Group* group = <const Group*>address(frame, g.groups) + index
    cdef Py_ssize_t* offsets = <Py_ssize_t*>frame.scratch
    cdef Py_ssize_t* origins = offsets + g.offset_count
    cdef Py_ssize_t* targets = origins + g.mc
    block.m = min(g.mc, g.m - row)
    block.n = min(g.nc, g.n - column)
    block.k = g.k
    block.nr = g.nr
    block.first_row = group.row + row
    block.first_column = group.column + column
    block.origins = origins if g.indirect else NULL
    block.offsets = offsets
    block.targets = targets if g.scatters else NULL
    block.a_stride = 0 if g.indirect else g.origins.strides[AXES - 1]
    block.c_stride = 0 if g.scatters else g.targets.strides[AXES - 1]
    block.a = address(frame, g.a) + group.a + row * block.a_stride
    block.b = <const float*>(address(frame, g.b) + group.b) + column * (g.k + 1)
    block.c = address(frame, g.c) + block.first_row * block.c_stride + block.first_column * g.element_size
    block.batch, block.prefetches = Batch(1, 0, 0, 0), g.prefetches
    if g.indirect and is_first:
        list_positions(&g.offsets, 0, g.offset_count, offsets)
    if g.indirect and (is_first or index == column == 0):
        list_positions(&g.origins, row, block.m, origins)
        if g.scatters:
            list_positions(&g.targets, row, block.m, targets)
    return is_first or column == 0
