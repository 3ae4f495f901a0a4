"""Applies the user's choice of kernels to a graph."""

import fnmatch
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minirt.core.errors import DTypeError, KernelError
from minirt.core.free_sizes import bound
from minirt.core.immutable import replace
from minirt.dispatch.registry import REFERENCE, describe_kernels, kernels_of
from minirt.graph.ir import Graph, Node
from minirt.opdefs.base import OPS
from minirt.opdefs.quantize import Dequantize

Choice = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
AUTO = "auto"  # in a list of labels: the usual choice
EVERY_NODE = "*"


def listed(entry: Any) -> Sequence[Any]:
    return entry if isinstance(entry, list | tuple) else [entry]


class Pins:
    """A key is an op name, else a node name, else a glob over node names. The more exact key wins.

    One node of a file can become several here, such as a transpose and a convolution. A node name or a glob pins
    those of them that have a kernel with that label.
    """

    def __init__(self, choice: Choice, device: str, checks_keys: bool = False) -> None:
        labels = {EVERY_NODE: choice} if isinstance(choice, str | list | tuple) else {} if choice is None else choice
        if not isinstance(labels, Mapping) or not all(
            isinstance(word, str) for key, entry in labels.items() for word in (key, *(listed(entry) or [None]))
        ):
            raise DTypeError(
                f"kernels must be a label, a list of them, or a dict from op or node names to those, got {choice!r}"
            )
        self.labels = {key: entry if isinstance(entry, str) else list(entry) for key, entry in labels.items()}
        self.device = device
        self.seen: list[Node] | None = [] if checks_keys else None  # the nodes that keys could name, until `check_used`

    def __bool__(self) -> bool:
        return bool(self.labels)

    def keys_for(self, node: Node) -> list[str]:
        by_name = [key for key in self.labels if key not in OPS and fnmatch.fnmatchcase(node.name, key)]
        exact = [node.name] if node.name in self.labels and node.name not in OPS else []
        return exact + by_name + ([node.op.name] if node.op.name in self.labels else [])

    def usable_keys(self, node: Node) -> list[str]:
        labels = kernels_of(node.op.name, self.device).keys()
        return [key for key in self.keys_for(node) if key == node.op.name or labels & {*listed(self.labels[key])}]

    def choice_for(self, node: Node) -> str | list[str] | None:
        return next((self.labels[key] for key in self.usable_keys(node)), None)

    def has_users_kernel(self, node: Node) -> bool:
        """Whether one is asked for that takes the node."""
        kernels = kernels_of(node.op.name, self.device)
        asked_for = [kernels[label] for label in listed(node.pin or self.choice_for(node)) if label in kernels]
        return any(not kernel.built_in and not kernel.tried_refusal(node) for kernel in asked_for)

    def apply(self, graph: Graph) -> Graph:
        """Pin the nodes that have one label."""
        if self.seen is not None:
            self.seen += bound(graph.nodes)
        pairs = ((node, self.choice_for(node)) for node in graph.nodes)
        return replace(graph, nodes=[replace(node, pin=x) if isinstance(x, str) else node for node, x in pairs])

    def apply_preferences(self, graph: Graph) -> Graph:
        """Pin those that have a list. It comes after quantization, so that preferring a float kernel undoes none."""
        pairs = ((node, self.choice_for(node)) for node in graph.nodes)
        nodes = [replace(node, pin=self.preferred(node, x)) if isinstance(x, list) else node for node, x in pairs]
        self.warn_of_conversions(graph)
        return replace(graph, nodes=nodes)

    def preferred(self, node: Node, labels: Sequence[str]) -> str | None:
        kernels, reasons = kernels_of(node.op.name, self.device), []
        for label in labels:
            if label == AUTO:
                return node.pin
            if label not in kernels and node.op.name in self.labels and self.labels[node.op.name] is labels:
                raise KernelError(f"there is no kernel labelled {label!r}.\n{describe_kernels(node, self.device)}")
            if (reason := kernels[label].tried_refusal(node) if label in kernels else "is not for this op") is None:
                return label
            reasons.append(f"{label} {reason}")
        raise KernelError(f"no listed kernel takes {node}: {'; '.join(reasons)}. End the list with {AUTO!r}")

    def warn_of_conversions(self, graph: Graph) -> None:
        dequantized = {node.y for node in graph.nodes if isinstance(node.op, Dequantize)}
        for node in (node for node in graph.nodes if node.pin and node.pin != REFERENCE and node.x in dequantized):
            if (kernel := kernels_of(node.op.name, self.device).get(node.pin or "")) and not kernel.built_in:
                warnings.warn(
                    f"kernel {node.pin!r} of {node.op.name} runs in float in a quantized model, which adds "
                    f"conversions around it; give it a `quantization` parameter, or ask for [{node.pin!r}, {AUTO!r}]",
                    stacklevel=1,
                )
                return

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
