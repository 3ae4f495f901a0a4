"""Lets a float32 kernel take the 16-bit floats too, by converting around it."""

import functools

from minirt.backends.cpu.loops import converted, copy
from minirt.core.dtypes import FLOAT32, dtype_name
from minirt.core.immutable import replace
from minirt.dispatch.registry import Prepare
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value

HALVES = ("float16", "bfloat16")
UP_TO_FLOAT32 = (*HALVES, "float32")


def in_float32(prepare: Prepare) -> Prepare:
    """The result is rounded once, after the whole epilogue."""

    @functools.wraps(prepare)
    def prepare_widened(node: Node, bench: Workbench) -> None:
        wide = {
            value: widened(value, bench) for value in dict.fromkeys(node.reads()) if dtype_name(value.dtype) in HALVES
        }
        if not wide:
            prepare(node, bench)
            return
        outputs = tuple(
            bench.value_in(bench.temporary(y.shape, FLOAT32)) if y.dtype.name in HALVES else y for y in node.outputs
        )
        inputs = tuple(value and wide.get(value, value) for value in node.inputs)
        stages = tuple(replace(s, operand=s.operand and wide.get(s.operand, s.operand)) for s in node.epilogue)
        prepare(replace(node, inputs=inputs, outputs=outputs, epilogue=stages), bench)
        for wide_y, y in zip(outputs, node.outputs, strict=True):
            copy(bench, bench.view(wide_y), bench.view(y))

    return prepare_widened


def widened(value: Value, bench: Workbench) -> Value:
    if value.constant is not None:
        return Value.of(value.constant.astype(FLOAT32))
    return bench.value_in(converted(bench, bench.view(value), FLOAT32))
