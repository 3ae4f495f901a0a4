/* A 6 x 2 tile in miniature, which test_registers.py compiles well and badly. */
#include "simd.h"

#if defined(NO_FORCED_INLINING)
#define INLINE __attribute__((noipa))
#else
#define INLINE CYTHON_INLINE
#endif

static INLINE void tile(int rows, const float *a, const float *w, float *c, ptrdiff_t depth, ptrdiff_t count) {
  vf sums[8][2];
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < 2; j++) sums[i][j] = vload(w + j * LANES);
  ptrdiff_t k = 0;
  do {
    w += 2 * LANES;
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < 2; j++) sums[i][j] = vfma(vsplat(a[i * depth + k]), vload(w + j * LANES), sums[i][j]);
  } while (++k < depth);
#if defined(ROLLED_ENDING)
  for (ptrdiff_t n = 0; n < count; n++) vstore(c + n * depth, vmax(vsplat(0), sums[n / 2 % rows][n % 2]));
#else
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < 2; j++) vstore(c + i * depth + j * LANES, vmax(vsplat(0), sums[i][j]));
#endif
}

/* Named as Cython would name it. */
void __pyx_f_multiply_region(const float *a, const float *w, float *c, ptrdiff_t depth, ptrdiff_t count, ptrdiff_t tiles) {
  for (ptrdiff_t index = 0; index < tiles; index++) tile(6, a, w + index * depth, c + index * 2 * LANES, depth, count);
}
