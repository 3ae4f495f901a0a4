"""The one way from a graph to a plan. Models, eager ops, reports and autotuning all take it.

    once for a model    expand, optimize, split the batch, place, and prepare each node
    once for a shape    replay the arithmetic of all that, and schedule

Whatever goes through `trace` is recorded, and runs again only for sizes that would send it another way.
core/free_sizes.py explains how.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirt._kernels import extension
from minirt.compiler.batches import split_batch
from minirt.compiler.pins import Pins
from minirt.compiler.pipelines import find_pipelines, live_together
from minirt.compiler.placement import Placement, place_values
from minirt.core.free_sizes import Trace, bound, value_of
from minirt.core.immutable import Record
from minirt.core.limits import DEFAULT_LIMITS, Budget, Limits
from minirt.core.system import ALIGNMENT
from minirt.dispatch.backend import FULL, Backend, Plan, PlannedNode, distinct_bytes
from minirt.dispatch.registry import Kernel, cheapest, has_fast_kernel, required_candidates
from minirt.dispatch.weight_cache import WeightCache
from minirt.dispatch.workbench import NativeStep, View, Workbench
from minirt.graph.ir import Graph, Node
from minirt.graph.passes.affine import fold_affine
from minirt.graph.passes.fusion import fused_epilogues
from minirt.graph.passes.layout import cancel_transposes
from minirt.graph.passes.patterns import activations, standardizations
from minirt.graph.passes.precision import widen_halves
from minirt.graph.passes.preprocessing import fold_preprocessing
from minirt.graph.passes.quantization import use_integers
from minirt.graph.passes.rewrite import rewrite
from minirt.graph.passes.tables import make_tables
from minirt.graph.passes.tidying import fold_constants, separate_outputs
from minirt.graph.passes.windows import simpler_windows


class Settings(Record, eq=False):
    """What a model asks of the compiler. All its plans share these."""

    backend: Backend
    threads: int
    weights: WeightCache
    pins: Pins | None = None
    precision: str = FULL
    winners: dict[str, str] | None = None  # with autotuning: the labels that it has chosen so far
    limits: Limits = DEFAULT_LIMITS


def make_plan(graph: Graph, settings: Settings, trace: Trace | None = None) -> Plan:
    """`trace` holds the free sizes of the graph. They stay free in the plan's nodes."""
    graph, trace = (trace or Trace()).stage(optimize, graph, settings)
    if trace.has_free_sizes and (settings.winners is not None or not settings.backend.takes_free_sizes):
        graph, trace = bound(graph), Trace()
    (graph, turns), trace = trace.stage(split_batch, graph, settings.backend)
    chosen = None
    if settings.winners is not None:
        from minirt.compiler.autotune import tuned_kernels

        chosen = tuned_kernels(
            graph, settings.backend, settings.threads, settings.winners, functools.partial(lower, graph, settings)
        )
    return lower(graph, settings, chosen, value_of(turns), trace)


def optimize(graph: Graph, settings: Settings) -> Graph:
    """The passes. Those that are given `has_kernel` make only what the back end can run."""
    device = settings.backend.kind
    has_kernel = functools.partial(has_fast_kernel, device=device)
    graph = cancel_transposes(graph)
    graph = settings.pins.apply(graph) if settings.pins else graph
    graph = widen_halves(graph, settings.backend.widens_halves, (settings.pins or Pins(None, device)).has_users_kernel)
    preferred_bytes = None if settings.pins else settings.backend.preferred_bytes  # a user's kernel expects the file's
    graph = use_integers(graph, has_kernel, preferred_bytes)
    graph = fold_constants(graph)
    graph = settings.pins.apply_preferences(graph) if settings.pins else graph
    graph = make_tables(graph, has_kernel)
    graph = rewrite(graph, activations, has_kernel)  # before the affine pass, which would fold a hard-sigmoid's x + 3
    graph = rewrite(graph, standardizations, has_kernel)
    graph = rewrite(graph, simpler_windows, has_kernel)
    graph = fold_affine(graph, has_kernel, settings.limits.memory_bytes)
    graph = fold_preprocessing(graph, has_kernel)
    graph = rewrite(graph, fused_epilogues, has_kernel)
    graph = separate_outputs(graph)
    for own_pass in settings.backend.passes(settings.precision):
        graph = own_pass(graph)
    return graph


def lower(
    graph: Graph,
    settings: Settings,
    chosen: Mapping[Node, Kernel] | None = None,
    turns: int = 1,
    trace: Trace | None = None,
) -> Plan:
    """From an optimised graph to steps in memory."""
    placement, trace = (trace or Trace()).stage(place, graph, settings, chosen)
    memory = Budget(settings.limits, "memory_bytes")
    nodes = [
        PlannedNode(node, views, *trace.bind(node, prepare, node, placement, settings, memory))
        for node, views in placement.views.items()
    ]
    inputs, outputs, sizes = trace.bind(placement, lambda: (placement.inputs, placement.outputs, placement.sizes))
    return schedule(nodes, inputs, outputs, dict(sizes), settings, turns)


def place(graph: Graph, settings: Settings, chosen: Mapping[Node, Kernel] | None) -> Placement:
    """Find the kernels that could take each node, and where its values can lie for all of those."""
    kind = settings.backend.kind
    return place_values(
        graph, {node: [chosen[node]] if chosen else required_candidates(node, kind) for node in graph.nodes}
    )


def prepare(node: Node, placement: Placement, settings: Settings, memory: Budget) -> tuple[Any, ...]:
    """Choose the node's kernel, which packs its weights and emits its steps."""
    kernel = cheapest(node, placement.candidates[node])
    bench = Workbench(settings.weights, memory, placement.spare_slots(node), str(node), settings.threads)
    bench.views.update(zip((*node.reads(), *node.outputs), placement.views[node], strict=True))
    if any(value.size for value in node.outputs):
        kernel.prepare(node, bench)
    temporaries = [slot for slot in bench.buffers if slot not in bench.constants]
    return kernel, bench.steps, bench.buffers, bench.constants, [*placement.uses[node], *temporaries]


def schedule(
    nodes: Sequence[PlannedNode],
    inputs: Mapping[str, View],
    outputs: Mapping[str, View],
    sizes: dict[int, int],
    settings: Settings,
    turns: int,
) -> Plan:
    """Join steps into row pipelines, and share the arena out among the buffers that are left."""
    threads = settings.threads
    uses = [planned.uses for planned in nodes]
    constants: dict[int, np.ndarray] = {}
    for planned in nodes:
        sizes.update(planned.buffers)
        constants.update(planned.constants)
    steps = [step for planned in nodes for step in planned.steps]
    pipelines = find_pipelines(steps, uses, sizes, threads, settings.backend.caches)
    offsets, arena_bytes = extension("arena").plan_arena(live_together(uses, steps, pipelines), sizes, ALIGNMENT)

    packed = distinct_bytes(constants.values())
    scratch = threads * max([0, *(step.scratch for step in steps if type(step) is NativeStep)])
    results = turns * sum(sizes[view.slot] for view in outputs.values())
    settings.limits.check("memory_bytes", packed + arena_bytes + scratch + results, "the plan needs")
    return Plan(nodes, inputs, outputs, sizes, constants, offsets, arena_bytes, threads, pipelines, turns)
