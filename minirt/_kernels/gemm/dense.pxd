"""How kernels in other files call a GEMM with no epilogue. They get the function's address from Python."""

# Several GEMMs of one shape, and the bytes from each one's matrices to the next one's.
cdef struct Batch:
    Py_ssize_t count
    Py_ssize_t a
    Py_ssize_t b
    Py_ssize_t c

# Strides are in bytes, and an element is 32 bits.
cdef struct Matrices:
    Py_ssize_t m
    Py_ssize_t n      # whole vectors, for integers
    Py_ssize_t k
    Py_ssize_t nr
    Py_ssize_t nc
    const float* a
    Py_ssize_t a_stride
    const float* b    # the panels of macrokernel.pxi
    float* c
    Py_ssize_t c_stride
    Batch batch
    char* scratch     # for a GEMM that packs A

ctypedef void (*DenseGemm)(const Matrices* matrices) noexcept nogil
