"""Turns elementwise ops into block functions, and a node's epilogue into the struct of epilogue.pxd."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.cpu.native import family, operation, ref
from minirt.backends.quantized import finite_float32, output_range_of, output_scale, per_tensor, split_clamp
from minirt.core.dtypes import FLOAT32
from minirt.core.strides import Strides, pixel_stride
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Add, Gelu, Mod, Mul, Relu, Sub
from minirt.opdefs.quantize import LookUp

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


def unsigned_reading(dtype: np.dtype, zero_point: int) -> Params:
    """The `Bytes` of integer_elementwise.pyx."""
    flip = 128 if dtype.kind == "i" else 0
    return {"flip": flip, "zero_point": zero_point + flip}


def table_of(node: Node) -> np.ndarray:
    """The reference computes a function of one byte for each of the 256."""
    if isinstance(node.op, LookUp):
        return node.op.tables
    return node.evaluate([np.arange(256, dtype=np.uint8).view(node.x.dtype)])[0]


def is_gate(node: Node) -> bool:
    return isinstance(node.op, Mul) and node.input(1).dtype == FLOAT32


def byte_operation(node: Node, bench: Workbench) -> tuple[Params, View]:
    """Of a quantized elementwise node, and its table or struct."""
    if len(node.inputs) == 1:
        name = "LOOK_UP_BY_CHANNEL" if has_many_tables(node.op) else "LOOK_UP"
        return operation("integer_elementwise", name), bench.constant(table_of(node))
    a_scale, a_zero = per_tensor(node, 0)
    gates = is_gate(node)
    b_scale, b_zero = (1, 0) if gates else per_tensor(node, 1)
    multiplies = isinstance(node.op, Mul)
    scales = (a_scale * b_scale, 0) if multiplies else (a_scale, -b_scale if isinstance(node.op, Sub) else b_scale)
    units = finite_float32(np.divide(scales, output_scale(node)))
    params = {
        "a": unsigned_reading(node.x.dtype, a_zero),
        "b": unsigned_reading(node.input(1).dtype, b_zero),
        "a_scale": units[0],
        "b_scale": units[1],
        "output_range": output_range_of(node),
    }
    struct = np.frombuffer(family("integer_elementwise").arithmetic(params), np.uint8)
    name = "GATE" if gates else "MULTIPLY" if multiplies else "ADD"
    return operation("integer_elementwise", name), bench.constant(struct)


def has_many_tables(op: Op) -> bool:
    return isinstance(op, LookUp) and len(op.tables) > 1


def is_per_channel(operand: Value) -> bool:
    return operand.shape[-1:] in ((), (operand.size,))


def epilogue_refusal(node: Node) -> str | None:
    return stages_refusal(split_clamp(node.epilogue)[2], node.y)


def stages_refusal(stages: Sequence[Stage], y: Value) -> str | None:
    if len(stages) > MAX_STAGES:
        return f"fuses at most {MAX_STAGES} stages"
    for stage in stages:
        if is_gate(stage.quantized) if stage.quantized else not has_formula(stage.op.name):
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
    computed, constants = (
        byte_operation(stage.quantized, bench) if stage.quantized else (float_operation(stage.op), None)
    )
    size = 1 if stage.quantized else 4
    return {
        "operation": computed,
        "operand": ref(view),
        "pixel_stride": size * view.pixel_stride if operand and view and not is_per_channel(operand) else 0,
        "channel_stride": size if operand and operand.size > 1 else 0,
        "operand_first": stage.operand_first,
        "constants": ref(constants),
        "constants_stride": 256 * has_many_tables(stage.op),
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
