"""A user's own .cu file, as `minirt.build` gives it: an attribute for each `__global__` function.

The arguments of a launch are checked against the function's declaration, since CUDA would take any bytes at all.
"""

import json
import numbers
import operator
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from minirt.backends.cuda.launch import Dimensions, Launch, add_launch, scalar
from minirt.backends.cuda.sources import Function
from minirt.core.device import CUDA
from minirt.core.dtypes import INTEGERS, as_dtype, highest, lowest
from minirt.core.errors import DTypeError, FileError, InputError, KernelError
from minirt.core.immutable import Record

C_TYPES = {
    **{f"{name}_t": name for name in INTEGERS},
    **dict.fromkeys(("half", "__half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bfloat16"),
    **dict.fromkeys(("unsigned", "unsigned int"), "uint32"),
    **dict.fromkeys(("long", "long long"), "int64"),
    **dict.fromkeys(("unsigned long", "unsigned long long", "size_t"), "uint64"),
    **{"float": "float32", "double": "float64", "int": "int32", "short": "int16", "unsigned short": "uint16"},
    **{"signed char": "int8", "unsigned char": "uint8", "bool": "bool"},
}
QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
POINTER = np.dtype(np.uint64)

LARGEST_GRID = (2**31 - 1, 65535, 65535)
LARGEST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024

BOUNDS = r"(?:__launch_bounds__\s*\([^()]*\)\s*)?"
DECLARATION = re.compile(rf'(?:extern\s+"C"\s+)?(__global__\s+{BOUNDS}void\s+{BOUNDS}(\w+)\s*\(([^()]*)\))')


class Plugin(Record, eq=False):
    """One reading of a file. Building it again compiles it again, since a header that it includes may have changed."""

    folder: Path


class Parameter(Record):
    name: str
    is_pointer: bool
    dtype: str | None  # None for a pointer to something else, such as float4, which takes any operand
    offset: int


def parameters_of(kernel: str, declarations: str) -> tuple[list[Parameter], int]:
    """And their size in bytes."""
    parameters, size = [], 0
    for declaration in declarations.split(",") if declarations.strip() not in ("", "void") else ():
        *words, name = [word for word in re.findall(r"\w+|\S", declaration) if word not in QUALIFIERS] or [""]
        is_pointer = words[-1:] == ["*"]
        dtype = C_TYPES.get(" ".join(words[:-1] if is_pointer else words))
        if not name.isidentifier() or not (is_pointer or dtype):
            raise KernelError(f"{kernel} takes {declaration.strip()!r}, but a parameter must be a pointer or a number")
        width = POINTER.itemsize if is_pointer else as_dtype(dtype).itemsize
        parameters.append(Parameter(name, is_pointer, dtype, size + -size % width))
        size = parameters[-1].offset + width
    return parameters, size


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


def number_bytes(title: str, number: Any, dtype: np.dtype) -> bytes:
    is_whole = dtype.kind in "iub"
    kinds: Any = (np.bool_, numbers.Integral if is_whole else numbers.Real)
    if not isinstance(number, kinds):
        raise DTypeError(f"{title} takes {'an integer' if is_whole else 'a number'}, got {number!r}")
    if is_whole and not lowest(dtype) <= number <= highest(dtype):
        raise InputError(f"{title} is {dtype.name}, which cannot hold {number}")
    return scalar(number, dtype).tobytes()


class Launcher(Record):
    function: Function
    parameters: list[Parameter]

    def __call__(self, bench: Any, *arguments: Any, grid: Any, block: Any) -> None:
        """Add a launch to the plan. A pointer takes an operand, or None for null. Sizes are ints or tuples."""
        name = self.function.name
        if getattr(bench, "_device", None) != CUDA:
            raise KernelError(f"{name} takes first the bench of a kernel that is declared with .device('cuda')")
        if len(arguments) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise InputError(f"{name} takes {len(self.parameters)} arguments ({names}), got {len(arguments)}")
        grid, block = dimensions("grid", grid, LARGEST_GRID), dimensions("block", block, LARGEST_BLOCK)
        if np.prod(block) > MOST_THREADS:
            raise InputError(f"a block may have {MOST_THREADS} threads, got {block}")
        packed, pointers = bytearray(self.function.size), []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            title = f"{parameter.name} of {name}"
            if not parameter.is_pointer:
                data = number_bytes(title, argument, as_dtype(parameter.dtype))
                packed[parameter.offset : parameter.offset + len(data)] = data
            elif argument is not None:
                if not hasattr(argument, "_view") or parameter.dtype not in (None, argument.dtype.name):
                    raise DTypeError(f"{title} takes an operand of {parameter.dtype or 'any dtype'}, got {argument!r}")
                pointers.append((parameter.offset, argument._view()))
        add_launch(bench._workbench, Launch(self.function, grid, block, bytes(packed), tuple(pointers)))


def build(path: Path) -> SimpleNamespace:
    """Only reads the file, so it needs no GPU. It is compiled with the first plan that launches one of its kernels."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    # Comments go, but their line ends stay, so that nvcc's messages point to the right lines.
    pieces = r'"(?:\\.|[^"\\\n])*"|//[^\r\n]*|/\*.*?\*/'
    code = re.sub(pieces, lambda m: m[0] if m[0][0] == '"' else " " + "\n" * m[0].count("\n"), text, flags=re.DOTALL)
    source = f"#line 1 {json.dumps(path.name)}\n" + DECLARATION.sub(r'extern "C" \1', "\n".join(code.splitlines()))
    plugin, launchers = Plugin(path.parent), {}
    for _, name, declarations in DECLARATION.findall(code):
        parameters, size = parameters_of(name, declarations)
        launchers[name] = Launcher(Function(name, source, size, plugin), parameters)
    if not launchers:
        raise KernelError(f"{path} has no kernel: expected a function declared as `__global__ void name(...)`")
    return SimpleNamespace(**launchers)
