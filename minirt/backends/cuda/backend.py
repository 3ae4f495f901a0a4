"""A GPU as a Backend."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, upload
from minirt.backends.cuda.gpu import gpu_count, gpu_named
from minirt.backends.cuda.layers import TENSOR_CORES
from minirt.backends.cuda.link import Program
from minirt.backends.cuda.passes import fuse_gates, fuse_shuffles
from minirt.backends.cuda.self_check import tensor_cores_work
from minirt.core.device import CUDA
from minirt.core.dtypes import FLOAT16, FLOAT32
from minirt.core.errors import DeviceError
from minirt.core.immutable import replace
from minirt.core.system import Caches
from minirt.dispatch.backend import FAST, HALF, Backend, Executable
from minirt.dispatch.plan import Plan
from minirt.dispatch.registry import has_fast_kernel, kernels_of
from minirt.graph.ir import Graph, Node
from minirt.graph.passes.half_precision import in_half_precision


class CudaBackend:
    kind = CUDA
    is_host = takes_free_sizes = widens_halves = False
    caches: Caches | None = None

    def __init__(self, device: str) -> None:
        self.device = device
        self.idle_arenas: list[Any] = []
        self._warned_of: set[str] = set()  # the ops that are known to leave the GPU

    def processor(self) -> str:
        return gpu_named(self.device).name

    def upload(self, array: np.ndarray) -> CudaArray:
        return upload(array, self.device)

    def passes(self, precision: str) -> Sequence[Callable[[Graph], Graph]]:
        has_kernel = functools.partial(has_fast_kernel, device=CUDA)
        rewrites = [*([in_half_precision] if precision == HALF else []), fuse_gates, fuse_shuffles]
        fit = functools.partial(self.fit_to_card, rounded=(FLOAT16, FLOAT32) if precision == FAST else (FLOAT16,))
        return [*(functools.partial(rewrite, has_kernel=has_kernel) for rewrite in rewrites), fit]

    def fit_to_card(self, graph: Graph, rounded: tuple[np.dtype, ...]) -> Graph:
        """Tell each node the number of multiprocessors, and whether it may use tensor cores."""
        gpu = gpu_named(self.device)

        def may_round(node: Node) -> bool:
            has_choice = not node.pin and TENSOR_CORES in kernels_of(node.op.name, CUDA)
            return has_choice and node.x.dtype in rounded and tensor_cores_work(gpu, node.x.dtype)

        nodes = [replace(node, cores=gpu.multiprocessors, may_round=may_round(node)) for node in graph.nodes]
        return replace(graph, nodes=nodes)

    def link(self, plan: Plan) -> Executable:
        program = Program(gpu_named(self.device), plan, self.idle_arenas)
        strays = {each.node.op.name for each in plan.nodes if each.runs_in_python and not each.node.pin}
        if new := sorted(strays - self._warned_of):
            self._warned_of.update(new)
            message = f"no {CUDA} kernel takes a node of {', '.join(new)}, so it runs on the CPU between copies"
            warnings.warn(f"{message}; model.explain() shows where", RuntimeWarning, stacklevel=2)
        return program


def device_names() -> list[str]:
    try:
        return [f"{CUDA}:{index}" for index in range(gpu_count())]
    except DeviceError:
        return []


def open_device(name: str) -> Backend:
    return CudaBackend(gpu_named(f"{CUDA}:{int(name.partition(':')[2] or 0)}").device)
