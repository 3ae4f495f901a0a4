"""A user's own .cu file, as `minirt.build` gives it: an attribute for each `__global__` function."""

import json
import math
import numbers
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

from minirt.backends.cuda.launch import Dimensions, Launch, add_launch
from minirt.backends.cuda.sources import EntryPoint
from minirt.core.dtypes import CUDA, Shape
from minirt.core.errors import InputError, KernelError
from minirt.core.immutable import Record
from minirt.plugins.bench import Bench, Operand
from minirt.plugins.c_parser import CParameter, code_of, functions_in, packed_arguments

LARGEST_GRID = (2**31 - 1, 65535, 65535)
LARGEST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024
POINTER_BYTES = 8

BOUNDS = r"(?:__launch_bounds__\s*\([^()]*\)\s*)?"
GLOBAL = rf"__global__\s+{BOUNDS}void\s+{BOUNDS}"
SLIPS = "(expected|stray|missing terminating|unterminated)"
UNKNOWN_TO_GCC = re.compile(r"<<<|>>>|::|\b__(?!global__|shared__|restrict__|device__|syncthreads)\w+")


class Plugin(Record, eq=False):
    """One reading of a file. Building it again compiles it again, since a header that it includes may have changed."""

    folder: Path
    source: str


def dimensions(name: str, given: int | Shape, largest: Dimensions) -> Dimensions:
    sizes = given if isinstance(given, tuple) else (given,)
    fit = (isinstance(n, numbers.Integral) and 1 <= n <= most for n, most in zip(sizes, largest, strict=False))
    if not 1 <= len(sizes) <= len(largest) or not all(fit):
        raise InputError(f"{name} must be an int or a tuple of up to three, from 1 to {largest}, got {given!r}")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z


class Launcher(Record):
    name: str
    parameters: list[CParameter]
    plugin: Plugin

    def __call__(self, bench: Bench, *arguments: object, grid: int | Shape, block: int | Shape) -> None:
        """Add a launch to the plan. A pointer takes an operand, or None for null. Sizes are ints or tuples."""
        if getattr(bench, "_device", None) != CUDA:
            raise KernelError(f"{self.name} takes first the bench of a kernel that is declared with .device('cuda')")
        blocks = dimensions("grid", grid, LARGEST_GRID)
        threads = dimensions("block", block, LARGEST_BLOCK)
        if math.prod(threads) > MOST_THREADS:
            raise InputError(f"a block may have {MOST_THREADS} threads, got {threads}")
        packed, pointers = packed_arguments(self.name, self.parameters, arguments, POINTER_BYTES)
        function = EntryPoint(self.name, self.plugin.source, len(packed), self.plugin)
        names = tuple(each.name for each, x in zip(self.parameters, arguments, strict=True) if isinstance(x, Operand))
        add_launch(bench._workbench, Launch(function, blocks, threads, bytes(packed), tuple(pointers), names))


def check_syntax(path: Path, source: str) -> None:
    """With g++ and the emulator's headers, which lack much of CUDA. So only a slip of syntax counts."""
    headers = Path(__file__).parents[1] / "emulator" / "include"
    options = ["-std=c++17", "-fsyntax-only", "-fmax-errors=1", f"-I{headers}", f"-I{path.parent}"]
    command = ["g++", *options, "-include", "emulator.h", "-x", "c++", "-"]
    try:
        process = subprocess.run(command, input=source.encode(), capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return
    report = process.stderr.decode(errors="replace")
    slip = re.search(rf"(?m)^{re.escape(path.name)}:(\d+):\d+: error: {SLIPS}.*", report)
    if slip and not UNKNOWN_TO_GCC.search(line := [*source.splitlines(), ""][int(slip[1])]):
        raise KernelError(f"cannot compile {path}:\n{slip[0]}\n{line}")


def build(path: Path) -> SimpleNamespace:
    """It needs no GPU. The file is compiled with the first plan that launches one of its kernels."""
    code = code_of(path)
    kernels = functions_in(code, GLOBAL)
    if not kernels:
        raise KernelError(f"{path} has no kernel: expected UTF-8 text that declares `__global__ void name(...)`")
    unmangled = re.sub(rf'(?:extern\s+"C"\s+)?({GLOBAL})', r'extern "C" \1', code)
    plugin = Plugin(path.parent, f"#define MINIRT_PLUGIN\n#line 1 {json.dumps(path.name)}\n{unmangled}")
    check_syntax(path, plugin.source)
    return SimpleNamespace(**{name: Launcher(name, parameters, plugin) for name, parameters in kernels.items()})
