"""A GPU as a Backend."""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from minirt.backends.cuda.arrays import CudaArray, upload
from minirt.backends.cuda.declarations import TENSOR_CORES
from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.gemm import CudaGemm
from minirt.backends.cuda.gpu import Gpu, gpu_count, gpu_named
from minirt.backends.cuda.link import CudaExecutable, run_once
from minirt.backends.cuda.memory import Allocation
from minirt.backends.cuda.passes import fused_gates, fused_shuffles
from minirt.backends.cuda.tiles import Cores
from minirt.core.dtypes import CUDA, FLOAT16, FLOAT32, on_cpu
from minirt.core.errors import DeviceError
from minirt.core.immutable import replace
from minirt.core.system import Caches
from minirt.dispatch.backend import FAST, HALF, Backend, Executable, Plan
from minirt.dispatch.registry import has_fast_kernel, kernels_of
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Graph, Node
from minirt.graph.passes.precision import in_half_precision
from minirt.graph.passes.rewrite import rewrite

FIRST_CAPABILITY = {FLOAT16: 70, FLOAT32: 80}  # with tensor cores for each type
TRIAL_SHAPES = {"x": (45, 88), "w": (88, 40)}  # several fragments along each axis, and a part of one


@functools.cache
def tensor_cores_work(gpu: Gpu, dtype: np.dtype) -> bool:
    """Try them once against the plain kernel. The factors are small whole numbers, so both must be exact."""
    if gpu.capability < FIRST_CAPABILITY[dtype]:
        return False
    bench = Workbench()
    random = np.random.default_rng(0)
    x, w = (bench.temporary(shape, dtype) for shape in TRIAL_SHAPES.values())
    outputs = {name: bench.temporary((x.shape[0], w.shape[1]), dtype) for name in ("plain", "tensor")}
    for name, y in outputs.items():  # one multiprocessor needs no slices, and so no temporaries
        CudaGemm(Cores(1, tensor_cores=name == "tensor")).matmul(bench, x, w, Output.of(y))
    feeds = {name: random.integers(-4, 5, shape).astype(dtype) for name, shape in TRIAL_SHAPES.items()}
    results = run_once(gpu, bench, {"x": x, "w": w}, outputs, feeds)
    if np.array_equal(on_cpu(results["plain"]), on_cpu(results["tensor"])):
        return True
    message = f"the tensor cores of {gpu.name} got a {dtype.name} test product wrong, so the plain kernels run instead"
    warnings.warn(f"{message}; please report this", RuntimeWarning, stacklevel=2)
    return False


class CudaBackend:
    kind = CUDA
    is_host = takes_free_sizes = widens_halves = False
    preferred_bytes: np.dtype | None = None
    caches: Caches | None = None

    def __init__(self, device: str) -> None:
        self.device = device
        self.idle_arenas: list[Allocation] = []
        self._warned_of: set[str] = set()  # the ops that are known to leave the GPU

    def processor(self) -> str:
        return gpu_named(self.device).name

    def upload(self, array: np.ndarray) -> CudaArray:
        return upload(array, self.device)

    def passes(self, precision: str) -> Sequence[Callable[[Graph], Graph]]:
        return [functools.partial(self.own_passes, precision)]

    def own_passes(self, precision: str, graph: Graph) -> Graph:
        has_kernel = functools.partial(has_fast_kernel, device=CUDA)
        graph = in_half_precision(graph, has_kernel) if precision == HALF else graph
        graph = rewrite(graph, fused_gates, has_kernel)
        graph = rewrite(graph, fused_shuffles, has_kernel)
        return self.fit_to_card(graph, (FLOAT16, FLOAT32) if precision == FAST else (FLOAT16,))

    def fit_to_card(self, graph: Graph, rounded: tuple[np.dtype, ...]) -> Graph:
        """Tell each node the number of multiprocessors, and whether it may use tensor cores."""
        gpu = gpu_named(self.device)

        def may_round(node: Node) -> bool:
            has_choice = not node.pin and TENSOR_CORES in kernels_of(node.op.name, CUDA)
            return has_choice and node.x.dtype in rounded and tensor_cores_work(gpu, node.x.dtype)

        nodes = [replace(node, cores=gpu.multiprocessors, may_round=may_round(node)) for node in graph.nodes]
        return replace(graph, nodes=nodes)

    def link(self, plan: Plan) -> Executable:
        executable = CudaExecutable(gpu_named(self.device), plan, self.idle_arenas)
        strays = {each.node.op.name for each in plan.nodes if each.runs_in_python and not each.node.pin}
        if new := sorted(strays - self._warned_of):
            self._warned_of.update(new)
            message = f"no {CUDA} kernel takes a node of {', '.join(new)}, so it runs on the CPU between copies"
            warnings.warn(f"{message}; model.explain() shows where", RuntimeWarning, stacklevel=2)
        return executable


def device_names() -> list[str]:
    try:
        return [f"{CUDA}:{index}" for index in range(gpu_count())]
    except DeviceError:
        return []


def open_device(name: str) -> Backend:
    return CudaBackend(gpu_named(f"{CUDA}:{int(name.partition(':')[2] or 0)}").device)
