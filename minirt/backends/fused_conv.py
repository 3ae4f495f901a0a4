"""A FusedConv as an ordinary convolution with an epilogue."""

from minirt.graph.ir import Node, Stage
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, FusedConv
from minirt.opdefs.elementwise import Add, Clip, Mul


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
