"""The one way from a graph to a plan. Models, eager ops, reports and autotuning all take it.

once for a model    optimize, split the batch, place
once for a shape    prepare each node, schedule
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from minirt.compiler.arena import plan_arena
from minirt.compiler.batches import split_batch
from minirt.compiler.pipelines import find_pipelines, live_together
from minirt.compiler.placement import Placement, place_values
from minirt.compiler.settings import Settings
from minirt.dispatch.plan import Plan, PlannedNode, distinct_bytes
from minirt.dispatch.registry import Kernel, cheapest, has_fast_kernel, required_candidates
from minirt.dispatch.workbench import Packer, Workbench
from minirt.graph.ir import Graph, Node
from minirt.graph.passes.activations import recognise_activations
from minirt.graph.passes.affine import fold_affine
from minirt.graph.passes.constants import fold_constants
from minirt.graph.passes.fusion import fuse_epilogues
from minirt.graph.passes.layout import cancel_transposes
from minirt.graph.passes.outputs import separate_outputs
from minirt.graph.passes.quantization import use_integers
from minirt.graph.passes.windows import simplify_windows


def make_plan(graph: Graph, settings: Settings) -> Plan:
    graph = optimize(graph, settings)
    graph, turns = split_batch(graph, settings)
    chosen = None
    if settings.autotune:
        from minirt.compiler.autotune import tuned_kernels

        chosen = tuned_kernels(graph, settings, functools.partial(lower, graph, settings))
    return lower(graph, settings, chosen, turns)


def optimize(graph: Graph, settings: Settings) -> Graph:
    """The passes. Those that are given `has_kernel` make only what the back end can run."""
    has_kernel = functools.partial(has_fast_kernel, device=settings.backend.kind)
    graph = cancel_transposes(graph)
    graph = settings.pins.apply(graph) if settings.pins else graph
    graph = use_integers(graph, has_kernel)
    graph = fold_constants(graph)
    graph = recognise_activations(graph, has_kernel)  # before the affine pass, which would fold a hard-sigmoid's x + 3
    graph = simplify_windows(graph, has_kernel)
    graph = fold_affine(graph, has_kernel, settings.limits.memory_bytes)
    graph = fuse_epilogues(graph, has_kernel)
    graph = separate_outputs(graph)
    for own_pass in settings.backend.passes(settings.precision):
        graph = own_pass(graph)
    return graph


def lower(graph: Graph, settings: Settings, chosen: Mapping[Node, Kernel] | None = None, turns: int = 1) -> Plan:
    """From an optimised graph to steps in memory."""
    kind = settings.backend.kind
    candidates = {node: [chosen[node]] if chosen else required_candidates(node, kind) for node in graph.nodes}
    placement = place_values(graph, candidates)
    packer, slots = Packer(settings.weights, settings.limits), itertools.count(len(placement.sizes))
    nodes = [prepare(node, candidates[node], placement, packer, slots) for node in graph.nodes]
    return schedule(nodes, placement, settings, turns)


def prepare(
    node: Node, candidates: Sequence[Kernel], placement: Placement, packer: Packer, slots: Iterator[int]
) -> PlannedNode:
    """Choose the node's kernel, which packs its weights and emits its steps."""
    kernel, bench = cheapest(node, candidates), Workbench(packer, slots)
    bench.views.update(zip((*node.reads(), *node.outputs), placement.views[node], strict=True))
    if any(value.size for value in node.outputs):
        kernel.prepare(node, bench)
    return PlannedNode(node, placement.views[node], kernel, bench.steps, bench.buffers, bench.constants)


def schedule(nodes: Sequence[PlannedNode], placement: Placement, settings: Settings, turns: int) -> Plan:
    """Join steps into row pipelines, and share the arena out among the buffers that are left."""
    inputs, outputs, threads = placement.inputs, placement.outputs, settings.threads
    sizes, constants, uses = dict(placement.sizes), dict[int, Any](), []
    for planned, used in zip(nodes, placement.uses, strict=True):
        sizes.update(planned.buffers)
        constants.update(planned.constants)
        uses.append([*used, *(slot for slot in planned.buffers if slot not in constants)])
    steps = [step for planned in nodes for step in planned.steps]
    pipelines = find_pipelines(steps, uses, sizes, threads, settings.backend.caches)
    offsets, arena_bytes = plan_arena(live_together(uses, steps, pipelines), sizes)

    packed = distinct_bytes(constants.values())
    scratch = threads * max((getattr(step, "scratch", 0) for step in steps), default=0)
    results = turns * sum(sizes[view.slot] for view in outputs.values())
    settings.limits.check("memory_bytes", packed + arena_bytes + scratch + results, "the plan needs")
    return Plan(nodes, inputs, outputs, sizes, constants, offsets, arena_bytes, threads, pipelines, turns)
