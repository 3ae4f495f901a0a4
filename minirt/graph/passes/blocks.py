"""The op Block, and the pass that makes it: a depthwise layer, with the convolutions before and after it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import FLOAT32, TensorType
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Stage, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, removable_op
from minirt.opdefs.base import Inputs, Op, require
from minirt.opdefs.conv import Conv, DepthwiseConv

STEM_CHANNELS = 4  # a convolution of so few is a network's first, and may have a window


class Block(Op):
    """Its layers, one after the other. They hold their weights, and their stages have no operands.

    A residual connection is a stage of the block's own epilogue.
    """

    expand: Node[Any] | None
    depthwise: Node[Any]
    project: Node[Any] | None

    dtypes = ("float32", "int8", "uint8")
    widens = False

    def layers(self, x: Value) -> list[Node]:
        """For this input."""
        layers: list[Node] = []
        for layer in filter(None, (self.expand, self.depthwise, self.project)):
            require(x.dtype == layer.x.dtype, f"{layer} takes {layer.x.dtype}, got {x.dtype}")
            (kind,) = layer.op.output_types([TensorType(value.shape, FLOAT32) for value in (x, layer.input(1))])
            y = Value(kind.shape, layer.y.dtype)
            layers.append(replace(layer, inputs=(x, *layer.inputs[1:]), outputs=(y,)))
            x = y
        return layers

    def infer(self, x: TensorType) -> TensorType:
        y = self.layers(Value(x.shape, x.dtype))[-1].y
        return TensorType(y.shape, y.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        for layer in self.layers(Value(x.shape, x.dtype)):
            (x,) = layer.evaluate([x, *(value.constant if value else None for value in layer.inputs[1:])])
        return x

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        layers = self.layers(Value(inputs[0].shape, inputs[0].dtype))
        return sum(layer.op.flops(layer.inputs, layer.y) for layer in layers)


def layers_in(node: Node) -> list[Node]:
    """Those of a block, or else the node itself."""
    return node.op.layers(node.x) if isinstance(node.op, Block) else [node]


def block_of(expand: Node | None, depthwise: Node, project: Node | None) -> Node[Block]:
    layers = [*filter(None, (expand, depthwise, project))]
    last = layers[-1]
    own = next((index for index, stage in enumerate(last.epilogue) if stage.operand), len(last.epilogue))
    layers[-1] = replace(last, epilogue=last.epilogue[:own])
    names = [name for layer in layers for name in (layer.op.name, *layer.fused)]
    op = Block(expand, depthwise, layers[-1]) if project else Block(expand, layers[-1], None)
    node = Node(op, (layers[0].x,), last.outputs, depthwise.name, last.epilogue[own:], absorbed=tuple(names))
    return replace(node, may_round=depthwise.may_round)


def may_join(layer: Node | None, kind: type[Op]) -> bool:
    """A layer of images with constant weights, from floats to floats or from bytes to bytes."""
    if not (layer and isinstance(removable_op(layer), kind) and layer.x.ndim == 4 and layer.input(1).size):
        return False
    has_constants = all(value.constant is not None for value in layer.inputs[1:] if value)
    is_whole = getattr(layer.op, "groups", 1) == 1 and layer.x.constant is None
    return has_constants and is_whole and layer.x.dtype.itemsize == layer.y.dtype.itemsize


def is_pointwise(conv: Node[Any]) -> bool:
    return conv.input(1).shape[:2] == conv.op.stride == (1, 1) and not any(map(any, conv.op.padding))


def has_operands(stages: Sequence[Stage]) -> bool:
    return any(stage.operand for stage in stages)


def form_blocks(graph: Graph, has_kernel: HasKernel) -> Graph:
    """A pointwise layer between two depthwise ones goes to the second, which then needs no pass to fill its ring."""
    around = Neighbourhood.whole(graph)
    blocks: dict[Node, Node] = {}  # by their last layer
    expands: set[Node | None] = set()
    for depthwise in reversed([node for node in graph.nodes if may_join(node, DepthwiseConv)]):
        expand = around.producer(depthwise.x)
        fits = expand and may_join(expand, Conv) and (is_pointwise(expand) or expand.x.shape[-1] <= STEM_CHANNELS)
        expand = expand if expand and fits and not has_operands(expand.epilogue) else None
        project, *others = around.readers[depthwise.y]
        fits = project and may_join(project, Conv) and is_pointwise(project) and project.x is depthwise.y
        project = project if fits and not (others or project in expands or has_operands(depthwise.epilogue)) else None
        for before, after in ((expand, project), (expand, None), (None, project)):
            if (before or after) and has_kernel(block := block_of(before, depthwise, after)):
                blocks[after or depthwise] = block
                expands.add(before)
                break
    return graph.with_nodes([blocks.get(node, node) for node in graph.nodes]) if blocks else graph
