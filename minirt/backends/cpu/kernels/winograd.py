"""Winograd convolution, with three kinds of products: floats, floats rounded to int16, and exact integers."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from minirt.backends.cpu.epilogue import epilogue_refusal, residual_and_epilogue
from minirt.backends.cpu.gemm import best_nr, least_cycles
from minirt.backends.cpu.integer_gemm import SUM_BYTES, product_cycles
from minirt.backends.cpu.kernels.conv import conv_strides
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.quantized import integer_epilogue, integer_layer, largest_sum, zero_point_of
from minirt.backends.cpu.rounding import TOLERANCE, rounded, rounded_gemm_cycles, rounding_refusal
from minirt.backends.cpu.winograd import Products, Tiling, layer_cycles, tile_count, transform_filters
from minirt.backends.quantized import centred_filter, centred_weights, layer_refusal, quantization_of
from minirt.backends.winograd import (
    FLOAT_OUTLIER,
    TOLERANCES,
    channel_gains,
    depth_of,
    filter_rows,
    most_energy_ratio,
    winograd_refusal,
)
from minirt.core.dtypes import FLOAT32, INT16
from minirt.core.strides import ceil_div
from minirt.core.system import ALIGNMENT
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

Result = TypeVar("Result")

WHOLE_ROWS = {2: (2, 2, 2, 2), 4: (24, 24, 24, 24, 24, 12)}  # make G whole. The 12 is for int16's sake
SUM_LIMITS = {2: 2**29, 4: 2**25}
# F(4) magnifies a rounding error five times and F(2) under twice. Up to these depths that is half of bfloat16's.
MOST_ROUNDED_DEPTH = {2: 1024, 4: 256}
ROUNDED_OUTLIER = 150  # as FLOAT_OUTLIER, for 2^-8 of the largest output
MOST_ROUNDED_RATIO = 25**2  # few channels could take more, but photos do not need it


def emit_floats(m: int, a: float, tiling: Tiling, gains: View, most_ratio: float, scratch: int) -> None:
    """For both kinds that transform floats. `scratch` is what the GEMM needs."""
    node = tiling.node
    bench = tiling.bench
    weights = tiling.products.weights
    native = family("winograd")
    nr = weights.shape[3]
    bias = node.optional_input(2)
    biases = np.zeros(node.y.shape[-1] + nr, FLOAT32)
    biases[:-nr] = bias.constant if bias else 0
    params = {
        "gains": gains.ref,
        "most_ratio": most_ratio,
        "is_rounded": weights.dtype == INT16,
        "direct_gemm": family("gemm").DENSE_GEMM,
        "direct_scratch": tiling.scratch_bytes(scratch),
        "bias": bench.constant(biases).ref,
        **residual_and_epilogue(node.epilogue, bench.view(node.y), bench),
    }
    window = 9 * depth_of(node)
    direct_bytes = 4 * ((1 + window) * nr + m * m * (nr + window))
    tiling.emit(native.floats, params, native.FLOAT_TRANSFORMS[m, a], 0, scratch, direct_bytes)


def float_stride(node: Node) -> int:
    """The last plane's channels are stored in whole vectors."""
    return 4 * (depth_of(node) + -node.x.shape[-1] % lanes())


def float_winograd(m: int, node: Node[Conv], bench: Workbench) -> None:
    w = node.weights
    gemm = family("gemm")
    nr = best_nr(tile_count(m, node), w.shape[-1], gemm)
    shape = ((m + 2) ** 2, ceil_div(w.shape[-1], nr), 1 + depth_of(node), nr)
    weights = bench.packed(
        ("winograd", m), [w], shape, FLOAT32, functools.partial(transform_filters, filter_rows(m), w)
    )

    def fill_gains(target: np.ndarray) -> None:
        target[: depth_of(node)] = channel_gains(w)

    gains = bench.packed("gains", [w], (depth_of(node) + lanes(),), FLOAT32, fill_gains)
    products = Products(gemm.DENSE_GEMM, gemm.MR_BY_VECTORS, weights, depth_of(node), can_batch=True)
    tiling = Tiling(m, node, bench, products, float_stride(node), float_cycles(m, node))
    emit_floats(m, 1, tiling, gains, most_energy_ratio(node, FLOAT_OUTLIER), 0)


def packed_pairs(
    key: tuple[object, ...], m: int, node: Node, bench: Workbench, fill_panel: Callable[[slice, np.ndarray], None]
) -> View:
    """Weights as pairs of int16. `fill_panel` gets some columns and their panel, so that its work stays cached."""
    columns = node.y.shape[-1]
    nr = best_nr(tile_count(m, node), columns, family("integer_gemm"))

    def fill(target: np.ndarray) -> None:
        for panel in range(target.shape[1]):
            fill_panel(slice(panel * nr, (panel + 1) * nr), target[:, panel])

    shape = ((m + 2) ** 2, ceil_div(columns, nr), 1 + ceil_div(depth_of(node), 2), nr, 2)
    return bench.packed(key, [node.weights], shape, INT16, fill)


