"""Decides where each value lives, so that as little data as possible has to move.

Two things save a copy. Going backwards, a value that will be copied into a larger one (a part of a Concat or a Pad,
or an output behind a Reshape) is *written* there in the first place. Going forwards, the result of a Slice, a Transpose
or a Reshape is *read* through its input's memory. Either needs the consent of every kernel that may touch the value.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from minirt.core.immutable import Record, replace
from minirt.dispatch.registry import Kernel
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.base import inverse_order
from minirt.opdefs.movement import Concat, Pad, Reshape, Transpose, Viewing


class Placement(Record, eq=False):
    """The caller's inputs and outputs are dense, each in a buffer of its own."""

    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    sizes: Mapping[int, int]  # of the buffers, by slot
    views: Mapping[Node, Sequence[Any]]  # as PlannedNode has them
    uses: Mapping[Node, Sequence[int]]  # the buffers in the arena that each node reads and writes
    candidates: Mapping[Node, Sequence[Kernel]]
    lent: dict[Node, list[int]]
    unused_slots: Iterator[int]

    def spare_slots(self, node: Node) -> Iterator[int]:
        """For a node's own buffers. It gets the same ones however often it is prepared."""
        own = self.lent.setdefault(node, [])
        yield from own
        for slot in self.unused_slots:
            own.append(slot)
            yield slot


class StoragePlanner:
    def __init__(self, graph: Graph, candidates: Mapping[Node, Sequence[Kernel]]) -> None:
        self.candidates = candidates
        self.bench = Workbench()
        self.views = self.bench.views
        self.producers, self.readers = graph.producers(), graph.readers()

    def own_buffer(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = self.bench.temporary(value.shape, value.dtype)
        return self.views[value]

    def offer(self, value: Value, view: View | None, writer: Node | None = None) -> None:
        if view is None or value in self.views or value.constant is not None or value.size == 0:
            return
        nodes = [node for node in (writer, *self.readers[value]) if node]
        if all(kernel.takes_strides(node, value, view.strides) for node in nodes for kernel in self.candidates[node]):
            self.views[value] = view

    def joined(self, node: Node, axis: int) -> View | None:
        """The parts of a Concat as one view, if a later and longer one has put them side by side, as DenseNet's do."""
        first = self.views.get(node.x)
        if first is None:
            return None
        whole, start = replace(first, shape=node.y.shape), 0
        for part in node.reads():
            if self.views.get(part) != whole.narrow(axis, start, part.shape[axis]):
                return None
            start += part.shape[axis]
        return whole

    def write_in_place(self, node: Node) -> None:
        if isinstance(node.op, Concat):
            self.offer(node.y, self.joined(node, node.op.axis), node)
            whole, start = self.own_buffer(node.y), 0
            for part in node.reads():
                length = part.shape[node.op.axis]
                self.offer(part, whole.narrow(node.op.axis, start, length), self.producers.get(part))
                start += length
        elif isinstance(node.op, Pad) and node.op.mode == "constant":
            cuts = (
                slice(before, before + size) for (before, _), size in zip(node.op.padding, node.x.shape, strict=True)
            )
            self.offer(node.x, self.own_buffer(node.y)[tuple(cuts)], self.producers.get(node.x))
        elif node.y in self.views and isinstance(node.op, Reshape):
            self.offer(node.x, self.views[node.y].try_reshape(node.x.shape), self.producers.get(node.x))
        elif node.y in self.views and isinstance(node.op, Transpose):
            self.offer(node.x, self.views[node.y].transpose(inverse_order(node.op.perm)), self.producers.get(node.x))

    def read_in_place(self, node: Node) -> None:
        x = self.views.get(node.x)
        if x and isinstance(node.op, Viewing) and (found := node.op.view(x.shape, x.strides)):
            self.offer(node.y, View(x.slot, x.dtype, node.y.shape, found[1], x.offset + found[0]))


def place_values(graph: Graph, candidates: Mapping[Node, Sequence[Kernel]]) -> Placement:
    planner = StoragePlanner(graph, candidates)
    inputs, outputs = (
        {name: planner.own_buffer(v) for name, v in ports.items()} for ports in (graph.inputs, graph.outputs)
    )
    for node in reversed(graph.nodes):
        if candidates[node][0].only_copies:
            planner.write_in_place(node)
    for node in graph.nodes:
        if candidates[node][0].only_copies:
            planner.read_in_place(node)
        for value in node.outputs:
            planner.own_buffer(value)
    views = {node: [*map(planner.views.get, (*node.reads(), *node.outputs))] for node in graph.nodes}
    callers = {view.slot for view in (*inputs.values(), *outputs.values())}
    uses = {node: [view.slot for view in views[node] if view and view.slot not in callers] for node in views}
    sizes = planner.bench.buffers
    return Placement(inputs, outputs, sizes, views, uses, candidates, {}, itertools.count(len(sizes)))
