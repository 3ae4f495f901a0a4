"""The hot tiles keep their sums in registers, and the check that says so can fail."""

import shlex
import subprocess
from pathlib import Path

import pytest

from minirt._kernels import compiler_flags
from minirt.backends.cpu import native
from scripts import check_registers
from scripts.check_registers import ACCUMULATORS, BUILT, CannotJudge, Tile, libraries
from tests.systems import needs_posix

LIBRARIES = sorted(libraries(BUILT))
SAMPLE = Path(__file__).with_name("sample_microkernel.c")


def faults(library):
    try:
        return check_registers.faults(library)
    except CannotJudge as reason:
        pytest.skip(f"cannot judge: {reason}")


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda path: path.name.partition(".")[0])
def test_hot_tiles_keep_their_sums_in_registers(library):
    assert faults(library) == []


@needs_posix
def test_the_build_in_use_is_among_those_checked():
    if native.instruction_set == "portable":
        pytest.skip("the portable build has no tiles of a known shape")
    assert Path(native.family("gemm").__file__).resolve() in {library.resolve() for library in LIBRARIES}


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ((), None),
        (("-O2",), "is not unrolled"),
        (("-DNO_FORCED_INLINING",), "is not unrolled"),
        (("-ffixed-xmm13", "-ffixed-xmm14", "-ffixed-xmm15"), "spills"),
        (("-DROLLED_ENDING",), "to the stack around its loop"),
    ],
    ids=["none", "-O2", "no inlining", "too few registers", "a rolled loop over the sums"],
)
def test_a_mistake_is_caught(mistake, complaint, tmp_path, monkeypatch):
    if "avx2" not in compiler_flags.buildable_instruction_sets() or not compiler_flags.is_gcc():
        pytest.skip("these are the mistakes that GCC makes with AVX2")
    library = tmp_path / "gemm_avx2.so"
    flags = [*compiler_flags.kernel_flags("avx2"), *mistake, "-shared", "-fPIC", f"-I{BUILT.parent}/simd"]
    subprocess.run([*shlex.split(compiler_flags.compiler()), *flags, SAMPLE, "-o", library], check=True)
    tile = Tile(ACCUMULATORS["avx2"], ACCUMULATORS["avx2"])
    monkeypatch.setattr(check_registers, "hot_tiles", lambda _: {"gemm": {"multiply_region": [tile]}})
    found = faults(library)
    assert (found and all(complaint in fault for fault in found)) if complaint else not found
