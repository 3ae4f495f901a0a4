"""Emits the kernels of elementwise.cu, which other families use too: maps, copies and checks."""

import math

import numpy as np

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.launch import Fault, launch
from minirt.backends.cuda.sources import constant
from minirt.backends.cuda.views import RANK, as_bits, in_vectors, pieces
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Value

LEAST_TRANSPOSED = 8  # along both axes: below that, most of a square's threads would idle


def emit_map(bench: Workbench, x: View, output: Output) -> None:
    for *views, source in pieces([*output.views, x.broadcast_to(output.y.shape)]):
        piece = output.with_views(views)
        lanes = piece.vector_width(broadcast=[source])
        fields = {"domain": in_vectors(source.shape, lanes), "x": source, "output": piece.fields}
        launch(bench, "map", (x.dtype, piece.type(lanes)), fields)


def copy(bench: Workbench, x: View, y: View) -> None:
    """Emits nothing where the planner has put the data in place."""
    if x.dtype != y.dtype:
        emit_map(bench, x, Output.of(y, working=y.dtype))
        return
    for target, source in pieces([as_bits(y), as_bits(x)]) if y.size else ():
        if source == target:
            continue
        across = next((axis for axis in range(RANK - 1) if source.strides[axis] == 1), None)
        if across is not None and min(source.shape[across], source.shape[-1]) >= LEAST_TRANSPOSED:
            order = (*(axis for axis in range(RANK - 1) if axis != across), across, RANK - 1)
            emit_transpose(bench, source.transpose(order), target.transpose(order))
        else:
            emit_map(bench, source, Output.of(target))


def emit_transpose(bench: Workbench, x: View, y: View) -> None:
    *outer, width, channels = x.shape
    squares = (*outer, *(ceil_div(size, constant("SQUARE")) for size in (width, channels)))
    fields = {"squares": squares, "x": x, "y": y, "width": width, "channels": channels}
    launch(bench, "transpose", (x.dtype,), fields, blocks=math.prod(squares))


def filled(bench: Workbench, number: float, dtype: np.dtype, shape: tuple[int, ...]) -> View:
    """A constant that repeats one element."""
    return bench.constant(np.array(number, dtype)).broadcast_to(shape)


def dense(bench: Workbench, x: View, dtype: np.dtype | None = None) -> View:
    """A copy in a temporary."""
    target = bench.temporary(x.shape, x.dtype if dtype is None else dtype)
    copy(bench, x, target)
    return target


def reshaped(bench: Workbench, x: View, shape: tuple[int, ...]) -> View:
    return x.try_reshape(shape) or dense(bench, x).reshape(shape)


def check_range(bench: Workbench, value: Value, low: int, high: int, failure: str, inside: bool = True) -> None:
    """Fail the run unless every element is from `low` to `high`, or with `inside=False` none is.

    The run goes on until the host looks, so the kernels that follow must survive a bad element.
    """
    known = value.constant
    if value.size == 0 or (known is not None and (((known >= low) & (known <= high)) == inside).all()):
        return
    bounds = {"low": np.float64(low), "high": np.float64(high), "inside": int(inside)}
    for (x,) in pieces([bench.view(value)]):
        launch(
            bench, "check_range", (x.dtype,), {"domain": x.shape, "x": x, "fault": Fault(), **bounds}, failure=failure
        )
