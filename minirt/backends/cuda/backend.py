"""A GPU as a Backend."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, upload
from minirt.backends.cuda.gpu import gpu_count, gpu_named
from minirt.backends.cuda.link import Program
from minirt.core.device import CUDA
from minirt.core.errors import DeviceError
from minirt.dispatch.backend import HALF, Backend, Caches, Executable
from minirt.dispatch.plan import Plan
from minirt.dispatch.registry import has_fast_kernel
from minirt.graph.ir import Graph
from minirt.graph.passes.half_precision import in_half_precision


class CudaBackend:
    """Making a plan with it touches no GPU. Linking one does."""

    kind = CUDA
    is_host = takes_free_sizes = False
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
        return [functools.partial(in_half_precision, has_kernel=has_kernel)] if precision == HALF else []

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
