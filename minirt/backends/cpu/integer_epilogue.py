"""Fills in the struct of integer_epilogue.pxd."""

import math
from collections.abc import Sequence

from minirt.backends.cpu.epilogue import residual_and_epilogue
from minirt.backends.cpu.native import lanes
from minirt.backends.cpu.packing import Arranged, Pieces, pack
from minirt.backends.quantized import layer_factors, output_range_of
from minirt.core.immutable import Record
from minirt.dispatch.steps import Params, View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value

KINDS = {"int8": 0, "uint8": 0, "float32": 1, "int32": 2}
LONGEST_PERIOD = 512
NO_RANGE = {"low": 0, "high": 0, "zero_point": 0}


def is_below(factor: Value | None, bound: float) -> bool:
    return factor is None or (factor.constant is not None and bool((abs(factor.constant) < bound).all()))


class IntegerEpilogue(Record):
    """`scales * sum + biases`, which broadcast to the channels. Then bytes have a range, and floats have stages."""

    scales: Value | None
    biases: Value | None
    stages: Sequence[Stage] = ()
    output_range: Params | None = None
    side: View | None = None  # int8, which is added before the rounding
    side_scale: float = 0

    @classmethod
    def of(cls, node: Node) -> "IntegerEpilogue":
        scales, biases = map(Value.of, layer_factors(node))
        if node.y.dtype.itemsize == 1:
            return cls(scales, biases, (), output_range_of(node))
        return cls(scales, biases, node.epilogue)

    def struct(self, bench: Workbench, y: View) -> Params:
        channels, floats = y.shape[-1], residual_and_epilogue(self.stages, y, bench)
        is_bounded = not self.side and is_below(self.scales, 0.5) and is_below(self.biases, 2**29)
        period = math.lcm(channels, 4 * lanes())
        period = period if is_bounded and y.dtype.itemsize == 1 and period <= LONGEST_PERIOD else 0
        length = period or channels

        def arrange(target: Arranged, *sources: Arranged | None) -> Pieces:
            for index, source in enumerate(sources):
                if source is not None:
                    yield source, target[index : index + 1, :length].reshape((length // channels, channels))

        return {
            "kind": KINDS[y.dtype.name],
            "element_size": y.dtype.itemsize,
            "factors": pack(
                bench, ("factors", channels), (self.scales, self.biases), (2, length + lanes()), arrange
            ).ref,
            "biases": length + lanes(),
            "is_bounded": is_bounded,
            "channels": channels,
            "period": period,
            "residual": self.side.ref if self.side else floats["residual"],
            "residual_stride": self.side.pixel_stride if self.side else 4 * floats["residual_stride"],
            "residual_scale": self.side_scale,
            "output_range": self.output_range or NO_RANGE,
            "epilogue": floats["epilogue"],
        }
