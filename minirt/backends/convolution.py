"""What convolutions are on any device: a transposed or a fused one as ordinary ones, and how long a sum may be."""

import math

from minirt.core.dtypes import FLOAT64
from minirt.core.immutable import Record
from minirt.graph.ir import Node, Stage
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, ConvTranspose, FusedConv
from minirt.opdefs.elementwise import Add, Clip, Mul

# In floats each term is rounded to the sum's last digit, so this many equal ones drift by up to 3e-5.
DEEPEST_SUM = 2048


class Phase(Record):
    """Along one axis of a transposed convolution: every `stride`-th output, and the taps that reach those.

    Output `first + j * stride` gets tap `t` from input `j + (first + before - t * dilation) / stride`, where that is
    whole. So a phase is an ordinary convolution whose taps run backwards, and no zero is ever multiplied.
    """

    outputs: slice
    taps: slice
    size: int
    dilation: int
    before: int

    @classmethod
    def of(cls, first: int, size: int, stride: int, dilation: int, before: int) -> "Phase":
        common = math.gcd(stride, dilation)
        start = next((tap for tap in range(size) if (first + before - tap * dilation) % stride == 0), size)
        taps = slice(start, size, stride // common)
        shift = (first + before - start * dilation) // stride
        return cls(slice(first, None, stride), taps, len(range(size)[taps]), -dilation // common, -shift)


def phases_of(node: Node[ConvTranspose]) -> list[list[Phase]]:
    """Those along each spatial axis."""
    op = node.op
    per_axis = zip(node.y.shape[1:-1], node.input(1).shape[:-2], op.stride, op.dilation, op.padding, strict=True)
    return [
        [Phase.of(first, size, stride, dilation, before) for first in range(min(stride, outputs))]
        for outputs, size, stride, dilation, (before, _) in per_axis
    ]


class AddScaled(Op, abstract=True):
    """`a + scale * b`. It is only ever a stage."""

    scale: float


def as_conv(node: Node[FusedConv]) -> Node[Conv]:
    """The rounding of an int8 result is left to the device."""
    op = node.op
    bias, scale, side = map(node.optional_input, (2, 3, 4))
    stages = (
        *([Stage(Mul(), scale)] if scale else []),
        *([Stage(Add(), bias)] if scale and bias else []),
        *([Stage(AddScaled(op.side_scale), side)] if side else []),
        *([Stage(Clip(*op.bounds))] if op.activation != "none" else []),
    )
    conv = Conv(op.stride, op.dilation, op.padding, op.groups)
    return Node(conv, (*node.inputs[:2], None if scale else bias), node.outputs, node.name, stages, cores=node.cores)


def depth_refusal(node: Node, most: int) -> str | None:
    """For a convolution's kernel whose sums may have that many terms."""
    return f"sums at most {most:,} products" if math.prod(node.input(1).shape[:-1]) > most else None


def deep_sum_refusal(node: Node) -> str | None:
    """For one that keeps a single sum of floats for each output."""
    return None if node.x.dtype == FLOAT64 else depth_refusal(node, DEEPEST_SUM)
