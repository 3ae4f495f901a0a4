"""Emits elementwise.cu: elementwise ops, conversions, the ops that only move data, and other families' copies.

Each is a chain of stages, so any run of them is one launch.
"""

import math

import numpy as np

from minirt.backends.cuda.declarations import channels_last, fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms, has_function, rounding_terms, term_of
from minirt.backends.cuda.launch import Fault, launch, launch_over
from minirt.backends.cuda.sources import constant, spelled
from minirt.backends.cuda.views import RANK, as_bits, optional_view, pieces, wide
from minirt.backends.movement import register_copies
from minirt.core.dtypes import CUDA, FLOAT32, FLOAT64, INTEGERS, Shape, is_float
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import any_strides
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import OPS
from minirt.opdefs.elementwise import Div, Mod
from minirt.opdefs.quantize import Conversion

LEAST_TRANSPOSED = 8  # along both axes: below that, most of a square's threads would idle


def emit_map(bench: Workbench, x: View, output: Output) -> None:
    for *views, source in pieces([*output.views, x.broadcast_to(output.y.shape)]):
        piece = output.with_views(views)
        piece.launch(bench, "map", x.dtype, lanes=piece.vector_width(broadcast=[source]), x=source)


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
    launch(bench, spelled("transpose", x.dtype), fields, math.prod(squares))


def filled(bench: Workbench, number: float, dtype: np.dtype, shape: Shape) -> View:
    """A constant that repeats one element."""
    return bench.constant(np.array(number, dtype)).broadcast_to(shape)


def dense(bench: Workbench, x: View, dtype: np.dtype | None = None) -> View:
    """A copy in a temporary."""
    target = bench.temporary(x.shape, x.dtype if dtype is None else dtype)
    copy(bench, x, target)
    return target


def reshaped(bench: Workbench, x: View, shape: Shape) -> View:
    return x.try_reshape(shape) or dense(bench, x).reshape(shape)


def check_range(bench: Workbench, value: Value, low: int, high: int, fault: Fault, inside: bool = True) -> None:
    """Fail the run unless every element is from `low` to `high`, or with `inside=False` none is.

    The run goes on until the host looks, so the kernels that follow must survive a bad element.
    """
    known = value.constant
    if value.size == 0 or (known is not None and (((known >= low) & (known <= high)) == inside).all()):
        return
    instance = spelled("check_range", value.dtype)
    for (x,) in pieces([bench.view(value)]):
        launch_over(bench, instance, x.shape, x=x, low=low, high=high, inside=inside, fault=fault)


def elementwise(node: Node, bench: Workbench) -> None:
    if isinstance(node.op, Div | Mod) and not is_float(node.x.dtype):
        check_range(bench, node.input(1), 0, 0, Fault(f"{node}: integer division by zero"), inside=False)
    terms = [term_of(node.op, node.x.dtype, optional_view(bench, node.optional_input(1))), *fused_terms(node, bench)]
    emit_map(bench, bench.view(node.x), Output.of(bench.view(node.y), terms, wide(node.x.dtype)))


for name, kind in OPS.items():
    if has_function(kind):
        fusing(name, "map").register(elementwise)


@on_cuda("Cast", "map").strides(any_strides).register
def cast(node: Node, bench: Workbench) -> None:
    copy(bench, bench.view(node.x), bench.view(node.y))


@channels_last("Where", "map").register
def where(node: Node, bench: Workbench) -> None:
    views = [as_bits(bench.view(value).broadcast_to(node.y.shape)) for value in (node.y, *node.reads())]
    for y, condition, a, b in pieces(views):
        launch_over(bench, spelled("where", y.dtype), y.shape, condition=condition, a=a, b=b, y=y)


register_copies(CUDA, copy)


def conversion_operands(node: Node[Conversion], bench: Workbench, rounded_to: np.dtype) -> tuple[View, View, np.dtype]:
    """The scale, the zero point, and a float type that holds every integer on the way exactly."""
    integers, reals = sorted((node.x.dtype, node.y.dtype), key=is_float)
    working = FLOAT32 if integers.itemsize <= 2 and wide(reals) == FLOAT32 else FLOAT64
    scale, zero_point = node.op.quantization.arrays(node.x.ndim)
    with np.errstate(all="ignore"):
        scale = scale.astype(rounded_to).astype(working)
    return bench.constant(scale), bench.constant(zero_point.astype(working)), working


@channels_last("Quantize", "map").register
def quantize(node: Node[Conversion], bench: Workbench) -> None:
    emit_quantize(node, bench, *conversion_operands(node, bench, node.x.dtype))


@channels_last("DynamicQuantize", "map").register
def dynamic_quantize(node: Node, bench: Workbench) -> None:
    emit_quantize(node, bench, bench.view(node.input(1)), bench.view(node.input(2)), wide(node.x.dtype))


def emit_quantize(node: Node, bench: Workbench, scale: View, zero_point: View, working: np.dtype) -> None:
    x = bench.view(node.x)
    to_nearest, saturate = rounding_terms(node.y.dtype)
    terms = [Term("Div", scale), Term(spelled("RoundTo", x.dtype)), to_nearest, Term("Add", zero_point), saturate]
    emit_map(bench, x, Output.of(bench.view(node.y), terms, working))


@channels_last("Dequantize", "map").dtype(*(name for name in INTEGERS if name != "uint64")).register
def dequantize(node: Node[Conversion], bench: Workbench) -> None:
    scale, zero_point, working = conversion_operands(node, bench, FLOAT64)
    terms = [Term("Sub", zero_point), Term("Mul", scale)]
    emit_map(bench, bench.view(node.x), Output.of(bench.view(node.y), terms, working))
