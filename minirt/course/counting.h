/* Goes before a student's file in a second build of it, in which two primitives count their lanes. */
#include "simd.h"

#if defined(_WIN32)
__declspec(dllexport)
#endif
int64_t minirt_lanes_counted[2];

#define vfma(a, b, c) (minirt_lanes_counted[0] += LANES, vfma(a, b, c))
#define vload(p) (minirt_lanes_counted[1] += LANES, vload(p))
