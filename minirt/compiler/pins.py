"""Applies the user's choice of kernels to a graph."""

import fnmatch
from collections.abc import Mapping

from minirt.core.errors import DTypeError, KernelError
from minirt.core.free_sizes import bound
from minirt.core.immutable import replace
from minirt.dispatch.registry import describe_kernels, kernels_of
from minirt.graph.ir import Graph, Node
from minirt.opdefs.base import OPS

Choice = str | Mapping[str, str] | None
EVERY_NODE = "*"


class Pins:
    """A key is an op name, else a node name, else a glob over node names. The more exact key wins.

    One node of a file can become several here, such as a transpose and a convolution. A node name or a glob pins
    those of them that have a kernel with that label.
    """

    def __init__(self, choice: Choice, device: str, checks_keys: bool = False) -> None:
        labels = {EVERY_NODE: choice} if isinstance(choice, str) else {} if choice is None else choice
        if not isinstance(labels, Mapping) or not all(
            isinstance(word, str) for pair in labels.items() for word in pair
        ):
            raise DTypeError(f"kernels must be a label, or a dict from op or node names to labels, got {choice!r}")
        self.labels, self.device = dict(labels), device
        self.seen: list[Node] | None = [] if checks_keys else None  # the nodes that keys could name, until `check_used`

    def __bool__(self) -> bool:
        return bool(self.labels)

    def keys_for(self, node: Node) -> list[str]:
        by_name = [key for key in self.labels if key not in OPS and fnmatch.fnmatchcase(node.name, key)]
        exact = [node.name] if node.name in self.labels and node.name not in OPS else []
        return exact + by_name + ([node.op.name] if node.op.name in self.labels else [])

    def usable_keys(self, node: Node) -> list[str]:
        labels = kernels_of(node.op.name, self.device)
        return [key for key in self.keys_for(node) if key == node.op.name or self.labels[key] in labels]

    def apply(self, graph: Graph) -> Graph:
        if self.seen is not None:
            self.seen += bound(graph.nodes)
        keys = [self.usable_keys(node) for node in graph.nodes]
        nodes = [replace(n, pin=self.labels[k[0]]) if k else n for n, k in zip(graph.nodes, keys, strict=True)]
        return replace(graph, nodes=nodes)

    def check_used(self) -> None:
        """Refuse a key that pins none of a model's nodes."""
        if (nodes := self.seen) is None:
            return
        unused = self.labels.keys() - {key for node in nodes for key in self.usable_keys(node)}
        for key in sorted(unused):
            matched = {node.op.name: node for node in nodes if key in self.keys_for(node)}
            if matched:
                listing = "\n".join(describe_kernels(node, self.device) for node in matched.values())
                where = "" if key == EVERY_NODE else f" for {key!r}"
                raise KernelError(f"there is no kernel labelled {self.labels[key]!r}{where}.\n{listing}")
            if key != EVERY_NODE:
                ops = ", ".join(sorted({node.op.name for node in nodes})) or "none"
                raise KernelError(f"the kernels key {key!r} matches no op and no node of the model; its ops are {ops}")
        self.seen = None
