"""A user's own .c file, as `minirt.build` gives it: an attribute for each MINIRT_STEP.

The file is compiled with a wrapper for each step, which turns the executor's parameters into the step's arguments.
"""

import ctypes
import json
import operator
import re
import struct
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from minirt.core.errors import DTypeError, KernelError
from minirt.core.immutable import Record
from minirt.plugins.parameters import Parameter, code_of, packed_arguments, parameters_of

DECLARATION = re.compile(r"\bMINIRT_STEP\s+(\w+)\s*\(([^()]*)\)\s*\{")
RANGE = ["int64", "int64"]
SCRATCH = "scratch"
PRELUDE = """
#line 1 "minirt's wrappers"
/* As Frame in step.pxd. A pointer travels as its slot plus one, and elsewhere its offset. */
typedef struct { char **buffers; char *scratch; } minirt_frame;
static void *minirt_address(const minirt_frame *frame, const char *params, size_t at, size_t offset_at) {
  int64_t slot, offset;
  memcpy(&slot, params + at, 8);
  memcpy(&offset, params + offset_at, 8);
  return slot ? frame->buffers[slot - 1] + offset : NULL;
}
#define MINIRT_NUMBER(type, at) ({ type number; memcpy(&number, params + at, sizeof(type)); number; })
const char minirt_stamp[] = MINIRT_BUILD_STAMP;
const int minirt_lanes = LANES;
"""


class Step(Record):
    """In memory it has its arguments as C packs them, and then that much again for the pointers' offsets."""

    name: str
    parameters: list[Parameter]  # after begin and end
    size: int

    def wrapper(self) -> str:
        def argument(each: Parameter) -> str:
            if each.is_pointer:
                address = f"minirt_address(frame, params, {each.offset}, {self.size + each.offset})"
                return "(void *)frame->scratch" if each.name == SCRATCH else address
            return f"MINIRT_NUMBER({each.spelling}, {each.offset})"

        arguments = ", ".join(["begin", "end", *map(argument, self.parameters)])
        own = "const char *params, const minirt_frame *frame, ptrdiff_t begin, ptrdiff_t end"
        return f"int minirt_step_{self.name}({own}) {{ return {self.name}({arguments}); }}\n"


class Adder(Record):
    step: Step
    library: ctypes.CDLL

    def __call__(self, bench: Any, *arguments: Any, items: int, scratch_bytes: int = 0) -> None:
        """Add the step to the plan. A pointer takes an operand, or None for null."""
        step = self.step
        if not hasattr(bench, "_add_step"):
            raise DTypeError(f"{step.name} takes first the bench, got {bench!r}")
        given = [each for each in step.parameters if not (each.is_pointer and each.name == SCRATCH)]
        packed, pointers = packed_arguments(step.name, given, 2 * step.size, arguments)
        for offset, view in pointers:
            struct.pack_into("q", packed, offset, view.slot + 1)
            struct.pack_into("q", packed, step.size + offset, view.ref["offset"])
        stamp = ctypes.string_at(address_of(self.library, "minirt_stamp")).decode()
        function = address_of(self.library, f"minirt_step_{step.name}")
        bench._add_step(stamp, function, bytes(packed), operator.index(items), operator.index(scratch_bytes))


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


def steps_of(path: Path) -> list[Step]:
    steps = []
    for name, declarations in DECLARATION.findall(code_of(path)):
        parameters, size = parameters_of(name, declarations)
        if [each.is_pointer or each.dtype for each in parameters[:2]] != RANGE:
            raise KernelError(f"{name} in {path} must start with the parameters `ptrdiff_t begin, ptrdiff_t end`")
        steps.append(Step(name, parameters[2:], size))
    if not steps:
        raise KernelError(f"{path} has no step: expected a function declared as `MINIRT_STEP name(...)`")
    return steps


def translation_unit(path: Path) -> str:
    wrappers = "".join(step.wrapper() for step in steps_of(path))
    name = json.dumps(str(path), ensure_ascii=False)
    return f'#include "minirt.h"\n#line 1 {name}\n{code_of(path)}\n{PRELUDE}{wrappers}'


def module(path: Path, library: Path) -> SimpleNamespace:
    loaded = ctypes.CDLL(str(library))
    lanes = ctypes.c_int.in_dll(loaded, "minirt_lanes").value
    return SimpleNamespace(LANES=lanes, **{step.name: Adder(step, loaded) for step in steps_of(path)})
