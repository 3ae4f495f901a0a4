/* The primitives of simd.h for AVX2, with FMA and F16C, and perhaps AVX-VNNI. */
#include <immintrin.h>

/* Holds a product in its place among the loads of an unrolled tile. Clang would do those first, and spill them. */
#if defined(__clang__)
#define IN_PLACE(product) ({ __auto_type held = product; __asm__ volatile("" : : "x"(held)); held; })
#else
#define IN_PLACE(product) product
#endif

PRIMITIVE vf vfma(vf a, vf b, vf c) { return IN_PLACE(_mm256_fmadd_ps(a, b, c)); }
PRIMITIVE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return _mm256_min_ps(a, b); }
PRIMITIVE vf vsqrt(vf v) { return _mm256_sqrt_ps(v); }
PRIMITIVE vf vselect(vi mask, vf a, vf b) { return _mm256_blendv_ps(b, a, (vf)mask); }

PRIMITIVE vf vpick(vf v, vi picks) { return _mm256_permutevar_ps(v, (__m256i)picks); }

PRIMITIVE vf vload_part(const float *p, ptrdiff_t count) {
  return _mm256_maskload_ps(p, (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} < isplat((int32_t)count)));
}

/* Halves and quarters, because a masked store is slow on AMD. */
PRIMITIVE void vstore_part(float *p, vf v, ptrdiff_t count) {
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 8) vstore(p, v);
  if (count & 4) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(v, 1);
    p += 4;
  }
  if (count & 2) {
    memcpy(p, &rest, 2 * sizeof(float));
    rest = _mm_movehl_ps(rest, rest);
    p += 2;
  }
  if (count & 1) _mm_store_ss(p, rest);
}

PRIMITIVE vf vload_float16(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE void vstore_float16(uint16_t *p, vf v) {
  _mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

#if defined(MINIRT_AVXVNNI)
enum { BYTE_DOT_IS_SIGNED = 0 };
PRIMITIVE vi idot(vi a, vi b, vi sums) { return (vi)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b); }
PRIMITIVE vi idot_bytes(vi a, vi b, vi sums) {
  return (vi)IN_PLACE(_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b));
}
#else
/* The empty asm stops the compiler from regrouping the additions of an unrolled tile, which would spill its sums. */
PRIMITIVE vi idot(vi a, vi b, vi sums) {
  sums = (vi)((vu)sums + (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b));
  __asm__ volatile("" : "+x"(sums));
  return sums;
}
#endif

PRIMITIVE vi imax(vi a, vi b) { return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b); }

PRIMITIVE vi iload_int8(const void *p) { return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
PRIMITIVE vi iload_uint8(const void *p) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)); }

PRIMITIVE void istore_bytes(void *p, vi v) {
  __m256i fours = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
  _mm_storel_epi64((__m128i *)p,
                   _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

PRIMITIVE vs sload_uint8(const void *p) { return (vs)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)p)); }
PRIMITIVE vi vround(vf v) { return (vi)_mm256_cvtps_epi32(v); }

/* A pack works within each half of a vector, so a permutation has to put the results in order. */
PRIMITIVE __m256i packed(vi a, vi b) { return _mm256_packs_epi32((__m256i)a, (__m256i)b); }
PRIMITIVE vs inarrow_to_16(vi a, vi b) { return (vs)_mm256_permute4x64_epi64(packed(a, b), 0xD8); }

PRIMITIVE vi iin_order(vi v) {
  return (vi)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)(vi){0, 4, 1, 5, 2, 6, 3, 7});
}

PRIMITIVE vi ipack(vi a, vi b, vi c, vi d) { return (vi)_mm256_packus_epi16(packed(a, b), packed(c, d)); }

PRIMITIVE vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first) {
  __m256i lows = _mm256_set1_epi16(low);
  __m256i bytes = _mm256_packus_epi16(_mm256_subs_epi16(packed(a, b), lows), _mm256_subs_epi16(packed(c, d), lows));
  return (vi)_mm256_add_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(span)), _mm256_set1_epi8(first));
}

PRIMITIVE vi ishuffle_bytes(vi v, vi picks) { return (vi)_mm256_shuffle_epi8((__m256i)v, (__m256i)picks); }

/* Sixteen entries at a time. Adding 0x70 with saturation sets the top bit of every index that is not among them. */
PRIMITIVE vi ilook_up(const uint8_t *table, vi v) {
  __m256i indices = (__m256i)v;
  vi found = {0};
  for (int row = 0; row < 16; row++) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + row));
    found |= (vi)_mm256_shuffle_epi8(entries, _mm256_adds_epu8(indices, _mm256_set1_epi8(0x70)));
    indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16));
    __asm__("" : "+x"(indices), "+x"(found));
  }
  return found;
}
