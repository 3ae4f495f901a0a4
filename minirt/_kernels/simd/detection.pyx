"""Asks the CPU which builds of the kernels it can run."""

cdef extern from "detection.h":
    const bint HAS_AVX512, HAS_AVX_VNNI, HAS_AVX2, HAS_NEON_DOT, HAS_NEON


def supported_instruction_sets():
    """Best first."""
    x86 = {"avx512": HAS_AVX512, "avxvnni": HAS_AVX_VNNI, "avx2": HAS_AVX2}
    runs = x86 | {"neondot": HAS_NEON_DOT, "neon": HAS_NEON, "portable": True}
    return [name for name in runs if runs[name]]
