"""Compiles kernels on first use. Those that a plan lacks become one module, since nvcc is slow to start.

cache: ~/.cache/minirt/cuda has [checksum][cubin] for each module, and for each kernel instance a note of its module's
name. A name is a digest of the source, the headers, the options and the architecture.
"""

import contextlib
import functools
import hashlib
import importlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from minirt.backends.cuda import sources
from minirt.backends.cuda.gpu import Gpu
from minirt.backends.cuda.sources import Function
from minirt.backends.cuda.toolkit import find_nvcc, target_for
from minirt.core.errors import DeviceError, KernelError, ignoring_os_errors
from minirt.core.files import cache_folder, write_cache

OPTIONS = ("-std=c++17",)  # and no fast math
CHECKSUM_BYTES = hashlib.sha256().digest_size


def module_source(functions: Iterable[Function]) -> str:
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
    return hashlib.sha256(repr(headers).encode()).hexdigest()


def cache_path(source: str, gpu: Gpu, suffix: str) -> Path:
    """The emulator's modules are of another kind, and differ with its own toolkit."""
    target = gpu.capability, gpu.is_emulated and os.environ.get("CUDA_HOME")
    facts = (source, target, OPTIONS, headers_digest(tuple(sources.files().items())))
    return cache_folder("cuda") / (hashlib.sha256(repr(facts).encode()).hexdigest()[:32] + suffix)


def read_cache(path: Path) -> bytes | None:
    stored = b""
    with ignoring_os_errors():
        stored = path.read_bytes()
    checksum, contents = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    return contents if hashlib.sha256(contents).digest() == checksum else None


def store(path: Path, contents: bytes) -> None:
    write_cache(path, hashlib.sha256(contents).digest() + contents)


def adopt(gpu: Gpu, module: Any, function: Function) -> None:
    gpu.functions.setdefault(function, module.get_function(function.name).prepare(f"{function.size}s"))


def load_cached(gpu: Gpu, function: Function) -> None:
    name = os.fsdecode(read_cache(cache_path(function.source, gpu, ".instance")) or b"")
    with contextlib.suppress(gpu.cuda.Error):  # it may come from a toolkit that this driver does not know
        if name and name not in gpu.modules and (cubin := read_cache(cache_folder("cuda") / name)):
            gpu.modules.setdefault(name, gpu.cuda.module_from_buffer(cubin))
        if name in gpu.modules:
            adopt(gpu, gpu.modules[name], function)


def load_new(gpu: Gpu, functions: set[Function], plugin: Any) -> None:
    source = module_source(functions)
    cubin = compiled(gpu, source, plugin.folder if plugin else sources.FOLDER)
    with gpu:
        module = gpu.modules.setdefault(object(), gpu.cuda.module_from_buffer(cubin))
        for function in functions:
            adopt(gpu, module, function)
    if not plugin:  # whose headers may change unseen
        path = cache_path(source, gpu, ".cubin")
        store(path, cubin)
        for function in functions:
            store(cache_path(function.source, gpu, ".instance"), os.fsencode(path.name))


def load_functions(gpu: Gpu, functions: Iterable[Function]) -> None:
    """Fill `gpu.functions`, compiling only the instances that no earlier plan or process has."""
    missing: dict[Any, set[Function]] = {}
    with gpu:
        for function in {each for each in functions if each not in gpu.functions}:
            if not function.plugin:
                load_cached(gpu, function)
            if function not in gpu.functions:
                missing.setdefault(function.plugin, set()).add(function)
    for plugin, group in missing.items():
        load_new(gpu, group, plugin)
