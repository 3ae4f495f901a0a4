"""A plan: all that the compiler has decided for one set of input shapes. It is only data, which a back end links."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from minirt.core.immutable import Record, replace
from minirt.dispatch.registry import Kernel
from minirt.dispatch.steps import PythonStep, Step, View
from minirt.dispatch.weight_cache import file_of
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value

WORTH_DROPPING = 4096  # bytes


class PlannedNode(Record):
    node: Node
    views: Sequence[View | None]  # of what it reads, None for a constant, and then of its outputs
    refusals: Mapping[str, str]  # of its rivals, by label. Some looked at weights that a kept plan has dropped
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

    def without_unpacked_weights(self) -> "Plan":
        """For keeping. Its nodes still tell which inputs are constant, but those take no memory and read as zeros."""
        return replace(self, nodes=[*map(hollowed, self.nodes)])

    def step_ranges(self) -> list[range]:
        """The indices of each node's steps."""
        ends = itertools.accumulate((len(planned.steps) for planned in self.nodes), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))


def hollowed(planned: PlannedNode) -> PlannedNode:
    node = planned.node
    for index, x in enumerate(node.inputs):
        if x and x.constant is not None and x.constant.nbytes >= WORTH_DROPPING and file_of(x.constant) is None:
            zeros = Value.of(np.broadcast_to(np.zeros((), x.dtype), x.shape))
            node = replace(node, inputs=(*node.inputs[:index], zeros, *node.inputs[index + 1 :]))
    return planned if node is planned.node else replace(planned, node=node)


def bare_plan(node: Node, bench: Workbench, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> Plan:
    """For steps that were put together by hand, and need no arena."""
    planned = PlannedNode(node, (), {}, Kernel(node.op.name), bench.steps, bench.buffers, bench.constants)
    return Plan([planned], inputs, outputs, bench.buffers, bench.constants, {}, 0)


def distinct_bytes(constants: Iterable[np.ndarray]) -> int:
    """Nodes may share packed weights."""
    return sum({id(data): data.nbytes for data in constants}.values())
