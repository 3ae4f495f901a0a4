"""Compiles kernels on first use. Those that a plan lacks become one module, since nvcc is slow to start.

cache: ~/.cache/minirt/cuda has [checksum][cubin] for each module, and for each kernel instance a note of its module's
name. A name is a digest of the source, the headers, the options and the architecture.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from minirt.backends.cuda import sources
from minirt.backends.cuda.gpu import Gpu
from minirt.backends.cuda.sources import EntryPoint
from minirt.core.disk_cache import cache_folder, fingerprint, write_cache
from minirt.core.errors import DeviceError, KernelError, ignoring_os_errors

OPTIONS = ("-std=c++17",)  # and no fast math
CHECKSUM_BYTES = hashlib.sha256().digest_size
USUAL_TOOLKIT = "/usr/local/cuda"
OLDEST_RELEASE = (11, 7)  # the first with __grid_constant__


def find_nvcc() -> str:
    toolkit = os.environ.get("CUDA_HOME") or USUAL_TOOLKIT
    of_toolkit = shutil.which("nvcc", path=os.path.join(toolkit, "bin"))
    found = (os.environ.get("CUDA_HOME") and of_toolkit) or shutil.which("nvcc") or of_toolkit
    if found is None:
        raise DeviceError(
            f"nvcc compiles the kernels, but it is neither on the PATH nor in {toolkit}/bin; "
            "install the CUDA Toolkit, or set CUDA_HOME to where it is"
        )
    return found


@functools.cache
def answers(nvcc: str, option: str, pattern: str) -> list[str]:
    try:
        process = subprocess.run([nvcc, option], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise DeviceError(f"cannot run {nvcc}: {error}") from None
    if found := re.findall(pattern, process.stdout):
        return found
    raise DeviceError(f"cannot read the output of {nvcc} {option}: {(process.stdout + process.stderr).strip()}")


def target_for(gpu: Gpu, nvcc: str) -> tuple[str, str]:
    """The architecture to compile for, and "cubin" or "ptx". The driver finishes PTX for a card that nvcc lacks."""
    release = answers(nvcc, "--version", r"release (\d+\.\d+)")[0]
    major, minor = map(int, release.split("."))
    found, supported = f"{nvcc} is of CUDA {release}", gpu.driver.release
    if (major, minor) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        raise DeviceError(f"{found}, but minirt needs {oldest} or later; set CUDA_HOME to a newer toolkit")
    if major > supported[0]:  # within a major release, any driver loads a cubin
        raise DeviceError(
            f"{found}, but the driver supports only up to CUDA {supported[0]}.{supported[1]}; "
            f"update the driver, or set CUDA_HOME to a toolkit of CUDA {supported[0]}"
        )
    known = answers(nvcc, "--list-gpu-code", r"sm_(\d+)\b")
    older = [number for number in map(int, known) if number <= gpu.capability]
    if not older:
        raise DeviceError(f"{found}, which has dropped {gpu.name} (sm_{gpu.capability}); set CUDA_HOME to an older one")
    return f"sm_{max(older)}", "cubin" if gpu.capability in older else "ptx"


def module_source(functions: Iterable[EntryPoint]) -> str:
    return "\n".join(sorted({function.source for function in functions}))


def compiled(gpu: Gpu, source: str, folder: Path) -> bytes:
    nvcc = find_nvcc()
    architecture, target = target_for(gpu, nvcc)
    settings = {"options": list(OPTIONS), "arch": architecture, "target": target, "include_dirs": [str(folder)]}
    compile_source = importlib.import_module("pycuda.compiler").compile
    try:
        return compile_source(source, nvcc=nvcc, no_extern_c=True, cache_dir=False, **settings)
    except gpu.cuda.CompileError as error:
        raise KernelError(f"nvcc cannot compile for {architecture}:\n{error.stderr.strip()}") from None
    except OSError as error:
        raise DeviceError(f"cannot run {nvcc} in a temporary folder: {error}") from None


@functools.cache
def headers_digest(headers: tuple[tuple[str, str], ...]) -> str:
    return fingerprint(headers)


def cache_path(source: str, gpu: Gpu, suffix: str) -> Path:
    """The emulator's modules are of another kind, and differ with its own toolkit."""
    target = gpu.capability, gpu.is_emulated and os.environ.get("CUDA_HOME")
    headers = headers_digest(tuple(sources.files().items()))
    return cache_folder("cuda") / (fingerprint(source, target, OPTIONS, headers) + suffix)


def read_cache(path: Path) -> bytes | None:
    stored = b""
    with ignoring_os_errors():
        stored = path.read_bytes()
    contents = stored[CHECKSUM_BYTES:]
    return contents if hashlib.sha256(contents).digest() == stored[:CHECKSUM_BYTES] else None


def store(path: Path, contents: bytes) -> None:
    write_cache(path, hashlib.sha256(contents).digest() + contents)


def adopt(gpu: Gpu, module: Any, function: EntryPoint) -> None:
    gpu.functions.setdefault(function, module.get_function(function.name).prepare(f"{function.size}s"))


def load_cached(gpu: Gpu, function: EntryPoint) -> None:
    name = os.fsdecode(read_cache(cache_path(function.source, gpu, ".instance")) or b"")
    with contextlib.suppress(gpu.cuda.Error):  # it may come from a toolkit that this driver does not know
        if name and name not in gpu.modules and (cubin := read_cache(cache_folder("cuda") / name)):
            gpu.modules.setdefault(name, gpu.cuda.module_from_buffer(cubin))
        if name in gpu.modules:
            adopt(gpu, gpu.modules[name], function)


def load_new(gpu: Gpu, functions: set[EntryPoint], plugin: object) -> None:
    source = module_source(functions)
    cubin = compiled(gpu, source, getattr(plugin, "folder", sources.FOLDER))
    with gpu:
        module = gpu.modules.setdefault(object(), gpu.cuda.module_from_buffer(cubin))
        for function in functions:
            adopt(gpu, module, function)
    if not plugin:  # whose headers may change unseen
        path = cache_path(source, gpu, ".cubin")
        store(path, cubin)
        for function in functions:
            store(cache_path(function.source, gpu, ".instance"), os.fsencode(path.name))


def load_functions(gpu: Gpu, functions: Iterable[EntryPoint]) -> None:
    """Fill `gpu.functions`, compiling only the instances that no earlier plan or process has."""
    missing: dict[object, set[EntryPoint]] = {}
    with gpu:
        for function in {each for each in functions if each not in gpu.functions}:
            if not function.plugin:
                load_cached(gpu, function)
            if function not in gpu.functions:
                missing.setdefault(function.plugin, set()).add(function)
    for plugin, group in missing.items():
        load_new(gpu, group, plugin)
