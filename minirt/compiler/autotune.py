"""`autotune=True`: times the kernels that take each node, and remembers the winners.

They are timed in their places in the whole plan. Alone, a kernel would find its weights in the cache, which flatters
those that have many. Plan k gives each node its k-th candidate, so a few plans cover all of them.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from minirt.compiler.timing import filler_feeds, repeated, run_timed
from minirt.core import VERSION
from minirt.core.disk_cache import cache_folder, fingerprint, write_cache
from minirt.core.errors import MinirtError, ignoring_os_errors
from minirt.dispatch.backend import Backend, Plan
from minirt.dispatch.registry import REFERENCE, Kernel, kernels_of, select_kernel
from minirt.graph.ir import Graph, Node

SECONDS = 0.3
RUNS_PER_TURN = 3  # so that the last finds the caches as a model in use leaves them
LEAST_GAIN = 1.03  # over the usual choice: anything less is noise


Lower = Callable[[Mapping[Node, Kernel]], Plan]  # makes the graph's plan with the given kernels


def tuned_kernels(
    graph: Graph, backend: Backend, threads: int, winners: dict[str, str], lower: Lower
) -> dict[Node, Kernel]:
    """It adds to the model's own `winners`, so that a plan that is made again is the same."""
    choices = {node: candidates(node, backend.kind) for node in graph.nodes}
    keys = {node: node_key(node, kernels, threads) for node, kernels in choices.items() if len(kernels) > 1}
    path = cache_file(backend)
    winners |= read_winners(path) | winners
    untimed = {node: key for node, key in keys.items() if winners.get(key) not in choices[node]}
    if untimed:
        try:
            found = race(graph, choices, untimed, backend, lower)
        except MinirtError:  # the model refuses made-up inputs, or there is no room for several plans
            found = {}
        winners |= found
        write_cache(path, json.dumps(read_winners(path) | found, indent=0).encode())
    return {node: kernels.get(winners.get(keys.get(node, ""), ""), usual(kernels)) for node, kernels in choices.items()}


def candidates(node: Node, backend: str) -> dict[str, Kernel]:
    """By label, with the usual choice first."""
    first = select_kernel(node, backend)
    rivals = () if node.pin else sorted(kernels_of(node.op.name, backend).items())
    willing = {label: k for label, k in rivals if k.is_offered(node) and label != REFERENCE and not k.refusal(node)}
    return {first.label: first} | willing


def usual(kernels: Mapping[str, Kernel]) -> Kernel:
    return next(iter(kernels.values()))


def race(
    graph: Graph, choices: Mapping[Node, dict[str, Kernel]], keys: Mapping[Node, str], backend: Backend, lower: Lower
) -> dict[str, str]:
    """The winning label for each of the keys. Nodes with the same key pool their times."""
    entrants = {node: list(kernels.values())[: None if node in keys else 1] for node, kernels in choices.items()}
    plans = [
        lower({node: kernels[k % len(kernels)] for node, kernels in entrants.items()})
        for k in range(max(map(len, entrants.values())))
    ]
    turns = [pair for pair in zip(plans, map(backend.link, plans), strict=True) for _ in range(RUNS_PER_TURN)]
    feeds = filler_feeds(graph)
    laps: dict[tuple[str, str], list[float]] = defaultdict(list)
    for one_round in repeated(lambda: [run_timed(*pair, feeds)[1] for pair in turns], SECONDS):
        for (plan, _), times in zip(turns, one_round, strict=True):
            for node, planned, steps in zip(graph.nodes, plan.nodes, times, strict=True):
                if node in keys:
                    laps[keys[node], planned.kernel.label].append(steps.sum())
    winners = {}
    for node, key in keys.items():
        seconds = {label: min(laps[key, label]) for label in choices[node]}  # other work can only add time
        seconds[usual(choices[node]).label] /= LEAST_GAIN
        winners[key] = min(seconds, key=seconds.__getitem__)
    return winners


def node_key(node: Node, kernels: Mapping[str, Kernel], threads: int) -> str:
    """All that a time depends on, and no name, so that models share what was learned."""
    tensors = [(str(value), value.constant is None) for value in (*node.reads(), *node.outputs)]
    stages = [stage.op.name for stage in node.epilogue]
    return fingerprint(node.op, tensors, stages, node.scales is None, sorted(kernels), threads)


def cache_file(backend: Backend) -> Path:
    return cache_folder("autotune") / f"{VERSION}-{fingerprint(backend.processor())}.json"


def read_winners(path: Path) -> dict[str, str]:
    """The cache is disposable: what cannot be read is timed again."""
    with ignoring_os_errors(), contextlib.suppress(ValueError, AttributeError, RecursionError):
        return {key: str(label) for key, label in json.loads(path.read_bytes()).items()}
    return {}
