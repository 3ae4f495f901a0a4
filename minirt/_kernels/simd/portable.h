/* The primitives of simd.h in whatever 128-bit vectors the compiler has. */
#if defined(__SSE2__)
#include <emmintrin.h>
#endif

typedef uint8_t vb __attribute__((vector_size(16)));

PRIMITIVE vf vfma(vf a, vf b, vf c) { return a * b + c; }
PRIMITIVE vf vselect(vi mask, vf a, vf b) { return (vf)((mask & (vi)a) | (~mask & (vi)b)); }
#if defined(__SSE2__)
PRIMITIVE vf vmax(vf a, vf b) { return _mm_max_ps(a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return _mm_min_ps(a, b); }
#else
PRIMITIVE vf vmax(vf a, vf b) { return vselect(a > b, a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return vselect(a < b, a, b); }
#endif

PRIMITIVE vf vsqrt(vf v) {
  for (int lane = 0; lane < LANES; lane++) v[lane] = __builtin_sqrtf(v[lane]);
  return v;
}

PRIMITIVE vf vpick(vf v, vi picks) { return (vf){v[picks[0]], v[picks[1]], v[picks[2]], v[picks[3]]}; }

PRIMITIVE vf vload_part(const float *p, ptrdiff_t count) {
  return (vf){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, count > 3 ? p[3] : 0};
}

PRIMITIVE void vstore_part(float *p, vf v, ptrdiff_t count) {
  for (int lane = 0; lane < LANES; lane++)
    if (lane < count) p[lane] = v[lane];
}

PRIMITIVE vf vload_float16(const uint16_t *p) {
  vu half = {p[0], p[1], p[2], p[3]}, magnitude = half & 0x7FFF;
  vf normal = (vf)((magnitude << 13) + ((127 - 15) << 23));
  vf tiny = vfrom_integers((vi)magnitude) * 0x1p-24f;
  vf special = (vf)(magnitude << 13 | 0x7F800000);
  vf value = vselect(magnitude < 0x400, tiny, vselect(magnitude < 0x7C00, normal, special));
  return (vf)((vu)value | (half & 0x8000) << 16);
}

PRIMITIVE void vstore_float16(uint16_t *p, vf v) {
  vu magnitude = (vu)v & 0x7FFFFFFF;
  vu normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  vu tiny = (vu)((vf)magnitude + 0.5f) & 0xFFFF; /* floats near 0.5 are spaced as the smallest float16 are */
  vu special = 0x7C00 | ((vu)vis_nan(v) & 0x200);
  vf large = vselect(magnitude < (127 + 16) << 23, (vf)normal, (vf)special);
  vu half = (vu)vselect(magnitude < (127 - 14) << 23, (vf)tiny, large) | ((vu)v >> 16 & 0x8000);
  for (int lane = 0; lane < LANES; lane++) p[lane] = (uint16_t)half[lane];
}

PRIMITIVE vi idot(vi a, vi b, vi sums) {
#if defined(__SSE2__)
  return (vi)((vu)sums + (vu)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
  return (vi)((vu)sums + (vu)((a >> 16) * (b >> 16)) + (vu)((ishift_left(a, 16) >> 16) * (ishift_left(b, 16) >> 16)));
#endif
}

PRIMITIVE vi imax(vi a, vi b) { return (vi)vselect(a > b, (vf)a, (vf)b); }

PRIMITIVE vi iload_int8(const void *p) {
  const int8_t *bytes = p;
  return (vi){bytes[0], bytes[1], bytes[2], bytes[3]};
}

PRIMITIVE vi iload_uint8(const void *p) {
  const uint8_t *bytes = p;
  return (vi){bytes[0], bytes[1], bytes[2], bytes[3]};
}

PRIMITIVE void istore_bytes(void *p, vi v) {
  for (int lane = 0; lane < LANES; lane++) ((uint8_t *)p)[lane] = (uint8_t)v[lane];
}

PRIMITIVE vs sload_uint8(const void *p) {
  const uint8_t *bytes = p;
  return (vs){bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], bytes[6], bytes[7]};
}

#if defined(__SSE2__)
PRIMITIVE vi vround(vf v) { return (vi)_mm_cvtps_epi32(v); }
PRIMITIVE vs inarrow_to_16(vi a, vi b) { return (vs)_mm_packs_epi32((__m128i)a, (__m128i)b); }
#else
PRIMITIVE vi vround(vf v) {
  vi whole;
  for (int lane = 0; lane < LANES; lane++) whole[lane] = (int32_t)__builtin_lrintf(v[lane]);
  return whole;
}

PRIMITIVE vs inarrow_to_16(vi a, vi b) {
  a = ~imax(~imax(a, isplat(INT16_MIN)), isplat(~INT16_MAX));
  b = ~imax(~imax(b, isplat(INT16_MIN)), isplat(~INT16_MAX));
  return (vs){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
}
#endif

PRIMITIVE vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first) {
  vs halves[2] = {inarrow_to_16(a, b), inarrow_to_16(c, d)};
  int16_t words[4 * LANES];
  uint8_t bytes[4 * LANES];
  memcpy(words, halves, sizeof(words));
  for (int i = 0; i < 4 * LANES; i++) {
    int16_t word = words[i] < low ? low : words[i] > low + span ? low + span : words[i];
    bytes[i] = (uint8_t)(word - low + first);
  }
  return iload(bytes);
}

PRIMITIVE vi ipack(vi a, vi b, vi c, vi d) { return ipack_within(a, b, c, d, 0, 255, 0); }
PRIMITIVE vi iin_order(vi v) { return v; }

PRIMITIVE vi ishuffle_bytes(vi v, vi picks) {
  vb picked;
  for (int i = 0; i < 16; i++) picked[i] = ((vb)picks)[i] < 16 ? ((vb)v)[((vb)picks)[i]] : 0;
  return (vi)picked;
}

PRIMITIVE vi ilook_up(const uint8_t *table, vi v) {
  vb found;
  for (int i = 0; i < 16; i++) found[i] = table[((vb)v)[i]];
  return (vi)found;
}
