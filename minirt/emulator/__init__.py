"""Emulated GPUs: a mock driver under PyCUDA, and an nvcc that compiles the unchanged .cu files with g++.

It finds wrong values, stray and misaligned accesses, races and missing waits, and counts the traffic to memory.
It says nothing of time. Nothing switches it on but `enable` and `minirt emulate`.
"""

import os
import sys

from minirt.core.errors import DeviceError
from minirt.emulator import rig

__all__ = ["enable", "traffic"]


def enable() -> None:
    """Give this process two emulated GPUs, as "cuda:0" and "cuda:1". It needs Linux and g++."""
    if rig.is_running():
        return
    if rig.loaded_driver():
        raise DeviceError("this process has loaded NVIDIA's driver already; enable the emulator before using 'cuda'")
    os.environ.update(rig.compiler_settings(counts=True))
    sys.path.append(str(rig.STAND_IN))  # last, so the real PyCUDA wins
    rig.controls().devices = rig.GPUS


def traffic() -> dict[str, int]:
    """The running counts of what all finished kernels have done. docs/cuda.md has their names."""
    if not rig.is_running():
        raise DeviceError("the emulator is not running; call minirt.emulator.enable(), or use `minirt emulate`")
    return {name: getattr(rig.controls(), name) for name in rig.Controls.TRAFFIC}
