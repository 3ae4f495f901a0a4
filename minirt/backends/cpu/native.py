"""Chooses the instruction set, and loads its builds of the kernel families."""

import functools
import importlib
import importlib.util
import os
from types import ModuleType

from minirt._kernels import extension
from minirt._kernels.compiler_flags import build_of
from minirt.core.errors import DeviceError
from minirt.core.system import read_caches
from minirt.dispatch.workbench import Params, View

CACHES = read_caches()  # every block size of the kernels is a share of one of them
LEAST_ITEMS = 8  # of a step, for threads to share
ABSENT = {"slot": -1, "offset": 0}


def ref(view: View | None) -> dict[str, int]:
    return ABSENT if view is None else view.ref


def operation(name: str, op: str, *attributes: float) -> Params:
    """The `Operation` of block.pxd, for an op of the family of that name."""
    alpha, beta, *_ = *attributes, 0, 0
    return {"function": family(name).FUNCTION, "op": getattr(family(name), op), "alpha": alpha, "beta": beta}


def supported_instruction_sets() -> list[str]:
    """Those that the CPU has and that were built, best first."""
    runnable = extension("detection").supported_instruction_sets()
    built = [name for name in runnable if importlib.util.find_spec(f"minirt._kernels.built.integer_gemm_{name}")]
    if not built:
        raise DeviceError(f"minirt's kernels are not built for {' or '.join(runnable)}, which this machine runs")
    return built


def choose_instruction_set() -> str:
    supported = supported_instruction_sets()
    forced = os.environ.get("MINIRT_ISA")
    if forced and forced not in supported:
        raise DeviceError(f"MINIRT_ISA is {forced!r}, but this machine runs only {' and '.join(supported)}")
    return forced or supported[0]


instruction_set = choose_instruction_set()


@functools.cache
def family(name: str) -> ModuleType:
    return extension(f"{name}_{build_of(name, instruction_set)}")


@functools.cache
def lanes() -> int:
    return family("gemm").VECTOR_LANES
