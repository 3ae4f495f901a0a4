"""The parameters of a user's C or CUDA function. Arguments are checked against them, since C would take any bytes."""

import numbers
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minirt.core.dtypes import INTEGERS, as_dtype, highest, lowest
from minirt.core.errors import DTypeError, FileError, InputError, KernelError
from minirt.core.immutable import Record
from minirt.dispatch.steps import View

C_TYPES = {
    **{f"{name}_t": name for name in INTEGERS},
    **dict.fromkeys(("half", "__half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), "bfloat16"),
    **dict.fromkeys(("unsigned", "unsigned int"), "uint32"),
    **dict.fromkeys(("long", "long long", "ptrdiff_t"), "int64"),
    **dict.fromkeys(("unsigned long", "unsigned long long", "size_t"), "uint64"),
    **{"float": "float32", "double": "float64", "int": "int32", "short": "int16", "unsigned short": "uint16"},
    **{"signed char": "int8", "unsigned char": "uint8", "bool": "bool"},
}
QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
POINTER = np.dtype(np.uint64)


class Parameter(Record):
    name: str
    is_pointer: bool
    dtype: str | None  # None for a pointer to something else, such as float4, which takes any operand
    offset: int
    spelling: str  # of its type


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
        parameters.append(Parameter(name, is_pointer, dtype, size + -size % width, " ".join(words)))
        size = parameters[-1].offset + width
    return parameters, size


def number_bytes(title: str, number: Any, dtype: np.dtype) -> bytes:
    is_whole = dtype.kind in "iub"
    kinds: Any = (np.bool_, numbers.Integral if is_whole else numbers.Real)
    if not isinstance(number, kinds):
        raise DTypeError(f"{title} takes {'an integer' if is_whole else 'a number'}, got {number!r}")
    if is_whole and not lowest(dtype) <= number <= highest(dtype):
        raise InputError(f"{title} is {dtype.name}, which cannot hold {number}")
    with np.errstate(all="ignore"):
        return np.array(number, dtype).tobytes()


def packed_arguments(
    name: str, parameters: Sequence[Parameter], size: int, arguments: Sequence[Any]
) -> tuple[bytearray, list[tuple[int, View]]]:
    """The numbers in their places, and where each operand's address is to go."""
    if len(arguments) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        raise InputError(f"{name} takes {len(parameters)} arguments ({names}), got {len(arguments)}")
    packed, pointers = bytearray(size), []
    for parameter, argument in zip(parameters, arguments, strict=True):
        title = f"{parameter.name} of {name}"
        if not parameter.is_pointer:
            data = number_bytes(title, argument, as_dtype(parameter.dtype))
            packed[parameter.offset : parameter.offset + len(data)] = data
        elif argument is not None:
            if not hasattr(argument, "_view") or parameter.dtype not in (None, argument.dtype.name):
                raise DTypeError(f"{title} takes an operand of {parameter.dtype or 'any dtype'}, got {argument!r}")
            pointers.append((parameter.offset, argument._view()))
    return packed, pointers


def code_of(path: Path) -> str:
    """Comments go, but their line ends stay, so that the compiler's messages point to the right lines."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    pieces = r'"(?:\\.|[^"\\\n])*"|//[^\r\n]*|/\*.*?\*/'
    code = re.sub(pieces, lambda m: m[0] if m[0][0] == '"' else " " + "\n" * m[0].count("\n"), text, flags=re.DOTALL)
    return "\n".join(code.splitlines())
