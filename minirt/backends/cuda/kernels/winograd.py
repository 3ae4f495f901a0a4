"""Winograd convolution F(4x4, 3x3): transforms the filter, and puts the products between the kernels of winograd.cu."""

import math

import numpy as np

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.gemm import Gemm
from minirt.backends.cuda.launch import THREADS, WARP, launch
from minirt.backends.cuda.tiles import BYTES_PER_CYCLE, LAUNCH_CYCLES, Cores
from minirt.backends.cuda.views import adjacent_channels, image
from minirt.backends.cuda.windows import window_fields
from minirt.backends.winograd import (
    FLOAT_OUTLIER,
    TOLERANCES,
    channel_gains,
    filter_rows,
    most_energy_ratio,
    winograd_refusal,
)
from minirt.core.dtypes import FLOAT32, UINT8, Shape
from minirt.core.rounding import ceil_div
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

POINTS = 36
TILE = 4


def image_refusal(node: Node[Conv]) -> str | None:
    return winograd_refusal(node) or (None if node.x.ndim == 4 else "needs two spatial axes")


def tile_grid(node: Node) -> Shape:
    batch, height, width, _ = node.y.shape
    return batch, 1, ceil_div(height, TILE), ceil_div(width, TILE)


def winograd_cycles(node: Node) -> float:
    """Three more launches, and the points go out to memory and back on both sides of the products."""
    tiles, (inputs, outputs) = math.prod(tile_grid(node)), node.input(1).shape[-2:]
    traffic = 2 * POINTS * tiles * (inputs + outputs) * FLOAT32.itemsize / BYTES_PER_CYCLE
    return Cores(node.cores).best_schedule(POINTS, tiles, outputs, inputs, FLOAT32).cycles + 3 * LAUNCH_CYCLES + traffic


WINOGRAD = fusing("Conv", "winograd").dtype("float32").unless(image_refusal).strides(adjacent_channels)


@WINOGRAD.cost(winograd_cycles).tolerance(TOLERANCES[TILE]).register
def winograd(node: Node[Conv], bench: Workbench) -> None:
    x = bench.view(node.x)
    y = bench.view(node.y)
    w = node.weights
    grid = tile_grid(node)
    tiles = math.prod(grid)
    inputs, outputs = w.shape[-2:]

    def transform(target: np.ndarray) -> None:
        rows = filter_rows(TILE)
        np.copyto(target, np.tensordot(np.kron(rows, rows), w.reshape(9, inputs, outputs), 1))

    filters = bench.packed("winograd points", [w], (POINTS, inputs, outputs), FLOAT32, transform)
    before, after = (bench.temporary((POINTS, tiles, channels), FLOAT32) for channels in (inputs, outputs))
    patches = {
        "x": image(x),
        "window": window_fields(node.op.window_of(w.shape), x.shape[1:-1], y.shape[1:-1]),
        "channels": inputs,
        "is_even": bench.temporary((tiles,), UINT8),
    }
    screen = {
        "domain": (*grid, 1),
        "gains": bench.constant(channel_gains(w)),
        "most_ratio": most_energy_ratio(node, FLOAT_OUTLIER),
    }
    launch(bench, "winograd_screen", (), patches | screen, blocks=ceil_div(tiles, THREADS // WARP))
    launch(bench, "winograd_input", (), patches | {"domain": (*grid, inputs), "points": before})
    # Never on tensor cores: the transforms would magnify their rounding.
    Gemm(Cores(node.cores)).matmul(bench, before, filters, Output.of(after))
    output = Output.of(y, bias_terms(node, bench)).through(image)
    fields = {"domain": (*grid, outputs), "points": after, "filter": bench.constant(w), "output": output.fields}
    launch(bench, "winograd_output", (output.type(),), patches | fields | {"height": y.shape[1], "width": y.shape[2]})
