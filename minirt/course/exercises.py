"""The exercises: the layers that each is timed on, and the counts that show that its lesson was learnt."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minirt.core.dtypes import CPU, CUDA, FLOAT32, INT8, Quantization, Shape
from minirt.core.immutable import Record, replace
from minirt.course import contracts
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv, DepthwiseConv, MatMul
from minirt.opdefs.elementwise import Add, Clip, Relu, Square
from minirt.opdefs.pool import MaxPool, MaxPoolGrad
from minirt.opdefs.reduce import ReduceSum

MakeLayer = Callable[[], Node]

SAME_3X3 = Conv((1, 1), (1, 1), ((1, 1), (1, 1)))
POOL_3X3X3 = (3, 3, 3), (2, 2, 2), (1, 1, 1), ((1, 1),) * 3


class PassMark(Record):
    """Bounds on one of the counts of counting.py. Unlike a time, a count is the same on a busy machine."""

    count: str
    hint: str
    least: float = 0
    most: float = math.inf


class Exercise(Record):
    file: str
    contract: Callable[..., Any]  # takes the student's work, and then what a kernel's function takes
    layers: Sequence[MakeLayer]
    pass_marks: Sequence[PassMark] = ()
    example: MakeLayer | None = None  # on a GPU a layer to draw; on the CPU one to count on in the place of `layers`
    rival: str = ""  # the exercise whose solution sets a time to beat
    tolerance: float = 1e-5
    odd_inputs: bool = True  # of the kit
    is_optional: bool = False

    @property
    def name(self) -> str:
        return self.file.partition(".")[0]

    @property
    def device(self) -> str:
        return CUDA if self.file.endswith(".cu") else CPU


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


def fused_layer(op: Conv, x: Shape, w: Shape, adds: bool, clamps: bool) -> Node:
    node = layer(op, x, w)
    stages = [Stage(Add(), Value(node.y.shape, FLOAT32))] * adds + [Stage(Clip(0, 6))] * clamps
    return replace(node, epilogue=tuple(stages))


def denoiser_layer(ins: int, outs: int) -> MakeLayer:
    return partial(fused_layer, SAME_3X3, (1, 96, 192, ins), (3, 3, ins, outs), adds=outs == 1, clamps=outs > 1)


def gradient_layer(x: Shape) -> Node:
    pool = layer(MaxPool(*POOL_3X3X3), x)
    return with_result(MaxPoolGrad(*POOL_3X3X3), pool.x, pool.y)


def convolution(side: int, ins: int, outs: int) -> MakeLayer:
    return partial(layer, SAME_3X3, (1, side, side, ins), (3, 3, ins, outs))


def product(m: int, k: int, n: int) -> MakeLayer:
    return partial(layer, MatMul(), (m, k), (k, n))


# The ladder: one layer of a ResNet, as a convolution and as the matrix product that it amounts to.
RUNG = (convolution(14, 256, 256),)
RUNG_AS_PRODUCT = (product(14 * 14, 9 * 256, 256),)
SMALL_LAYER = (convolution(16, 32, 32),)
SQUARE_PRODUCT = (product(128, 128, 128),)

IN_VECTORS = PassMark("products", "Do the multiply-adds with vfma.", least=0.8)
COALESCED = PassMark("sectors", "Neighbouring threads must touch neighbouring addresses.", most=5)
IN_TILES = (
    PassMark("global loads", "Let a block fetch each number of a tile once, into shared memory.", most=0.14),
    PassMark("shared loads", "Take the factors of the products from shared memory.", least=0.2),
    COALESCED,
)

EXERCISES = (
    Exercise("00_cython.pyx", contracts.on_arrays, [partial(layer, Square(), (28, 28, 33))]),
    Exercise("01_loops.pyx", contracts.convolution, RUNG),
    Exercise(
        "02_vectors.pyx",
        contracts.elementwise,
        [partial(layer, Relu(), (28, 28, 33))],
        [PassMark("vector loads", "Read the input with vload.", least=0.9)],
    ),
    Exercise("03_register_tile.pyx", contracts.product, RUNG_AS_PRODUCT, [IN_VECTORS]),
    Exercise(
        "04_packing.pyx",
        contracts.product,
        RUNG_AS_PRODUCT,
        [
            IN_VECTORS,
            PassMark("unpacked", "Give the step B in panels.", most=0),
            PassMark("largest item", "Cut the columns into blocks too, so that many cores find work.", most=0.125),
        ],
        example=product(49, 32, 1280),
    ),
    Exercise("05_implicit_gemm.pyx", contracts.convolution, RUNG, [IN_VECTORS]),
    Exercise(
        "06_depthwise.pyx",
        contracts.depthwise,
        [partial(layer, DepthwiseConv((1, 1), (1, 1), SAME_3X3.padding), (1, 28, 28, 192), (3, 3, 1, 192))],
        [IN_VECTORS],
    ),
    Exercise(
        "07_winograd.pyx",
        contracts.three_by_three,
        RUNG,
        [PassMark("products", "Multiply the transformed points, with vfma.", least=0.2, most=0.6)],
        tolerance=1e-4,
        odd_inputs=False,
    ),
    Exercise("08_int8.pyx", contracts.integer_product, [quantized_layer]),
    Exercise(
        "09_fusion.pyx",
        contracts.fused,
        [partial(fused_layer, Conv((1, 1), (1, 1), ((0, 0), (0, 0))), (1, 56, 56, 24), (1, 1, 24, 144), True, True)],
        [IN_VECTORS],
    ),
    Exercise(
        "10_project.pyx",
        contracts.project,
        [denoiser_layer(1, 16), denoiser_layer(16, 16), denoiser_layer(16, 16), denoiser_layer(16, 1)],
        [PassMark("products", "Use vfma, and leave few of its lanes idle in any layer.", least=0.2, most=1.15)],
        rival="09_fusion",
        tolerance=1e-4,
        odd_inputs=False,
    ),
    Exercise(
        "11_cuda_map.cu",
        contracts.launch_map,
        [partial(layer, Relu(), (100_003,))],
        [COALESCED],
        example=partial(layer, Relu(), (10, 32)),
    ),
    Exercise(
        "12_cuda_convolution.cu",
        partial(contracts.launch_convolution, False),
        SMALL_LAYER,
        [COALESCED],
        example=convolution(4, 2, 16),
    ),
    Exercise(
        "13_cuda_shared_memory.cu",
        partial(contracts.launch_matmul, 16),
        SQUARE_PRODUCT,
        IN_TILES,
        example=product(24, 32, 20),
    ),
    Exercise(
        "14_cuda_register_tile.cu",
        partial(contracts.launch_matmul, 64),
        SQUARE_PRODUCT,
        [
            PassMark("global loads", "Let a block fetch each number of its tiles once.", most=0.045),
            PassMark("shared loads", "Read each factor into a variable once, and use it four times.", 0.1, 0.6),
            COALESCED,
        ],
        example=product(72, 32, 68),
    ),
    Exercise(
        "15_cuda_implicit_gemm.cu",
        partial(contracts.launch_convolution, True),
        SMALL_LAYER,
        IN_TILES,
        example=convolution(5, 4, 20),
    ),
    Exercise(
        "16_cuda_reduction.cu",
        contracts.launch_sum,
        [partial(layer, ReduceSum((1,)), (16, 4096))],
        [COALESCED, PassMark("shuffles", "Add up each warp's lanes with __shfl_down_sync.", least=1)],
        example=partial(layer, ReduceSum((1, 2)), (2, 12, 32)),
    ),
    Exercise(
        "17_cuda_pooling.cu",
        contracts.launch_gradient,
        [partial(gradient_layer, (1, 8, 16, 16, 16))],
        [COALESCED],
        example=partial(gradient_layer, (1, 2, 3, 4, 16)),
        is_optional=True,
    ),
)
