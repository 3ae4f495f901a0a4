/* Stands in for the compiler's header, so that avx512.h runs unchanged on a CPU without AVX-512. */
#pragma once

#define SIMDE_NO_NATIVE /* or SIMDe would include this very file */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* Debian's SIMDe lacks most of the rest. Unlike the CPU, its multiply-add rounds twice, and the masked load of newer
 * versions reads a whole vector. */
#define VECTOR(type, name) typedef type name __attribute__((vector_size(16 * sizeof(type))))
VECTOR(int8_t, sixteen_int8);
VECTOR(uint8_t, sixteen_uint8);
VECTOR(int32_t, sixteen_int32);
VECTOR(_Float16, sixteen_float16);

static inline simde__m512 masked_load(uint16_t mask, const float *p) {
  simde__m512 v = {0};
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) v[lane] = p[lane];
  return v;
}

static inline void masked_store(float *p, uint16_t mask, simde__m512 v) {
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) p[lane] = v[lane];
}

static inline simde__m512 fused(simde__m512 a, simde__m512 b, simde__m512 c) {
  for (int lane = 0; lane < 16; lane++) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}

static inline simde__m512i rounded(simde__m512 v) {
  sixteen_int32 whole;
  for (int lane = 0; lane < 16; lane++) whole[lane] = __builtin_lrintf(v[lane]);
  return (simde__m512i)whole;
}

static inline simde__m128i masked_byte_load(uint16_t mask, const void *p) {
  sixteen_uint8 v = {0};
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) v[lane] = ((const uint8_t *)p)[lane];
  return (simde__m128i)v;
}

static inline void masked_byte_store(void *p, uint16_t mask, simde__m512i v) {
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) ((uint8_t *)p)[lane] = (uint8_t)((sixteen_int32)v)[lane];
}

typedef uint8_t thirty_two_uint8 __attribute__((vector_size(32)));
typedef uint16_t thirty_two_uint16 __attribute__((vector_size(64)));

#undef _mm_maskz_loadu_epi8
#undef _mm512_mask_cvtepi32_storeu_epi8
#define _mm_maskz_loadu_epi8 masked_byte_load
#define _mm512_mask_cvtepi32_storeu_epi8 masked_byte_store
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepu8_epi16
#define _mm512_cvtps_epi32 rounded
#define _mm512_cvtepu8_epi16(v) ((simde__m512i) __builtin_convertvector((thirty_two_uint8)(v), thirty_two_uint16))
#undef _mm512_fmadd_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtph_ps
#define __mmask16 uint16_t
#define _mm512_fmadd_ps fused
#define _mm512_maskz_loadu_ps masked_load
#define _mm512_mask_storeu_ps masked_store
#define _mm512_cvtph_ps(v) __builtin_convertvector((sixteen_float16)(v), simde__m512)
#define _mm512_cvtps_ph(v, rounding) ((simde__m256i) __builtin_convertvector(v, sixteen_float16))
#define _mm512_cvtepi8_epi32(v) ((simde__m512i) __builtin_convertvector((sixteen_int8)(v), sixteen_int32))
#define _mm512_cvtepu8_epi32(v) ((simde__m512i) __builtin_convertvector((sixteen_uint8)(v), sixteen_int32))
#define _mm512_cvtepi32_epi8(v) ((simde__m128i) __builtin_convertvector((sixteen_int32)(v), sixteen_int8))

static inline void store_masked_bytes(void *p, uint64_t mask, const void *v, int size) {
  for (int i = 0; i < size; i++)
    if (mask >> i & 1) ((uint8_t *)p)[i] = ((const uint8_t *)v)[i];
}

#define MASKED_BYTES(p, mask, v) ({ __typeof__(v) copy = (v); store_masked_bytes(p, mask, &copy, sizeof(copy)); })
#define _mm_mask_storeu_epi8 MASKED_BYTES
#define _mm256_mask_storeu_epi8 MASKED_BYTES
#define _mm512_mask_storeu_epi8 MASKED_BYTES
