"""A plan: all that the compiler has decided for one set of input shapes. It is only data, which a back end links."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from minirt.core.immutable import Record
from minirt.dispatch.registry import Kernel
from minirt.dispatch.steps import PythonStep, Step, View, Workbench
from minirt.graph.ir import Node


class PlannedNode(Record):
    node: Node
    views: Sequence[View | None]  # of what it reads, None for a constant, and then of its outputs
    kernel: Kernel
    steps: Sequence[Step]
    buffers: Mapping[int, int]  # the sizes of its own temporaries and constants, by slot
    constants: Mapping[int, np.ndarray]  # its packed weights and tables
    uses: Sequence[int] = ()  # the buffers in the arena that it touches

    @property
    def runs_in_python(self) -> bool:
        return any(isinstance(step, PythonStep) for step in self.steps)


class Plan(Record):
    """A buffer is named by its slot. It lies with the caller, among the constants, or in the arena."""

    nodes: Sequence[PlannedNode]
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]
    sizes: Mapping[int, int]  # of every buffer, in bytes
    constants: Mapping[int, np.ndarray]
    offsets: Mapping[int, int]  # within the arena
    arena_bytes: int
    threads: int = 1
    pipelines: Sequence[range] = ()  # neighbouring steps that take turns row by row
    turns: int = 1  # all the above is for this share of the batch

    @property
    def steps(self) -> list[Step]:
        return [step for planned in self.nodes for step in planned.steps]

    def step_ranges(self) -> list[range]:
        """The indices of each node's steps."""
        ends = itertools.accumulate((len(planned.steps) for planned in self.nodes), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))


def bare_plan(node: Node, bench: Workbench, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> Plan:
    """For steps that were put together by hand, and need no arena."""
    planned = PlannedNode(node, (), Kernel(node.op.name), bench.steps, bench.buffers, bench.constants)
    return Plan([planned], inputs, outputs, bench.buffers, bench.constants, {}, 0)


def distinct_bytes(constants: Iterable[np.ndarray]) -> int:
    """Nodes may share packed weights."""
    return sum({id(data): data.nbytes for data in constants}.values())
