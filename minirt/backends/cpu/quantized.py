"""What the CPU's integer kernels share: which nodes they take, and the structs of integer_epilogue.pxd."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.cpu.epilogue import epilogue_refusal, residual_and_epilogue, stages_struct
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.packing import Arranged, Pieces, pack
from minirt.backends.quantized import (
    BYTES,
    MOST_TERMS,
    centred_filter,
    layer_factors,
    operand_refusal,
    output_range_of,
    per_tensor,
    result_refusal,
    split_clamp,
)
from minirt.core.dtypes import INT32
from minirt.core.immutable import Record
from minirt.dispatch.registry import BuiltIn, built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Stage, Value

LONGEST_PERIOD = 512


def integer_layer(op: str) -> BuiltIn:
    """A kernel that ends in the epilogue of integer_epilogue.pxd."""
    declared = built_in(op).label("integer").dtype(*BYTES).quantized().fuses()
    return declared.unless(lambda node: operand_refusal(node, 0)).unless(output_refusal)


def output_refusal(node: Node) -> str | None:
    assert node.scales
    if node.y.dtype == INT32:
        units = all(each and np.all(np.equal(each.scale, 1)) for each in (*node.scales.inputs[:2], node.scales.output))
        is_bare = not (
            node.epilogue or node.optional_input(2) or (node.scales.output and node.scales.output.zero_point)
        )
        return None if units and is_bare else "gives int32 only as the bare sums"
    return result_refusal(node, epilogue_refusal)


def zero_point_of(node: Node, bench: Workbench) -> int | View:
    """That of x. A node that gets one at run time has no other."""
    assert node.scales
    return bench.view(node.input(len(node.inputs) - 1)) if node.scales.shifted else per_tensor(node)[1]


def largest_sum(node: Node) -> int:
    """A bound on the sums of a convolution with constant weights, and on their parts, for any input and zero point."""
    units = centred_filter(node)
    axes = tuple(range(units.ndim - 1))
    # The positive weights meet one end of the range, and the negative ones the other.
    both, surplus = np.abs(units).sum(axes, np.int32), np.abs(units.sum(axes, np.int32))
    return 255 * int((both + surplus).max(initial=0)) // 2


def is_below(factor: Value | None, bound: float) -> bool:
    return factor is None or (factor.constant is not None and bool((abs(factor.constant) < bound).all()))


def per_channel(bench: Workbench, factor: Value | None, channels: int, length: int) -> View:
    """A float for each channel, zero if there are none, repeated up to `length`. A spare vector follows."""

    def arrange(target: Arranged, source: Arranged | None) -> Pieces:
        return [] if source is None else [(source, target[:length].reshape((length // channels, channels)))]

    return pack(bench, ("factors", channels), [factor], (length + lanes(),), arrange)


class IntegerEpilogue(Record):
    """The sums as they are. Each subclass makes something else of `scales * sum + biases`."""

    scales: Value | None = None
    biases: Value | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether the results are bytes that fit int32 before they are clamped."""
        return False

    def struct(self, bench: Workbench, y: View) -> Params:
        return self.with_variant(bench, y, family("results").TO_INT32, ToFloats().variant(bench, y))

    def with_variant(self, bench: Workbench, y: View, function: int, variant: Params, period: int = 0) -> Params:
        channels = y.shape[-1]
        return {
            "function": function,
            "element_size": y.dtype.itemsize,
            "scales": per_channel(bench, self.scales, channels, period or channels).ref,
            "biases": per_channel(bench, self.biases, channels, period or channels).ref,
            "variant": variant,
        }


class ToFloats(IntegerEpilogue):
    stages: Sequence[Stage] = ()

    def variant(self, bench: Workbench, y: View) -> Params:
        return {"to_floats": residual_and_epilogue(self.stages, y, bench)}

    def struct(self, bench: Workbench, y: View) -> Params:
        return self.with_variant(bench, y, family("results").TO_FLOATS, self.variant(bench, y))


class ToBytes(IntegerEpilogue):
    output_range: Params | None = None
    stages: Sequence[Stage] = ()  # after the rounding
    side: View | None = None  # int8, which is added before the rounding
    side_scale: float = 0
    terms: int = MOST_TERMS  # of a sum

    @property
    def is_bounded(self) -> bool:
        return (
            not self.side
            and is_below(self.scales, MOST_TERMS / max(self.terms, 1) / 2)
            and is_below(self.biases, 2**29)
        )

    def struct(self, bench: Workbench, y: View) -> Params:
        period = math.lcm(y.shape[-1], 4 * lanes())
        period = period if self.is_bounded and period <= LONGEST_PERIOD else 0
        own = {
            "output_range": self.output_range,
            "is_bounded": self.is_bounded,
            "channels": y.shape[-1],
            "period": period,
            "side": ref(self.side),
            "side_stride": self.side.pixel_stride if self.side else 0,
            "side_scale": self.side_scale,
            "epilogue": stages_struct(self.stages, bench),
        }
        return self.with_variant(bench, y, family("results").TO_BYTES, {"to_bytes": own}, period)


def integer_epilogue(node: Node) -> IntegerEpilogue:
    scales, biases = map(Value.of, layer_factors(node))
    if node.y.dtype.itemsize == 1:
        terms = math.prod(node.input(1).shape[:-1]) if node.input(1).constant is not None else MOST_TERMS
        return ToBytes(scales, biases, output_range_of(node), split_clamp(node.epilogue)[2], terms=terms)
    return IntegerEpilogue() if node.y.dtype == INT32 else ToFloats(scales, biases, node.epilogue)
