/* The public header for kernels in C. Compile them with minirt.build, which gives an attribute for each step:
 *
 *     MINIRT_STEP name(ptrdiff_t begin, ptrdiff_t end, const float* x, float* y, ptrdiff_t size) { ... return 0; }
 *
 * A step does the work items from `begin` up to `end`, under the contract of step.pxd. Its other parameters are
 * pointers and numbers. A pointer named `scratch` gets the thread's own memory.
 *
 * The public primitives are those that simd.pxd lists. What else this file brings in changes between versions.
 */
#pragma once
#ifndef MINIRT_BUILD_STAMP
#error "compile this file with minirt.build"
#endif

#include "simd.h"

#define MINIRT_STEP static int

PRIMITIVE ptrdiff_t ceil_div(ptrdiff_t a, ptrdiff_t b) { return (a + b - 1) / b; }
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
