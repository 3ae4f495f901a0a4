"""How native kernels are compiled: ours by setup.py, and a user's by `minirt.build`.

setup.py runs this file before the package exists, so it imports nothing from minirt.
MINIRT_SANITIZE=address,undefined adds those sanitizers. MINIRT_BUILD_ISA=avx2,portable builds only those.
"""

import functools
import os
import sysconfig
from typing import NamedTuple


class InstructionSet(NamedTuple):
    machines: tuple[str, ...] | None  # as the compiler's target starts; None for all
    flags: tuple[str, ...]
    gcc_flags: tuple[str, ...] = ()


X86, ARM = ("x86_64", "amd64"), ("aarch64", "arm64")
AVX2_FLAGS = ("-mavx2", "-mfma", "-mf16c")
AVX512_FLAGS = (*AVX2_FLAGS, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni")
# Without the first of each, GCC spills registers in the tiles of 24 sums. With 32 vector registers it also parks
# pointers in them, and to fetch one back takes the place of a product.
AVX512_GCC_FLAGS = ("-fira-region=all", "-mtune-ctrl=^inter_unit_moves_from_vec")
NEON_GCC_FLAGS = ("-fno-schedule-insns",)

# simd.h picks its primitives by the macro MINIRT_<NAME>. detection.h must test for all that the flags allow.
INSTRUCTION_SETS = {
    "portable": InstructionSet(None, ()),
    "avx2": InstructionSet(X86, AVX2_FLAGS),
    "avx512": InstructionSet(X86, AVX512_FLAGS, AVX512_GCC_FLAGS),
    "neon": InstructionSet(ARM, (), NEON_GCC_FLAGS),
    "neondot": InstructionSet(ARM, ("-march=armv8.2-a+dotprod",), NEON_GCC_FLAGS),
}

COMMON_FLAGS = (
    "-O3",  # -O2 leaves a microkernel's loops rolled up and its sums in memory, at a third of the speed
    "-fno-wrapv",  # Python's own flags turn it on, and it hampers index arithmetic
    "-ffp-contract=off",  # only vfma fuses, so that every copy of a microkernel rounds alike
    "-fno-math-errno",
    "-g0",
)
# GCC's limits stop short of the widest depthwise tile.
GCC_FLAGS = (
    "--param=max-completely-peel-times=32",
    "--param=max-completely-peeled-insns=2000",
    "--param=max-peel-branches=256",
)
# A tile's size is constant only once it is inlined.
FORCED_INLINING = "-DCYTHON_INLINE=inline __attribute__((always_inline))"

CYTHON_DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "cpow": True,
    "boundscheck": False,
    "wraparound": False,
    "auto_pickle": False,
    "binding": False,
}


def buildable_instruction_sets() -> list[str]:
    """Those of the compiler's target, whether or not this CPU has them. A 32-bit system on a 64-bit CPU has none."""
    import shlex
    import subprocess

    target = subprocess.check_output([*shlex.split(compiler()), "-dumpmachine"], text=True).partition("-")[0]
    names = [name for name, row in INSTRUCTION_SETS.items() if row.machines is None or target in row.machines]
    wanted = os.environ.get("MINIRT_BUILD_ISA")
    if wanted and not set(wanted.split(",")) <= set(names):
        raise SystemExit(f"MINIRT_BUILD_ISA is {wanted!r}, but a compiler for {target} builds only {','.join(names)}")
    return wanted.split(",") if wanted else names


def compiler() -> str:
    return os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"


def sanitizer_flags() -> list[str]:
    """For the compiler and for the linker."""
    sanitizers = os.environ.get("MINIRT_SANITIZE")
    return [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1"] if sanitizers else []


def is_gcc() -> bool:
    return "__clang__" not in predefined_macros(compiler())


@functools.cache
def predefined_macros(command: str) -> str:
    """A compiler's name does not tell what it is: `cc` and even `gcc` may be clang."""
    import shlex
    import subprocess

    arguments = [*shlex.split(command), "-dM", "-E", "-xc", os.devnull]
    try:
        return subprocess.run(arguments, capture_output=True, text=True).stdout
    except OSError:  # whoever compiles will report that
        return ""


def base_flags() -> list[str]:
    return [*COMMON_FLAGS, *(GCC_FLAGS if is_gcc() else ()), *sanitizer_flags()]


def kernel_flags(instruction_set: str) -> list[str]:
    row = INSTRUCTION_SETS[instruction_set]
    own = (*row.flags, *(row.gcc_flags if is_gcc() else ()))
    return [*base_flags(), *own, f"-DMINIRT_{instruction_set.upper()}", FORCED_INLINING]
