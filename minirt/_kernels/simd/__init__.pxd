"""The vector primitives of simd.h."""

from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "simd.h" nogil:
    # Cython is told that these are numbers, so that it lets operators through to the C compiler.
    ctypedef float vf
    ctypedef int32_t vi
    ctypedef uint32_t vu
    ctypedef uint64_t vs
    enum:
        LANES
        ACCUMULATORS
        DOT_TENTHS
        PICK_LANES
        HAS_MASKS
        HAS_BYTE_DOT
        BYTE_DOT_IS_SIGNED

    vf vload(const float* p)
    vf vload_part(const float* p, Py_ssize_t count)
    void vstore(float* p, vf v)
    void vstore_part(float* p, vf v, Py_ssize_t count)
    vf vload_up_to(const float* p, Py_ssize_t count)
    void vstore_up_to(float* p, vf v, Py_ssize_t count)
    vi iload(const void* p)
    vi iload_once(const void* p)
    void istore(void* p, vi v)
    vf vsplat(float x)
    vi isplat(int32_t x)
    vs ssplat(uint16_t x)
    Py_ssize_t opaque(Py_ssize_t x)
    void with_constant(...)
    vi ilane_numbers()
    vf vpick(vf v, vi picks)
    vf vexchange(vf v, int bits)
    float vtotal(vf v)
    float vlane(vf v, Py_ssize_t lane)
    vf vfma(vf a, vf b, vf c)
    vf vmax(vf a, vf b)
    vf vmin(vf a, vf b)
    vf vclamp(vf x, vf low, vf high)
    vf vmaximum(vf a, vf b)
    vf vminimum(vf a, vf b)
    vf vsqrt(vf v)
    vi vless(vf a, vf b)
    vi vis_nan(vf v)
    vf vselect(vi mask, vf a, vf b)
    vi vbits(vf v)
    vf vfrom_bits(vi v)
    vf vfrom_integers(vi v)
    vi ishift_left(vi v, int bits)
    void transpose_4x4(char* y, Py_ssize_t y_stride, const char* x, Py_ssize_t x_stride)
    void prefetch(const void* p)
    vf vload_float16(const uint16_t* p)
    void vstore_float16(uint16_t* p, vf v)
    vi idot(vi a, vi b, vi sums)
    vi iload_word(const void* p)
    vf vfma_word(vf word, vf b, vf c)
    vi idot_word(vi word, vi b, vi sums)
    vi idot_bytes_word(vi word, vi b, vi sums)
    vi idot_bytes(vi a, vi b, vi sums)
    vi imax(vi a, vi b)
    vi imax_bytes(vi a, vi b)
    vi iload_int8(const void* p)
    vi iload_uint8(const void* p)
    void istore_bytes(void* p, vi v)
    vi iload_uint8_part(const void* p, Py_ssize_t count)
    void istore_bytes_part(void* p, vi v, Py_ssize_t count)
    void istore_quarters(void* p, vi v, int first, int quarters, Py_ssize_t count)
    vs sload_uint8(const void* p)
    vi vround(vf v)
    vs inarrow_to_16(vi a, vi b)
    vi ipack(vi a, vi b, vi c, vi d)
    vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first)
    vi iin_order(vi v)
    vi iblend_halves(vi a, vi b)
    vi ishuffle_bytes(vi v, vi picks)
    vi ilook_up(const uint8_t* table, vi v)
