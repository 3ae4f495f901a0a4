import pytest

from minirt._kernels import compiler_flags, extension
from tests.systems import needs_compiler, needs_posix


@pytest.mark.parametrize("name, macro, is_gcc", [("cc", "__clang__", False), ("not-clang", "__GNUC__", True)])
@needs_posix
def test_gccs_own_flags_go_by_what_the_compiler_is_and_not_by_its_name(tmp_path, monkeypatch, name, macro, is_gcc):
    (tmp_path / name).write_text(f"#!/bin/sh\necho '#define {macro} 1'\n")
    (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / name))
    assert ("-fira-region=all" in compiler_flags.kernel_flags("avx512")) == is_gcc


def test_a_missing_compiler_is_one_line(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(SystemExit, match=r"^minirt needs GCC or Clang, but cannot run 'no-such-compiler'.*$"):
        compiler_flags.wanted_instruction_sets()


@needs_compiler
def test_native_is_the_best_that_this_cpu_runs(monkeypatch):
    monkeypatch.setenv("MINIRT_BUILD_ISA", "native")
    runs = extension("detection").supported_instruction_sets()
    best = next(name for name in runs if name in compiler_flags.buildable_instruction_sets())
    assert compiler_flags.wanted_instruction_sets() == [best]
