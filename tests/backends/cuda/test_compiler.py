"""The cache of compiled kernels, the choice of toolkit, and the real nvcc."""

import os
import shutil

import pytest

from minirt.backends.cuda import compiler, sources
from minirt.backends.cuda.compiler import find_nvcc
from minirt.backends.cuda.gpu import gpu_named
from minirt.backends.cuda.launch import divisor_fields
from minirt.core.errors import DeviceError
from minirt.core.immutable import replace
from tests.backends.cuda.nvcc_check import ARCHITECTURES, find_nvdisasm, problems_of
from tests.backends.cuda.trials import every_tensor_tile, every_tile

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
    monkeypatch.setattr(gpu_named("cuda:0"), "capability", 75)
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


@pytest.mark.skipif(not shutil.which("nvcc") or not find_nvdisasm(), reason="needs nvcc and nvdisasm")
def test_nvcc_compiles_the_largest_tiles_and_a_fault_would_show():
    """`make check-cuda` does this for all the kernels."""
    gemms = [f for group in (every_tile, every_tensor_tile) for f in group()[0].functions() if "gemm" in f.name]
    assert problems_of(gemms, ARCHITECTURES[0]) == []
    assert all("(256, 2)" in gemm.source for gemm in gemms)
    cramped = replace(gemms[0], source=gemms[0].source.replace("(256, 2)", "(256, 4)"))
    plain = replace(gemms[1], source='#include "gemm.cu"\n#define WarpTile RegisterTile\n' + gemms[1].source)
    assert "spills" in problems_of([cramped], ARCHITECTURES[0])[0]
    plain = replace(plain, source=plain.source.replace("128, 128, 32", "128, 128, 16"))
    assert "no matrix instructions" in problems_of([plain], ARCHITECTURES[0])[-1]


@pytest.fixture
def toolkit(mock_driver, monkeypatch, tmp_path):
    """Puts another release of the toolkit under CUDA_HOME, and compiles and loads a kernel with it."""
    (nvcc := tmp_path / "bin" / "nvcc").parent.mkdir()
    emulated, gpu, version = find_nvcc(), gpu_named("cuda:0"), mock_driver.version
    for name in ("CUDA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(gpu, "functions", {})

    def load(release, architectures, driver):
        nvcc.write_text(
            f'#!/bin/sh\nEMULATED_RELEASE={release} EMULATED_ARCHITECTURES="{architectures}" {emulated} "$@"'
        )
        nvcc.chmod(0o755)
        mock_driver.version = driver
        compiler.load_functions(gpu, [FUNCTION])
        return FUNCTION in gpu.functions

    yield load
    mock_driver.version = version


@pytest.mark.parametrize(
    "release, architectures, driver, message",
    [
        ("13.0", "75 90", 12040, r"CUDA 13\.0, but the driver supports only up to CUDA 12\.4; update the driver"),
        ("11.5", "75 86", 12040, r"CUDA 11\.5, but minirt needs 11\.7"),
        ("14.0", "100 120", 14000, r"has dropped emulator \(sm_90\)"),
        ("unknown", "90", 13000, "cannot read the output of .*nvcc --version"),
    ],
)
def test_a_toolkit_that_does_not_fit_says_what_to_do(toolkit, release, architectures, driver, message):
    with pytest.raises(DeviceError, match=message):
        toolkit(release, architectures, driver)


@pytest.mark.parametrize("release, architectures", [("12.8", "75 90 90a 100"), ("11.7", "75 86 87")])
def test_a_later_minor_release_works_and_so_does_one_from_before_the_card(toolkit, release, architectures):
    assert toolkit(release, architectures, 12040)


def test_cuda_home_comes_before_the_path(mock_driver, monkeypatch, tmp_path):
    (tmp_path / "nvcc").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_nvcc() == os.path.join(os.environ["CUDA_HOME"], "bin", "nvcc")
    monkeypatch.delenv("CUDA_HOME")
    assert find_nvcc() == str(tmp_path / "nvcc")


@pytest.mark.parametrize("lack", ["nvcc", "card"])
def test_the_stand_in_falls_back_to_the_cpu_when_cuda_cannot_work(mock_driver, monkeypatch, lack):
    from minirt.backends.cuda import gpu
    from minirt.cli import digits
    from minirt.compat import onnxruntime

    assert onnxruntime.provider_obstacle(onnxruntime.CUDA, {}) is None
    if lack == "nvcc":
        monkeypatch.setattr(compiler.shutil, "which", lambda *arguments, **options: None)
    else:
        monkeypatch.setattr(gpu, "_gpus", {})
        monkeypatch.setattr(gpu.driver().pycuda.Device, "compute_capability", lambda self: (6, 1))
    with pytest.warns(UserWarning, match="nvcc compiles" if lack == "nvcc" else "sm_61.*sm_75"):
        session = onnxruntime.InferenceSession(digits.MODEL, providers=[onnxruntime.CUDA])
    assert session.get_providers() == [onnxruntime.CPU]
