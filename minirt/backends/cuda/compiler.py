"""Compiles kernels on first use. A plan is one module, since starting nvcc takes longer than most kernels do.

cache: ~/.cache/minirt/cuda/<digest of the sources, the options and the architecture>, holding [checksum][cubin]
"""

import contextlib
import hashlib
import importlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from minirt.backends.cuda import sources
from minirt.backends.cuda.gpu import Gpu
from minirt.backends.cuda.sources import Function
from minirt.core.errors import DeviceError, KernelError
from minirt.core.files import cache_folder, write_cache

OPTIONS = ("-std=c++17",)  # and no fast math
USUAL_TOOLKIT = "/usr/local/cuda"
CHECKSUM_BYTES = hashlib.sha256().digest_size


def find_nvcc() -> str:
    toolkit = os.environ.get("CUDA_HOME") or USUAL_TOOLKIT
    found = shutil.which("nvcc") or shutil.which("nvcc", path=os.path.join(toolkit, "bin"))
    if found is None:
        raise DeviceError(
            f"nvcc compiles the kernels, but it is neither on the PATH nor in {toolkit}/bin; "
            "install the CUDA Toolkit, or set CUDA_HOME to where it is"
        )
    return found


def module_source(functions: Iterable[Function]) -> str:
    return "\n".join(sorted({function.source for function in functions}))


def compiled(gpu: Gpu, source: str, folder: Path) -> bytes:
    settings = {"nvcc": find_nvcc(), "options": list(OPTIONS), "arch": gpu.architecture, "include_dirs": [str(folder)]}
    try:
        return importlib.import_module("pycuda.compiler").compile(source, no_extern_c=True, cache_dir=False, **settings)
    except gpu.cuda.CompileError as error:
        raise KernelError(f"nvcc cannot compile for {gpu.architecture}:\n{error.stderr.strip()}") from None
    except OSError as error:
        raise DeviceError(f"cannot run {settings['nvcc']} in a temporary folder: {error}") from None


def cache_path(source: str, architecture: str) -> Path:
    key = hashlib.sha256(repr((source, architecture, OPTIONS, sources.files())).encode()).hexdigest()
    return cache_folder("cuda") / key[:32]


def read_cache(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, cubin = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    return cubin if hashlib.sha256(cubin).digest() == checksum else None


def own_module(gpu: Gpu, source: str) -> Any:
    path = cache_path(source, gpu.architecture)
    if cubin := read_cache(path):
        with contextlib.suppress(gpu.cuda.Error):  # it may come from a toolkit that this driver does not know
            return gpu.cuda.module_from_buffer(cubin)
    cubin = compiled(gpu, source, sources.FOLDER)
    write_cache(path, hashlib.sha256(cubin).digest() + cubin)
    return gpu.cuda.module_from_buffer(cubin)


def load_functions(gpu: Gpu, functions: Iterable[Function]) -> None:
    """Fill `gpu.functions`. A module holds even those that are loaded already, so that its key is always the same."""
    by_plugin: dict[Any, set[Function]] = {}
    for function in functions:
        by_plugin.setdefault(function.plugin, set()).add(function)
    for plugin, group in by_plugin.items():
        if group <= gpu.functions.keys():
            continue
        source = module_source(group)
        with gpu:
            module = (
                gpu.cuda.module_from_buffer(compiled(gpu, source, plugin.folder)) if plugin else own_module(gpu, source)
            )
            gpu.modules.append(module)
            for function in group:
                gpu.functions.setdefault(function, module.get_function(function.name).prepare(f"{function.size}s"))
