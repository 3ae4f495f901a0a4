"""Turns elementwise ops into block functions, and a node's epilogue into the struct of epilogue.pxd."""

import math
from collections.abc import Sequence

from minirt.backends.cpu.native import family, operation, ref
from minirt.backends.quantized import split_clamp
from minirt.core.strides import Strides, pixel_stride
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Add, Gelu, Mod, Relu

MAX_STAGES = 4  # as in epilogue.pxd


def has_formula(op: str) -> bool:
    return op == "Relu" or hasattr(family("elementwise"), op)


def float_operation(op: Op) -> Params:
    if isinstance(op, Relu):
        return operation("elementwise", "Clip", 0, math.inf)
    if isinstance(op, Gelu):
        return operation("elementwise", "GeluTanh" if op.approximate else "Gelu")
    if isinstance(op, Mod):
        return operation("elementwise", "Fmod" if op.fmod else "Mod")
    return operation("elementwise", op.name, *op.attributes.values())


def is_per_channel(operand: Value) -> bool:
    return operand.shape[-1:] in ((), (operand.size,))


def epilogue_refusal(node: Node) -> str | None:
    return stages_refusal(split_clamp(node.epilogue)[2], node.y)


def stages_refusal(stages: Sequence[Stage], y: Value) -> str | None:
    if len(stages) > MAX_STAGES:
        return f"fuses at most {MAX_STAGES} stages"
    for stage in stages:
        if not has_formula(stage.op.name):
            return f"cannot fuse {stage.op.name}"
        if stage.operand and not is_per_channel(stage.operand) and stage.operand.shape != y.shape:
            return "fuses only operands that are per channel or have the output's shape"
    return None


def any_pixel_stride(node: Node, value: Value, strides: Strides) -> bool:
    """The stride rule of most kernels. It lets Concat, Split and Slice on the channels move nothing."""
    return pixel_stride(value.shape, strides) is not None


def stage_struct(stage: Stage, bench: Workbench) -> Params:
    operand = stage.operand
    view = bench.view(operand) if operand else None
    return {
        "operation": float_operation(stage.op),
        "operand": ref(view),
        "pixel_stride": 4 * view.pixel_stride if operand and view and not is_per_channel(operand) else 0,
        "channel_stride": 4 if operand and operand.size > 1 else 0,
        "operand_first": stage.operand_first,
    }


UNUSED_STAGE = stage_struct(Stage(Relu()), Workbench())


def stages_struct(stages: Sequence[Stage], bench: Workbench) -> Params:
    structs = [stage_struct(stage, bench) for stage in stages] + [UNUSED_STAGE] * (MAX_STAGES - len(stages))
    return {"low": -math.inf, "high": math.inf, "count": len(stages), "stages": structs}


def epilogue_struct(stages: Sequence[Stage], bench: Workbench) -> Params:
    low, high, rest = split_clamp(stages)
    return stages_struct(rest, bench) | {"low": low, "high": high}


def residual_and_epilogue(stages: Sequence[Stage], y: View, bench: Workbench) -> Params:
    """The parameters of a kernel that adds a residual connection in registers, before the rest of its epilogue."""
    residual = None
    if stages and isinstance(stages[0].op, Add) and stages[0].operand and stages[0].operand.shape == y.shape:
        residual, stages = bench.view(stages[0].operand), stages[1:]
    stride = residual.pixel_stride if residual else 0
    return {"residual": ref(residual), "residual_stride": stride, "epilogue": epilogue_struct(stages, bench)}
