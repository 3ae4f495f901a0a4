"""A transposed convolution as several ordinary ones."""

import math

from minirt.core.immutable import Record
from minirt.graph.ir import Node
from minirt.opdefs.conv import ConvTranspose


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
