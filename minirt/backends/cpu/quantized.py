"""What the CPU's integer kernels share: which nodes they take, and the structs of integer_epilogue.pxd."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from minirt.backends.cpu.epilogue import epilogue_refusal, is_per_channel, residual_and_epilogue, stages_struct
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.packing import Arranged, Pieces, pack
from minirt.backends.quantized import (
    BYTES,
    MOST_TERMS,
    centred_filter,
    finite_float32,
    layer_factors,
    operand_refusal,
    output_range_of,
    output_scale,
    per_tensor,
    result_refusal,
    split_clamp,
)
from minirt.core.dtypes import INT32
from minirt.core.immutable import Record, replace
from minirt.dispatch.registry import BuiltIn, built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.opdefs.elementwise import HardSwish, Mul, Swish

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
    return None if is_gated(node) else result_refusal(node, epilogue_refusal)


def is_gated(node: Node) -> bool:
    """Whether it rounds to bytes after a swish of either kind, and perhaps a constant factor for each channel."""
    if not (node.y.dtype.name in BYTES and node.epilogue) or any(stage.quantized for stage in node.epilogue):
        return False
    activation, *others = node.epilogue
    factors = [x for stage in others if isinstance(stage.op, Mul) and (x := stage.operand) and x.constant is not None]
    return isinstance(activation.op, HardSwish | Swish) and len(others) == len([*filter(is_per_channel, factors)])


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


class ToGatedBytes(IntegerEpilogue):
    gate: Params | None = None
    gains: Value | None = None

    def struct(self, bench: Workbench, y: View) -> Params:
        own = {**(self.gate or {}), "gains": per_channel(bench, self.gains, y.shape[-1], y.shape[-1]).ref}
        return self.with_variant(bench, y, family("results").TO_GATED_BYTES, {"gated": own})


def gated_epilogue(node: Node) -> ToGatedBytes:
    activation, *others = node.epilogue
    gains = np.full(node.y.shape[-1], 1 / output_scale(node))
    for stage in others:
        gains *= np.ravel(cast(np.ndarray, stage.operand and stage.operand.constant))
    alpha, beta, *_ = *activation.op.attributes.values(), 0
    is_hard = isinstance(activation.op, HardSwish)
    gate = {"output_range": output_range_of(node), "is_hard": is_hard, "alpha": alpha, "beta": beta}
    in_reals = replace(node, scales=replace(cast(Scales, node.scales), output=None))
    scales, biases = map(Value.of, layer_factors(in_reals))
    return ToGatedBytes(scales, biases, gate, Value.of(finite_float32(gains)))


def integer_epilogue(node: Node) -> IntegerEpilogue:
    if is_gated(node):
        return gated_epilogue(node)
    scales, biases = map(Value.of, layer_factors(node))
    if node.y.dtype.itemsize == 1:
        terms = math.prod(node.input(1).shape[:-1]) if node.input(1).constant is not None else MOST_TERMS
        return ToBytes(scales, biases, output_range_of(node), split_clamp(node.epilogue)[2], terms=terms)
    return IntegerEpilogue() if node.y.dtype == INT32 else ToFloats(scales, biases, node.epilogue)
