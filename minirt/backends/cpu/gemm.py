"""Plans the matrix products of gemm.pyx: the tile's shape, the blocks, and the tables that stand for im2col."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import residual_and_epilogue
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.packing import broadcast, into_panels, pack
from minirt.core.immutable import Record
from minirt.core.rounding import ceil_div, even_block
from minirt.dispatch.steps import Rows, View, Workbench
from minirt.graph.ir import Stage, Value

WEIGHT_BLOCK_BYTES = 16 << 10  # half of the first-level cache, where they stay while the rows go by
ROW_BLOCK_BYTES = 192 << 10  # of A, which stays in the second-level cache while the weights go by
OUTPUT_BLOCK_BYTES = 16 << 10  # still in the first-level cache when the epilogue comes to it
LEAST_ITEMS = 8  # for threads to share
LATENCY_CYCLES = 4  # of a multiply-add, of which a core starts two in each cycle


def tile_cycles(rows: int, vectors: int) -> float:
    """For one step of the depth: bound by the multiply-adds, by their latency, or by the loads."""
    return max(rows * vectors / 2, LATENCY_CYCLES, (rows + vectors) / 2)


def product_cycles(rows: int, columns: int, depth: int, panel: int) -> float:
    vectors = panel // lanes()
    strips = ceil_div(rows, family("gemm").TILE_ROWS[vectors])
    height = ceil_div(rows, strips)
    whole, rest = divmod(columns, panel)
    tail = tile_cycles(height, ceil_div(rest, lanes())) if rest else 0
    return strips * (whole * tile_cycles(height, vectors) + tail) * (depth + 3)  # a tile's start and end cost about 3


def panel_width(rows: int, columns: int, native: Any = None) -> int:
    """The tile width that wastes least on this product."""
    if rows == 1 and columns > lanes():
        return 2 * lanes()  # as `multiply_row` wants
    panels = [vectors * lanes() for vectors in (2, 3, 1) if vectors in (native or family("gemm")).TILE_ROWS]
    return min(panels, key=lambda panel: product_cycles(rows, columns, 1, panel))


def grid(*axes: np.ndarray) -> np.ndarray:
    """Every sum of one entry from each axis, in row-major order."""
    return functools.reduce(np.add.outer, axes).reshape(-1).astype(np.intp)


def steps_along(counts: Sequence[int], strides: Sequence[int]) -> list[np.ndarray]:
    return [np.arange(count) * stride for count, stride in zip(counts, strides, strict=True)]


def even_spacing(table: np.ndarray) -> int | None:
    """The step, if the table is just its multiples and so need not be stored."""
    step = int(table[1]) if len(table) > 1 else 1
    return step if np.array_equal(table, np.arange(len(table)) * step) else None


class Weights(Record):
    """The right-hand sides of some products."""

    w: Value
    bias: Value | None
    # From `w` as an array or a view, to [product, *depth, column].
    matrices: Callable[[Any], Any]
    packing: Hashable  # tells `matrices` from any other
    products: int
    columns: int
    whole_filter: bool = False  # one product that takes all of `w` as it is

    def pack(self, bench: Workbench, depth: int, panel: int) -> View:
        def arrange(target: Any, w: Any, bias: Any) -> Iterable[tuple[Any, Any]]:
            if depth:
                yield from into_panels(target[:, :, 1:], self.matrices(w))
            if bias is not None:
                biases = bias.reshape((bias.size // self.columns, 1, self.columns))  # for each product, or for all
                if biases.shape[0] == 1:
                    biases = broadcast(biases, (self.products, 1, self.columns))
                count = biases.shape[0]
                for first in range(0, self.products, count):
                    yield from into_panels(target[first : first + count, :, :1], biases)

        shape = (self.products, ceil_div(self.columns, panel), depth + 1, panel)
        return pack(bench, ("panels", self.packing), (self.w, self.bias), shape, arrange)


class Products(Record):
    """`c[targets[m] + n] = sum over k of a[origins[m] + offsets[k]] * weights[k, n]`, once for each part.

    A part is (offset in a, index of its weights, first row, first column).
    """

    a: View
    origins: np.ndarray
    offsets: np.ndarray
    weights: Weights
    c: View
    parts: Sequence[tuple[int, int, int, int]]
    targets: np.ndarray | None = None  # None: the pixels of c in order


def block_sizes(rows: int, columns: int, depth: int, panel: int, row_bytes: int, parts: int) -> tuple[int, int]:
    """`row_bytes` is how much of A each further row brings in, which overlapping windows make less than the depth."""
    if rows == 1:
        return 1, family("gemm").ROW_PANELS * panel
    tile_rows = family("gemm").TILE_ROWS[panel // lanes()]
    column_block = even_block(columns, WEIGHT_BLOCK_BYTES // (4 * depth + 4) // panel * panel, panel)
    most_rows = min(ROW_BLOCK_BYTES // max(row_bytes, 1), OUTPUT_BLOCK_BYTES // (4 * column_block))
    row_blocks_wanted = ceil_div(LEAST_ITEMS, parts * ceil_div(columns, column_block))
    return even_block(rows, min(most_rows, ceil_div(rows, row_blocks_wanted)), tile_rows), column_block


def emit_items(bench: Workbench, native: Any, products: Products, pack: Callable[[int], View], **params: Any) -> None:
    """The step of gemm_items.pxi. `pack` lays the weights out for a panel width. A step of the depth is 32 bits."""
    a, rows, depth, columns = products.a, len(products.origins), len(products.offsets), products.weights.columns
    panel = panel_width(rows, columns, native)
    weights = pack(panel)
    a_stride = even_spacing(products.origins)
    gathers = a_stride is None or products.targets is not None
    gathers |= not np.array_equal(products.offsets, np.arange(depth) * (4 // a.dtype.itemsize))
    row_bytes = min(4 * depth * len(products.parts), a.size * a.dtype.itemsize // rows)
    row_block, column_block = block_sizes(rows, columns, depth, panel, row_bytes, len(products.parts))
    parts = np.array(products.parts, np.intp) * np.array([1, math.prod(weights.shape[1:4]), 1, 1], np.intp)
    items = {
        "a": a.ref,
        "origins": ref(bench.constant(products.origins) if gathers else None),
        "offsets": ref(bench.constant(products.offsets) if gathers else None),
        "weights": weights.ref,
        "c": products.c.ref,
        "targets": ref(None if products.targets is None else bench.constant(products.targets)),
        "parts": bench.constant(parts).ref,
        "part_count": len(parts),
        "a_stride": 0 if gathers else a_stride,
        "c_stride": products.c.pixel_stride if products.targets is None else 0,
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "panel": panel,
        "row_block": row_block,
        "column_block": column_block,
        "fetch_ahead": column_block < columns and rows > 1,
    }
    column_blocks = ceil_div(columns, column_block)
    count = len(parts) * ceil_div(rows, row_block) * column_blocks
    cycles = len(parts) * product_cycles(rows, columns, depth, panel)

    def bind_rows(is_fed: bool) -> tuple[bytes, int]:
        by_rows = items | {"row_block": products.c.shape[2]}
        return native.gemm({"items": by_rows, **params})[1], column_blocks

    by_rows = None
    if len(parts) == 1 and products.targets is None:
        reads_own_pixel = a.shape[:-1] == products.c.shape[:-1] and depth * 4 == a.shape[-1] * a.dtype.itemsize
        is_pointwise = reads_own_pixel and not gathers and a_stride == a.shape[-1]
        by_rows = Rows.of(a if is_pointwise else None, products.c, bind_rows, weights.buffer.nbytes)
    bench.add_native(native.gemm({"items": items, **params}), count, cycles, rows=by_rows)


def emit_products(bench: Workbench, products: Products, epilogue: Sequence[Stage]) -> None:
    pack = functools.partial(products.weights.pack, bench, len(products.offsets))
    emit_items(bench, family("gemm"), products, pack, **residual_and_epilogue(epilogue, products.c, bench))
