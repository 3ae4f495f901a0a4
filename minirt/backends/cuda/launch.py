"""The step that a CUDA kernel's preparation emits: a function, a grid, and the bytes of its arguments."""

import ctypes
import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from minirt.backends.cuda.sources import EntryPoint, entry_point, template_named
from minirt.backends.cuda.views import reach
from minirt.core.dtypes import Shape
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import Record
from minirt.core.strides import ceil_div, round_up
from minirt.dispatch.workbench import Step, View, Workbench
from minirt.opdefs.window import Window

THREADS = 256  # in a block, for the kernels that give each thread a position of its own
WARP = 32
ENOUGH_THREADS = 1 << 15  # to keep a large GPU busy
INDEX_LIMIT = 2**31 - 2**16  # leaves room for the threads that a last block has to spare
COUNTERS = 1024  # come in lots of this many, so that most launches share one
AXES = "ndhwc"
FLAT = {"length": 1, "taps": 1, "stride": 1, "dilation": 1, "before": 0}  # an axis that a window does not have

Dimensions = tuple[int, int, int]
Fields = Mapping[str, object]  # of a struct, by name


class Fault(Record, eq=False):
    """Stands for the address of a word that a kernel sets to fail the run."""

    message: str


class Launch(Record):
    function: EntryPoint
    grid: Dimensions
    block: Dimensions
    arguments: bytes
    pointers: tuple[tuple[int, View | Fault], ...]  # where in the arguments each address goes, once it is known
    names: tuple[str, ...] = ()  # of those pointers, in a user's kernel


def indexable(count: int) -> int:
    if abs(count) >= INDEX_LIMIT:
        raise UnsupportedError(
            f"the CUDA kernels index with 32 bits, but this needs to count to {abs(count):,}; "
            "split the batch, or use device='cpu'"
        )
    return count


def scalar(number: float, dtype: np.dtype) -> object:
    with np.errstate(all="ignore"):
        return np.array(number, dtype)[()]


def divisor_fields(value: int) -> dict[str, int]:
    """`n / value` is `(n * multiplier / 2**32 + n) >> shift`. An empty axis is never divided by."""
    value = max(1, value)
    shift = (value - 1).bit_length()
    return {"value": value, "multiplier": 2**32 * (2**shift - value) // value + 1, "shift": shift}


def tensor_fields(view: View) -> Fields:
    lowest, highest = reach(view)
    indexable(highest - lowest)
    strides = (stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides, strict=True))
    return {"data": view, **dict(zip(AXES, strides, strict=True))}


def window_fields(window: Window, x: View, y: View) -> Fields:
    """The Window of window.cuh, which slides over `x` and takes a position for each pixel of `y`."""
    axes = [FLAT] * (3 - len(window.size))
    for length, count, taps, stride, dilation, (before, _) in zip(
        x.shape[1:-1], y.shape[1:-1], window.size, window.stride, window.dilation, window.padding, strict=True
    ):
        indexable(length + count * stride + taps * abs(dilation) + abs(before))
        axes.append({"length": length, "taps": taps, "stride": stride, "dilation": dilation, "before": before})
    return dict(zip("dhw", axes, strict=True))


# The structs of common.cuh that are given as something simpler than a dict of their fields.
SHORTHANDS: dict[str, Callable[..., Fields]] = {
    "Divisor": divisor_fields,
    "Tensor": tensor_fields,
    "Position": lambda shape: dict(zip(AXES, shape, strict=True)),
    "Domain": lambda shape: {"count": math.prod(shape), **dict(zip(AXES[1:], shape[1:], strict=True))},
    "Scalar": lambda number: {"bits": int.from_bytes(number.tobytes(), "little")},
}


def packed(struct: type[ctypes.Structure], fields: Fields) -> tuple[bytes, tuple[tuple[int, View | Fault], ...]]:
    """The `arguments` and `pointers` of a Launch. What is left out, or None, stays zero."""
    data = bytearray(ctypes.sizeof(struct))
    pointers = []

    def put(kind: Any, offset: int, value: Any) -> None:
        if value is None:
            return
        if kind is ctypes.c_void_p:
            if isinstance(value, View):
                indexable(reach(value)[1] - value.offset)
            pointers.append((offset, value))
        elif issubclass(kind, ctypes.Structure):
            types = dict(kind._fields_)
            for name, item in SHORTHANDS.get(kind.__name__, dict)(value).items():
                put(types[name], offset + getattr(kind, name).offset, item)
        elif issubclass(kind, ctypes.Array):
            assert len(value) <= kind._length_
            for index, item in enumerate(value):
                put(kind._type_, offset + index * ctypes.sizeof(kind._type_), item)
        else:
            kind.from_buffer(data, offset).value = indexable(value) if kind is ctypes.c_int32 else value

    put(struct, 0, fields)
    return bytes(data), tuple(pointers)


def slices_fields(bench: Workbench, slices: int, length: int, blocks: int, results: int, dtype: np.dtype) -> Fields:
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
    instance: str,
    fields: Fields,
    blocks: int,
    threads: int = THREADS,
    slices: int = 1,
    resident: int = 1,
    lanes: int = 1,
) -> None:
    """Each block comes once for each of the `slices`, and `resident` of them are to fit on a multiprocessor."""
    if blocks:
        function = entry_point(instance, threads, resident, lanes)
        arguments, pointers = packed(template_named(instance.partition("<")[0]).struct, fields)
        add_launch(bench, Launch(function, (indexable(blocks), slices, 1), (threads, 1, 1), arguments, pointers))


def launch_over(bench: Workbench, instance: str, shape: Shape, lanes: int = 1, /, **fields: object) -> None:
    """With a thread for each position of a shape, or for each vector of that many channels."""
    domain = (*shape[:-1], shape[-1] // lanes)
    launch(bench, instance, fields | {"domain": domain}, ceil_div(math.prod(domain), THREADS), lanes=lanes)
