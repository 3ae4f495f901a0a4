"""Attach elementwise ops to the node that feeds them, as stages of its epilogue."""

from collections.abc import Iterator
from typing import Any

from minirt.core.free_sizes import are_equal
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Stage, Value
from minirt.graph.passes.quantization import is_ordinary
from minirt.graph.passes.rewrite import Neighbourhood
from minirt.opdefs.elementwise import Binary, Unary
from minirt.opdefs.quantize import LookUp, Quantize

LONGEST_EPILOGUE = 16  # a back end may take any number of clamps, but looks at them all for each new one


def fused_epilogues(node: Node, around: Neighbourhood) -> Iterator[Node]:
    """The fused node runs where the elementwise op stood, so the op's other operand is ready by then."""
    if isinstance(node.op, Quantize) and (rounding := with_rounding(around.producer(node.x), node)):
        yield rounding
    for result, stage in as_stages(node):
        producer = around.producer(result)
        is_alike = producer and result.dtype == node.y.dtype and are_equal(result.shape, node.y.shape)
        has_room = producer and len(producer.epilogue) < LONGEST_EPILOGUE
        if producer and is_alike and has_room and is_quantized(producer) == is_quantized(node):
            yield replace(producer, outputs=node.outputs, epilogue=(*producer.epilogue, stage))


def with_rounding(layer: Node | None, quantize: Node[Any]) -> Node | None:
    """An integer layer that gives floats can round them itself, after its stages."""
    output = quantize.op.quantization
    if not (layer and layer.scales and layer.scales.output is None and output.axis is None and is_ordinary(output)):
        return None
    return replace(layer, outputs=quantize.outputs, scales=replace(layer.scales, output=output))


def is_quantized(node: Node) -> bool:
    """Its result is."""
    return isinstance(node.op, LookUp) or bool(node.scales and node.scales.output)


def as_stages(node: Node) -> list[tuple[Value, Stage]]:
    """Each input that could be the running result, with the stage that the node would then be."""
    quantized = node if node.scales or isinstance(node.op, LookUp) else None
    if isinstance(node.op, Unary | LookUp):
        return [(node.x, Stage(node.op, quantized=quantized))]
    if isinstance(node.op, Binary):
        a = node.input(0)
        b = node.input(1)
        return [(a, Stage(node.op, b, False, quantized)), (b, Stage(node.op, a, True, quantized))]
    return []
