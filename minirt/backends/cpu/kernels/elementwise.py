"""Elementwise ops that no convolution takes into its epilogue: on floats, on truth values, on indices, and casts."""

import math

from minirt.backends.cpu.epilogue import any_pixel_stride, float_operation, has_formula, stages_refusal, stages_struct
from minirt.backends.cpu.loops import BLOCK_BYTES, copy, emit_loop, with_long_rows
from minirt.backends.cpu.native import family, lanes, operation
from minirt.core.immutable import replace
from minirt.core.strides import Strides, ceil_div, even_block
from minirt.dispatch.registry import any_strides, built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import OPS

COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def adjacent_channels(node: Node, value: Value, strides: Strides) -> bool:
    """Any strides work, but a transposition is faster as a copy of its own."""
    return value.shape[-1:] in ((), (1,)) or strides[-1] in (0, 1)


def as_stages(node: Node) -> Node:
    """The node as an epilogue on its largest input."""
    x, *others = sorted(node.inputs, key=lambda value: -value.size if value else 0)
    first = Stage(node.op, others[0] if others else None, x is not node.x)
    return replace(node, inputs=(x,), epilogue=(first, *node.epilogue))


def pixelwise_refusal(node: Node) -> str | None:
    chain = as_stages(node)
    if chain.x.shape != node.y.shape or not node.y.ndim or node.y.shape[-1] < lanes():
        return "fuses only where an input has the output's shape, and a pixel fills a vector"
    return stages_refusal(chain.epilogue, node.y)


def elementwise_strides(node: Node, value: Value, strides: Strides) -> bool:
    return (any_pixel_stride if node.epilogue else adjacent_channels)(node, value, strides)


def emit_pixelwise(chain: Node, bench: Workbench) -> None:
    x, y = bench.view(chain.x), bench.view(chain.y)
    pixels, channels = math.prod(y.shape[:-1]), y.shape[-1]
    block = even_block(pixels, BLOCK_BYTES // (4 * channels))
    params = {
        "x": x.ref,
        "y": y.ref,
        "x_stride": 4 * x.pixel_stride,
        "y_stride": 4 * y.pixel_stride,
        "pixels": pixels,
        "channels": channels,
        "pixel_block": block,
        "epilogue": stages_struct(chain.epilogue, bench),
    }
    cycles = y.size * len(chain.epilogue) / 4
    bench.add_native(family("elementwise").pixelwise, params, ceil_div(pixels, block), cycles)


def elementwise(node: Node, bench: Workbench) -> None:
    if node.epilogue:
        emit_pixelwise(as_stages(node), bench)
        return
    operands = [bench.view(value) for value in node.reads()]
    y = bench.view(node.y)
    if y.shape and 1 < y.shape[-1] < lanes() and all(x.size > 1 for x in operands):
        operands = with_long_rows(bench, operands, y.shape, 4 * lanes())
    emit_loop(bench, float_operation(node.op), y, operands, 0.5)


for op in filter(has_formula, OPS):
    declared = built_in(op).label("simd").dtype("float32").fuses().strides(elementwise_strides)
    declared.unless(lambda node: pixelwise_refusal(node) if node.epilogue else None).register(elementwise)


def divisor_refusal(node: Node) -> str | None:
    """A block function has no way to fail."""
    divisor = node.input(1).constant
    is_safe = node.op.name not in ("Div", "Mod") or (divisor is not None and divisor.all())
    return None if is_safe else "divides only by constants other than 0"


def logic(node: Node, bench: Workbench) -> None:
    name = "Fmod" if getattr(node.op, "fmod", False) else node.op.name
    computed = operation("logic", name, family("logic").TYPES.index(node.x.dtype.name))
    emit_loop(bench, computed, bench.view(node.y), [bench.view(value) for value in node.reads()], 2)


for op in ("Add", "Sub", "Mul", "Div", "Mod", "Maximum", "Minimum", *COMPARISONS):
    built_in(op).label("scalar").dtype("int32", "int64").unless(divisor_refusal).strides(any_strides).register(logic)
for op in (*COMPARISONS, "And", "Or", "Not"):
    built_in(op).label("plain").dtype("float32" if op in COMPARISONS else "bool").strides(any_strides).register(logic)


@built_in("Where").label("plain").strides(any_strides).register
def select(node: Node, bench: Workbench) -> None:
    operands = [bench.view(value) for value in node.reads()]
    emit_loop(bench, operation("logic", "Where", node.y.dtype.itemsize), bench.view(node.y), operands, 1)


def cast_refusal(node: Node) -> str | None:
    source, target = node.x.dtype.name, node.y.dtype.name
    known = source == target or hasattr(family("convert"), f"{source}_to_{target}")
    return None if known else f"does not convert {source} to {target}"


@built_in("Cast").label("plain").unless(cast_refusal).strides(any_strides).register
def cast(node: Node, bench: Workbench) -> None:
    copy(bench, bench.view(node.x), bench.view(node.y))
