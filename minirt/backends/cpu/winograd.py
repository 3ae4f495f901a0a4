"""Plans the three phases of winograd.pyx, whatever its numbers: the blocks of tiles, and the steps."""

import math
from collections.abc import Mapping

import numpy as np

from minirt.backends.cpu.gemm import PANEL_BYTES
from minirt.backends.cpu.indirection import in_three_axes, padding_pixel
from minirt.backends.cpu.loops import in_pixels
from minirt.backends.cpu.native import CACHES, family, lanes, ref
from minirt.backends.winograd import depth_of
from minirt.core.dtypes import FLOAT32, UINT8
from minirt.core.free_sizes import larger, smaller
from minirt.core.immutable import Record
from minirt.core.strides import ceil_div, even_block, round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.workbench import Binder, Params, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

SCRATCH_BYTES = CACHES.l2 // 2  # for a block's transformed tiles and results
BATCHED_WEIGHT_BYTES = CACHES.l2 // 3  # tiles of two heights take two passes over them
LEAST_TILES = 12  # in a block: with fewer, the weights come from memory more slowly than they are used
LEAST_BLOCKS = 4  # with fewer, threads share out the points instead
TRANSFORM_CYCLES = 2.5  # for each vector at each point
CYCLES_PER_BYTE = 0.15  # to bring weights in from memory, of which F(4) has four times as many as the direct kernel
CACHED_WEIGHT_BYTES = (CACHES.l3 // 4, CACHES.l2 * 3 // 5)  # so few stay there between runs, and come twice as fast


def tile_count(m: int, node: Node) -> int:
    *images, height, width, _ = node.y.shape
    return math.prod(images) * ceil_div(height, m) * ceil_div(width, m)


def layer_cycles(m: int, node: Node, products: float, weight_size: int, input_lanes: int) -> float:
    """Given the cycles of one point's GEMM."""
    *planes, _, _, inputs, outputs = node.input(1).shape
    points = (m + 2) ** 2
    vectors = math.prod(planes) * ceil_div(inputs, input_lanes) + ceil_div(outputs, lanes())
    vectors += math.prod(planes)  # finding a plane's pixels costs about as much
    transforms = tile_count(m, node) * vectors * TRANSFORM_CYCLES
    weight_bytes = depth_of(node) * outputs * weight_size
    speedup = 2 ** sum(points * weight_bytes <= room for room in CACHED_WEIGHT_BYTES)
    fetching = weight_bytes * CYCLES_PER_BYTE / speedup
    return points * (larger(products, fetching) + transforms)


def transform_filters(rows: np.ndarray, w: np.ndarray, target: np.ndarray) -> None:
    """G w G' into floats [point][panel][1 + depth][NR], where G has these rows."""
    factors = np.kron(rows, rows).astype(FLOAT32)
    strides = [stride // 4 for stride in target.strides[:2]]
    inputs, outputs = w.shape[-2:]
    for plane, taps in enumerate(w if w.ndim > 4 else [w]):
        start = target[:, :, 1 + plane * inputs :].ctypes.data
        filters = taps.ctypes.data, taps.strides, inputs, outputs
        family("winograd").transform_filters(
            *filters, factors.ctypes.data, len(factors), start, target.shape[3], *strides
        )


def point_stride(tiles: int, tile_stride: int) -> int:
    """An odd number of cache lines, so that a tile's points do not all fall into the same cache set."""
    return (ceil_div(tiles * tile_stride, ALIGNMENT) // 2 * 2 + 1) * ALIGNMENT


class Products(Record):
    """The GEMM at each point."""

    gemm: int  # a DenseGemm
    mr_by_vectors: Mapping[int, int]
    weights: View  # [point][panel][row][NR], in elements of 32 bits
    k: int
    can_batch: bool


class Tiling:
    """`input_bytes` is the size of a tile's transformed inputs at one point."""

    def __init__(
        self, m: int, node: Node[Conv], bench: Workbench, products: Products, input_bytes: int, cycles: float
    ) -> None:
        self.node = node
        self.bench = bench
        self.products = products
        self.cycles = cycles
        self.points = (m + 2) ** 2
        self.tiles = tile_count(m, node)
        self.input_tile_stride = round_up(input_bytes, 4 * lanes())
        self.result_tile_stride = round_up(4 * node.y.shape[-1], 4 * lanes())
        are_few = products.weights.size * products.weights.dtype.itemsize <= BATCHED_WEIGHT_BYTES
        self.in_blocks = are_few or self.tiles >= LEAST_BLOCKS * LEAST_TILES
        self.tile_block = self.tiles
        if self.in_blocks:
            mr = products.mr_by_vectors[products.weights.shape[3] // lanes()]
            fitting = SCRATCH_BYTES // (self.points * (self.input_tile_stride + self.result_tile_stride)) // mr * mr
            self.tile_block = even_block(self.tiles, smaller(max(LEAST_TILES, fitting), self.tiles // LEAST_BLOCKS), mr)
        self.input_point_stride = point_stride(self.tile_block, self.input_tile_stride)
        self.result_point_stride = point_stride(self.tile_block, self.result_tile_stride)

    def scratch_bytes(self, own: int) -> int:
        """With `own` bytes for the GEMM or a transform, each of which may pass its end by two vectors."""
        points = (self.points + 1) * self.input_point_stride + self.points * self.result_point_stride
        return round_up(own + 8 * lanes(), ALIGNMENT) + (points if self.in_blocks else 0)

    def shared_struct(self, padding: float | View, own_scratch: int) -> Params:
        bench = self.bench
        weights = self.products.weights
        x = in_pixels(bench, bench.view(self.node.x))
        y = bench.view(self.node.y)
        _, _, rows, nr, *_ = weights.shape
        nc = even_block(y.shape[-1], PANEL_BYTES // (4 * rows - 4) // nr * nr, nr)
        is_small = weights.size * weights.dtype.itemsize <= BATCHED_WEIGHT_BYTES and nc >= y.shape[-1]
        return {
            "gemm": self.products.gemm,
            "x": x.ref,
            "y": y.ref,
            "weights": weights.ref,
            "padding": padding_pixel(bench, padding, x.shape[-1], x.dtype).ref,
            "inputs": ref(
                None if self.in_blocks else bench.temporary((self.points + 1, self.input_point_stride), UINT8)
            ),
            "results": ref(None if self.in_blocks else bench.temporary((self.points, self.result_point_stride), UINT8)),
            "points": self.points,
            "x_extent": in_three_axes(x.shape[1:-1]),
            "y_extent": in_three_axes(y.shape[1:-1]),
            "before": in_three_axes(tuple(before for before, _ in self.node.op.padding), 0),
            "planes": math.prod(self.node.input(1).shape[:-4]),
            "x_stride": x.pixel_stride * x.dtype.itemsize,
            "y_stride": y.pixel_stride * y.dtype.itemsize,
            "in_channels": x.shape[-1],
            "out_channels": y.shape[-1],
            "tiles": self.tiles,
            "tile_block": self.tile_block,
            "nc": nc,
            "is_batched": self.products.can_batch and is_small,
            "input_tile_stride": self.input_tile_stride,
            "result_tile_stride": self.result_tile_stride,
            "input_point_stride": self.input_point_stride,
            "result_point_stride": self.result_point_stride,
            "k": self.products.k,
            "column_bytes": 4 * rows,
            "nr": nr,
            "own_scratch": round_up(own_scratch + 8 * lanes(), ALIGNMENT),
        }

    def emit(
        self,
        bind: Binder,
        params: Params,
        transforms: tuple[int, int],
        padding: float | View,
        own_scratch: int,
        more_scratch: int = 0,
    ) -> None:
        """`params` lack only the shared ones. `more_scratch` comes after all the rest."""
        native = family("winograd")
        shared = self.shared_struct(padding, own_scratch)
        shared["transform_inputs"], shared["transform_results"] = transforms
        scratch = self.scratch_bytes(own_scratch) + more_scratch
        flops = 2 * self.points * self.tiles * depth_of(self.node) * shared["out_channels"]  # of the products alone

        def add(step: int, items: int, cycles: float, flops: int = 0) -> None:
            self.bench.add_native(
                bind, params | {"shared": shared | {"step": step}}, items, cycles, scratch, flops=flops
            )

        if self.in_blocks:
            add(native.BLOCKS, ceil_div(self.tiles, self.tile_block), self.cycles, flops)
        else:
            byte_cycles = self.tiles * self.points * TRANSFORM_CYCLES / (4 * lanes())
            add(native.INPUTS, self.tiles, self.input_tile_stride * byte_cycles)
            add(native.PRODUCTS, self.points * ceil_div(shared["out_channels"], shared["nc"]), self.cycles, flops)
            add(native.RESULTS, self.tiles, self.result_tile_stride * byte_cycles)