def panel_points(rows: np.ndarray, filters: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """[point][depth][column] floats, for a panel of pairs."""
    points, pairs, nr, _ = panel.shape
    floats = np.zeros((points, 1, 2 * pairs - 1, nr), FLOAT32)
    transform_filters(rows, filters, floats)
    return floats[:, 0, 1:]


def store_pairs(panel: np.ndarray, units: np.ndarray) -> None:
    for place in range(2):
        panel[:, 1:, :, place] = units[:, place::2]


def rounded_winograd(m: int, node: Node[Conv], bench: Workbench) -> None:
    gemm = family("rounded_gemm")
    a = family("winograd").BALANCED_POINT if m == 4 else 1
    depth = depth_of(node)

    def fill_panel(columns: slice, panel: np.ndarray) -> None:
        units, steps = rounded(panel_points(filter_rows(m, a), node.weights[..., columns], panel), 1)
        panel.view(FLOAT32)[:, :1, :, 0] = steps
        store_pairs(panel, units)

    weights = packed_pairs(("rounded winograd", m), m, node, bench, fill_panel)
    products = Products(gemm.DENSE_GEMM, gemm.MR_BY_VECTORS, weights, depth, can_batch=False)
    tiling = Tiling(m, node, bench, products, float_stride(node), rounded_cycles(m, node))
    gains = bench.constant(np.ones(depth + lanes(), FLOAT32))  # a row is rounded relative to all its channels alike
    packed_rows = tiling.tile_block * (2 * depth + 6) + ALIGNMENT  # each with its scale
    emit_floats(m, a, tiling, gains, min(most_energy_ratio(node, ROUNDED_OUTLIER), MOST_ROUNDED_RATIO), packed_rows)


def whole_rows(m: int) -> np.ndarray:
    return np.rint(filter_rows(m) * np.array(WHOLE_ROWS[m])[:, None])


def integer_winograd(m: int, node: Node[Conv], bench: Workbench) -> None:
    gemm = family("integer_gemm")
    native = family("winograd")
    zero_point = quantization_of(node, 1).zero_point
    zero_points = np.broadcast_to(zero_point, node.y.shape[-1])

    def fill_panel(columns: slice, panel: np.ndarray) -> None:
        filters = centred_weights(node.weights[..., columns], zero_points[columns]).astype(FLOAT32)
        store_pairs(panel, panel_points(whole_rows(m), filters, panel))

    weights = packed_pairs(("integer winograd", m, zero_point), m, node, bench, fill_panel)
    products = Products(gemm.DENSE_GEMM, gemm.MR_BY_VECTORS, weights, ceil_div(depth_of(node), 2), can_batch=True)
    tiling = Tiling(m, node, bench, products, 2 * depth_of(node), integer_cycles(m, node))
    tile_bytes = m * m * tiling.result_tile_stride
    sum_tiles = max(1, SUM_BYTES // tile_bytes)
    params = {
        "sum_tiles": sum_tiles,
        "flip": 128 if node.x.dtype.kind == "i" else 0,
        "epilogue": integer_epilogue(node).struct(bench, bench.view(node.y)),
    }
    padding = zero_point_of(node, bench)
    tiling.emit(native.integers, params, native.INTEGER_TRANSFORMS[m], padding, sum_tiles * tile_bytes)


def float_cycles(m: int, node: Node) -> float:
    products = least_cycles(tile_count(m, node), node.y.shape[-1], depth_of(node), family("gemm"))
    return layer_cycles(m, node, products, weight_size=4, input_lanes=lanes())


def rounded_cycles(m: int, node: Node) -> float:
    products = rounded_gemm_cycles(tile_count(m, node), node.y.shape[-1], depth_of(node))
    return layer_cycles(m, node, products, weight_size=2, input_lanes=lanes())


def integer_cycles(m: int, node: Node) -> float:
    products = product_cycles(tile_count(m, node), node.y.shape[-1], depth_of(node))
    return layer_cycles(m, node, products, weight_size=2, input_lanes=2 * lanes())


def rounded_refusal(m: int, node: Node[Conv]) -> str | None:
    most = MOST_ROUNDED_DEPTH[m]
    return f"is accurate enough for up to {most} input channels" if depth_of(node) > most else rounding_refusal(node)


def integer_refusal(m: int, node: Node[Conv]) -> str | None:
    w = node.input(1)
    if refusal := layer_refusal(node, math.prod(w.shape[:-1])):
        return refusal
    if w.shape[-2] < 2 * lanes():
        return f"needs at least {2 * lanes()} input channels"
    gain = np.abs(whole_rows(m)).sum(1).max() ** 2
    if gain * np.abs(centred_filter(node)).max() >= 2**15:
        return "needs weights whose transforms fit int16"
    return None if largest_sum(node) < SUM_LIMITS[m] else f"needs sums that cannot reach {SUM_LIMITS[m]:,}"


def register(m: int, label: str) -> None:
    def for_m(function: Callable[..., Result]) -> Callable[..., Result]:
        return functools.partial(function, m)

    floats = built_in("Conv").fuses().unless(winograd_refusal).unless(epilogue_refusal).strides(conv_strides)
    exact = floats.label(label).dtype("float32").tolerance(TOLERANCES[m])
    exact.cost(for_m(float_cycles)).register(for_m(float_winograd))
    int16 = floats.label(f"int16_{label}").dtype("float32").rounds().tolerance(TOLERANCE)
    int16.unless(for_m(rounded_refusal)).cost(for_m(rounded_cycles)).register(for_m(rounded_winograd))
    integers = integer_layer("Conv").label(f"integer_{label}").unless(winograd_refusal).strides(conv_strides)
    integers.unless(for_m(integer_refusal)).cost(for_m(integer_cycles)).register(for_m(integer_winograd))


register(4, "winograd")
register(2, "winograd_2x2")
