"""How native kernels are compiled: ours by setup.py, and a user's by `minirt.build`.

setup.py runs this file before the package exists, so it imports nothing from minirt.
MINIRT_SANITIZE=address,undefined adds those sanitizers. MINIRT_BUILD_ISA=avx2,portable builds only those, and
MINIRT_BUILD_ISA=native only the best that this CPU runs.
"""

import functools
import os
from typing import NamedTuple


class InstructionSet(NamedTuple):
    macros: tuple[str, ...]  # what a compiler defines when it targets a CPU that has it
    flags: tuple[str, ...]
    gcc_flags: tuple[str, ...] = ()
    base: str = ""  # whose build it shares for the families that multiply no integers


AVX2_FLAGS = ("-mavx2", "-mfma", "-mf16c")
AVX512_FLAGS = (*AVX2_FLAGS, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni")
NEON_DOT_FLAGS = ("-march=armv8.2-a+dotprod",)
# Without the first of each, GCC spills registers in the tiles of 24 sums. With 32 vector registers it also parks
# pointers in them, and to fetch one back takes the place of a product.
AVX512_GCC_FLAGS = ("-fira-region=all", "-mtune-ctrl=^inter_unit_moves_from_vec")
NEON_GCC_FLAGS = ("-fno-schedule-insns",)

# Best first. simd.h picks its primitives by the macro MINIRT_<NAME>. detection.h must test for what the flags allow.
INSTRUCTION_SETS = {
    "avx512": InstructionSet(("__x86_64__", "__AVX512VNNI__"), AVX512_FLAGS, AVX512_GCC_FLAGS),
    "avxvnni": InstructionSet(("__x86_64__", "__AVXVNNI__"), (*AVX2_FLAGS, "-mavxvnni"), base="avx2"),
    "avx2": InstructionSet(("__x86_64__", "__AVX2__", "__FMA__"), AVX2_FLAGS),
    "neondot": InstructionSet(("__aarch64__", "__ARM_FEATURE_DOTPROD"), NEON_DOT_FLAGS, NEON_GCC_FLAGS, base="neon"),
    "neon": InstructionSet(("__aarch64__",), (), NEON_GCC_FLAGS),
    "portable": InstructionSet((), ()),
}
INTEGER_FAMILIES = ("integer_gemm", "rounded_gemm", "integer_block", "float_block")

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
    "--param=vect-epilogues-nomask=0",  # a second, narrower copy of each loop takes long to compile
)
# Clang's do too. It also optimizes a tile before its size is known, and what it unrolls in part then stays that way.
CLANG_FLAGS = (
    *("-mllvm", "-unroll-threshold=10000"),
    *("-mllvm", "-enable-misched=false"),  # which would load all of a tile's operands first, and spill its sums
    *("-mllvm", "-disable-loop-idiom-all"),  # which makes a memcpy of the loads of a tile's weights
    *("-mllvm", "-unroll-runtime=false"),
    *("-mllvm", "-unroll-allow-partial=false"),
)
# MinGW does not align the stack for wide vectors. Older Pythons' headers expect Microsoft's compiler.
WINDOWS_FLAGS = ("-Wa,-muse-unaligned-vector-move", "-DMS_WIN64=")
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
    """Those that the compiler can target, whether or not this CPU has them."""
    return [name for name, row in INSTRUCTION_SETS.items() if predefined_macros(*row.flags) >= {*row.macros}]


def wanted_instruction_sets() -> list[str]:
    if not predefined_macros():
        raise SystemExit(f"minirt needs GCC or Clang, but cannot run {compiler()!r}; install one, or set CC to it")
    names = buildable_instruction_sets()
    wanted = os.environ.get("MINIRT_BUILD_ISA")
    if wanted == "native":
        own = predefined_macros("-march=native") or predefined_macros()
        return [name for name in names if own >= {*INSTRUCTION_SETS[name].macros}][:1]
    if wanted and not set(wanted.split(",")) <= set(names):
        raise SystemExit(f"MINIRT_BUILD_ISA is {wanted!r}, but {compiler()} builds only {','.join(names)}")
    return wanted.split(",") if wanted else names


def build_of(family: str, instruction_set: str) -> str:
    """The instruction set whose build of the family serves this one."""
    return instruction_set if family in INTEGER_FAMILIES else INSTRUCTION_SETS[instruction_set].base or instruction_set


def compiler() -> str:
    import sysconfig

    return os.environ.get("CC") or sysconfig.get_config_var("CC") or "gcc"


def words_of(command: str) -> list[str]:
    import shlex

    return shlex.split(command.replace(os.sep, "/"))


def sanitizer_flags() -> list[str]:
    """For the compiler and for the linker."""
    sanitizers = os.environ.get("MINIRT_SANITIZE")
    return [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1"] if sanitizers else []


def is_gcc() -> bool:
    """A compiler's name does not tell what it is: `cc` and even `gcc` may be Clang."""
    return "__clang__" not in predefined_macros()


def predefined_macros(*flags: str) -> frozenset[str]:
    """None at all if the compiler is missing, or does not know the flags."""
    return macros_of(compiler(), flags)


@functools.cache
def macros_of(command: str, flags: tuple[str, ...]) -> frozenset[str]:
    import subprocess

    arguments = [*words_of(command), *flags, "-dM", "-E", "-xc", "-"]
    try:
        return frozenset(subprocess.run(arguments, input="", capture_output=True, text=True).stdout.split())
    except OSError:
        return frozenset()


def base_flags() -> list[str]:
    of_system = WINDOWS_FLAGS if "_WIN64" in predefined_macros() else ()
    return [*COMMON_FLAGS, *(GCC_FLAGS if is_gcc() else CLANG_FLAGS), *of_system, *sanitizer_flags()]


def kernel_flags(instruction_set: str) -> list[str]:
    row = INSTRUCTION_SETS[instruction_set]
    own = (*row.flags, *(row.gcc_flags if is_gcc() else ()))
    return [*base_flags(), *own, f"-DMINIRT_{instruction_set.upper()}", FORCED_INLINING]
