"""Emulated GPUs: a mock driver under PyCUDA, and an nvcc that compiles the unchanged .cu files with g++.

It finds wrong values, stray and misaligned accesses, missing barriers and missing waits. It says nothing of speed.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from minirt.backends.cuda import gpu

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[3] / "build" / "emulator"
GPUS = 2
NOT_SUPPORTED = 801

_opened_gpus = {}


class Controls(ctypes.Structure):
    """As in driver.cpp."""

    COUNTERS = ("memory_used", "allocations", "uploads", "downloads", "launches", "replays", "graphs")
    _fields_ = tuple((name, ctypes.c_int64) for name in ("devices", "memory_limit", *COUNTERS))


def pycuda_imports():
    """The driver's functions that the real PyCUDA is linked to. It does not load unless all of them exist."""
    spec = importlib.util.find_spec("pycuda")
    extensions = list(Path(spec.origin).parent.glob("_driver*.so")) if spec else []
    symbols = subprocess.check_output(["nm", "-Du", *extensions], text=True).split() if extensions else []
    return [symbol for symbol in symbols if symbol.startswith("cu")]


@functools.cache
def folder():
    """For the mock driver, and for the cache of kernels, which must never mix with that of a real GPU."""
    paths = sorted(path for pattern in ("*.cpp", "*.h", "bin/*", "include/*") for path in HERE.glob(pattern))
    recipe = repr(([path.read_bytes() for path in paths], pycuda_imports(), platform.node()))
    return BUILD / hashlib.sha256(recipe.encode()).hexdigest()[:12]


@functools.cache
def library():
    path = folder() / "libcuda.so.1"
    if not path.exists():
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as work:
            stub = 'extern "C" __attribute__((weak)) int {}() {{ return {}; }}\n'
            Path(work, "stubs.cpp").write_text("".join(stub.format(name, NOT_SUPPORTED) for name in pycuda_imports()))
            options = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1"]
            sources = [HERE / "driver.cpp", HERE / "threads.cpp", "stubs.cpp"]
            subprocess.run(["g++", *options, *sources, "-o", path.name], cwd=work, check=True)
            Path(work, path.name).replace(path)
    sys.path.append(str(HERE / "stand_in"))  # last, so the real PyCUDA wins
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # whoever asks for libcuda.so.1 from now on gets this


def controls():
    return Controls.in_dll(library(), "controls")


@contextlib.contextmanager
def plugged_in():
    """Afterwards the process has no GPU again."""
    settings = {"PATH": f"{HERE / 'bin'}{os.pathsep}{os.environ['PATH']}", "XDG_CACHE_HOME": str(folder())}
    controls().devices = GPUS
    try:
        with mock.patch.dict(os.environ, settings), mock.patch.object(gpu, "_gpus", _opened_gpus):
            yield
    finally:
        controls().devices = 0
