import pytest

from minirt._kernels import compiler_flags


@pytest.mark.parametrize("name, macro, is_gcc", [("cc", "__clang__", False), ("not-clang", "__GNUC__", True)])
def test_gccs_own_flags_go_by_what_the_compiler_is_and_not_by_its_name(tmp_path, monkeypatch, name, macro, is_gcc):
    (tmp_path / name).write_text(f"#!/bin/sh\necho '#define {macro} 1'\n")
    (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / name))
    assert ("-fira-region=all" in compiler_flags.kernel_flags("avx512")) == is_gcc
