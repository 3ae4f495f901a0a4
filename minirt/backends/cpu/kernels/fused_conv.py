"""The fused convolution, which in float is a convolution with an epilogue, and in int8 an integer one."""

import functools

import numpy as np

from minirt.backends.cpu.integer_epilogue import IntegerEpilogue
from minirt.backends.cpu.integer_gemm import IntegerLayer, integer_weights
from minirt.backends.cpu.kernels.conv import window_gemm
from minirt.backends.cpu.kernels.winograd import TOLERANCES
from minirt.backends.quantized import MOST_TERMS
from minirt.core.device import CPU
from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import replace
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, FusedConv
from minirt.opdefs.elementwise import Add, Clip, Mul


class AddScaled(Op, abstract=True):
    """`a + scale * b`. It is only ever a stage."""

    scale: float


def plain_conv(node: Node[FusedConv]) -> Conv:
    return Conv(node.op.stride, node.op.dilation, node.op.padding, node.op.groups)


def fused_conv(pin: str | None, node: Node[FusedConv], bench: Workbench) -> None:
    bias, scale, side = map(node.optional_input, (2, 3, 4))
    stages = [
        *([Stage(Mul(), scale)] if scale else []),
        *([Stage(Add(), bias)] if scale and bias else []),
        *([Stage(AddScaled(node.op.side_scale), side)] if side else []),
        *([Stage(Clip(*node.op.bounds))] if node.op.activation != "none" else []),
    ]
    conv = Node(plain_conv(node), (*node.inputs[:2], None if scale else bias), node.outputs, node.name, tuple(stages))
    select_kernel(replace(conv, pin=pin), CPU).prepare(conv, bench)


FLOAT = built_in("FusedConv").dtype("float32")
FLOAT.label("simd").priority(1).tolerance(max(TOLERANCES.values())).register(functools.partial(fused_conv, None))
FLOAT.label("direct").register(functools.partial(fused_conv, "direct"))


def depth_refusal(node: Node) -> str | None:
    w = node.input(1)
    return f"sums at most {MOST_TERMS} products in 32 bits" if w.size > MOST_TERMS * w.shape[-1] else None


@built_in("FusedConv").label("integer").dtype("int8").unless(depth_refusal).register
def integer_fused_conv(node: Node[FusedConv], bench: Workbench) -> None:
    op, w = node.op, node.input(1)
    bias, scale, side = map(node.optional_input, (2, 3, 4))
    low, high = np.clip(op.bounds, -128, 127)
    epilogue = IntegerEpilogue(
        scale or Value.of(np.ones((), FLOAT32)),
        bias,
        (),
        {"low": low, "high": high, "zero_point": 0},
        bench.view(side) if side else None,
        op.side_scale,
    )
    layer = IntegerLayer(bench, replace(node, op=plain_conv(node)), integer_weights(bench, w, 0), 0, epilogue)
    x = layer.input(op.window_of(w.shape).reach(node.x.shape[1:-1]))
    layer.emit(window_gemm(layer.node, x, bench.view(node.y)))
