"""The step that a CUDA kernel's preparation emits: a function, a grid, and the bytes of its arguments."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from minirt.backends.cuda.sources import Argument, Function, entry_point, spelled, template_named
from minirt.backends.cuda.views import reach
from minirt.core.dtypes import Shape
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import Record
from minirt.core.rounding import ceil_div, round_up
from minirt.dispatch.steps import Step, View
from minirt.dispatch.workbench import Workbench

THREADS = 256  # in a block, for the kernels that give each thread a position of its own
WARP = 32
INDEX_LIMIT = 2**31 - 2**16  # leaves room for the threads that a last block has to spare
COUNTERS = 1024  # come in lots of this many, so that most launches share one
AXES = "ndhwc"


class Fault:
    """Stands for the address of a word that a kernel sets to fail the run."""


Dimensions = tuple[int, int, int]


class Launch(Record):
    function: Function
    grid: Dimensions
    block: Dimensions
    arguments: bytes
    pointers: tuple[tuple[int, View | Fault], ...]  # where in the arguments each address goes, once it is known
    failure: str = ""  # what it means if the kernel sets its fault


def indexable(count: int) -> int:
    if abs(count) >= INDEX_LIMIT:
        raise UnsupportedError(
            f"the CUDA kernels index with 32 bits, but this needs to count to {abs(count):,}; "
            "split the batch, or use device='cpu'"
        )
    return count


def scalar(number: Any, dtype: np.dtype) -> Any:
    with np.errstate(all="ignore"):
        return np.array(number, dtype)[()]


def divisor_fields(value: int) -> dict[str, int]:
    """`n / value` is `(n * multiplier / 2**32 + n) >> shift`. An empty axis is never divided by."""
    value = max(1, value)
    shift = (value - 1).bit_length()
    return {"value": value, "multiplier": 2**32 * (2**shift - value) // value + 1, "shift": shift}


def domain_fields(shape: Shape) -> dict[str, int]:
    return {"count": math.prod(shape), **dict(zip(AXES[1:], shape[1:], strict=True))}


def tensor_fields(view: View) -> dict[str, Any]:
    lowest, highest = reach(view)
    indexable(highest - lowest)
    strides = (stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides, strict=True))
    return {"data": view, **dict(zip(AXES, strides, strict=True))}


def scalar_fields(number: np.generic) -> dict[str, int]:
    return {"bits": int.from_bytes(number.tobytes(), "little")}


# The structs of common.cuh that are given as something simpler than a dict of their fields.
SHORTHANDS: dict[str, Callable[[Any], Mapping[str, Any]]] = {
    "Divisor": divisor_fields,
    "Domain": domain_fields,
    "Tensor": tensor_fields,
    "Scalar": scalar_fields,
}


class Packer:
    """Writes values into a struct. What is left out, or None, stays zero."""

    def __init__(self, size: int) -> None:
        self.bytes = bytearray(size)
        self.pointers: list[tuple[int, View | Fault]] = []

    def put(self, kind: Any, offset: int, value: Any) -> None:
        if value is None:
            return
        if kind is ctypes.c_void_p:
            if isinstance(value, View):
                indexable(reach(value)[1] - value.offset)
            self.pointers.append((offset, value))
        elif issubclass(kind, ctypes.Structure):
            types = dict(kind._fields_)
            for name, item in SHORTHANDS.get(kind.__name__, dict)(value).items():
                self.put(types[name], offset + getattr(kind, name).offset, item)
        elif issubclass(kind, ctypes.Array):
            assert len(value) <= kind._length_
            for index, item in enumerate(value):
                self.put(kind._type_, offset + index * ctypes.sizeof(kind._type_), item)
        else:
            kind.from_buffer(self.bytes, offset).value = indexable(value) if kind is ctypes.c_int32 else value


def slices_fields(
    bench: Workbench, slices: int, length: int, blocks: int, results: int, dtype: np.dtype
) -> dict[str, Any]:
    """The Slices of common.cuh, where each slice has that many blocks and partial results."""
    if slices == 1:
        return {"length": length}
    # Every launch leaves the counts at 0, and all run on one stream, so they can be shared as a constant is.
    arrivals = bench.constant(np.zeros(round_up(blocks, COUNTERS), np.uint32))
    return {"length": length, "partials": bench.temporary((slices, results), dtype), "arrivals": arrivals}


def add_launch(bench: Workbench, step: Launch) -> None:
    bench.add(cast(Step, step))  # the planner hands a step to its back end without looking inside


def launch(
    bench: Workbench,
    template: str,
    arguments: Sequence[Argument],
    fields: Mapping[str, Any],
    blocks: int | None = None,
    threads: int = THREADS,
    failure: str = "",
    slices: int = 1,
    resident: int = 1,
) -> None:
    """Emit `template<arguments>(fields)`. Without `blocks`, there is a thread for each position of the domain.

    Each block comes once for each of the `slices`, and `resident` of them are to fit on a multiprocessor.
    """
    blocks = ceil_div(math.prod(fields["domain"]), threads) if blocks is None else blocks
    if blocks:
        struct = template_named(template)[1]
        packer = Packer(ctypes.sizeof(struct))
        packer.put(struct, 0, fields)
        function = entry_point(spelled(template, *arguments), threads, resident)
        grid, block = (indexable(blocks), slices, 1), (threads, 1, 1)
        add_launch(bench, Launch(function, grid, block, bytes(packer.bytes), tuple(packer.pointers), failure))
