"""The CPU as a Backend."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.backends.cpu import native
from minirt.backends.cpu.link import link
from minirt.backends.cpu.native import CACHES
from minirt.core.dtypes import CPU, FLOAT32, INT8, UINT8, Array
from minirt.core.errors import UnsupportedError, ignoring_os_errors
from minirt.core.free_sizes import larger
from minirt.core.immutable import replace
from minirt.core.system import Caches
from minirt.dispatch.backend import FAST, HALF, Backend, Executable, Plan
from minirt.dispatch.registry import has_fast_kernel
from minirt.dispatch.workbench import Params
from minirt.graph.ir import Graph, Node
from minirt.graph.passes.blocks import form_blocks
from minirt.opdefs.conv import DepthwiseConv

HUGE_MAP_BYTES = 8 * CACHES.l2


def allow_rounding(graph: Graph) -> Graph:
    return replace(graph, nodes=[replace(node, may_round=True) for node in graph.nodes])


def gains(block: Node[Any], has_huge_maps: Callable[[], bool]) -> bool:
    """Floats gain only with wide vectors or rounded products. Half a block would break a pipeline of huge maps."""
    if block.x.dtype != FLOAT32:
        return True
    rounds = block.may_round and native.family("integer_gemm").DOT_COST < 2
    return (native.lanes() >= 16 or rounds) and bool(block.op.project or not has_huge_maps())


def form_gainful_blocks(graph: Graph) -> Graph:
    @functools.cache
    def has_huge_maps() -> bool:
        """Asked once for all layers, so that a free size has one threshold."""
        maps = (math.prod(node.y.shape[1:]) * 4 for node in graph.nodes if isinstance(node.op, DepthwiseConv))
        return bool(functools.reduce(larger, maps) > HUGE_MAP_BYTES)

    return form_blocks(graph, lambda block: has_fast_kernel(block, CPU) and gains(block, has_huge_maps))


class CpuBackend:
    kind = device = CPU
    is_host = takes_free_sizes = widens_halves = True
    caches: Caches | None = CACHES

    def __init__(self) -> None:
        self.idle_arenas: list[Array] = []
        self.preferred_bytes: np.dtype | None = INT8 if native.instruction_set == "neondot" else UINT8

    def processor(self) -> str:
        import platform

        first_core = ""
        with ignoring_os_errors(), open("/proc/cpuinfo", errors="replace") as file:
            first_core = file.read().partition("\n\n")[0]
        names = re.findall(r"^(?:model name|model|cpu family|CPU implementer|CPU part)\s*: (.*)", first_core, re.M)
        return " ".join([platform.machine(), *(names or [platform.processor()]), native.instruction_set])

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def passes(self, precision: str) -> Sequence[Callable[[Graph], Graph]]:
        if precision == HALF:
            raise UnsupportedError(f"precision={HALF!r} is for the GPU: pass device='cuda', or leave the precision out")
        return [allow_rounding, form_gainful_blocks] if precision == FAST else [form_gainful_blocks]

    def link(self, plan: Plan) -> Executable:
        executable = link(plan, self.idle_arenas)
        return executable if plan.turns == 1 else InTurns(executable, plan)


def device_names() -> list[str]:
    return [CPU]


def open_device(name: str) -> Backend:
    return CpuBackend()


class InTurns:
    """An executable for a whole batch, made of one for the part of it that compiler/batches.py has chosen."""

    def __init__(self, part: Executable, plan: Plan) -> None:
        self.part = part
        self.turns = plan.turns
        self.outputs = plan.outputs
        self.batch = plan.turns * next(iter(plan.inputs.values())).shape[0]

    def run(self, feeds: Params, seconds: np.ndarray | None = None) -> dict[str, np.ndarray] | None:
        if not all(type(x) is np.ndarray and x.shape[:1] == (self.batch,) for x in feeds.values()):
            return None
        results = {name: np.empty((self.batch, *y.shape[1:]), y.dtype) for name, y in self.outputs.items()}
        laps = None if seconds is None else np.zeros((self.turns, len(seconds)))
        for turn in range(self.turns):
            images = slice(turn * self.batch // self.turns, (turn + 1) * self.batch // self.turns)
            parts = self.part.run({name: x[images] for name, x in feeds.items()}, None if laps is None else laps[turn])
            if parts is None:
                return None
            for name, part in parts.items():
                results[name][images] = part
        if laps is not None:
            laps.sum(axis=0, out=seconds)
        return results
