"""Winograd convolution F(4x4, 3x3): transforms the filter, and puts the products between the kernels of winograd.cu."""

import math

import numpy as np

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.gemm import Gemm
from minirt.backends.cuda.launch import launch
from minirt.backends.cuda.tiles import BYTES_PER_CYCLE, LAUNCH_CYCLES, Cores
from minirt.backends.cuda.views import adjacent_channels, image
from minirt.backends.cuda.windows import window_fields
from minirt.backends.winograd import TOLERANCES, filter_transform
from minirt.core.dtypes import FLOAT32, Shape
from minirt.core.rounding import ceil_div
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

POINTS = 36
TILE = 4


def winograd_refusal(node: Node[Conv]) -> str | None:
    op, w = node.op, node.input(1)
    if w.shape[:-2] != (3, 3):
        return "needs a 3x3 window"
    if (op.stride, op.dilation, op.groups) != ((1, 1), (1, 1), 1):
        return "needs stride 1, dilation 1 and a single group"
    return "needs constant weights" if w.constant is None else None


def tile_grid(node: Node) -> Shape:
    batch, height, width, _ = node.y.shape
    return batch, 1, ceil_div(height, TILE), ceil_div(width, TILE)


def winograd_cycles(node: Node) -> float:
    """Two more launches, and the points go out to memory and back on both sides of the products."""
    tiles, (inputs, outputs) = math.prod(tile_grid(node)), node.input(1).shape[-2:]
    traffic = 2 * POINTS * tiles * (inputs + outputs) * FLOAT32.itemsize / BYTES_PER_CYCLE
    return Cores(node.cores).best_schedule(POINTS, tiles, outputs, inputs, FLOAT32).cycles + 2 * LAUNCH_CYCLES + traffic


WINOGRAD = fusing("Conv", "winograd").dtype("float32").unless(winograd_refusal).strides(adjacent_channels)


@WINOGRAD.cost(winograd_cycles).tolerance(TOLERANCES[TILE]).register
def winograd(node: Node[Conv], bench: Workbench) -> None:
    op, x, w, y = node.op, bench.view(node.x), node.input(1).constant, bench.view(node.y)
    assert w is not None
    grid, (inputs, outputs) = tile_grid(node), w.shape[-2:]

    def transform(target: np.ndarray) -> None:
        np.copyto(target, np.tensordot(filter_transform(TILE), w.reshape(9, inputs, outputs), 1))

    filters = bench.packed("winograd points", [w], (POINTS, inputs, outputs), FLOAT32, transform)
    before, after = (bench.temporary((POINTS, math.prod(grid), channels), FLOAT32) for channels in (inputs, outputs))
    window = window_fields(op.window_of(w.shape), x.shape[1:-1], y.shape[1:-1])
    launch(bench, "winograd_input", (), {"domain": (*grid, inputs), "points": before, "x": image(x), "window": window})
    # Never on tensor cores: the transforms would magnify their rounding.
    Gemm(Cores(node.cores)).matmul(bench, before, filters, Output.of(after))
    output = Output.of(y, bias_terms(node, bench)).through(image)
    fields = {"points": after, "output": output.fields, "height": y.shape[1], "width": y.shape[2]}
    launch(bench, "winograd_output", (output.type(),), {"domain": (*grid, outputs), **fields})
