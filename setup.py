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
FLAGS = "minirt/_kernels/compiler_flags.py"

flags = SimpleNamespace(**runpy.run_path(FLAGS))  # the package cannot be imported yet

if platform.system() == "Darwin":  # a universal Python would pass one architecture's flags to the other
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")


def extension(name: str, source: Path, compiler_flags: list[str]) -> Extension:
    """Cython finds the .pxd and .pxi files that a source uses. The headers are listed here."""
    return Extension(
        f"minirt._kernels.built.{name}",
        [source.as_posix()],
        include_dirs=[(KERNELS / "simd").as_posix(), (KERNELS / "executor").as_posix(), numpy.get_include()],
        depends=[FLAGS, *(header.as_posix() for header in sorted(KERNELS.rglob("*.h")))],
        extra_compile_args=compiler_flags,
        extra_link_args=flags.sanitizer_flags(),
        libraries=["m"],
    )


def kernel_family(source: Path, instruction_set: str) -> Extension:
    """A one-line stub gives each build of a source a module name and a C file of its own."""
    stub = STUBS / f"{source.stem}_{instruction_set}.pyx"
    line = f'include "{source.as_posix()}"\n'
    if not stub.exists() or stub.read_text() != line:
        STUBS.mkdir(parents=True, exist_ok=True)
        stub.write_text(line)
    return extension(stub.stem, stub, flags.kernel_flags(instruction_set))


# These use no vectors, so one build serves every CPU.
plain = [source for folder in ("binding", "decoding", "executor", "simd") for source in KERNELS.glob(f"{folder}/*.pyx")]
plain_flags = [*flags.base_flags(), "-pthread", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
extensions = [extension(source.stem, source, plain_flags) for source in plain]
families = sorted(set(KERNELS.rglob("*.pyx")) - set(plain))
extensions += [kernel_family(source, name) for name in flags.buildable_instruction_sets() for source in families]

if only := os.environ.get("MINIRT_ONLY"):  # such as "executor,gemm_avx2", for a quick sample under the sanitizers
    extensions = [each for each in extensions if each.name.rpartition(".")[2] in only.split(",")]

if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=cythonize(
            extensions,
            build_dir="build/cython",
            include_path=["."],
            nthreads=os.cpu_count() or 1,
            quiet=True,
            compiler_directives=dict(flags.CYTHON_DIRECTIVES),
        ),
        options={"build_ext": {"parallel": os.cpu_count() or 1}},
    )
