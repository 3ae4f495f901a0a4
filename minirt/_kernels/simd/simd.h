/* The vector primitives: all that the kernels know about an instruction set.
 *
 * `vf` holds LANES floats and `vi` as many 32-bit integers. `vu` is a `vi` that may wrap around, and `vs` holds twice
 * as many 16-bit integers that may. All are the compiler's own vector types, so + - * / work on them. Loads and stores
 * need no alignment. A comparison gives a `vi` with all bits set where it holds.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PRIMITIVE static inline __attribute__((always_inline))

/* ACCUMULATORS is how many registers a microkernel may fill with sums. The rest hold its operands.
 * DOT_TENTHS is the time of an `idot`, in tenths of that of a `vfma`. */
#if defined(MINIRT_AVX512)
#define OWN_PRIMITIVES "avx512.h"
enum { LANES = 16, ACCUMULATORS = 24, DOT_TENTHS = 10 }; /* of 32 */
#elif defined(MINIRT_AVXVNNI)
#define OWN_PRIMITIVES "avx2.h"
enum { LANES = 8, ACCUMULATORS = 12, DOT_TENTHS = 10 };
#elif defined(MINIRT_AVX2)
#define OWN_PRIMITIVES "avx2.h"
enum { LANES = 8, ACCUMULATORS = 12, DOT_TENTHS = 13 }; /* of 16 */
#elif defined(MINIRT_NEON) || defined(MINIRT_NEONDOT)
#define OWN_PRIMITIVES "neon.h"
enum { LANES = 4, ACCUMULATORS = 24, DOT_TENTHS = 40 }; /* of 32 */
#else
#define OWN_PRIMITIVES "portable.h"
enum { LANES = 4, ACCUMULATORS = 10 }; /* of 16: without a fused multiply-add, each product needs a register too */
#if defined(__SSE2__)
enum { DOT_TENTHS = 10 };
#else
enum { DOT_TENTHS = 40 };
#endif
#endif

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vs __attribute__((vector_size(4 * LANES)));
typedef float vf_unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t vi_unaligned __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

PRIMITIVE vf vload(const float *p) { return *(const vf_unaligned *)p; }
PRIMITIVE void vstore(float *p, vf v) { *(vf_unaligned *)p = v; }
PRIMITIVE vi iload(const void *p) { return *(const vi_unaligned *)p; }
PRIMITIVE void istore(void *p, vi v) { *(vi_unaligned *)p = v; }
PRIMITIVE vf vsplat(float x) { return x - (vf){0}; }
PRIMITIVE vi isplat(int32_t x) { return x + (vi){0}; }
PRIMITIVE vs ssplat(uint16_t x) { return x + (vs){0}; }
PRIMITIVE float vlane(vf v, ptrdiff_t lane) { return v[lane]; }
PRIMITIVE vi vbits(vf v) { return (vi)v; }
PRIMITIVE vf vfrom_bits(vi v) { return (vf)v; }
PRIMITIVE vf vfrom_integers(vi v) { return __builtin_convertvector(v, vf); }
PRIMITIVE vi ishift_left(vi v, int bits) { return (vi)((vu)v << bits); }
PRIMITIVE vi vless(vf a, vf b) { return a < b; }
PRIMITIVE vi vis_nan(vf v) { return v != v; }
PRIMITIVE void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }

/* Of unsigned bytes. Compilers make one instruction of the loop. */
PRIMITIVE vi imax_bytes(vi a, vi b) {
  typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));
  bytes larger = (bytes)a, other = (bytes)b;
  for (int i = 0; i < 4 * LANES; i++) larger[i] = larger[i] > other[i] ? larger[i] : other[i];
  return (vi)larger;
}

