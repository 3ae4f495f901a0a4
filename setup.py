"""Builds the executor and the CPU detection, and each kernel family once for each instruction set.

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
    return Extension(
        f"minirt._kernels.{name}",
        [source.as_posix()],
        include_dirs=[KERNELS.as_posix(), numpy.get_include()],
        depends=[FLAGS, *(header.as_posix() for header in sorted(KERNELS.glob("*.h")))],
        extra_compile_args=compiler_flags,
        extra_link_args=flags.sanitizer_flags(),
        libraries=["m"],
    )


def kernel_family(source: Path, instruction_set: str) -> Extension:
    """A one-line stub gives each build of a source a module name and a C file of its own."""
    stub = STUBS / f"{source.stem}_{instruction_set}.pyx"
    if not stub.exists():
        STUBS.mkdir(parents=True, exist_ok=True)
        stub.write_text(f'include "{source.name}"\n')
    return extension(stub.stem, stub, flags.kernel_flags(instruction_set))


executor, cpu = KERNELS / "executor.pyx", KERNELS / "cpu.pyx"
executor_flags = [*flags.base_flags(), "-pthread", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
extensions = [extension("executor", executor, executor_flags), extension("cpu", cpu, flags.base_flags())]
families = sorted(set(KERNELS.glob("*.pyx")) - {executor, cpu})
for instruction_set in flags.buildable_instruction_sets():
    for family in families:
        if family.stem != "byte_gemm" or flags.INSTRUCTION_SETS[instruction_set].has_byte_dot:
            extensions.append(kernel_family(family, instruction_set))

if only := os.environ.get("MINIRT_ONLY"):  # such as "executor,gemm_avx2", for a quick sample under the sanitizers
    extensions = [each for each in extensions if each.name.rpartition(".")[2] in only.split(",")]

if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=cythonize(
            extensions,
            build_dir="build/cython",
            include_path=[".", KERNELS.as_posix()],
            nthreads=os.cpu_count() or 1,
            quiet=True,
            compiler_directives=dict(flags.CYTHON_DIRECTIVES),
        ),
        options={"build_ext": {"parallel": os.cpu_count() or 1}},
    )
