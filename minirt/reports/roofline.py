"""The two limits of a device with caches, measured once with minirt's own kernels: arithmetic, and moving bytes.

Each is the best that was seen in a chain of layers with warm caches, so a layer of a real model seldom reaches it.
"""

import functools
import itertools

from minirt.compiler.driver import Settings, lower
from minirt.compiler.timing import filler, filler_feeds, repeated, run_timed
from minirt.core.dtypes import FLOAT32, INT8, Quantization, TensorType
from minirt.dispatch.backend import open_backend
from minirt.dispatch.weight_cache import WeightCache
from minirt.graph.ir import Graph, Node, Scales, Value
from minirt.opdefs.base import Op
from minirt.opdefs.conv import MatMul
from minirt.opdefs.elementwise import Neg

SECONDS = 0.03
CHAIN = 4  # layers: the inner ones work within the arena, as a model's do
ROWS_PER_THREAD, WIDTH = 240, 192  # whole tiles on every instruction set, and all within the L2 cache
SMALLEST, LARGEST = 1 << 16, 1 << 26  # bytes: below, the cost of a call shows; above, no cache helps


def fastest_layer(
    device: str, threads: int, op: Op, kind: TensorType, *weights: Value, scales: Scales | None = None
) -> float:
    values = [Value(kind.shape, kind.dtype) for _ in range(CHAIN + 1)]
    nodes = [Node(op, (x, *weights), (y,), "", scales=scales) for x, y in itertools.pairwise(values)]
    graph = Graph({"x": values[0]}, {"y": values[-1]}, nodes)
    backend = open_backend(device)
    plan, feeds = lower(graph, Settings(backend, threads, WeightCache())), filler_feeds(graph)
    executable = backend.link(plan)
    runs = repeated(lambda: run_timed(plan, executable, feeds)[1], SECONDS)
    return min(float(steps.sum()) for run in runs for steps in run)


@functools.cache
def peak_rate(device: str, threads: int, on_bytes: bool) -> float:
    """Operations a second in a matrix product, of float32 or of int8."""
    dtype, unit = INT8 if on_bytes else FLOAT32, Quantization(1.0)
    x, w = TensorType((ROWS_PER_THREAD * threads, WIDTH), dtype), Value.of(filler(TensorType((WIDTH, WIDTH), dtype)))
    scales = Scales((unit, unit), unit) if on_bytes else None
    return 2 * x.size * WIDTH / fastest_layer(device, threads, MatMul(), x, w, scales=scales)


def bandwidth(device: str, threads: int, nbytes: int) -> float:
    """Bytes a second, read and written, for about this many: the size decides which cache holds them."""
    return stream_rate(device, threads, 1 << (min(max(int(nbytes), SMALLEST), LARGEST).bit_length() - 1))


@functools.cache
def stream_rate(device: str, threads: int, nbytes: int) -> float:
    return nbytes / fastest_layer(device, threads, Neg(), TensorType((nbytes // 2 // FLOAT32.itemsize,), FLOAT32))
