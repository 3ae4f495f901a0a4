"""How kernels in other files call a GEMM with no epilogue. They get the function's address from Python."""

# Strides are in bytes, and an element is 32 bits.
cdef struct Matrices:
    Py_ssize_t m
    Py_ssize_t n      # whole vectors
    Py_ssize_t k
    Py_ssize_t nr
    Py_ssize_t nc
    const float* a
    Py_ssize_t a_stride
    const float* b    # the panels of macrokernel.pxi
    float* c
    Py_ssize_t c_stride
    char* scratch     # for a GEMM that packs A

ctypedef void (*DenseGemm)(const Matrices* matrices) noexcept nogil
