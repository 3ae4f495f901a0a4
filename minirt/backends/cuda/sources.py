"""Reads the .cu files: which kernel templates they hold, and how the parameters of those are laid out.

A launch names a template and its arguments, which are only types, integers and flags. Shapes, attributes and addresses
travel in a struct, and names from a model go nowhere, so nothing that a file says can become code.
"""

import ctypes
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from minirt.core.disk_cache import fingerprint
from minirt.core.immutable import Record

FOLDER = Path(__file__).parents[2] / "_kernels" / "cuda"

NUMBERS = {name: np.ctypeslib.as_ctypes_type(name) for name in ("int32", "uint32", "uint64", "float32", "float64")}
OWN_POSITION = "Position at"  # the parameter that the entry point works out from a Domain

# Unless it is told how many blocks are to share a multiprocessor, nvcc spills registers to fit more.
ENTRY_POINT = """#include "{file}"
struct {name}_params {{ {fields}; }};
static_assert(sizeof({name}_params) == {size}, "the host has misread this struct");
extern "C" __global__ void __launch_bounds__({threads}, {resident}) {name}(const __grid_constant__ {name}_params p) {{
    {function}({arguments});
}}
"""

Argument = np.dtype | bool | int | str  # a string is a type that `spelled` gave, or the name of one of our functions


class EntryPoint(Record):
    """A kernel that can be launched, and the source that defines it."""

    name: str
    source: str
    size: int  # of its arguments, in bytes
    plugin: object = None  # for a user's kernel: what it is compiled with. Ours share one module


class KernelTemplate(Record):
    file: str
    declarations: list[str]  # of its parameters, as the fields of a struct
    struct: type[ctypes.Structure]
    is_per_position: bool


@functools.cache
def files() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(FOLDER.glob("*.cu*"))}


def search(pattern: str) -> tuple[str, str]:
    """The file in which a pattern is found, and its group without comments."""
    name, found = next((name, found) for name, text in files().items() if (found := re.search(pattern, text, re.S)))
    return name, re.sub("//.*", "", found[1])


@functools.cache
def constant(name: str) -> int:
    return int(search(rf"\nconstexpr int {name} = (\d+);")[1])


@functools.cache
def function_names() -> frozenset[str]:
    return frozenset(re.findall(r"^(?:UNARY|BINARY)\((\w+),", files()["functions.cuh"], re.MULTILINE))


def laid_out(name: str, declarations: list[str]) -> type[ctypes.Structure]:
    fields = []
    for declaration in declarations:
        found = re.fullmatch(r"\s*(.+) (\w+)(?:\[(\w+)\])?", declaration)
        assert found, f"{name} must hold only plain fields"
        spelling, field, length = found.groups()
        kind: Any = ctypes.c_void_p if spelling.endswith("*") else NUMBERS.get(spelling) or struct_named(spelling)
        fields.append((field, kind * (int(length) if length.isdigit() else constant(length)) if length else kind))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


@functools.cache
def struct_named(name: str) -> type[ctypes.Structure]:
    return laid_out(name, search(rf"\nstruct {name} {{(.*?)\n}};")[1].split(";")[:-1])


@functools.cache
def template_named(name: str) -> KernelTemplate:
    file, parameters = search(rf"\nKERNEL void {name}\((.*?)\)")
    by_value = re.sub(r"const (\w+)&", r"\1", parameters).replace(OWN_POSITION, "Domain domain")
    declarations = [declaration.strip() for declaration in by_value.split(",")]
    return KernelTemplate(file, declarations, laid_out(name, declarations), OWN_POSITION in parameters)


def spelled(template: str, *arguments: Argument) -> str:
    """An instance of a template, in C++."""
    words = (
        a.name if isinstance(a, np.dtype) else str(a).lower() if isinstance(a, bool) else str(a) for a in arguments
    )
    return f"{template}<{', '.join(words)}>" if arguments else template


@functools.cache
def entry_point(instance: str, threads: int, resident: int = 1, lanes: int = 1) -> EntryPoint:
    template = template_named(instance.partition("<")[0])
    name = f"{template.struct.__name__}_{fingerprint(instance, resident)}"
    size = ctypes.sizeof(template.struct)
    source = ENTRY_POINT.format(
        file=template.file,
        name=name,
        fields="; ".join(template.declarations),
        size=size,
        threads=threads,
        resident=resident,
        function=spelled("at_own_position", lanes, instance) if template.is_per_position else instance,
        arguments=", ".join(f"p.{declaration.split()[-1]}" for declaration in template.declarations),
    )
    return EntryPoint(name, source, size)
