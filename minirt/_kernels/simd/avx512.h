/* The primitives of simd.h for AVX-512 with VNNI. */
#include <immintrin.h>

PRIMITIVE vf vfma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
PRIMITIVE vf vmax(vf a, vf b) { return _mm512_max_ps(a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return _mm512_min_ps(a, b); }
PRIMITIVE vf vsqrt(vf v) { return _mm512_sqrt_ps(v); }
PRIMITIVE vf vselect(vi mask, vf a, vf b) { return (vf)((mask & (vi)a) | (~mask & (vi)b)); }

/* A lane whose bit is clear is not accessed, and cannot fault even in a page that does not exist. */
PRIMITIVE __mmask16 first_lanes(ptrdiff_t count) { return (__mmask16)((1u << count) - 1); }
PRIMITIVE vf vload_part(const float *p, ptrdiff_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), p); }
PRIMITIVE void vstore_part(float *p, vf v, ptrdiff_t count) { _mm512_mask_storeu_ps(p, first_lanes(count), v); }

PRIMITIVE vf vload_float16(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p)); }
PRIMITIVE void vstore_float16(uint16_t *p, vf v) {
  _mm256_storeu_si256((__m256i *)p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

PRIMITIVE vi idot(vi a, vi b, vi sums) { return (vi)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b); }

enum { BYTE_DOT_IS_SIGNED = 0 };
PRIMITIVE vi idot_bytes(vi a, vi b, vi sums) { return (vi)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b); }

PRIMITIVE vi imax(vi a, vi b) { return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b); }

PRIMITIVE vi iload_int8(const void *p) { return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE vi iload_uint8(const void *p) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE void istore_bytes(void *p, vi v) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)v)); }
