/* The primitives of simd.h for AVX-512 with VNNI. */
#include <immintrin.h>

PRIMITIVE vf vfma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
PRIMITIVE vf vmax(vf a, vf b) { return _mm512_max_ps(a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return _mm512_min_ps(a, b); }
PRIMITIVE vf vsqrt(vf v) { return _mm512_sqrt_ps(v); }
PRIMITIVE vf vselect(vi mask, vf a, vf b) { return (vf)((mask & (vi)a) | (~mask & (vi)b)); }
PRIMITIVE vf vpick(vf v, vi picks) { return (vf)_mm512_permutexvar_epi32((__m512i)picks, (__m512i)v); }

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

PRIMITIVE vi iblend_halves(vi a, vi b) { return (vi)_mm512_mask_blend_epi16(0x55555555, (__m512i)a, (__m512i)b); }

PRIMITIVE vi iload_once(const void *p) {
  vi v = iload(p);
#if defined(__AVX512F__) /* and not an emulation of it */
  __asm__("" : "+v"(v));
#endif
  return v;
}

PRIMITIVE vi iload_int8(const void *p) { return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE vi iload_uint8(const void *p) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE void istore_bytes(void *p, vi v) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)v)); }

PRIMITIVE vi iload_uint8_part(const void *p, ptrdiff_t count) {
  return (vi)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), p));
}

PRIMITIVE void istore_bytes_part(void *p, vi v, ptrdiff_t count) {
  _mm512_mask_cvtepi32_storeu_epi8(p, first_lanes(count), (__m512i)v);
}

PRIMITIVE void istore_quarters(void *p, vi v, int first, int quarters, ptrdiff_t count) {
  __m256i half = first < 2 ? _mm512_castsi512_si256((__m512i)v) : _mm512_extracti64x4_epi64((__m512i)v, 1);
  __m128i quarter = first == 3   ? _mm512_extracti32x4_epi32((__m512i)v, 3)
                    : first == 1 ? _mm256_extracti128_si256(half, 1)
                                 : _mm256_castsi256_si128(half);
  uint64_t mask = ((uint64_t)1 << count) - 1;
  if (quarters == 1) _mm_mask_storeu_epi8(p, mask, quarter);
  if (quarters == 2) _mm256_mask_storeu_epi8(p, mask, half);
  if (quarters == 3) _mm512_mask_storeu_epi8(p, mask, (__m512i)v);
}

PRIMITIVE vs sload_uint8(const void *p) { return (vs)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)p)); }
PRIMITIVE vi vround(vf v) { return (vi)_mm512_cvtps_epi32(v); }

/* A pack works within each quarter of a vector, so a permutation has to put the results in order. */
PRIMITIVE __m512i packed(vi a, vi b) { return _mm512_packs_epi32((__m512i)a, (__m512i)b); }

PRIMITIVE vs inarrow_to_16(vi a, vi b) {
  vi order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  return (vs)_mm512_permutexvar_epi32((__m512i)order, packed(a, b));
}

PRIMITIVE vi iin_order(vi v) {
  vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (vi)_mm512_permutexvar_epi32((__m512i)order, (__m512i)v);
}

PRIMITIVE vi ipack(vi a, vi b, vi c, vi d) { return (vi)_mm512_packus_epi16(packed(a, b), packed(c, d)); }

PRIMITIVE vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first) {
  __m512i lows = _mm512_set1_epi16(low);
  __m512i bytes = _mm512_packus_epi16(_mm512_subs_epi16(packed(a, b), lows), _mm512_subs_epi16(packed(c, d), lows));
  return (vi)_mm512_add_epi8(_mm512_min_epu8(bytes, _mm512_set1_epi8(span)), _mm512_set1_epi8(first));
}

PRIMITIVE vi ishuffle_bytes(vi v, vi picks) { return (vi)_mm512_shuffle_epi8((__m512i)v, (__m512i)picks); }

/* For the low byte of each 16-bit lane. A permutation finds the pair of entries that holds it, among 64 pairs. */
PRIMITIVE vs entries_of(const uint8_t *table, vs v) {
  __m512i pairs[2];
  for (int half = 0; half < 2; half++) {
    const uint8_t *start = table + 128 * half;
    pairs[half] = _mm512_permutex2var_epi16((__m512i)iload(start), (__m512i)(v >> 1), (__m512i)iload(start + 64));
  }
  __m512i pair = _mm512_mask_blend_epi16(_mm512_movepi16_mask((__m512i)(v << 8)), pairs[0], pairs[1]);
  return (vs)pair >> ((v & 1) << 3);
}

PRIMITIVE vi ilook_up(const uint8_t *table, vi v) {
  return (vi)((entries_of(table, (vs)v) & 255) | entries_of(table, (vs)v >> 8) << 8);
}
