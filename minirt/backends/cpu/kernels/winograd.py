"""Winograd convolution: transforms the weights, and sizes the blocks of winograd.pyx.

Its products come in three kinds: floats, exact integers for a quantized layer, and floats rounded to int16.
"""

import functools
import math
from typing import Any

import numpy as np

from minirt.backends.cpu.caches import CACHES
from minirt.backends.cpu.epilogue import epilogue_refusal
from minirt.backends.cpu.gemm import PANEL_BYTES, best_nr, least_cycles
from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.indirection import in_three_axes, padding_pixel
from minirt.backends.cpu.integer_epilogue import IntegerEpilogue
from minirt.backends.cpu.integer_gemm import SUM_BYTES, product_cycles
from minirt.backends.cpu.kernels.conv import conv_strides
from minirt.backends.cpu.loops import in_pixels
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.quantized import integer_layer, largest_sum, zero_point_of
from minirt.backends.cpu.rounding import TOLERANCE, rounded, rounded_gemm_cycles, rounding_refusal
from minirt.backends.quantized import centred_filter, centred_weights, layer_refusal, quantization_of
from minirt.backends.winograd import TOLERANCES, filter_rows
from minirt.core.allocation import ALIGNMENT
from minirt.core.dtypes import FLOAT32, INT16, UINT8
from minirt.core.free_sizes import larger, memoized, smaller
from minirt.core.rounding import ceil_div, even_block, round_up
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

FLOATS, INTEGERS, ROUNDED = "", "integer_", "int16_"  # as the labels start

SCRATCH_BYTES = CACHES.l2 // 2  # for a block's transformed tiles and results
BATCHED_WEIGHT_BYTES = CACHES.l2 // 3  # tiles of two heights take two passes over them
LEAST_TILES = 12  # in a block: with fewer, the weights come from memory more slowly than they are used
LEAST_BLOCKS = 4  # with fewer, threads share out the points instead
TRANSFORM_CYCLES = 2.5  # for each vector at each point
CYCLES_PER_BYTE = 0.15  # to bring weights in from memory, of which F(4) has four times as many as the direct kernel
CACHED_WEIGHT_BYTES = CACHES.l3 // 4  # so few stay in the L3 cache from run to run, and come twice as fast

WHOLE_ROWS = {2: (2, 2, 2, 2), 4: (24, 24, 24, 24, 24, 12)}  # make G whole. The 12 is for int16's sake
SUM_LIMITS = {2: 2**29, 4: 2**25}
# F(4) magnifies a rounding error five times and F(2) under twice. Up to these depths that is half of bfloat16's.
MOST_ROUNDED_DEPTH = {2: 1024, 4: 256}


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


def integer_refusal(m: int, node: Node[Conv]) -> str | None:
    w = node.input(1)
    if refusal := layer_refusal(node, math.prod(w.shape[:-1])):
        return refusal
    if w.shape[-2] < 2 * lanes():
        return f"needs at least {2 * lanes()} input channels"
    gain = np.abs(filter_transform(INTEGERS, m)).sum(1).max()
    if gain * np.abs(centred_filter(node)).max() >= 2**15:
        return "needs weights whose transforms fit int16"
    return None if largest_sum(node) < SUM_LIMITS[m] else f"needs sums that cannot reach {SUM_LIMITS[m]:,}"


def depth_refusal(m: int, node: Node[Conv]) -> str | None:
    most = MOST_ROUNDED_DEPTH[m]
    return f"is accurate enough for up to {most} input channels" if depth_of(node) > most else rounding_refusal(node)


def depth_of(node: Node) -> int:
    return math.prod(node.input(1).shape[:-1]) // 9


def tile_count(m: int, node: Node) -> int:
    *images, height, width, _ = node.y.shape
    return math.prod(images) * ceil_div(height, m) * ceil_div(width, m)


def winograd_cycles(kind: str, m: int, node: Node) -> float:
    *planes, _, _, inputs, outputs = node.input(1).shape
    return layer_cycles(kind, m, tile_count(m, node), math.prod(planes), inputs, outputs, family("gemm"))


