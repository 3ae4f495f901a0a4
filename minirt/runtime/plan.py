"""Turns an optimised graph into a plan: select kernels, place values, prepare nodes, pack the arena, link."""

import importlib
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minirt.compiler.arena import plan_arena
from minirt.compiler.pipelines import form_pipelines
from minirt.compiler.placement import place_values
from minirt.core.device import CPU, Array, backend_of
from minirt.core.dtypes import Shape, TensorType
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import Record
from minirt.core.limits import DEFAULT_LIMITS, Budget, Limits
from minirt.dispatch.registry import Kernel, select_kernel
from minirt.dispatch.steps import Buffer, Executable, Layout, PythonStep, Step, View, Workbench
from minirt.dispatch.weight_cache import WeightCache
from minirt.graph.ir import Graph, Node, Value
from minirt.runtime.precision import FULL

MOST_STEPS = 50_000  # for one node. A copy over many axes that cannot be merged takes a step for each outer position


@dataclass(frozen=True)
class Resources:
    """What all the plans of one model share."""

    device: str
    threads: int
    precision: str = FULL
    autotune: bool = False
    limits: Limits = DEFAULT_LIMITS
    weights: WeightCache = field(default_factory=WeightCache)
    idle_arenas: list[Any] = field(default_factory=list)
    warned_of: set[str] = field(default_factory=set)  # the ops that are known to leave the device

    @property
    def backend(self) -> str:
        return backend_of(self.device)


def types_of(values: Sequence[Value | None]) -> tuple[TensorType, ...]:
    return tuple(TensorType(value.shape, value.dtype) for value in values if value)


class PlannedNode(Record):
    """What reports say about a node. It holds no graph, so the unpacked weights can go."""

    name: str
    op: str
    kernel: str
    fused: tuple[str, ...]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    flops: int
    steps: int
    device: str  # where it runs: a step in Python takes a GPU's node to the CPU, between a download and an upload
    executed_flops: int  # fewer than `flops` for Winograd
    activation_bytes: int  # read and written
    constants: Mapping[int, int]  # the sizes of its packed weights and tables, by identity

    @classmethod
    def of(
        cls, node: Node, kernel: Kernel, steps: Sequence[Step], made: Sequence[Buffer], device: str
    ) -> "PlannedNode":
        """`steps` and `made` are what the kernel added to the plan."""
        flops = node.op.flops(node.inputs, node.y)
        return cls(
            name=node.name,
            op=node.op.name,
            kernel=kernel.label,
            fused=(*node.absorbed, *(stage.op.name for stage in node.epilogue)),
            inputs=types_of(node.inputs),
            outputs=types_of(node.outputs),
            flops=flops,
            steps=len(steps),
            device=CPU if any(isinstance(step, PythonStep) for step in steps) else device,
            executed_flops=sum(getattr(step, "flops", 0) for step in steps) or flops,
            activation_bytes=sum(value.nbytes for value in {*node.reads(), *node.outputs} if value.constant is None),
            constants={id(buffer.data): buffer.nbytes for buffer in made if buffer.data is not None},
        )

    @property
    def bytes_moved(self) -> int:
        return self.activation_bytes + sum(self.constants.values()) if self.steps else 0


class Plan(Record):
    executable: Executable
    nodes: Sequence[PlannedNode]
    arena_bytes: int

    def run_timed(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], list[np.ndarray]]:
        """The outputs, and for each node the seconds of its steps."""
        ends = list(itertools.accumulate((node.steps for node in self.nodes), initial=0))
        seconds = np.zeros(ends[-1])
        results = self.executable.run(dict(inputs), seconds)
        assert results is not None
        return dict(results), [seconds[start:end] for start, end in itertools.pairwise(ends)]


class LimitedWorkbench(Workbench):
    """Refuses weights and tables before they are allocated, and a node that would take ages to prepare."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources.weights)
        self.memory = Budget(resources.limits, "memory_bytes")
        self._counted: set[int] = set()  # nodes may share packed weights

    def add(self, step: Step) -> None:
        if len(self.steps) == MOST_STEPS:
            raise UnsupportedError(f"a node needs more than {MOST_STEPS:,} steps")
        super().add(step)

    def packed(self, packing: Any, sources: Any, shape: Shape, dtype: np.dtype, fill: Any) -> View:
        self.memory.require(math.prod(shape) * dtype.itemsize, "the plan")
        view = super().packed(packing, sources, shape, dtype, fill)
        if id(view.buffer.data) not in self._counted:
            self._counted.add(id(view.buffer.data))
            self.memory.spend(view.buffer.nbytes, "the plan")
        return view


def make_plan(graph: Graph, resources: Resources, chosen: Mapping[Node, Kernel] | None = None) -> Plan:
    kernels = chosen or {node: select_kernel(node, resources.backend) for node in graph.nodes}
    bench = LimitedWorkbench(resources)
    place_values(graph, kernels, bench)
    inputs, outputs = ({name: bench.views[v] for name, v in ports.items()} for ports in (graph.inputs, graph.outputs))
    callers = {view.buffer for view in (*inputs.values(), *outputs.values())}

    steps: list[tuple[str, Step]] = []
    uses: list[list[Buffer]] = []
    planned = []
    for node, kernel in kernels.items():
        known_buffers, bench.steps = len(bench.buffers), []
        if any(value.size for value in node.outputs):
            kernel.prepare(node, bench)
        touched = [bench.views[value].buffer for value in (*node.reads(), *node.outputs) if value.constant is None]
        uses.append([b for b in touched + bench.buffers[known_buffers:] if b.data is None and b not in callers])
        steps += [(str(node), step) for step in bench.steps]
        planned.append(PlannedNode.of(node, kernel, bench.steps, bench.buffers[known_buffers:], resources.device))

    steps, uses = form_pipelines(steps, uses, resources.threads)
    layout = Layout(bench.buffers, inputs, outputs, *plan_arena(uses))
    scratch = max((getattr(step, "scratch", 0) for _, step in steps), default=0) * resources.threads
    bench.memory.spend(layout.arena_size + scratch + sum(view.buffer.nbytes for view in outputs.values()), "the plan")
    link = importlib.import_module(f"minirt.backends.{resources.backend}.link").link
    which = () if resources.device == CPU else (resources.device,)
    executable = link(steps, layout, resources.threads, resources.idle_arenas, *which)
    strays = {
        row.op for row, node in zip(planned, kernels, strict=True) if row.device != resources.device and not node.pin
    }
    warn_of_strays(strays, resources)
    return Plan(executable, planned, layout.arena_size)


def warn_of_strays(ops: set[str], resources: Resources) -> None:
    if new := sorted(ops - resources.warned_of):
        resources.warned_of.update(new)
        message = (
            f"no {resources.backend} kernel takes a node of {', '.join(new)}, so it runs on the CPU between copies"
        )
        warnings.warn(f"{message}; model.explain() shows where", RuntimeWarning, stacklevel=2)
