"""Finds the functions in a user's C or CUDA file. Arguments are checked against them, since C would take any bytes."""

import numbers
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minirt.core.dtypes import INTEGERS, as_dtype, highest, lowest
from minirt.core.errors import DTypeError, FileError, InputError, KernelError
from minirt.core.immutable import Record
from minirt.dispatch.workbench import View
from minirt.plugins.bench import Operand

C_TYPES = {
    **{f"{name}_t": name for name in INTEGERS},
    **dict.fromkeys(("half", "__half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bfloat16"),
    **dict.fromkeys(("unsigned", "unsigned int"), "uint32"),
    **dict.fromkeys(("long long", "ptrdiff_t"), "int64"),
    **dict.fromkeys(("unsigned long long", "size_t"), "uint64"),
    **{"long": np.dtype(np.long).name, "unsigned long": np.dtype(np.ulong).name},  # 32 bits on Windows
    **{"float": "float32", "double": "float64", "int": "int32", "short": "int16", "unsigned short": "uint16"},
    **{"signed char": "int8", "unsigned char": "uint8", "bool": "bool"},
}
QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
POINTER_ALIGNMENT = 8
# Literals are matched too, as the group, since what looks like a comment within one is none.
LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'\\?.')|//[^\n]*|/\*.*?\*/""", re.DOTALL)


class CParameter(Record):
    name: str
    spelling: str  # of its type
    is_pointer: bool
    dtype: str | None  # None for a pointer to something else, such as float4, which takes any operand


def code_of(path: Path) -> str:
    """Comments go, but their line ends stay, so that the compiler's messages point to the right lines."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    return LITERAL_OR_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


def functions_in(code: str, marker: str) -> dict[str, list[CParameter]]:
    """The parameters of each function whose name follows the pattern `marker`. A definition overrides a prototype."""
    functions = {}
    for name, listed in dict(re.findall(rf"{marker}(\w+)\s*\(([^()]*)\)", code)).items():
        declarations = [] if listed.strip() in ("", "void") else listed.split(",")
        functions[name] = [parameter_of(name, declaration) for declaration in declarations]
    return functions


def parameter_of(function: str, declaration: str) -> CParameter:
    *words, name = [word for word in re.findall(r"\w+|\S", declaration) if word not in QUALIFIERS] or [""]
    is_pointer = words[-1:] == ["*"]
    dtype = C_TYPES.get(" ".join(words[:-1] if is_pointer else words))
    if not name.isidentifier() or not (is_pointer or dtype):
        raise KernelError(f"{function} takes {declaration.strip()!r}, but a parameter must be a pointer or a number")
    return CParameter(name, " ".join(words), is_pointer, dtype)


def number_bytes(title: str, number: object, dtype: np.dtype) -> bytes:
    is_whole = dtype.kind in "iub"
    if not isinstance(number, (np.bool_, numbers.Integral if is_whole else numbers.Real)):
        raise DTypeError(f"{title} takes {'an integer' if is_whole else 'a number'}, got {number!r}")
    if is_whole and not lowest(dtype) <= np.asarray(number).item() <= highest(dtype):
        raise InputError(f"{title} is {dtype.name}, which cannot hold {number}")
    with np.errstate(all="ignore"):
        return np.array(number, dtype).tobytes()


def packed_arguments(
    function: str, parameters: Sequence[CParameter], arguments: Sequence[object], pointer_bytes: int
) -> tuple[bytearray, list[tuple[int, View]]]:
    """The arguments as C lays out a struct, with zeros for the pointers, and where each operand is to go."""
    if len(arguments) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        raise InputError(f"{function} takes {len(parameters)} arguments ({names}), got {len(arguments)}")
    packed = bytearray()
    pointers = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        title = f"{parameter.name} of {function}"
        is_pointer = parameter.is_pointer
        data = bytes(pointer_bytes) if is_pointer else number_bytes(title, argument, as_dtype(parameter.dtype))
        packed += bytes(-len(packed) % (POINTER_ALIGNMENT if is_pointer else len(data)))
        if is_pointer and argument is not None:
            if not isinstance(argument, Operand) or parameter.dtype not in (None, argument.dtype.name):
                raise DTypeError(f"{title} takes an operand of {parameter.dtype or 'any dtype'}, got {argument!r}")
            pointers.append((len(packed), argument._view()))
        packed += data
    return packed, pointers
