"""Builds the native code, and each family of kernels in it once for each instruction set.

minirt/_kernels/compiler_flags.py has the flags, and the environment variables that change them.
"""

import os
import platform
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("minirt/_kernels")
STUBS = Path("build/stubs")
PLAIN_FOLDERS = ("binding", "decoding", "executor", "simd")  # these use no vectors, so one build serves every CPU
FLAGS = "minirt/_kernels/compiler_flags.py"

flags = SimpleNamespace(**runpy.run_path(FLAGS))  # the package cannot be imported yet

if platform.system() == "Darwin":  # a universal Python would pass one architecture's flags to the other
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


def extension(name: str, source: Path, compiler_flags: list[str], *depends: str) -> Extension:
    """Cython finds the .pxd and .pxi files that a source uses. The headers are listed here."""
    return Extension(
        f"minirt._kernels.built.{name}",
        [source.as_posix()],
        include_dirs=[(KERNELS / "simd").as_posix(), (KERNELS / "executor").as_posix(), numpy.get_include()],
        depends=[FLAGS, *(header.as_posix() for header in sorted(KERNELS.rglob("*.h"))), *depends],
        extra_compile_args=compiler_flags,
        extra_link_args=flags.sanitizer_flags(),
        libraries=["m"],
    )


def kernel_family(family: str, c_file: str, instruction_set: str) -> Extension:
    """Cython translates a family once. A stub gives each build of that a module name and an object file of its own."""
    name = f"{family}_{instruction_set}"
    stub = STUBS / f"{name}.c"
    text = f'#define PyInit_{family} PyInit_{name}\n#include "../../{Path(c_file).as_posix()}"\n'
    if not stub.exists() or stub.read_text() != text:
        STUBS.mkdir(parents=True, exist_ok=True)
        stub.write_text(text)
    return extension(name, stub, flags.kernel_flags(instruction_set), c_file)


def extensions() -> list[Extension]:
    if os.name == "nt":
        raise SystemExit("on Windows install minirt's wheel, which `make windows-wheel` builds on Linux or in WSL")
    instruction_sets = flags.wanted_instruction_sets()
    sources = {source.stem: source for source in sorted(KERNELS.rglob("*.pyx"))}
    plain_flags = [*flags.base_flags(), "-pthread", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
    translated = cythonize(
        [extension(name, source, plain_flags) for name, source in sources.items()],
        build_dir="build/cython",
        include_path=["."],
        nthreads=os.cpu_count() or 1,
        quiet=True,
        compiler_directives=dict(flags.CYTHON_DIRECTIVES),
    )
    found = []
    for each in translated:
        name = each.name.rpartition(".")[2]
        builds = sorted({flags.build_of(name, instruction_set) for instruction_set in instruction_sets})
        is_plain = sources[name].parent.name in PLAIN_FOLDERS
        found += [each] if is_plain else [kernel_family(name, each.sources[0], build) for build in builds]
    only = os.environ.get("MINIRT_ONLY")  # such as "gemm_neon,depthwise_neon", for a check that needs no more
    return [each for each in found if not only or each.name.rpartition(".")[2] in only.split(",")]


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(ext_modules=extensions(), options={"build_ext": {"parallel": os.cpu_count() or 1}})
