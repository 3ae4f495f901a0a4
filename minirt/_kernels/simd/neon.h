/* The primitives of simd.h for 64-bit ARM. */
#include <arm_neon.h>

PRIMITIVE vf vfma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
PRIMITIVE vf vsqrt(vf v) { return vsqrtq_f32(v); }
PRIMITIVE vf vselect(vi mask, vf a, vf b) { return vbslq_f32((uint32x4_t)mask, a, b); }
/* NEON's own maximum treats a NaN in either operand alike. */
PRIMITIVE vf vmax(vf a, vf b) { return vselect(a > b, a, b); }
PRIMITIVE vf vmin(vf a, vf b) { return vselect(a < b, a, b); }

PRIMITIVE vf vpick(vf v, vi picks) {
  return (vf)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)(picks * 0x04040404 + 0x03020100));
}

PRIMITIVE vf vload_part(const float *p, ptrdiff_t count) {
  return (vf){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, count > 3 ? p[3] : 0};
}

PRIMITIVE void vstore_part(float *p, vf v, ptrdiff_t count) {
  p[0] = v[0];
  if (count > 1) p[1] = v[1];
  if (count > 2) p[2] = v[2];
  if (count > 3) p[3] = v[3];
}

PRIMITIVE vf vload_float16(const uint16_t *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
PRIMITIVE void vstore_float16(uint16_t *p, vf v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

/* The empty asm stops the compiler from regrouping the additions of an unrolled tile, which would spill its sums. */
PRIMITIVE vi idot(vi a, vi b, vi sums) {
  int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
  vi pairs = vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
  sums = (vi)((vu)sums + (vu)pairs);
  __asm__("" : "+w"(sums));
  return sums;
}

/* To copy a word into every lane would take the place of a product. */
PRIMITIVE vi iload_word(const void *p) {
  typedef int32_t unaligned __attribute__((aligned(1), may_alias));
  vi word;
  __asm__("ldr %s0, %1" : "=w"(word) : "m"(*(const unaligned *)p));
  return word;
}

PRIMITIVE vf vfma_word(vf word, vf b, vf c) { return vfmaq_laneq_f32(c, b, word, 0); }

/* All the rows of a tile share the shuffle, which parts the first of each pair from the second. */
PRIMITIVE vi idot_word(vi word, vi b, vi sums) {
  uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  int16x8_t parted = (int16x8_t)vqtbl1q_u8((uint8x16_t)b, order);
  __asm__("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]" : "+&w"(sums) : "w"(parted), "x"(word));
  return sums;
}

#if defined(MINIRT_NEONDOT)
PRIMITIVE vi idot_bytes_word(vi word, vi b, vi sums) { return vdotq_laneq_s32(sums, (int8x16_t)b, (int8x16_t)word, 0); }
enum { BYTE_DOT_IS_SIGNED = 1 };
PRIMITIVE vi idot_bytes(vi a, vi b, vi sums) { return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b); }
#endif

PRIMITIVE vi imax(vi a, vi b) { return vmaxq_s32(a, b); }

PRIMITIVE uint8x8_t four_bytes(const void *p) {
  uint32_t bytes;
  memcpy(&bytes, p, sizeof(bytes));
  return vcreate_u8(bytes);
}

PRIMITIVE vi iload_int8(const void *p) { return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)four_bytes(p)))); }
PRIMITIVE vi iload_uint8(const void *p) { return (vi)vmovl_u16(vget_low_u16(vmovl_u8(four_bytes(p)))); }

PRIMITIVE void istore_bytes(void *p, vi v) {
  uint32_t bytes = vget_lane_u32((uint32x2_t)vqtbl1_u8((uint8x16_t)v, vcreate_u8(0x0C080400)), 0);
  memcpy(p, &bytes, sizeof(bytes));
}

PRIMITIVE vs sload_uint8(const void *p) { return vmovl_u8(vld1_u8(p)); }
PRIMITIVE vi vround(vf v) { return vcvtnq_s32_f32(v); }
PRIMITIVE vs inarrow_to_16(vi a, vi b) { return (vs)vqmovn_high_s32(vqmovn_s32(a), b); }

PRIMITIVE vi iin_order(vi v) { return v; }

PRIMITIVE vi ipack(vi a, vi b, vi c, vi d) {
  return (vi)vqmovun_high_s16(vqmovun_s16((int16x8_t)inarrow_to_16(a, b)), (int16x8_t)inarrow_to_16(c, d));
}

PRIMITIVE vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first) {
  int16x8_t left = vqsubq_s16((int16x8_t)inarrow_to_16(a, b), vdupq_n_s16(low));
  int16x8_t right = vqsubq_s16((int16x8_t)inarrow_to_16(c, d), vdupq_n_s16(low));
  return (vi)(vminq_u8(vqmovun_high_s16(vqmovun_s16(left), right), vdupq_n_u8(span)) + vdupq_n_u8(first));
}

PRIMITIVE vi ishuffle_bytes(vi v, vi picks) { return (vi)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)picks); }

PRIMITIVE vi ilook_up(const uint8_t *table, vi v) {
  uint8x16_t found = {0};
  for (int row = 0; row < 4; row++)
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * row), (uint8x16_t)v - vdupq_n_u8(64 * row));
  return (vi)found;
}
