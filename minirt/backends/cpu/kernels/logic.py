"""Comparisons, the logical ops, selection, casts, and arithmetic on indices."""

from minirt.backends.cpu.loops import copy, emit_loop
from minirt.backends.cpu.native import family
from minirt.dispatch.registry import any_strides, built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS

MIRRORED = {"Greater": "Less", "GreaterEqual": "LessEqual"}


def decide(node: Node, bench: Workbench) -> None:
    name, operands = node.op.name, [bench.view(value) for value in node.reads()]
    if name in MIRRORED:
        name, operands = MIRRORED[name], operands[::-1]
    emit_loop(bench, family("logic").TESTS[name], bench.view(node.y), operands, (), 1)


for op in ("Equal", "NotEqual", *MIRRORED, *MIRRORED.values()):
    built_in(op).label("plain").dtype("float32").strides(any_strides).register(decide)
for op in ("And", "Or", "Not"):
    built_in(op).label("plain").dtype("bool").strides(any_strides).register(decide)


@built_in("Where").label("plain").strides(any_strides).register
def select(node: Node, bench: Workbench) -> None:
    operands = [bench.view(value) for value in node.reads()]
    emit_loop(bench, family("logic").SELECTS[node.y.dtype.itemsize], bench.view(node.y), operands, (), 1)


def cast_refusal(node: Node) -> str | None:
    source, target = node.x.dtype.name, node.y.dtype.name
    known = source == target or (source, target) in family("convert").CONVERSIONS
    return None if known else f"does not convert {source} to {target}"


@built_in("Cast").label("plain").unless(cast_refusal).strides(any_strides).register
def cast(node: Node, bench: Workbench) -> None:
    copy(bench, bench.view(node.x), bench.view(node.y))


def divisor_refusal(node: Node) -> str | None:
    """A block function has no way to fail."""
    divisor = node.input(1).constant
    is_safe = node.op.name not in ("Div", "Mod") or (divisor is not None and divisor.all())
    return None if is_safe else "divides only by constants other than 0"


def index_arithmetic(node: Node, bench: Workbench) -> None:
    native, operands = family("index_arithmetic"), [bench.view(value) for value in node.reads()]
    code = native.OPS.index("Fmod" if getattr(node.op, "fmod", False) else node.op.name)
    emit_loop(bench, native.FUNCTIONS[node.x.dtype.name], bench.view(node.y), operands, (code,), 2)


for op in OPS.keys() & family("index_arithmetic").OPS:
    declared = built_in(op).label("scalar").dtype("int32", "int64").unless(divisor_refusal)
    declared.strides(any_strides).register(index_arithmetic)
