"""The fused convolution, which in float is a convolution with an epilogue, and in int8 an integer one."""

import functools

import numpy as np

from minirt.backends.cpu.integer_epilogue import IntegerEpilogue
from minirt.backends.cpu.integer_gemm import IntegerLayer, integer_weights
from minirt.backends.cpu.kernels.conv import window_gemm
from minirt.backends.fused_conv import as_conv
from minirt.backends.quantized import MOST_TERMS
from minirt.backends.sums import depth_refusal
from minirt.backends.winograd import TOLERANCES
from minirt.core.device import CPU
from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import replace
from minirt.dispatch.registry import built_in, select_kernel
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import FusedConv


def fused_conv(pin: str | None, node: Node[FusedConv], bench: Workbench) -> None:
    conv = as_conv(node)
    select_kernel(replace(conv, pin=pin), CPU).prepare(conv, bench)


FLOAT = built_in("FusedConv").dtype("float32")
FLOAT.label("simd").priority(1).tolerance(max(TOLERANCES.values())).register(functools.partial(fused_conv, None))
FLOAT.label("direct").register(functools.partial(fused_conv, "direct"))


@built_in("FusedConv").label("integer").dtype("int8").unless(lambda node: depth_refusal(node, MOST_TERMS)).register
def integer_fused_conv(node: Node[FusedConv], bench: Workbench) -> None:
    op = node.op
    w = node.input(1)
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
    layer = IntegerLayer(bench, replace(node, op=as_conv(node).op), integer_weights(bench, w, 0), 0, epilogue)
    x = layer.input(op.window_of(w.shape).reach(node.x.shape[1:-1]))
    layer.emit(window_gemm(layer.node, x, bench.view(node.y)))
