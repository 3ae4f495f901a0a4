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
