"""Builds the mock driver, and lays out a toolkit folder around the mock nvcc, both in the cache."""

import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minirt.backends.cuda.driver import LIBRARY
from minirt.core.disk_cache import cache_folder, fingerprint
from minirt.core.errors import DeviceError
from minirt.core.files import replacing

HERE = Path(__file__).resolve().parent
STAND_IN = HERE / "stand_in"
GPUS = 2
NOT_SUPPORTED = 801


class Controls(ctypes.Structure):
    """As in internals.h."""

    COUNTERS = ("memory_used", "allocations", "uploads", "downloads", "launches", "replays", "graphs")
    GLOBAL_TRAFFIC = ("loads", "stores", "loaded_bytes", "stored_bytes", "requests", "sectors")
    TRAFFIC = (*GLOBAL_TRAFFIC, "shared_loads", "shared_stores", "shuffles")
    NAMES = ("devices", "memory_limit", "version", *COUNTERS, "keeps_log", *TRAFFIC)
    _fields_ = tuple((name, ctypes.c_int64) for name in NAMES)


def pycuda_imports() -> list[str]:
    """The driver's functions that the real PyCUDA is linked to. It does not load unless all of them exist."""
    spec = importlib.util.find_spec("pycuda")
    extensions = list(Path(spec.origin).parent.glob("_driver*.so")) if spec and spec.origin else []
    symbols = subprocess.check_output(["nm", "-Du", *extensions], text=True).split() if extensions else []
    return [symbol for symbol in symbols if symbol.startswith("cu")]


@functools.cache
def folder() -> Path:
    """With the mock driver in it. Its name changes with all that goes into it."""
    if sys.platform != "linux" or not shutil.which("g++"):
        raise DeviceError("the emulator needs Linux and g++; on Windows use WSL, and on macOS a Linux container")
    paths = sorted(path for pattern in ("*.cpp", "bin/*", "include/*") for path in HERE.glob(pattern))
    recipe = fingerprint(*(path.read_bytes() for path in paths), pycuda_imports(), str(HERE), platform.node())
    found = cache_folder("emulator") / recipe
    try:
        if not (found / LIBRARY).exists():
            build_driver(found)
    except (OSError, subprocess.CalledProcessError) as error:
        raise DeviceError(f"cannot build the emulator in {found}: {getattr(error, 'stderr', error)}") from None
    return found


def build_driver(target: Path) -> None:
    for counts in (0, 1):  # a wheel need not keep the script executable
        (nvcc := target / f"toolkit{counts}" / "bin" / "nvcc").parent.mkdir(parents=True, exist_ok=True)
        with replacing(nvcc) as file:
            file.write(f'#!/bin/sh\nCOUNTS={counts} exec bash {shlex.quote(str(HERE / "bin/nvcc"))} "$@"\n'.encode())
            os.fchmod(file.fileno(), 0o755)
    with tempfile.TemporaryDirectory(dir=target) as work:
        stub = 'extern "C" __attribute__((weak)) int {}() {{ return {}; }}\n'
        Path(work, "stubs.cpp").write_text("".join(stub.format(name, NOT_SUPPORTED) for name in pycuda_imports()))
        options = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fcf-protection=none", f"-Wl,-soname,{LIBRARY}"]
        sources = [*map(str, sorted(HERE.glob("*.cpp"))), "stubs.cpp"]
        subprocess.run(["g++", *options, *sources, "-o", LIBRARY], cwd=work, check=True, capture_output=True, text=True)
        Path(work, LIBRARY).replace(target / LIBRARY)


def compiler_settings(counts: bool) -> dict[str, str]:
    return {"CUDA_HOME": str(folder() / f"toolkit{counts:d}")}


def environment() -> dict[str, str]:
    """In which a new process finds the emulator wherever it looks for a GPU."""

    def extended(name: str, *parts: object) -> dict[str, str]:
        return {name: os.pathsep.join(str(part) for part in (*parts, os.environ.get(name)) if part)}

    settings = (
        compiler_settings(counts=True) | extended("LD_LIBRARY_PATH", folder()) | {"MINIRT_EMULATED_GPUS": str(GPUS)}
    )
    return {**os.environ, **settings, **extended("PYTHONPATH", not pycuda_imports() and STAND_IN)}


def loaded_driver() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    try:
        return ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD | os.RTLD_GLOBAL)
    except OSError:
        return None


@functools.cache
def library() -> ctypes.CDLL:
    """Whoever asks for the driver from now on gets this."""
    loaded = loaded_driver()
    return (
        loaded if loaded and hasattr(loaded, "controls") else ctypes.CDLL(str(folder() / LIBRARY), ctypes.RTLD_GLOBAL)
    )


def controls() -> Controls:
    return Controls.in_dll(library(), "controls")


def is_running() -> bool:
    is_loaded = hasattr(loaded_driver(), "controls") or "MINIRT_EMULATED_GPUS" in os.environ
    return is_loaded and controls().devices > 0


def accesses_of(run: Callable[[], object]) -> list[tuple[Any, ...]]:
    """Of users' kernels, in global memory: the operand, its size, the element, whether it is a store, block, thread."""
    take_log = ctypes.CFUNCTYPE(ctypes.c_char_p)(("mock_take_log", library()))
    controls().keeps_log = 1
    try:
        run()
    finally:
        controls().keeps_log = 0
        rows = map(str.split, take_log().decode().splitlines())
    return [(name, *map(int, numbers)) for name, *numbers in rows]
