"""Winograd convolution: transforms the weights, and sizes the blocks of winograd.pyx."""

import functools
import math
from typing import Any

import numpy as np

from minirt.backends.cpu.caches import CACHES
from minirt.backends.cpu.epilogue import epilogue_refusal, residual_and_epilogue
from minirt.backends.cpu.gemm import PANEL_BYTES, best_nr, least_cycles
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.indirection import in_three_axes
from minirt.backends.cpu.kernels.conv import conv_strides
from minirt.backends.cpu.loops import in_pixels
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.winograd import TOLERANCES, filter_transform
from minirt.core.dtypes import FLOAT32
from minirt.core.free_sizes import larger, memoized, smaller
from minirt.core.rounding import ceil_div, even_block, round_up
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

SCRATCH_BYTES = CACHES.l2 // 2  # for a block's transformed tiles and results
LEAST_TILES = 12  # in a block: with fewer, the weights come from memory more slowly than they are used
LEAST_BLOCKS = 4  # with fewer, threads share out the points instead
TRANSFORM_CYCLES = 2.5  # for each vector at each point
CYCLES_PER_WEIGHT = 0.6  # to bring one in from memory, which F(4) does for four times as many as the direct kernel
CACHED_WEIGHT_BYTES = CACHES.l3 // 4  # so few stay in the L3 cache from run to run, and come twice as fast


def winograd_refusal(node: Node[Conv]) -> str | None:
    op, w, bias = node.op, node.input(1), node.optional_input(2)
    if w.ndim < 4 or w.shape[-4:-2] != (3, 3):
        return "needs a 3x3 window"
    if set(op.stride + op.dilation) != {1}:
        return "needs stride 1 and dilation 1"
    if op.groups != 1:
        return "needs a single group"
    if w.constant is None or (bias and bias.constant is None):
        return "needs constant weights"
    return "needs a tensor that is not empty" if 0 in node.x.shape + node.y.shape else None


def tile_count(m: int, node: Node) -> int:
    *images, height, width, _ = node.y.shape
    return math.prod(images) * ceil_div(height, m) * ceil_div(width, m)


def winograd_cycles(m: int, node: Node) -> float:
    *planes, _, _, inputs, outputs = node.input(1).shape
    return layer_cycles(m, tile_count(m, node), math.prod(planes), inputs, outputs, family("gemm"))


@memoized
def layer_cycles(m: int, tiles: int, planes: int, inputs: int, outputs: int, native: Any) -> float:
    points, depth = (m + 2) ** 2, planes * inputs
    vectors = planes * ceil_div(inputs, lanes()) + ceil_div(outputs, lanes())
    transforms = tiles * (vectors + 1) * TRANSFORM_CYCLES  # finding a tile's pixels costs about as much as a vector
    is_cached = 4 * points * depth * outputs <= CACHED_WEIGHT_BYTES
    fetching = depth * outputs * CYCLES_PER_WEIGHT / (2 if is_cached else 1)
    return points * (larger(least_cycles(tiles, outputs, depth, native), fetching) + transforms)