@memoized
def layer_cycles(kind: str, m: int, tiles: int, planes: int, inputs: int, outputs: int, native: Any) -> float:
    points, depth = (m + 2) ** 2, planes * inputs
    vectors = planes * ceil_div(inputs, lanes() * (2 if kind == INTEGERS else 1)) + ceil_div(outputs, lanes())
    transforms = tiles * (vectors + 1) * TRANSFORM_CYCLES  # finding a tile's pixels costs about as much as a vector
    weight_bytes = depth * outputs * (4 if kind == FLOATS else 2)
    fetching = weight_bytes * CYCLES_PER_BYTE / (2 if points * weight_bytes <= CACHED_WEIGHT_BYTES else 1)
    if kind == FLOATS:
        products = least_cycles(tiles, outputs, depth, native)
    else:
        products = (product_cycles if kind == INTEGERS else rounded_gemm_cycles)(tiles, outputs, depth)
    return points * (larger(products, fetching) + transforms)


@functools.cache
def filter_transform(kind: str, m: int) -> np.ndarray:
    """G w G' as one matrix, from the nine taps to the points."""
    g = filter_rows(m, family("winograd").BALANCED_POINT if kind == ROUNDED else 1)
    g = np.rint(g * np.array(WHOLE_ROWS[m])[:, None]) if kind == INTEGERS else g
    return np.kron(g, g).astype(FLOAT32)


