"""Reads the .cu files: which kernel templates they hold, and how the structs that those take are laid out.

A launch names a template and its arguments, which are only types, integers and flags. Shapes, attributes and addresses
travel in the struct, and names from a model go nowhere, so nothing that a file says can become code.
"""

import ctypes
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from minirt.core.immutable import Record

FOLDER = Path(__file__).parents[2] / "_kernels" / "cuda"

NUMBERS = {"int32": ctypes.c_int32, "uint32": ctypes.c_uint32, "uint64": ctypes.c_uint64, "float32": ctypes.c_float}

# Unless it is told how many blocks are to share a multiprocessor, nvcc spills registers to fit more.
ENTRY_POINT = """#include "{file}"
static_assert(sizeof({struct}) == {size}, "the host has misread this struct");
extern "C" __global__ void __launch_bounds__({threads}, {resident}) {name}(const __grid_constant__ {struct} p) {{
    {instance}(p);
}}
"""

Argument = np.dtype | bool | int | str  # a string is a type that `spelled` gave, or the name of one of our functions


class Function(Record):
    """A kernel that can be launched, and the source that defines it."""

    name: str
    source: str
    size: int  # of its arguments, in bytes
    plugin: object = None  # for a user's kernel: what it is compiled with. Ours share one module


@functools.cache
def files() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(FOLDER.glob("*.cu*"))}


def without_comments(source: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)


def search(pattern: str) -> tuple[str, str]:
    """The file in which a pattern is found, and its group."""
    return next((name, found[1]) for name, text in files().items() if (found := re.search(pattern, text, re.DOTALL)))


@functools.cache
def constant(name: str) -> int:
    return int(search(rf"\nconstexpr int {name} = (\d+);")[1])


@functools.cache
def function_names() -> frozenset[str]:
    return frozenset(re.findall(r"^(?:UNARY|BINARY)\((\w+),", files()["functions.cuh"], re.MULTILINE))


@functools.cache
def struct_type(name: str) -> Any:
    fields = []
    for declaration in without_comments(search(rf"\nstruct {name} {{(.*?)\n}};")[1]).split(";")[:-1]:
        found = re.fullmatch(r"\s*(.+) (\w+)(?:\[(\w+)\])?", declaration)
        assert found, f"{name} must hold only plain fields"
        spelling, field, length = found.groups()
        kind: Any = ctypes.c_void_p if spelling.endswith("*") else NUMBERS.get(spelling) or struct_type(spelling)
        fields.append((field, kind * (int(length) if length.isdigit() else constant(length)) if length else kind))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


@functools.cache
def template_named(name: str) -> tuple[str, Any]:
    """Its file, and the type of its struct."""
    file, struct = search(rf"\nDEVICE void {name}\(const (\w+)& p\)")
    return file, struct_type(struct)


def spelled(template: str, *arguments: Argument) -> str:
    """An instance of a template, in C++."""
    words = (
        a.name if isinstance(a, np.dtype) else str(a).lower() if isinstance(a, bool) else str(a) for a in arguments
    )
    return f"{template}<{', '.join(words)}>" if arguments else template


@functools.cache
def entry_point(instance: str, threads: int, resident: int = 1) -> Function:
    template = instance.partition("<")[0]
    file, struct = template_named(template)
    name = f"{template}_{hashlib.sha256(f'{instance} {resident}'.encode()).hexdigest()[:12]}"
    size = ctypes.sizeof(struct)
    source = ENTRY_POINT.format(
        file=file, struct=struct.__name__, size=size, threads=threads, resident=resident, name=name, instance=instance
    )
    return Function(name, source, size)
