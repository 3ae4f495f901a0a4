"""The rewriter, for the passes that replace a node by looking at those that feed it. It alone guards pinned nodes."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.base import Kind, Op
from minirt.opdefs.elementwise import Add, Mul

HasKernel = Callable[[Node], bool]  # whether the back end has a fast kernel for a node, under its pin if it has one


def removable_op(node: Node) -> Op | None:
    """The node's op, unless a user has pinned it to a kernel. For the passes that remove nodes without `rewrite`."""
    return None if node.pin else node.op


class Neighbourhood:
    """What a rule may know about the nodes before the one that it is looking at."""

    def __init__(self, graph: Graph) -> None:
        self.readers = graph.readers()
        self.producers: dict[Value, Node] = {}

    @classmethod
    def whole(cls, graph: Graph) -> "Neighbourhood":
        """For a pass that does not go through the nodes in order."""
        around = cls(graph)
        around.producers = graph.producers()
        return around

    def producer(self, value: Value) -> Node | None:
        """The node that makes `value`, if the node being looked at is the only one to need it."""
        node = self.producers.get(value)
        return node if node and len(self.readers[value]) == 1 and len(node.outputs) == 1 else None

    def plain_producer(self, value: Value, kind: type[Kind]) -> Node[Kind] | None:
        """The same, if it is a `kind` with nothing merged into it."""
        node = self.producer(value)
        return cast(Any, node) if node and isinstance(node.op, kind) and not (node.epilogue or node.scales) else None

    def merged_into(self, replacement: Node, original: Node) -> list[Node]:
        """The nodes that `replacement` stands for."""
        kept, merged = set(replacement.reads()), [original]
        for node in merged:
            merged += filter(None, (self.producer(value) for value in node.reads() if value not in kept))
        return merged

    def keeps_pins(self, replacement: Node, original: Node) -> bool:
        """A pinned node never goes away. It may take in its neighbours."""
        pinned = [(type(node.op), node.pin) for node in self.merged_into(replacement, original) if node.pin]
        return pinned in ([], [(type(replacement.op), replacement.pin)])


Rule = Callable[[Node, Neighbourhood], Iterable[Node]]


def rewrite(graph: Graph, rule: Rule, has_kernel: HasKernel) -> Graph:
    """`rule` offers replacements for a node, with its outputs. The first with a kernel that keeps the pins is taken."""
    around = Neighbourhood(graph)
    has_pins = any(node.pin for node in graph.nodes)
    nodes = []
    for original in graph.nodes:
        offers = filter(has_kernel, rule(original, around))
        node = next((offer for offer in offers if not has_pins or around.keeps_pins(offer, original)), original)
        around.producers[node.y] = node
        nodes.append(node)
    return graph if nodes == graph.nodes else graph.with_nodes(nodes)


def scalar(value: Value) -> float | None:
    return float(value.constant.item()) if value.constant is not None and value.size == 1 else None


def per_channel(value: Value, channels: int) -> np.ndarray | None:
    """A constant's entry for each channel, if it varies along no other axis."""
    if value.constant is None or value.shape[-1:] not in ((), (value.size,)):
        return None
    return np.broadcast_to(value.constant.reshape(-1), channels)


def both_orders(node: Node | None) -> list[tuple[Value, Value]]:
    """A binary node's inputs as they are, and also swapped if that gives the same."""
    if node is None:
        return []
    pair = node.input(0), node.input(1)
    return [pair, pair[::-1]] if isinstance(node.op, Add | Mul) else [pair]