def transformed_weights(bench: Workbench, kind: str, m: int, node: Node, nr: int) -> View:
    w, g, depth = node.input(1).constant, filter_transform(kind, m), depth_of(node)
    assert w is not None
    *planes, _, _, inputs, columns = w.shape
    zero_point = quantization_of(node, 1).zero_point if kind == INTEGERS else 0

    def as_floats(target: np.ndarray, filters: np.ndarray = w) -> None:
        strides = [stride // 4 for stride in target.strides[:2]]
        for plane, taps in enumerate(filters if planes else [filters]):
            start = target[:, :, 1 + plane * inputs :].ctypes.data
            family("winograd").transform_filters(
                taps.ctypes.data, taps.strides, inputs, taps.shape[-1], g.ctypes.data, len(g), start, nr, *strides
            )

    def as_pairs(target: np.ndarray) -> None:
        for panel in range(target.shape[1]):  # one at a time, which stays in the cache
            floats, cut = (
                np.zeros((len(g), 1, 1 + round_up(depth, 2), nr), FLOAT32),
                slice(panel * nr, (panel + 1) * nr),
            )
            filters = w[..., cut]
            if kind == INTEGERS:
                filters = centred_weights(filters, np.broadcast_to(zero_point, columns)[cut]).astype(FLOAT32)
            as_floats(floats, filters)
            units = floats[:, 0, 1:]
            if kind == ROUNDED:
                units, target.view(FLOAT32)[:, panel, :1, :, 0] = rounded(units, 1)
            for place in range(2):
                target[:, panel, 1:, :, place] = units[:, place::2]

    key, panels = ("winograd", kind, m, zero_point), (len(g), ceil_div(columns, nr))
    if kind == FLOATS:
        return bench.packed(key, [w], (*panels, 1 + depth, nr), FLOAT32, as_floats)
    return bench.packed(key, [w], (*panels, 1 + ceil_div(depth, 2), nr, 2), INT16, as_pairs)


def point_stride(tiles: int, tile_stride: int) -> int:
    """An odd number of cache lines, so that a tile's points do not all fall into the same cache set."""
    return (ceil_div(tiles * tile_stride, ALIGNMENT) // 2 * 2 + 1) * ALIGNMENT


def prepare_winograd(kind: str, m: int, node: Node[Conv], bench: Workbench) -> None:
    op, w, exact = node.op, node.input(1), kind == INTEGERS
    x, y = in_pixels(bench, bench.view(node.x)), bench.view(node.y)
    in_channels, out_channels = w.shape[-2:]
    depth, points, tiles, vector = depth_of(node), (m + 2) ** 2, tile_count(m, node), 4 * lanes()
    input_tile_stride = round_up(2 * depth if exact else 4 * (depth + -in_channels % lanes()), vector)
    result_tile_stride = round_up(4 * out_channels, vector)

    gemm = family("gemm" if kind == FLOATS else "integer_gemm")
    nr = best_nr(tiles, out_channels, gemm)
    mr, weights = gemm.MR_BY_VECTORS[nr // lanes()], transformed_weights(bench, kind, m, node, nr)
    most_tiles = max(LEAST_TILES, SCRATCH_BYTES // (points * (input_tile_stride + result_tile_stride)) // mr * mr)
    in_blocks = tiles >= LEAST_BLOCKS * LEAST_TILES
    tile_block = even_block(tiles, smaller(most_tiles, tiles // LEAST_BLOCKS), mr) if in_blocks else tiles
    input_point_stride = point_stride(tile_block, input_tile_stride)
    result_point_stride = point_stride(tile_block, result_tile_stride)
    nc = even_block(out_channels, PANEL_BYTES // (4 * weights.shape[2] - 4) // nr * nr, nr)
    sum_tiles = max(1, SUM_BYTES // (m * m * result_tile_stride)) if exact else 1
    own_scratch = {
        FLOATS: 0,
        INTEGERS: sum_tiles * m * m * result_tile_stride,
        ROUNDED: tile_block * (2 * depth + 6) + ALIGNMENT,
    }[kind]
    own_scratch = round_up(own_scratch + 2 * vector, ALIGNMENT)
    epilogue = IntegerEpilogue.of(node) if exact else IntegerEpilogue(None, node.optional_input(2), node.epilogue)
    params = {
        "gemm": gemm.ROUNDED_DENSE_GEMM if kind == ROUNDED else gemm.DENSE_GEMM,
        "x": x.ref,
        "y": y.ref,
        "weights": weights.ref,
        "padding": padding_pixel(bench, zero_point_of(node, bench) if exact else 0, in_channels, x.dtype).ref,
        "inputs": ref(None if in_blocks else bench.temporary((points, input_point_stride), UINT8)),
        "results": ref(None if in_blocks else bench.temporary((points, result_point_stride), UINT8)),
        "m": m,
        "x_extent": in_three_axes(x.shape[1:-1]),
        "y_extent": in_three_axes(y.shape[1:-1]),
        "before": in_three_axes(tuple(before for before, _ in op.padding), 0),
        "planes": depth // in_channels,
        "x_stride": x.pixel_stride * x.dtype.itemsize,
        "y_stride": y.pixel_stride * y.dtype.itemsize,
        "in_channels": in_channels,
        "out_channels": out_channels,
        "tiles": tiles,
        "tile_block": tile_block,
        "nc": nc,
        "is_batched": kind != ROUNDED
        and weights.size * weights.dtype.itemsize <= BATCHED_WEIGHT_BYTES
        and nc >= out_channels,
        "input_tile_stride": input_tile_stride,
        "result_tile_stride": result_tile_stride,
        "input_point_stride": input_point_stride,
        "result_point_stride": result_point_stride,
        "k": ceil_div(depth, 2) if exact else depth,
        "column_bytes": 4 * weights.shape[2],
        "nr": nr,
        "own_scratch": own_scratch,
        "is_balanced": kind == ROUNDED and m == 4,
        "in_integers": exact,
        "sum_tiles": sum_tiles,
        "flip": 128 if x.dtype.kind == "i" else 0,
        "epilogue": epilogue.struct(bench, y),
    }
    native, cycles = family("winograd"), winograd_cycles(kind, m, node)
    flops = 2 * points * tiles * depth * out_channels  # of the products; the transforms are not counted
    if in_blocks:
        scratch = own_scratch + points * (input_point_stride + result_point_stride)
        bench.add_native(native.blocks, params, ceil_div(tiles, tile_block), cycles, scratch, flops=flops)
    else:
        byte_cycles = tiles * points * TRANSFORM_CYCLES / vector
        bench.add_native(native.inputs, params, tiles, input_tile_stride * byte_cycles)
        bench.add_native(native.products, params, points * ceil_div(out_channels, nc), cycles, own_scratch, flops=flops)
        bench.add_native(native.results, params, tiles, result_tile_stride * byte_cycles, own_scratch)


WINOGRAD = built_in("Conv").fuses().unless(winograd_refusal).unless(epilogue_refusal)

for size, label in ((4, "winograd"), (2, "winograd_2x2")):
    declarations = {
        FLOATS: WINOGRAD.dtype(*UP_TO_FLOAT32).tolerance(TOLERANCES[size]),
        INTEGERS: integer_layer("Conv").unless(winograd_refusal).unless(functools.partial(integer_refusal, size)),
        ROUNDED: WINOGRAD.dtype("float32").rounds().unless(functools.partial(depth_refusal, size)).tolerance(TOLERANCE),
    }
    for products, declared in declarations.items():
        declared = declared.label(products + label).cost(functools.partial(winograd_cycles, products, size))
        declared.strides(conv_strides).register(in_float32(functools.partial(prepare_winograd, products, size)))
