"""Runs a large batch a few images at a time, so that its activations stay in the cache as a single image's do."""

import functools
from typing import Any

from minirt.core.dtypes import Shape
from minirt.core.free_sizes import larger, per_shape
from minirt.core.immutable import replace
from minirt.core.system import Caches
from minirt.dispatch.backend import Backend
from minirt.dispatch.registry import candidates
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.blocks import Block, layers_in
from minirt.graph.passes.rewrite import removable_op
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Convolution, MatMul
from minirt.opdefs.elementwise import Elementwise
from minirt.opdefs.movement import Concat, Pad, Reshape, Slice, Transpose
from minirt.opdefs.pool import AvgPool, MaxPool
from minirt.opdefs.quantize import Conversion
from minirt.opdefs.reduce import AlongAxis, Reduction
from minirt.opdefs.resize import Resize

CACHED_MAP = 0.5  # of a core's share of the L3 cache: the largest map of a turn


def with_batch(shape: Shape, batch: int) -> Shape:
    return (batch, *shape[1:])


def for_fewer_images(node: Node, images: int) -> Op | None:
    """The node's op for so many images, if no image of its result depends on another or on its place in the batch."""
    op = removable_op(node)
    batch = node.y.shape[0]
    fixed_weights = all(value.constant is not None for value in node.inputs[1:] if value)
    match op:
        case Reshape():
            return Reshape(with_batch(op.shape, images))
        case Slice() if (op.start[0], op.count[0], op.step[0]) == (0, batch, 1):
            return replace(op, count=with_batch(op.count, images))
        case Resize() if 0 not in op.changed_axes(node.x.shape):
            return replace(op, shape=with_batch(op.shape, images))
        case Convolution() if fixed_weights and not node.optional_input(4):  # the fifth is a side input
            return op
        case MatMul() if fixed_weights and node.input(1).ndim == 2:
            return op
        case Elementwise() if all(follows_batch(value, node.y) for value in node.inputs):
            return op
        case Concat() if op.axis and all(value.constant is None for value in node.reads()):
            return op
        case Transpose(perm=(0, *_)) | Pad(padding=((0, 0), *_)) | MaxPool() | AvgPool() | Block():
            return op
        case Reduction() if 0 not in op.axes:
            return op
        case AlongAxis() if op.axis:
            return op
        case Conversion() if op.quantization.axis is None:
            return op
    return None


def follows_batch(operand: Value | None, y: Value) -> bool:
    """Whether an operand that broadcasts to `y` has an entry for each image, or is the same for all."""
    if operand is None or operand.constant is None:
        return operand is None or operand.ndim == y.ndim
    return operand.ndim < y.ndim or operand.shape[0] == 1


def images_at_once(graph: Graph, activations: list[Value], batch: int, caches: Caches) -> int:
    """The whole batch, unless turns pay."""
    inner = set(activations) - {*graph.inputs.values(), *graph.outputs.values()}
    layers = (layer for node in graph.nodes for layer in layers_in(node))
    weights = {value for node in layers for value in node.reads() if value.constant is not None}
    # Each turn reads the weights again, and its outputs are copied. The maps in between no longer reach memory.
    saved = sum(value.nbytes for value in inner) - sum(value.nbytes for value in graph.outputs.values())
    largest = functools.reduce(larger, (value.nbytes for value in activations), 1)
    return paying_turn(batch, int(CACHED_MAP * caches.l3) * batch // largest, saved, sum(w.nbytes for w in weights))


@per_shape
def paying_turn(batch: int, fitting: int, saved_bytes: int, weight_bytes: int) -> int:
    most = min(batch, fitting) or 1
    # Much smaller turns would cost more in calls than they save.
    images = next((count for count in range(most, most // 4, -1) if batch % count == 0), batch)
    return images if 2 * saved_bytes * images > batch * weight_bytes else batch


def split_batch(graph: Graph, backend: Backend) -> tuple[Graph, int]:
    """The graph for one turn, and the number of turns. There are several only where that is right and pays."""
    caches = backend.caches
    activations = [*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
    leading = activations[0].shape[:1] if graph.inputs else ()
    if not caches or leading in ((), (0,), (1,)) or any(value.shape[:1] != leading for value in activations):
        return graph, 1
    batch = activations[0].shape[0]
    images = images_at_once(graph, activations, batch, caches)
    if images == batch:
        return graph, 1
    smaller: dict[Any, Any] = {value: Value(with_batch(value.shape, images), value.dtype) for value in activations}
    nodes = []
    for node in graph.nodes:
        op = for_fewer_images(node, images)
        is_fixed = node.x.constant is not None and not isinstance(op, Elementwise)
        if op is None or is_fixed or not all(follows_batch(stage.operand, node.y) for stage in node.epilogue):
            return graph, 1
        inputs = tuple(smaller.get(value, value) for value in node.inputs)
        outputs = tuple(smaller[value] for value in node.outputs)
        stages = tuple(replace(stage, operand=smaller.get(stage.operand, stage.operand)) for stage in node.epilogue)
        nodes.append(replace(node, op=op, inputs=inputs, outputs=outputs, epilogue=stages))
        if not candidates(nodes[-1], backend.kind):  # what was fused for the whole batch may not suit a part
            return graph, 1
    ports = ({name: smaller[value] for name, value in side.items()} for side in (graph.inputs, graph.outputs))
    return Graph(next(ports), next(ports), nodes), batch // images
