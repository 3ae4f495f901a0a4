"""Convolutions as implicit matrix products: plain, grouped and transposed."""

import itertools
import math

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.gemm import Gemm
from minirt.backends.cuda.layers import on_all_cores
from minirt.backends.cuda.loops import reshaped
from minirt.backends.cuda.tiles import Cores
from minirt.backends.cuda.views import adjacent_channels, optional_view
from minirt.backends.phases import phases_of
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.conv import Conv, Convolution, ConvTranspose
from minirt.opdefs.window import Window


def filter_matrix(bench: Workbench, w: Value, taps: tuple[slice, ...] = ()) -> View:
    """All the filter's taps or some of them, as [depth, out]."""
    picked = bench.view(w)[taps] if w.constant is None else bench.constant(w.constant[taps])
    return reshaped(bench, picked, (math.prod(picked.shape[:-1]), w.shape[-1]))


@on_all_cores("Conv", "direct")
def convolution(node: Node[Convolution], bench: Workbench, cores: Cores) -> None:
    op, w, gemm = node.op, node.input(1), Gemm(cores, optional_view(bench, node.optional_input(3)))
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    groups = op.groups if isinstance(op, Conv) else node.x.shape[-1]
    gemm.convolution(bench, bench.view(node.x), filter_matrix(bench, w), output, op.window_of(w.shape), groups)


@fusing("DepthwiseConv", "grouped_convolution").strides(adjacent_channels).priority(-1).register
def depthwise_as_groups(node: Node[Convolution], bench: Workbench) -> None:
    convolution(node, bench, Cores(node.cores))


@on_all_cores("ConvTranspose", "direct")
def transposed_convolution(node: Node[ConvTranspose], bench: Workbench, cores: Cores) -> None:
    op, x, w = node.op, bench.view(node.x), node.input(1)
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    for phases in itertools.product(*phases_of(node)):
        cuts, taps, sizes, dilations, befores = zip(*(vars(phase).values() for phase in phases), strict=True)
        window = Window(sizes, (1,) * len(sizes), dilations, tuple((before, 0) for before in befores))
        part = output.with_views([view[(slice(None), *cuts)] for view in output.views])
        Gemm(cores).convolution(bench, x, filter_matrix(bench, w, taps), part, window, op.groups)