PRIMITIVE vi ilane_numbers(void) {
  return iload((const int32_t[16]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
}

/* The same number, but not one that the compiler can foresee. Otherwise it works out dozens of addresses before a loop,
 * and keeps them on the stack, where stepping by a stride would cost less. */
PRIMITIVE ptrdiff_t opaque(ptrdiff_t x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}

/* Calls function(n, ...) with n as a constant: the compiler makes a copy of it for each n below `count`, up to 32. */
#define ONE_CASE(n, f, count, ...) case n: if (n < count) f(n, __VA_ARGS__); break;
#define TWO_CASES(n, ...) ONE_CASE(n, __VA_ARGS__) ONE_CASE(n + 1, __VA_ARGS__)
#define FOUR_CASES(n, ...) TWO_CASES(n, __VA_ARGS__) TWO_CASES(n + 2, __VA_ARGS__)
#define EIGHT_CASES(n, ...) FOUR_CASES(n, __VA_ARGS__) FOUR_CASES(n + 4, __VA_ARGS__)
#define with_constant(function, count, n, ...)                                                   \
  switch (n) {                                                                                   \
    EIGHT_CASES(0, function, count, __VA_ARGS__) EIGHT_CASES(8, function, count, __VA_ARGS__)    \
    EIGHT_CASES(16, function, count, __VA_ARGS__) EIGHT_CASES(24, function, count, __VA_ARGS__)  \
  }

/* Each lane gets the one whose number differs from its own in the bits of a constant. */
PRIMITIVE vf vexchange(vf v, int bits) {
#if defined(__clang__)
  vf partners;
  for (int i = 0; i < LANES; i++) partners[i] = v[i ^ bits];
  return partners;
#else
  return __builtin_shuffle(v, ilane_numbers() ^ bits);
#endif
}

/* The sum of the lanes. */
PRIMITIVE float vtotal(vf v) {
  typedef float four __attribute__((vector_size(16)));
  union { vf whole; four parts[LANES / 4]; } split = {v};
  four sum = split.parts[0];
  for (int i = 1; i < LANES / 4; i++) sum += split.parts[i];
  sum += (four){sum[2], sum[3], sum[2], sum[3]};
  return sum[0] + sum[1];
}

/* Transposes 4 x 4 elements of 32 bits, whose rows are the given numbers of bytes apart. */
PRIMITIVE void transpose_4x4(char *y, ptrdiff_t y_stride, const char *x, ptrdiff_t x_stride) {
  typedef float four __attribute__((vector_size(16)));
  four r[4], zipped[4];
  for (int i = 0; i < 4; i++) memcpy(&r[i], x + i * x_stride, sizeof(four));
  for (int round = 0; round < 2; round++) { /* zipping the two halves twice over is a transposition */
    for (int i = 0; i < 2; i++) {
      zipped[2 * i] = (four){r[i][0], r[i + 2][0], r[i][1], r[i + 2][1]};
      zipped[2 * i + 1] = (four){r[i][2], r[i + 2][2], r[i][3], r[i + 2][3]};
    }
    for (int i = 0; i < 4; i++) r[i] = zipped[i];
  }
  for (int i = 0; i < 4; i++) memcpy(y + i * y_stride, &r[i], sizeof(four));
}

/* The rest differ between instruction sets, and each has a header that defines them. */

PRIMITIVE vf vfma(vf a, vf b, vf c); /* a * b + c */
PRIMITIVE vf vsqrt(vf v);
PRIMITIVE vf vselect(vi mask, vf a, vf b);
PRIMITIVE vi imax(vi a, vi b);

/* Each lane gets the lane of v that `picks` names, which must be in the same run of PICK_LANES. */
PRIMITIVE vf vpick(vf v, vi picks);

/* Both give `b` if either is NaN: write vmax(bound, x) to keep a NaN in x. */
PRIMITIVE vf vmax(vf a, vf b);
PRIMITIVE vf vmin(vf a, vf b);

/* The first `count` lanes, 0 < count <= LANES, touching no other memory. The rest load as zero. */
PRIMITIVE vf vload_part(const float *p, ptrdiff_t count);
PRIMITIVE void vstore_part(float *p, vf v, ptrdiff_t count);

/* LANES float16 values, to and from float32. Rounding is to nearest even. */
PRIMITIVE vf vload_float16(const uint16_t *p);
PRIMITIVE void vstore_float16(uint16_t *p, vf v);

/* LANES bytes, a lane each. A store keeps the low byte of each lane. */
PRIMITIVE vi iload_int8(const void *p);
PRIMITIVE vi iload_uint8(const void *p);
PRIMITIVE void istore_bytes(void *p, vi v);

/* Twice LANES bytes, a 16-bit lane each. */
PRIMITIVE vs sload_uint8(const void *p);

/* To the nearest integer, half to even. It must fit 32 bits. */
PRIMITIVE vi vround(vf v);

/* All the lanes in order in one vector, saturated to int16. */
PRIMITIVE vs inarrow_to_16(vi a, vi b);

/* All the lanes as bytes, saturated from 0 to 255. Each 128 bits get four lanes of a, four of b, and so on. */
PRIMITIVE vi ipack(vi a, vi b, vi c, vi d);
/* The same, but each byte is its lane less `low`, saturated from 0 to `span`, plus `first`, which wraps. */
PRIMITIVE vi ipack_within(vi a, vi b, vi c, vi d, int16_t low, uint8_t span, uint8_t first);
/* From the order of a pack to all of a, then all of b, and so on. */
PRIMITIVE vi iin_order(vi v);

/* Each byte gets the one that `picks` names within its own 128 bits, or zero for a pick of 128. */
PRIMITIVE vi ishuffle_bytes(vi v, vi picks);
/* Each byte gets its entry in a table of 256. */
PRIMITIVE vi ilook_up(const uint8_t *table, vi v);

/* Each 32-bit lane of a and b holds two int16. Their two products are added to the lane of `sums`, which wraps. */
PRIMITIVE vi idot(vi a, vi b, vi sums);

/* Only some instruction sets have `vi idot_bytes(vi a, vi b, vi sums)`, which does the same for four bytes in each
 * lane and wraps around. The bytes of b are signed, and BYTE_DOT_IS_SIGNED says whether those of a are. */

#include OWN_PRIMITIVES

enum { PICK_LANES = LANES == 16 ? 16 : 4, HAS_MASKS = LANES == 16 };

/* These keep NaN. vmax passes on one in b, and a mask with all bits set is itself a NaN. */
PRIMITIVE vf vclamp(vf x, vf low, vf high) { return vmin(high, vmax(low, x)); }
PRIMITIVE vf vmaximum(vf a, vf b) { return vfrom_bits(vbits(vmax(a, b)) | vis_nan(a)); }
PRIMITIVE vf vminimum(vf a, vf b) { return vfrom_bits(vbits(vmin(a, b)) | vis_nan(a)); }

PRIMITIVE vf vload_up_to(const float *p, ptrdiff_t count) { return count >= LANES ? vload(p) : vload_part(p, count); }

PRIMITIVE void vstore_up_to(float *p, vf v, ptrdiff_t count) {
  if (count >= LANES) {
    vstore(p, v);
  } else {
    vstore_part(p, v, count);
  }
}

/* The same products, where each lane of the first factor is the one 32-bit word that `iload_word` gave. NEON has its
 * own, which read that word from a single lane. */
#if !defined(MINIRT_NEON) && !defined(MINIRT_NEONDOT)
PRIMITIVE vi iload_word(const void *p) {
  int32_t word;
  memcpy(&word, p, sizeof(word));
  return isplat(word);
}
#define vfma_word vfma
#define idot_word idot
#endif
#if !defined(MINIRT_NEONDOT)
#define idot_bytes_word idot_bytes
#endif

/* AVX-512 has its own of these. */
#if !defined(MINIRT_AVX512)
PRIMITIVE vi iblend_halves(vi a, vi b) { return (a & -0x10000) | (b & 0xFFFF); } /* the high 16 bits of a */

/* For a vector with several uses, where loading it again for each would set the pace. */
PRIMITIVE vi iload_once(const void *p) { return iload(p); }

/* The first `count` lanes as bytes, 0 < count < LANES. */
PRIMITIVE vi iload_uint8_part(const void *p, ptrdiff_t count) {
  uint64_t bytes = 0;
  uint8_t lanes[8];
  for (ptrdiff_t lane = 0; lane < count; lane++) bytes |= (uint64_t)((const uint8_t *)p)[lane] << 8 * lane;
  for (int lane = 0; lane < 8; lane++) lanes[lane] = (uint8_t)(bytes >> 8 * lane); /* compiles to one store */
  return iload_uint8(lanes);
}

PRIMITIVE void istore_bytes_part(void *p, vi v, ptrdiff_t count) {
  for (int lane = 0; lane < LANES - 1; lane++)
    if (lane < count) ((uint8_t *)p)[lane] = (uint8_t)v[lane];
}

/* Some quarters of v, from the `first` on. With HAS_MASKS it stops after `count` bytes, which must otherwise be all. */
PRIMITIVE void istore_quarters(void *p, vi v, int first, int quarters, ptrdiff_t count) {
  memcpy(p, (char *)&v + first * LANES, quarters * LANES);
}
#endif

#if defined(MINIRT_AVX512) || defined(MINIRT_AVXVNNI) || defined(MINIRT_NEONDOT)
enum { HAS_BYTE_DOT = 1 };
#else
enum { HAS_BYTE_DOT = 0, BYTE_DOT_IS_SIGNED = 0 };
PRIMITIVE vi idot_bytes(vi a, vi b, vi sums) { __builtin_trap(); } /* only named, in code that is never reached */
#endif
