"""Winograd convolution F(4x4, 3x3): transforms the filter, and puts the products between the kernels of winograd.cu."""

import math

import numpy as np

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, layer_output
from minirt.backends.cuda.gemm import CudaGemm
from minirt.backends.cuda.launch import THREADS, WARP, launch, launch_over, window_fields
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.tiles import BYTES_PER_CYCLE, LAUNCH_CYCLES, Cores
from minirt.backends.cuda.views import image
from minirt.backends.winograd import (
    FLOAT_OUTLIER,
    TOLERANCES,
    channel_gains,
    filter_rows,
    most_energy_ratio,
    winograd_refusal,
)
from minirt.core.dtypes import FLOAT32, UINT8, Shape
from minirt.core.strides import ceil_div
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

TILE = 4  # outputs along each side
POINTS = (TILE + 2) ** 2  # as many as a patch has pixels


def image_refusal(node: Node[Conv]) -> str | None:
    return winograd_refusal(node) or (None if node.x.ndim == 4 else "needs two spatial axes")


def tile_grid(node: Node) -> Shape:
    batch, height, width, _ = node.y.shape
    return batch, 1, ceil_div(height, TILE), ceil_div(width, TILE)


def winograd_cycles(node: Node) -> float:
    """Three more launches, and the points go out to memory and back on both sides of the products."""
    tiles = math.prod(tile_grid(node))
    inputs, outputs = node.input(1).shape[-2:]
    traffic = 2 * POINTS * tiles * (inputs + outputs) * FLOAT32.itemsize / BYTES_PER_CYCLE
    return Cores(node.cores).best_schedule(POINTS, tiles, outputs, inputs, FLOAT32).cycles + 3 * LAUNCH_CYCLES + traffic


WINOGRAD = fusing("Conv", "winograd").dtype("float32").unless(image_refusal)


@WINOGRAD.cost(winograd_cycles).tolerance(TOLERANCES[TILE]).register
def winograd(node: Node[Conv], bench: Workbench) -> None:
    x = bench.view(node.x)
    output = layer_output(node, bench).through(image)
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
        "tiles": (*grid, 1),
        "x": image(x),
        "window": window_fields(node.op.window_of(w.shape), x, bench.view(node.y)),
        "channels": inputs,
        "is_even": bench.temporary((tiles,), UINT8),
    }
    screen = {"gains": bench.constant(channel_gains(w)), "most_ratio": most_energy_ratio(node, FLOAT_OUTLIER)}
    launch(bench, "winograd_screen", {"p": patches | screen}, ceil_div(tiles, THREADS // WARP))
    launch_over(bench, "winograd_input", (*grid, inputs), p=patches | {"points": before})
    # Never on tensor cores: the transforms would magnify their rounding.
    CudaGemm(Cores(node.cores)).matmul(bench, before, filters, Output.of(after))
    fields = {"points": after, "filter": bench.constant(w), "output": output.fields}
    fields |= dict(zip(("height", "width", "outputs"), node.y.shape[1:], strict=True))
    launch_over(bench, spelled("winograd_output", output.type()), (*grid, outputs), p=patches | fields)