def transformed_weights(bench: Workbench, m: int, w: np.ndarray, nr: int) -> View:
    (*planes, _, _, inputs, columns), factors = w.shape, filter_transform(m)
    depth = math.prod(planes) * inputs

    def transform(target: np.ndarray) -> None:
        g, strides = factors.astype(np.float32), [stride // 4 for stride in target.strides[:2]]
        for plane, filters in enumerate(w if planes else [w]):
            start = target[:, :, 1 + plane * inputs :].ctypes.data
            family("winograd").transform_filters(
                filters.ctypes.data, filters.strides, inputs, columns, g.ctypes.data, len(g), start, nr, *strides
            )

    shape = ((m + 2) ** 2, ceil_div(columns, nr), depth + 1, nr)
    return bench.packed(("winograd", m), [w], shape, FLOAT32, transform)


def point_stride(tiles: int, tile_stride: int) -> int:
    """An odd number of cache lines, so that a tile's points do not all fall into the same cache set."""
    return (ceil_div(tiles * tile_stride, 16) // 2 * 2 + 1) * 16


def prepare_winograd(m: int, node: Node[Conv], bench: Workbench) -> None:
    op, w, bias = node.op, node.input(1), node.optional_input(2)
    assert w.constant is not None
    x, y = in_pixels(bench, bench.view(node.x)), bench.view(node.y)
    in_channels, out_channels = w.shape[-2:]
    planes, points, tiles = math.prod(w.shape[:-4]), (m + 2) ** 2, tile_count(m, node)
    input_tile_stride = round_up((planes - 1) * in_channels + round_up(in_channels, lanes()), lanes())
    result_tile_stride = round_up(out_channels, lanes())

    nr = best_nr(tiles, out_channels, family("gemm"))
    mr = family("gemm").MR_BY_VECTORS[nr // lanes()]
    most_tiles = max(LEAST_TILES, SCRATCH_BYTES // (4 * points * (input_tile_stride + result_tile_stride)) // mr * mr)
    in_blocks = tiles >= LEAST_BLOCKS * LEAST_TILES
    tile_block = even_block(tiles, smaller(most_tiles, tiles // LEAST_BLOCKS), mr) if in_blocks else tiles
    input_point_stride, result_point_stride = (
        point_stride(tile_block, input_tile_stride),
        point_stride(tile_block, result_tile_stride),
    )
    nc = even_block(out_channels, PANEL_BYTES // (4 * input_tile_stride) // nr * nr, nr)
    biases = np.zeros(result_tile_stride, FLOAT32)
    biases[:out_channels] = bias.constant if bias else 0
    params = {
        "gemm": family("gemm").DENSE_GEMM,
        "x": x.ref,
        "y": y.ref,
        "weights": transformed_weights(bench, m, w.constant, nr).ref,
        "bias": bench.constant(biases).ref,
        "zeros": bench.constant(np.zeros(in_channels, FLOAT32)).ref,
        "inputs": ref(None if in_blocks else bench.temporary((points, input_point_stride), FLOAT32)),
        "results": ref(None if in_blocks else bench.temporary((points, result_point_stride), FLOAT32)),
        "m": m,
        "x_extent": in_three_axes(x.shape[1:-1]),
        "y_extent": in_three_axes(y.shape[1:-1]),
        "before": in_three_axes(tuple(before for before, _ in op.padding), 0),
        "planes": planes,
        "x_stride": x.pixel_stride,
        "y_stride": y.pixel_stride,
        "in_channels": in_channels,
        "out_channels": out_channels,
        "tiles": tiles,
        "tile_block": tile_block,
        "nc": nc,
        "input_tile_stride": input_tile_stride,
        "result_tile_stride": result_tile_stride,
        "input_point_stride": input_point_stride,
        "result_point_stride": result_point_stride,
        "nr": nr,
        **residual_and_epilogue(node.epilogue, y, bench),
    }
    native, cycles = family("winograd"), winograd_cycles(m, node)
    flops = 2 * points * tiles * planes * in_channels * out_channels  # of the products; the transforms are not counted
    if in_blocks:
        scratch = 4 * points * (input_point_stride + result_point_stride)
        bench.add_native(native.blocks, params, ceil_div(tiles, tile_block), cycles, scratch=scratch, flops=flops)
    else:
        vector_cycles = tiles * points * TRANSFORM_CYCLES / lanes()
        bench.add_native(native.inputs, params, tiles, input_tile_stride * vector_cycles)
        bench.add_native(native.products, params, points * ceil_div(out_channels, nc), cycles, flops=flops)
        bench.add_native(native.results, params, tiles, result_tile_stride * vector_cycles)


WINOGRAD = built_in("Conv").dtype(*UP_TO_FLOAT32).fuses().unless(winograd_refusal).unless(epilogue_refusal)

for tile_size, label in ((4, "winograd"), (2, "winograd_2x2")):
    declared = WINOGRAD.label(label).strides(conv_strides).tolerance(TOLERANCES[tile_size])
    declared = declared.cost(functools.partial(winograd_cycles, tile_size))
    declared.register(in_float32(functools.partial(prepare_winograd, tile_size)))
