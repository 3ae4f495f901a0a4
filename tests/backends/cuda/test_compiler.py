"""The cache of compiled kernels, and the real nvcc."""

import shutil

import pytest

from minirt.backends.cuda import compiler, sources
from minirt.backends.cuda.gpu import gpu_named
from minirt.backends.cuda.launch import divisor_fields
from tests.backends.cuda.nvcc_check import ARCHITECTURES, problems_of
from tests.backends.cuda.trials import every_tile

FUNCTION = sources.entry_point("where<uint8>", 256)


def forget_modules(gpu):
    """They stay alive, for the kernels that other tests have loaded."""
    gpu.modules = {object(): module for module in gpu.modules.values()}


@pytest.fixture
def load(mock_driver, monkeypatch, tmp_path):
    """Loads a kernel as a new process would, and says whether that took the compiler."""
    gpu, runs = gpu_named("cuda:0"), []
    cubin = compiler.compiled(gpu, FUNCTION.source, sources.FOLDER)
    monkeypatch.setattr(compiler, "compiled", lambda *arguments: runs.append(arguments) or cubin)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def load():
        runs.clear()
        gpu.functions.pop(FUNCTION, None)
        forget_modules(gpu)
        compiler.load_functions(gpu, [FUNCTION])
        assert FUNCTION in gpu.functions
        return bool(runs)

    return load


def test_the_cache_is_rebuilt_when_broken_or_stale(load, monkeypatch, tmp_path):
    assert (load(), load()) == (True, False)
    note, path = sorted((tmp_path / "minirt" / "cuda").iterdir(), key=lambda file: file.suffix == ".cubin")
    for file in (note, path):
        for damage in (b"", file.read_bytes()[:-1]):
            file.write_bytes(damage)
            assert (load(), load()) == (True, False)
    compiler.store(path, b"whole, but not for this driver".ljust(64))
    assert (load(), load()) == (True, False)

    changed = sources.files() | {"common.cuh": "another version"}
    monkeypatch.setattr(sources, "files", lambda: changed)
    assert (load(), load()) == (True, False)
    monkeypatch.setattr(gpu_named("cuda:0"), "architecture", "sm_75")
    assert (load(), load()) == (True, False)

    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # a file, so nothing can be written below it
    assert (load(), load()) == (True, True)


def test_only_new_instances_are_compiled_and_each_is_kept(mock_driver, monkeypatch, tmp_path):
    gpu, compiled, texts = gpu_named("cuda:0"), compiler.compiled, []
    monkeypatch.setattr(
        compiler, "compiled", lambda gpu, text, folder: texts.append(text) or compiled(gpu, text, folder)
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(gpu, "functions", {})
    a, b, c = (sources.entry_point(f"where<uint{bits}>", 256) for bits in (8, 16, 32))
    for group in ([a, b], [b, c], [a, c]):
        compiler.load_functions(gpu, group)
    assert texts == [compiler.module_source([a, b]), c.source]
    for group in ([a, c], [b]):  # as new processes
        gpu.functions.clear()
        forget_modules(gpu)
        compiler.load_functions(gpu, group)
        assert (len(texts), set(gpu.functions)) == (2, set(group))


def test_division_by_multiplication_is_exact():
    for divisor in (*range(1, 70), 641, 65535, 65537, 2**30 + 1, 2**31 - 1):
        _, multiplier, shift = divisor_fields(divisor).values()
        top = (2**31 - 1) // divisor * divisor
        assert multiplier < 2**32
        for n in (0, 1, divisor - 1, divisor, top - 1, top, 2**31 - 1):
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // divisor


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_the_largest_tile_and_a_spill_would_show():
    """`make check-cuda` does this for all the kernels."""
    functions = every_tile()[0].functions()
    assert problems_of(functions, ARCHITECTURES[0]) == []
    (gemm,) = (function for function in functions if function.name.startswith("gemm"))
    cramped = sources.Function(gemm.name, gemm.source.replace("(256, 1)", "(256, 4)"), gemm.size)
    assert "spills" in problems_of([cramped], ARCHITECTURES[0])[0]
