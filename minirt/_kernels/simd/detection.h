/* Which instruction sets this CPU runs. Compiled with no instruction set's flags, so it runs on any. */
#pragma once

#if defined(__x86_64__)
/* The compiler's test also asks whether the operating system saves the wider registers. */
#define HAS(feature) __builtin_cpu_supports(feature)
#define HAS_AVX2 (HAS("avx2") && HAS("fma")) /* F16C came before either */
#define HAS_AVX512 \
  (HAS_AVX2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni"))
#include <cpuid.h>
static inline int has_avx_vnni(void) { /* which older compilers' test does not know */
  unsigned a, b, c, d;
  return HAS_AVX2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#define HAS_AVX_VNNI has_avx_vnni()
#else
#define HAS_AVX_VNNI 0
#define HAS_AVX2 0
#define HAS_AVX512 0
#endif

#if defined(__aarch64__)
#define HAS_NEON 1
#else
#define HAS_NEON 0
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_NEON_DOT ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#elif defined(__aarch64__) && defined(__APPLE__)
#define HAS_NEON_DOT 1 /* every ARM Mac */
#else
#define HAS_NEON_DOT 0
#endif
