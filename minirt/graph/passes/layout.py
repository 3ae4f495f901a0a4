"""Push transposes through the graph until they cancel.

An importer wraps each convolution of a channels-first file in two transposes. This pass never runs a Transpose when
it meets one. It only notes that the value is now *stored* in another axis order, and lets each op that can work in
any order do so. Data moves only when an op, or the caller, needs an order that is not the stored one.
"""

import functools
import itertools
import operator

from minirt.core.dtypes import Shape
from minirt.core.immutable import replace
from minirt.graph.builder import Builder
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import removable_op
from minirt.opdefs.base import Op, Order, reordered
from minirt.opdefs.movement import Reshape, Transpose


@functools.cache
def identity(ndim: int) -> Order:
    return tuple(range(ndim))


def moves_data(shape: Shape, order: Order) -> bool:
    """Axes of size 1 can go anywhere for free."""
    real_axes = [axis for axis in order if shape[axis] != 1]
    return real_axes != sorted(real_axes)


def common_factors(old: Shape, new: Shape) -> tuple[Shape, list[list[int]], list[list[int]]] | None:
    """Split two shapes into the same factors: their sizes, and which of them make up each old and each new axis.

    (24, 5) and (2, 60) are both made of (2, 12, 5). (6, 4) and (4, 6) have no such factors.
    """
    if 0 in old:
        return None
    old_edges, new_edges = (list(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (old, new))
    edges = [edge for edge, _ in itertools.groupby(sorted(old_edges + new_edges))]
    if any(high % low for low, high in itertools.pairwise(edges)):
        return None

    def members(axis_edges: list[int]) -> list[list[int]]:
        return [list(range(edges.index(low), edges.index(high))) for low, high in itertools.pairwise(axis_edges)]

    return tuple(high // low for low, high in itertools.pairwise(edges)), members(old_edges), members(new_edges)


class LayoutPass:
    def __init__(self) -> None:
        self.builder = Builder()
        # For each value of the old graph: a value of the new one that equals `old.transpose(order)`, and that order.
        self.stored: dict[Value, tuple[Value, Order]] = {}
        self.rearranged: dict[tuple[Value, Order], Value] = {}

    def storage(self, value: Value) -> tuple[Value, Order]:
        return self.stored.get(value) or (value, identity(len(value.shape)))

    def fetch(self, value: Value, order: Order) -> Value:
        """`value.transpose(order)`, after the leading axes that broadcasting would add."""
        held, held_order = self.storage(value)
        if held_order == order:
            return held
        added = len(order) - value.ndim
        held_order = (*range(added), *(axis + added for axis in held_order))
        perm = tuple(held_order.index(axis) for axis in order)
        if (held, perm) not in self.rearranged:
            self.rearranged[held, perm] = self.transposed(self.builder.with_rank(held, len(order)), perm)
        return self.rearranged[held, perm]

    def transposed(self, value: Value, perm: Order) -> Value:
        if value.constant is not None or moves_data(value.shape, perm):
            return self.builder.transpose(value, perm)
        return self.builder.reshape(value, reordered(value.shape, perm))

    def visit(self, node: Node) -> None:
        self.builder.name = node.name
        op = removable_op(node)
        if isinstance(op, Transpose):
            held, order = self.storage(node.x)
            self.stored[node.y] = held, tuple(op.perm.index(axis) for axis in order)
        elif isinstance(op, Reshape):
            self.stored[node.y] = self.reshaped(node.x, node.y.shape)
        else:
            self.visit_computation(node)

    def reshaped(self, x: Value, shape: Shape) -> tuple[Value, Order]:
        """Reshape in storage, with the new axes as near as they can be to where their data lies.

        This keeps a channel shuffle within each pixel.
        """
        held, order = self.storage(x)
        factors = common_factors(x.shape, shape) if moves_data(x.shape, order) else None
        if factors is None:
            plain = self.fetch(x, identity(x.ndim)) if moves_data(x.shape, order) else held
            return self.builder.reshape(plain, shape), identity(len(shape))
        sizes, old_axes, new_axes = factors
        lying = [factor for axis in order for factor in old_axes[axis]]
        new_order = sorted(range(len(shape)), key=lambda axis: min(map(lying.index, new_axes[axis]), default=-1))
        wanted = [factor for axis in new_order for factor in new_axes[axis]]
        if wanted != lying:
            split = self.builder.reshape(held, [sizes[factor] for factor in lying])
            held = self.builder.transpose(split, [lying.index(factor) for factor in wanted])
        return self.builder.reshape(held, reordered(shape, tuple(new_order))), tuple(new_order)

    def visit_computation(self, node: Node) -> None:
        ordered = node.inputs[: node.op.ordered_inputs]
        takes_any_order = type(node.op).in_order is not Op.in_order
        order = self.best_order([x for x in ordered if x and x.ndim == node.y.ndim]) if takes_any_order else None
        op = None if order is None else node.op.in_order(order)
        inputs = [
            value and self.fetch(value, order if op and order and index < len(ordered) else identity(value.ndim))
            for index, value in enumerate(node.inputs)
        ]
        orders = [order if op and order else identity(value.ndim) for value in node.outputs]
        outputs = tuple(Value(reordered(y.shape, how), y.dtype) for y, how in zip(node.outputs, orders, strict=True))
        self.builder.nodes.append(replace(node, op=op or node.op, inputs=tuple(inputs), outputs=outputs))
        self.stored.update(zip(node.outputs, zip(outputs, orders, strict=True), strict=True))

    def best_order(self, values: list[Value]) -> Order | None:
        """That of the largest input, which is then spared a copy. On a tie, one that a convolution left behind."""

        def claim(value: Value) -> tuple[bool, int, bool]:
            return value.constant is None, value.size, self.storage(value)[1] != identity(value.ndim)

        return self.storage(max(values, key=claim) if len(values) > 1 else values[0])[1] if values else None


def cancel_transposes(graph: Graph) -> Graph:
    layout = LayoutPass()
    for node in graph.nodes:
        layout.visit(node)
    outputs = {}
    for name, value in graph.outputs.items():
        layout.builder.name = name
        outputs[name] = layout.fetch(value, identity(value.ndim))
    return layout.builder.finish(graph.inputs, outputs)
