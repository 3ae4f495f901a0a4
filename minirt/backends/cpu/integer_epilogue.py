"""Fills in the struct of integer_epilogue.pxd."""

from collections.abc import Iterable, Sequence
from typing import Any

from minirt.backends.cpu.epilogue import residual_and_epilogue
from minirt.backends.cpu.native import ABSENT, lanes
from minirt.backends.cpu.packing import pack
from minirt.backends.cpu.quantized import layer_factors, output_range_of
from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import Record
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Stage, Value

KINDS = {"int8": 0, "uint8": 0, "float32": 1, "int32": 2}
NO_RANGE = {"low": 0, "high": 0, "zero_point": 0}


class IntegerEpilogue(Record):
    """`scales * sum + biases`, which broadcast to the channels. Then bytes have a range, and floats have stages."""

    scales: Value | None
    biases: Value | None
    stages: Sequence[Stage] = ()
    output_range: dict[str, Any] | None = None
    side: View | None = None  # int8, which is added before the rounding
    side_scale: float = 0

    @classmethod
    def of(cls, node: Node) -> "IntegerEpilogue":
        scales, biases = map(Value.of, layer_factors(node))
        if node.y.dtype.itemsize == 1:
            return cls(scales, biases, (), output_range_of(node))
        return cls(scales, biases, node.epilogue)

    def struct(self, bench: Workbench, y: View) -> dict[str, Any]:
        channels, floats = y.shape[-1], residual_and_epilogue(self.stages, y, bench)
        repeats = ceil_div(4 * lanes(), channels)

        def arrange(target: Any, source: Any) -> Iterable[tuple[Any, Any]]:
            return [] if source is None else [(source, target)]

        def repeated(factor: Value | None) -> dict[str, int]:
            return pack(bench, "repeated", [factor], (2 * repeats, channels), arrange, FLOAT32).ref

        return {
            "kind": KINDS[y.dtype.name],
            "element_size": y.dtype.itemsize,
            "scales": repeated(self.scales) if self.scales else ABSENT,
            "biases": repeated(self.biases),
            "channels": channels,
            "period": repeats * channels,
            "residual": self.side.ref if self.side else floats["residual"],
            "residual_stride": self.side.pixel_stride if self.side else 4 * floats["residual_stride"],
            "residual_scale": self.side_scale,
            "output_range": self.output_range or NO_RANGE,
            "epilogue": floats["epilogue"],
        }
