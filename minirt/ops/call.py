"""One call of an eager function, and the graph nodes that it stands for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minirt.core.errors import DTypeError, KernelError
from minirt.core.immutable import Record, replace
from minirt.core.limits import Limits
from minirt.dispatch.registry import describe_kernels, kernels_of
from minirt.graph.builder import Builder
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Reshape, Transpose
from minirt.ops.operands import OPTIONAL

Results = Value | tuple[Value, ...]
Build = Callable[..., Results]


class Call(Record):
    name: str
    build: Build  # takes a builder, the settings, and a value or None for each role
    settings: tuple[Any, ...]
    roles: tuple[str, ...]  # what the function calls its operands
    kernel: str | None

    def expand(self, operands: Mapping[str, Value], device: str, limits: Limits) -> tuple[list[Node], Results]:
        """Check the arguments, and give the nodes with their results."""
        for role in self.roles:
            if role not in operands and role not in OPTIONAL:
                raise DTypeError(f"{role} must be a tensor, an array or a number, got None")
        builder = Builder(limits=limits)
        results = self.build(builder, *self.settings, *map(operands.get, self.roles))
        if not builder.nodes:  # nothing to do but copy, and that too has a kernel
            results = copied(builder, results)
        return builder.nodes if self.kernel is None else pinned(builder.nodes, self.kernel, device), results


def copied(builder: Builder, results: Results) -> Results:
    if isinstance(results, tuple):
        return tuple(builder.emit(Reshape(y.shape), y) for y in results)
    return builder.emit(Reshape(results.shape), results)


def pinned(nodes: Sequence[Node], label: Any, device: str) -> list[Node]:
    """The label is for the nodes that do the work, not for those that only change the layout around them."""
    if not isinstance(label, str):
        raise DTypeError(f"kernel must be a label or None, got {label!r}")
    working = [node for node in nodes if not isinstance(node.op, Reshape | Transpose)] or nodes
    chosen = {node for node in working if label in kernels_of(node.op.name, device)}
    if not chosen:
        listing = "\n".join(describe_kernels(node, device) for node in {n.op.name: n for n in working}.values())
        raise KernelError(f"there is no kernel labelled {label!r}.\n{listing}")
    return [replace(node, pin=label) if node in chosen else node for node in nodes]
