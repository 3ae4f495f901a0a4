"""Turns elementwise ops into block functions, and a node's epilogue into the struct of epilogue.pxd."""

import math
from collections.abc import Sequence
from typing import Any

from minirt.backends.cpu.native import ABSENT, family, ref
from minirt.backends.quantized import split_clamp
from minirt.core.strides import Strides, pixel_stride
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Add, Gelu, Mod, Relu

MAX_STAGES = 4  # as in epilogue.pxd


def block_function(op: Op) -> tuple[int, tuple[float, ...]]:
    """The float32 block function of an op, and its alpha and beta."""
    functions = family("elementwise").FUNCTIONS
    if isinstance(op, Relu):
        return functions["Clip"], (0, math.inf)
    if isinstance(op, Gelu):
        return functions["GeluTanh" if op.approximate else "Gelu"], ()
    if isinstance(op, Mod):
        return functions["Fmod" if op.fmod else "Mod"], ()
    return functions[op.name], tuple(op.attributes.values())


def is_per_channel(operand: Value) -> bool:
    return operand.shape[-1:] in ((), (operand.size,))


def epilogue_refusal(node: Node) -> str | None:
    return stages_refusal(split_clamp(node.epilogue)[2], node.y)


def stages_refusal(stages: Sequence[Stage], y: Value) -> str | None:
    if len(stages) > MAX_STAGES:
        return f"fuses at most {MAX_STAGES} stages"
    for stage in stages:
        if stage.op.name not in family("elementwise").FUNCTIONS and not isinstance(stage.op, Relu):
            return f"cannot fuse {stage.op.name}"
        if stage.operand and not is_per_channel(stage.operand) and stage.operand.shape != y.shape:
            return "fuses only operands that are per channel or have the output's shape"
    return None


def any_pixel_stride(node: Node, value: Value, strides: Strides) -> bool:
    """The stride rule of most kernels. It lets Concat, Split and Slice on the channels move nothing."""
    return pixel_stride(value.shape, strides) is not None


def stage_struct(
    function: int, attributes: Sequence[float], operand: Value | None, bench: Workbench, first: bool = False
) -> dict[str, Any]:
    alpha, beta = (*attributes, 0, 0)[:2]
    place, pixel_stride, channel_stride = ABSENT, 0, 0
    if operand:
        view = bench.view(operand)
        place = view.ref
        pixel_stride = 0 if is_per_channel(operand) else view.pixel_stride * view.dtype.itemsize
        channel_stride = view.dtype.itemsize if operand.size > 1 else 0
    return {
        "function": function,
        "alpha": alpha,
        "beta": beta,
        "operand": place,
        "pixel_stride": pixel_stride,
        "channel_stride": channel_stride,
        "operand_first": first,
    }


UNUSED_STAGE = stage_struct(0, (), None, Workbench())


def stages_struct(stages: Sequence[Stage], bench: Workbench) -> dict[str, Any]:
    structs = [stage_struct(*block_function(s.op), s.operand, bench, s.operand_first) for s in stages]
    unused = [UNUSED_STAGE] * (MAX_STAGES - len(stages))
    return {"low": -math.inf, "high": math.inf, "count": len(stages), "stages": structs + unused}


def epilogue_struct(stages: Sequence[Stage], bench: Workbench) -> dict[str, Any]:
    low, high, rest = split_clamp(stages)
    return stages_struct(rest, bench) | {"low": low, "high": high}


def residual_and_epilogue(stages: Sequence[Stage], y: View, bench: Workbench) -> dict[str, Any]:
    """The parameters of a kernel that adds a residual connection in registers, before the rest of its epilogue."""
    residual = None
    if stages and isinstance(stages[0].op, Add) and stages[0].operand and stages[0].operand.shape == y.shape:
        residual, stages = bench.view(stages[0].operand), stages[1:]
    stride = residual.pixel_stride if residual else 0
    return {"residual": ref(residual), "residual_stride": stride, "epilogue": epilogue_struct(stages, bench)}
