"""A user's own .cu file, as `minirt.build` gives it: an attribute for each `__global__` function."""

import json
import operator
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from minirt.backends.cuda.launch import Dimensions, Launch, add_launch
from minirt.backends.cuda.sources import EntryPoint
from minirt.core.device import CUDA
from minirt.core.errors import InputError, KernelError
from minirt.core.immutable import Record
from minirt.plugins.parameters import Parameter, code_of, packed_arguments, parameters_of

LARGEST_GRID = (2**31 - 1, 65535, 65535)
LARGEST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024

BOUNDS = r"(?:__launch_bounds__\s*\([^()]*\)\s*)?"
DECLARATION = re.compile(rf'(?:extern\s+"C"\s+)?(__global__\s+{BOUNDS}void\s+{BOUNDS}(\w+)\s*\(([^()]*)\))')
SLIPS = "(expected|stray|missing terminating|unterminated)"
UNKNOWN_TO_GCC = re.compile(r"<<<|>>>|::|\b__(?!global__|shared__|restrict__|device__|syncthreads)\w+")


class Plugin(Record, eq=False):
    """One reading of a file. Building it again compiles it again, since a header that it includes may have changed."""

    folder: Path


def dimensions(name: str, given: Any, largest: Dimensions) -> Dimensions:
    try:
        x, y, z = (*map(operator.index, given), 1, 1)[:3] if isinstance(given, tuple) else (operator.index(given), 1, 1)
        fits = np.size(given) <= len(largest) and all(
            1 <= n <= most for n, most in zip((x, y, z), largest, strict=True)
        )
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise InputError(f"{name} must be an int or a tuple of up to three, from 1 to {largest}, got {given!r}")
    return x, y, z


class Launcher(Record):
    function: EntryPoint
    parameters: list[Parameter]

    def __call__(self, bench: Any, *arguments: Any, grid: Any, block: Any) -> None:
        """Add a launch to the plan. A pointer takes an operand, or None for null. Sizes are ints or tuples."""
        name = self.function.name
        if getattr(bench, "_device", None) != CUDA:
            raise KernelError(f"{name} takes first the bench of a kernel that is declared with .device('cuda')")
        grid, block = dimensions("grid", grid, LARGEST_GRID), dimensions("block", block, LARGEST_BLOCK)
        if np.prod(block) > MOST_THREADS:
            raise InputError(f"a block may have {MOST_THREADS} threads, got {block}")
        packed, pointers = packed_arguments(name, self.parameters, self.function.size, arguments)
        add_launch(bench._workbench, Launch(self.function, grid, block, bytes(packed), tuple(pointers)))


def check_syntax(path: Path, source: str) -> None:
    """With g++ and the emulator's headers, which lack much of CUDA. So only a slip of syntax counts."""
    headers = Path(__file__).parents[1] / "emulator" / "include"
    options = ["-std=c++17", "-fsyntax-only", "-fmax-errors=1", f"-I{headers}", f"-I{path.parent}"]
    try:
        command = ["g++", *options, "-include", "emulator.h", "-x", "c++", "-"]
        process = subprocess.run(command, input=source.encode(), capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return
    slip = re.search(
        rf"(?m)^{re.escape(path.name)}:(\d+):\d+: error: {SLIPS}.*", process.stderr.decode(errors="replace")
    )
    if slip and not UNKNOWN_TO_GCC.search(line := [*source.splitlines(), ""][int(slip[1])]):
        raise KernelError(f"cannot compile {path}:\n{slip[0]}\n{line}")


def build(path: Path) -> SimpleNamespace:
    """It needs no GPU. The file is compiled with the first plan that launches one of its kernels."""
    code = code_of(path)
    source = f"#line 1 {json.dumps(path.name)}\n" + DECLARATION.sub(r'extern "C" \1', code)
    plugin, launchers = Plugin(path.parent), {}
    for _, name, declarations in DECLARATION.findall(code):
        parameters, size = parameters_of(name, declarations)
        launchers[name] = Launcher(EntryPoint(name, source, size, plugin), parameters)
    if not launchers:
        raise KernelError(f"{path} has no kernel: expected a function declared as `__global__ void name(...)`")
    check_syntax(path, source)
    return SimpleNamespace(**launchers)
