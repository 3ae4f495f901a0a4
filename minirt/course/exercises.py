"""The exercises: each one's op, the layer that it is timed on, and for CUDA how its kernel is launched."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from minirt.core.dtypes import FLOAT32, INT8, Quantization, Shape
from minirt.core.immutable import Record, replace
from minirt.core.strides import ceil_div
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, DepthwiseConv, MatMul
from minirt.opdefs.elementwise import Add, Clip, Relu
from minirt.opdefs.pool import MaxPool, MaxPoolGrad
from minirt.opdefs.reduce import ReduceMean
from minirt.plugins.bench import Bench, Operand

Module = SimpleNamespace  # as `minirt.build` gives a .cu file
Bias = Operand | None
Pads = tuple[tuple[int, int], ...]

THREADS = 256
TILE = 16  # as in the two exercises with shared memory
SAME_3X3 = (1, 1), (1, 1), ((1, 1), (1, 1))
POOL_3X3X3 = (3, 3, 3), (2, 2, 2), (1, 1, 1), ((1, 1),) * 3


class Exercise(Record):
    file: str
    layer: Callable[[], Node]
    launch: Callable[..., None] | None = None  # takes the built module, and then what a kernel's function takes
    tolerance: float = 1e-5
    all_cores: bool = False
    odd_inputs: bool = True  # of the kit

    @property
    def name(self) -> str:
        return self.file.partition(".")[0]


def layer(op: Op, x: Shape, w: Shape | None = None) -> Node:
    inputs = [Value(x, FLOAT32)]
    if w:
        rng = np.random.default_rng(0)
        arrays = rng.standard_normal(w) / math.sqrt(math.prod(w[:-1])), rng.standard_normal(w[-1])
        inputs += [Value.of(array.astype(FLOAT32)) for array in arrays]
    return with_result(op, *inputs)


def with_result(op: Op, *inputs: Value) -> Node:
    return Node(op, inputs, tuple(Value(y.shape, y.dtype) for y in op.output_types(inputs)), "")


def quantized_layer() -> Node:
    w = Value.of(np.random.default_rng(0).integers(-127, 128, (512, 128), INT8))
    scales = Scales((Quantization(0.02, -5), Quantization(0.001)), Quantization(0.05, 3))
    return Node(MatMul(), (Value((196, 512), INT8), w), (Value((196, 128), INT8),), "", scales=scales)


def fused_layer() -> Node:
    node = layer(Conv((1, 1), (1, 1), ((0, 0), (0, 0))), (1, 56, 56, 24), (1, 1, 24, 144))
    return replace(node, epilogue=(Stage(Add(), Value(node.y.shape, FLOAT32)), Stage(Clip(0, 6))))


def gradient_layer() -> Node:
    pool = layer(MaxPool(*POOL_3X3X3), (1, 8, 16, 16, 16))
    return with_result(MaxPoolGrad(*POOL_3X3X3), pool.x, pool.y)


def one_thread_each(count: int) -> dict[str, int]:
    return {"grid": ceil_div(count, THREADS), "block": THREADS}


def tiles(rows: int, columns: int) -> dict[str, Shape]:
    return {"grid": (ceil_div(rows, TILE), ceil_div(columns, TILE)), "block": (TILE, TILE)}


def require_axes(x: Operand, count: int) -> None:
    if x.ndim != count:
        raise NotImplementedError(f"the exercise is for {count} axes")


def launch_map(module: Module, bench: Bench, x: Operand) -> None:
    module.relu(bench, x, bench.outputs[0], x.size, **one_thread_each(x.size))


def launch_matmul(module: Module, bench: Bench, a: Operand, b: Operand, bias: Bias) -> None:
    require_axes(b, 2)
    rows = math.prod(a.shape[:-1])
    module.matmul(bench, a, b, bias, bench.outputs[0], rows, *b.shape, **tiles(rows, b.shape[1]))


def launch_convolution(
    is_tiled: bool, module: Module, bench: Bench, x: Operand, w: Operand, bias: Bias, stride: Shape, padding: Pads
) -> None:
    require_axes(x, 4)
    (y,) = bench.outputs
    sizes = *x.shape, *y.shape[1:], *w.shape[:2], *stride, *(before for before, _ in padding)
    geometry = tiles(y.size // y.shape[3], y.shape[3]) if is_tiled else one_thread_each(y.size)
    module.convolve(bench, x, w, bias, y, *sizes, **geometry)


def pool_sizes(x: Operand, y: Operand, window: Shape, stride: Shape, padding: Pads) -> tuple[int, ...]:
    require_axes(x, 5)
    return *x.shape, *y.shape[1:4], *window, *stride, *(before for before, _ in padding)


def launch_pool(module: Module, bench: Bench, x: Operand, window: Shape, stride: Shape, padding: Pads) -> None:
    (y,) = bench.outputs
    module.max_pool(bench, x, y, *pool_sizes(x, y, window, stride, padding), **one_thread_each(y.size))


def launch_gradient(
    module: Module, bench: Bench, x: Operand, dy: Operand, window: Shape, stride: Shape, padding: Pads
) -> None:
    sizes = pool_sizes(x, dy, window, stride, padding)
    module.max_pool_grad(bench, x, dy, bench.outputs[0], *sizes, **one_thread_each(x.size))


partial = functools.partial
RESNET_LAYER = partial(layer, Conv(*SAME_3X3), (1, 28, 28, 64), (3, 3, 64, 64))
LARGE_PRODUCT = partial(layer, MatMul(), (384, 1024), (1024, 1024))
SMALL_LAYER = partial(layer, Conv(*SAME_3X3), (1, 16, 16, 32), (3, 3, 32, 32))

EXERCISES = (
    Exercise("01_loops.pyx", RESNET_LAYER),
    Exercise("02_vectors.pyx", partial(layer, Relu(), (28, 28, 33))),
    Exercise("03_register_tile.pyx", partial(layer, MatMul(), (96, 64), (64, 96))),
    Exercise("04_packing.pyx", LARGE_PRODUCT),
    Exercise("05_implicit_gemm.pyx", RESNET_LAYER),
    Exercise("06_depthwise.pyx", partial(layer, DepthwiseConv(*SAME_3X3), (1, 28, 28, 192), (3, 3, 1, 192))),
    Exercise("07_winograd.pyx", RESNET_LAYER, tolerance=1e-4, odd_inputs=False),
    Exercise("08_int8.pyx", quantized_layer),
    Exercise("09_threads.pyx", LARGE_PRODUCT, all_cores=True),
    Exercise("10_fusion.pyx", fused_layer),
    Exercise("11_network.pyx", partial(layer, ReduceMean((1, 2)), (1, 7, 7, 1280))),
    Exercise("12_cuda_map.cu", partial(layer, Relu(), (100_003,)), launch_map),
    Exercise("13_cuda_convolution.cu", SMALL_LAYER, partial(launch_convolution, False)),
    Exercise("14_cuda_shared_memory.cu", partial(layer, MatMul(), (128, 128), (128, 128)), launch_matmul),
    Exercise("15_cuda_implicit_gemm.cu", SMALL_LAYER, partial(launch_convolution, True)),
    Exercise("16_cuda_pooling.cu", partial(layer, MaxPool(*POOL_3X3X3), (1, 8, 16, 16, 16)), launch_pool),
    Exercise("17_cuda_pooling_gradient.cu", gradient_layer, launch_gradient),
)
