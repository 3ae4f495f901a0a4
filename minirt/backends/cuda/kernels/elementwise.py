"""Elementwise ops and conversions. Each is a chain of stages, so any run of them is one launch."""

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms, has_function, rounding_terms, term_of
from minirt.backends.cuda.launch import launch
from minirt.backends.cuda.loops import check_range, copy, emit_map
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.views import adjacent_channels, as_bits, optional_view, pieces, wide
from minirt.core.dtypes import FLOAT32, FLOAT64, INTEGERS, is_float
from minirt.dispatch.registry import any_strides
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS
from minirt.opdefs.elementwise import Div, Mod
from minirt.opdefs.quantize import Conversion


def elementwise(node: Node, bench: Workbench) -> None:
    x, second = bench.view(node.x), optional_view(bench, node.optional_input(1))
    if isinstance(node.op, Div | Mod) and not is_float(x.dtype):
        check_range(bench, node.input(1), 0, 0, "integer division by zero", inside=False)
    terms = [term_of(node.op, x.dtype, second), *fused_terms(node, bench)]
    emit_map(bench, x, Output.of(bench.view(node.y), terms, wide(x.dtype)))


for name, kind in OPS.items():
    if has_function(kind):
        fusing(name, "map").strides(adjacent_channels).register(elementwise)


@on_cuda("Cast", "map").strides(any_strides).register
def cast(node: Node, bench: Workbench) -> None:
    copy(bench, bench.view(node.x), bench.view(node.y))


@on_cuda("Where", "map").strides(adjacent_channels).register
def where(node: Node, bench: Workbench) -> None:
    views = [as_bits(bench.view(value).broadcast_to(node.y.shape)) for value in (node.y, *node.reads())]
    for y, condition, a, b in pieces(views):
        launch(bench, "where", (y.dtype,), {"domain": y.shape, "condition": condition, "a": a, "b": b, "y": y})


def conversion_operands(node: Node[Conversion], bench: Workbench, rounded_to: np.dtype) -> tuple[View, View, np.dtype]:
    """The scale, the zero point, and a float type that holds every integer on the way exactly."""
    integers, reals = sorted((node.x.dtype, node.y.dtype), key=is_float)
    working = FLOAT32 if integers.itemsize <= 2 and wide(reals) == FLOAT32 else FLOAT64
    scale, zero_point = node.op.quantization.arrays(node.x.ndim)
    with np.errstate(all="ignore"):
        scale = scale.astype(rounded_to).astype(working)
    return bench.constant(scale), bench.constant(zero_point.astype(working)), working


@on_cuda("Quantize", "map").strides(adjacent_channels).register
def quantize(node: Node[Conversion], bench: Workbench) -> None:
    emit_quantize(node, bench, *conversion_operands(node, bench, node.x.dtype))


@on_cuda("DynamicQuantize", "map").strides(adjacent_channels).register
def dynamic_quantize(node: Node, bench: Workbench) -> None:
    emit_quantize(node, bench, bench.view(node.input(1)), bench.view(node.input(2)), wide(node.x.dtype))


def emit_quantize(node: Node, bench: Workbench, scale: View, zero_point: View, working: np.dtype) -> None:
    x, y = bench.view(node.x), bench.view(node.y)
    to_nearest, saturate = rounding_terms(y.dtype)
    terms = [Term("Div", scale), Term(spelled("RoundTo", x.dtype)), to_nearest, Term("Add", zero_point), saturate]
    emit_map(bench, x, Output.of(y, terms, working))


@(
    on_cuda("Dequantize", "map")
    .dtype(*(name for name in INTEGERS if name != "uint64"))
    .strides(adjacent_channels)
    .register
)
def dequantize(node: Node[Conversion], bench: Workbench) -> None:
    scale, zero_point, working = conversion_operands(node, bench, FLOAT64)
    terms = [Term("Sub", zero_point), Term("Mul", scale)]
    emit_map(bench, bench.view(node.x), Output.of(bench.view(node.y), terms, working))
