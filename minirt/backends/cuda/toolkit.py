"""Finds the CUDA Toolkit, and checks it against the driver and the card."""

import functools
import os
import re
import shutil
import subprocess

from minirt.backends.cuda.gpu import Gpu
from minirt.core.errors import DeviceError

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
