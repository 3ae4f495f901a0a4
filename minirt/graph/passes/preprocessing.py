"""Fold the scaling and the channel order of a picture into the first layer, and its cast into its resizing.

`conv(x * scale + shift, w)` is `conv(x + shift / scale, w * scale)`. The shift cannot go into the bias, since the
padding must stay zero, so the resizing adds it as it stores a row.
"""

import numpy as np

from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, both_orders, per_channel, removable_op
from minirt.opdefs.conv import Conv
from minirt.opdefs.elementwise import Add, Cast, Div, Elementwise, Mul, Sub
from minirt.opdefs.movement import Reshape, Slice
from minirt.opdefs.resize import Resize, ResizeToFloat

MOST_CHANNELS = 4  # of a picture
LARGEST_FACTOR = 1e6  # and its inverse the smallest, so that no weight leaves the range of float32


def keeps_channels(op: Resize, x: Value) -> bool:
    return x.ndim - 1 not in op.changed_axes(x.shape)


class Preprocessing:
    """What leads to a layer, as `resize(x) * scale + shift`. A resize keeps constants, so it may stand anywhere."""

    def __init__(self, layer: Node, around: Neighbourhood) -> None:
        self.x, self.resize, self.names = layer.x, None, list[str]()
        self.scale, self.shift = np.ones(layer.x.shape[-1]), np.zeros(layer.x.shape[-1])
        while (node := around.producer(self.x)) and removable_op(node) and not (node.epilogue or node.scales):
            op = node.op
            if type(op) is Resize and not (self.resize or op.exclude_outside) and keeps_channels(op, node.x):
                self.x, self.resize = node.x, node
            elif not (isinstance(op, Add | Sub | Mul | Div) and self.absorb(node)):
                break

    def absorb(self, node: Node) -> bool:
        for x, other in both_orders(node):
            numbers = per_channel(other, len(self.scale)) if x.shape == node.y.shape else None
            if numbers is None or not np.abs(numbers).max() < LARGEST_FACTOR:
                continue
            scale, shift = self.scale, self.shift
            with np.errstate(all="ignore"):
                if isinstance(node.op, Mul | Div):
                    scale = node.op.reference(scale, numbers)
                else:
                    shift = node.op.reference(shift, numbers * scale)
                if np.abs(np.log(np.abs(scale))).max() < np.log(LARGEST_FACTOR):
                    self.x, self.scale, self.shift = x, scale, shift
                    self.names.insert(0, node.op.name)
                    return True
        return False


def folded(layer: Node, around: Neighbourhood, has_kernel: HasKernel) -> list[Node]:
    found, w = Preprocessing(layer, around), np.asarray(layer.input(1).constant)
    x, shift, nodes = found.x, found.shift / found.scale, list[Node]()
    if resize := found.resize:
        y, cast = Value(layer.x.shape, FLOAT32), around.plain_producer(x, Cast)
        nodes = [replace(resize, inputs=(x,), outputs=(y,))]
        if cast and removable_op(cast):
            op = ResizeToFloat(**resize.op.attributes, shift=tuple(shift.tolist()))
            if has_kernel(fused := Node(op, cast.inputs, (y,), resize.name, absorbed=("Cast",))):
                nodes, shift = [fused], np.zeros(1)
        x = y
    if shift.any():
        nodes.append(Node(Add(), (x, Value.of(shift.astype(FLOAT32))), (Value(x.shape, FLOAT32),), layer.name))
        x = nodes[-1].y
    if (found.scale == 1).all() and not (nodes and nodes[0].absorbed):
        return [layer]
    inputs = (x, Value.of((w * found.scale[:, None]).astype(FLOAT32)), *layer.inputs[2:])
    return [*nodes, replace(layer, inputs=inputs, absorbed=(*found.names, *layer.absorbed))]


def unreversed(layer: Node, around: Neighbourhood) -> list[Node]:
    """`frame[..., ::-1]` turns BGR into RGB. The layer's weights, and the constants on the way, turn instead."""
    channels = layer.x.shape[-1]
    chain = [replace(layer, inputs=(layer.x, Value.of(layer.weights[..., ::-1, :]), *layer.inputs[2:]))]
    x = layer.x
    while (node := around.producer(x)) and (op := removable_op(node)) and node.x.shape[-1:] == (channels,):
        if isinstance(op, Slice) and op.step[-1] == -1:
            forwards = Slice((*op.start[:-1], 0), op.count, (*op.step[:-1], 1))
            is_whole = node.x.shape == node.y.shape and all(step == 1 for step in forwards.step)
            if is_whole:
                inputs = tuple(node.x if value is x else value for value in chain[0].inputs)
                return [replace(chain[0], inputs=inputs, absorbed=("Slice", *chain[0].absorbed)), *chain[1:]]
            return [replace(node, op=forwards), *chain]
        variables = [value for value in node.reads() if value.constant is None]
        vectors = [per_channel(value, channels) for value in node.reads() if value.constant is not None]
        keeps_them = isinstance(op, Elementwise | Reshape) or (type(op) is Resize and keeps_channels(op, node.x))
        if not keeps_them or len(variables) > 1 or node.scales or any(vector is None for vector in vectors):
            break
        inputs = tuple(v if v.constant is None else Value.of(np.flip(v.constant)) for v in node.reads())
        chain.insert(0, replace(node, inputs=inputs))
        (x,) = variables
    return []


def is_first_layer(node: Node) -> bool:
    op = removable_op(node)
    is_plain = isinstance(op, Conv) and op.groups == 1 and node.x.dtype == FLOAT32 and not node.scales
    return is_plain and 0 < node.input(1).shape[-2] <= MOST_CHANNELS and node.input(1).constant is not None


def fold_preprocessing(graph: Graph, has_kernel: HasKernel) -> Graph:
    if not (layers := set(filter(is_first_layer, graph.nodes))):
        return graph
    around = Neighbourhood.whole(graph)
    if changed := {node.y: node for layer in layers for node in unreversed(layer, around)}:
        return fold_preprocessing(graph.with_nodes([changed.get(node.y, node) for node in graph.nodes]), has_kernel)
    return graph.with_nodes(
        [new for n in graph.nodes for new in (folded(n, around, has_kernel) if n in layers else [n])]
    )
