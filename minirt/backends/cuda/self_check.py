"""Tries a card's tensor cores once against the plain kernel, before any model relies on them."""

import functools
import warnings

import numpy as np

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.gemm import Gemm
from minirt.backends.cuda.gpu import Gpu
from minirt.backends.cuda.link import Program
from minirt.backends.cuda.tiles import Cores
from minirt.core.dtypes import FLOAT16, FLOAT32
from minirt.dispatch.plan import bare_plan
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.matmul import MatMul

FIRST_CAPABILITY = {FLOAT16: 70, FLOAT32: 80}
ROWS, DEPTH, COLUMNS = 45, 88, 40  # several fragments along each, and a part of one


@functools.cache
def tensor_cores_work(gpu: Gpu, dtype: np.dtype) -> bool:
    """The factors are small whole numbers, so both kernels must be exact."""
    if gpu.capability < FIRST_CAPABILITY[dtype]:
        return False
    bench, random = Workbench(), np.random.default_rng(0)
    shapes = {"x": (ROWS, DEPTH), "w": (DEPTH, COLUMNS)}
    feeds = {name: random.integers(-4, 5, shape).astype(dtype) for name, shape in shapes.items()}
    inputs = {name: bench.temporary(array.shape, dtype) for name, array in feeds.items()}
    outputs = {name: bench.temporary((ROWS, COLUMNS), dtype) for name in ("plain", "tensor")}
    for name, y in outputs.items():
        Gemm(Cores(1, tensor_cores=name == "tensor")).matmul(bench, inputs["x"], inputs["w"], Output.of(y))
    assert len(bench.buffers) == len(inputs | outputs), "one multiprocessor needs no slices, and so no arena"
    results = Program(gpu, bare_plan(Node(MatMul(), (), (), ""), bench, inputs, outputs), []).run(feeds)
    if results and np.array_equal(*results.values()):
        return True
    message = f"the tensor cores of {gpu.name} got a {dtype.name} test product wrong, so the plain kernels run instead"
    warnings.warn(f"{message}; please report this", RuntimeWarning, stacklevel=2)
    return False
