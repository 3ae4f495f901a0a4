"""A user's own .c file, as `minirt.build` gives it: an attribute for each MINIRT_STEP.

The file is compiled with a wrapper for each step, which turns the executor's parameters into the step's arguments.
"""

import ctypes
import json
import operator
import struct
from pathlib import Path
from types import SimpleNamespace

from minirt.core.errors import DTypeError, KernelError
from minirt.core.immutable import Record
from minirt.plugins.bench import Bench
from minirt.plugins.c_parser import CParameter, code_of, functions_in, packed_arguments

REF = struct.Struct("qq")  # minirt_ref
PRELUDE = """
#line 1 "minirt's wrappers"
/* As Frame and Ref in step.pxd, but slots count from 1, so that zeros are a null pointer. */
typedef struct { char **buffers; char *scratch; } minirt_frame;
typedef struct { int64_t slot, offset; } minirt_ref;
#define MINIRT_ADDRESS(ref) (void *)(ref.slot ? frame->buffers[ref.slot - 1] + ref.offset : NULL)
const char minirt_stamp[] = MINIRT_BUILD_STAMP;
const int minirt_lanes = LANES;
"""
WRAPPER = """
typedef struct {{ {fields} }} minirt_params_{name};
int minirt_step_{name}(const minirt_params_{name} *params, const minirt_frame *frame, ptrdiff_t begin, ptrdiff_t end) {{
  return {name}({arguments});
}}
"""


def is_scratch(parameter: CParameter) -> bool:
    return parameter.is_pointer and parameter.name == "scratch"


def steps_of(path: Path) -> dict[str, list[CParameter]]:
    """The parameters of each, after `begin` and `end`."""
    steps = functions_in(code_of(path), r"\bMINIRT_STEP\s+")
    if not steps:
        raise KernelError(f"{path} has no step: expected UTF-8 text that declares `MINIRT_STEP name(...)`")
    for name, parameters in steps.items():
        if [each.is_pointer or each.dtype for each in parameters[:2]] != ["int64", "int64"]:
            raise KernelError(f"{name} in {path} must start with the parameters `ptrdiff_t begin, ptrdiff_t end`")
    return {name: parameters[2:] for name, parameters in steps.items()}


def wrapper(name: str, parameters: list[CParameter]) -> str:
    fields = []
    arguments = ["begin", "end"]
    for each in parameters:
        if is_scratch(each):
            arguments.append("(void *)frame->scratch")
        else:
            fields.append(f"{'minirt_ref' if each.is_pointer else each.spelling} {each.name};")
            arguments.append(f"MINIRT_ADDRESS(params->{each.name})" if each.is_pointer else f"params->{each.name}")
    return WRAPPER.format(name=name, fields=" ".join(fields), arguments=", ".join(arguments))


def translation_unit(path: Path) -> str:
    wrappers = "".join(wrapper(*step) for step in steps_of(path).items())
    name = json.dumps(str(path), ensure_ascii=False)
    return f'#include "minirt.h"\n#line 1 {name}\n{code_of(path)}\n{PRELUDE}{wrappers}'


class CStep(Record):
    name: str
    parameters: list[CParameter]
    library: ctypes.CDLL

    def __call__(self, bench: Bench, *arguments: object, items: int, scratch_bytes: int = 0) -> None:
        """Add the step to the plan. A pointer takes an operand, or None for null."""
        if not isinstance(bench, Bench):
            raise DTypeError(f"{self.name} takes first the bench, got {bench!r}")
        given = [each for each in self.parameters if not is_scratch(each)]
        packed, pointers = packed_arguments(self.name, given, arguments, REF.size)
        for offset, view in pointers:
            REF.pack_into(packed, offset, view.slot + 1, view.ref["offset"])
        stamp = ctypes.string_at(self.library["minirt_stamp"]).decode()
        function = ctypes.addressof(ctypes.c_char.in_dll(self.library, f"minirt_step_{self.name}"))
        bench._add_step(stamp, function, bytes(packed), operator.index(items), operator.index(scratch_bytes))


def module(path: Path, library: Path) -> SimpleNamespace:
    loaded = ctypes.CDLL(str(library))
    steps = {name: CStep(name, parameters, loaded) for name, parameters in steps_of(path).items()}
    return SimpleNamespace(LANES=ctypes.c_int.in_dll(loaded, "minirt_lanes").value, **steps)
