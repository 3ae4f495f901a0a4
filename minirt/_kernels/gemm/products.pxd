"""Integer products. A 32-bit *word* holds a few neighbours, and one instruction adds all their products to a sum.

- PAIRS: two int16, with their zero point taken off. This serves every quantized layer on every instruction set. The
  8-bit multiply-add of AVX2 would be a quarter faster, but it saturates on full-range tensors.
- BYTES: four bytes, which need `idot_bytes`. The zero point z cannot be taken off, since the difference needs nine
  bits. But sum((x - z) w) = sum(x w) - z sum(w), and the second term starts the sum. A sum may wrap around on the way,
  and still ends on the exact result.
- FLOATS: one float, for loops that serve floats too.
"""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint16_t

from minirt._kernels.executor.step cimport Frame, Ref, address
from minirt._kernels.simd cimport (
    ACCUMULATORS, BYTE_DOT_IS_SIGNED, LANES, idot, idot_bytes, idot_bytes_word, idot_word, iload, iload_word, istore,
    sload_uint8, ssplat, vf, vfma, vfma_word, vfrom_bits, vi,
)

cdef enum:   # by the numbers in a word
    FLOATS = 1
    PAIRS = 2
    BYTES = 4

cdef enum:
    MAX_INTEGER_VECTORS = 2 + ACCUMULATORS // 24   # of a tile. With 16 registers a product needs the third one's

ctypedef fused Sum:
    vi
    vf

# How a tensor's bytes become words.
cdef struct Reading:
    int kind
    uint8_t flip      # 128 turns an int8 into a uint8 that is 128 larger, and back. Pairs are made of uint8
    Ref zero_point    # a byte, which may be known only at run time


cdef inline int32_t zero_point_of(const Reading* reading, const Frame* frame) noexcept nogil:
    """After the flip."""
    cdef uint8_t z = address(frame, reading.zero_point)[0] ^ reading.flip
    return <int32_t><int8_t>z if BYTE_DOT_IS_SIGNED and reading.kind == BYTES else <int32_t>z


cdef inline Sum dot(const int kind, vi x, vi w, Sum sums) noexcept nogil:
    if Sum is vf:
        return vfma(vfrom_bits(x), vfrom_bits(w), sums)
    else:
        return idot_bytes(x, w, sums) if kind == BYTES else idot(x, w, sums)


cdef inline void add_products(
    const int kind, const int mr, const int vectors, Sum (*sums)[3], const char** a, Py_ssize_t offset, const float* b
) noexcept nogil:
    """One word of each row of A, with one row of B. Unrolling the loop around this makes GCC spill."""
    cdef Py_ssize_t i, j
    cdef vi x
    cdef vi[3] w
    for j in range(vectors):
        w[j] = iload(b + j * LANES)
    for i in range(mr):
        x = iload_word(a[i] + offset)
        for j in range(vectors):
            if Sum is vf:
                sums[i][j] = vfma_word(vfrom_bits(x), vfrom_bits(w[j]), sums[i][j])
            else:
                sums[i][j] = idot_bytes_word(x, w[j], sums[i][j]) if kind == BYTES else idot_word(x, w[j], sums[i][j])


cdef inline void make_words(
    const int kind, const char* x, Py_ssize_t count, uint8_t flip, uint8_t zero_point, char* y
) noexcept nogil:
    """The last vector starts early, and converts a few bytes again."""
    cdef Py_ssize_t width = kind * LANES, at, i
    for i in range((count + width - 1) // width if count >= width else 0):
        at = min(i * width, count - width)
        if kind == PAIRS:
            istore(y + 2 * at, <vi>((sload_uint8(x + at) ^ ssplat(flip)) - ssplat(zero_point)))
        else:
            istore(y + at, iload(x + at) ^ <vi>ssplat(flip * 0x101))
    for i in range(count if count < width else 0):
        if kind == PAIRS:
            (<uint16_t*>y)[i] = (<uint8_t>x[i] ^ flip) - zero_point
        else:
            y[i] = x[i] ^ flip
