"""Layers of floats: matmuls and convolutions as matrix products, and depthwise.cu."""

import functools
import itertools
import math
from collections.abc import Callable

from minirt.backends.convolution import deep_sum_refusal, phases_of
from minirt.backends.cuda.declarations import TENSOR_CORES, fusing
from minirt.backends.cuda.epilogue import Output, layer_output
from minirt.backends.cuda.gemm import CudaGemm
from minirt.backends.cuda.kernels.elementwise import reshaped
from minirt.backends.cuda.launch import ENOUGH_THREADS, launch_over, window_fields
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.tiles import Cores
from minirt.backends.cuda.views import five_axes, image, optional_view
from minirt.core.strides import ceil_div
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, Convolution, ConvTranspose, DepthwiseConv
from minirt.opdefs.window import Window

TF32_TOLERANCE = 2e-3  # each factor is off by up to 2**-11
# For the (size, stride) of each square window that is unrolled, the pixels in a row that a thread takes where that
# leaves enough threads. A run of 4 would spill the registers in the last.
UNROLLED = {(3, 1): 4, (3, 2): 4, (5, 1): 4, (5, 2): 2}


def layer_cycles(node: Node, tensor_cores: bool = False) -> float:
    groups = getattr(node.op, "groups", 1)
    rows = math.prod(node.y.shape[:-1])
    channels = node.input(1).shape[-1]
    depth = node.op.flops(node.inputs, node.y) // max(1, 2 * rows * channels)
    return Cores(node.cores, tensor_cores).best_schedule(groups, rows, channels // groups, depth, node.x.dtype).cycles


def on_all_cores(op: str, plain_label: str, layer: Callable[..., None]) -> None:
    fusing(op, plain_label).cost(layer_cycles).register(layer)
    rounding = fusing(op, TENSOR_CORES).dtype("float16", "float32").rounds().tolerance(TF32_TOLERANCE)
    cost = functools.partial(layer_cycles, tensor_cores=True)
    rounding.cost(cost).register(functools.partial(layer, tensor_cores=True))


def matmul(node: Node, bench: Workbench, tensor_cores: bool = False) -> None:
    gemm = CudaGemm(Cores(node.cores, tensor_cores))
    gemm.matmul(bench, bench.view(node.x), bench.view(node.input(1)), layer_output(node, bench))


def filter_matrix(bench: Workbench, w: Value, taps: tuple[slice, ...] = ()) -> View:
    """All the filter's taps or some of them, as [depth, out]."""
    picked = bench.view(w)[taps] if w.constant is None else bench.constant(w.constant[taps])
    return reshaped(bench, picked, (math.prod(picked.shape[:-1]), w.shape[-1]))


@fusing("DepthwiseConv", "grouped_convolution").priority(-1).register
def convolution(node: Node[Convolution], bench: Workbench, tensor_cores: bool = False) -> None:
    w = node.input(1)
    window = node.op.window_of(w.shape)
    groups = node.op.groups if isinstance(node.op, Conv) else node.x.shape[-1]
    gemm = CudaGemm(Cores(node.cores, tensor_cores), gate=optional_view(bench, node.optional_input(3)))
    gemm.convolution(bench, bench.view(node.x), filter_matrix(bench, w), layer_output(node, bench), window, groups)


def transposed_convolution(node: Node[ConvTranspose], bench: Workbench, tensor_cores: bool = False) -> None:
    gemm = CudaGemm(Cores(node.cores, tensor_cores))
    x = bench.view(node.x)
    output = layer_output(node, bench)
    for phases in itertools.product(*phases_of(node)):
        cuts, taps, sizes, dilations, befores = zip(*(vars(phase).values() for phase in phases), strict=True)
        window = Window(sizes, (1,) * len(sizes), dilations, tuple((before, 0) for before in befores))
        part = output.with_views([view[(slice(None), *cuts)] for view in output.views])
        gemm.convolution(bench, x, filter_matrix(bench, node.input(1), taps), part, window, node.op.groups)


on_all_cores("MatMul", "gemm", matmul)
on_all_cores("Conv", "direct", convolution)
on_all_cores("ConvTranspose", "direct", transposed_convolution)


@fusing("DepthwiseConv", "direct").unless(deep_sum_refusal).register
def depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    emit_depthwise(node, bench, bench.view(node.input(1)), layer_output(node, bench))


def emit_depthwise(node: Node[DepthwiseConv], bench: Workbench, w: View, output: Output, zero_point: int = 0) -> None:
    x = bench.view(node.x)
    window = node.op.window_of(w.shape)
    fields = {"x": image(x), "window": window_fields(window, x, output.y), "zero_point": zero_point}
    output = output.through(image)
    *outer, width, channels = output.y.shape
    w = five_axes(w.reshape((*window.size, channels)))
    fields |= {"w": w, "output": output.fields, "multiplier": channels // x.shape[-1], "width": width}
    lanes = output.vector_width(x, w) if channels == x.shape[-1] else 1
    size = window.size[-1]
    longest = UNROLLED.get((size, window.stride[-1]))
    if longest and window.size == (size, size) and window.dilation == (1, 1):
        run = longest if output.y.size // (lanes * longest) >= ENOUGH_THREADS and x.dtype.itemsize <= 4 else 1
        instance = spelled("depthwise_square", x.dtype, size, window.stride[-1], run, output.type(lanes))
        launch_over(bench, instance, (*outer, ceil_div(width, run), channels), lanes, p=fields)
    else:
        launch_over(bench, spelled("depthwise", x.dtype, output.type(lanes)), output.y.shape, lanes, p=fields)
