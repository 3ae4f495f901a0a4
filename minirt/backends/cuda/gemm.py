"""Emits gemm.cu: chooses a tile and a split of the depth, and lays convolutions and matmuls out as its products.

The estimates are for an imagined GPU, not the one at hand, so a plan is the same on every card. They follow from
counts of operations and typical latencies, and have not been fitted to measurements.
"""

import math
from typing import Any

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.launch import launch
from minirt.backends.cuda.lines import emit_reduce
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.views import RANK, entry, five_axes, image, vector_width, wide
from minirt.backends.cuda.windows import window_fields
from minirt.core.immutable import Record, replace
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.opdefs.window import Window

MULTIPROCESSORS = 100
PRODUCTS_PER_CYCLE = 128  # of each
SHARED_WORDS_PER_CYCLE = 64  # that each can read, counting a broadcast to several threads as several
FETCHED_WORDS_PER_CYCLE = 16  # that each can bring into a slab
BYTES_PER_CYCLE = 1000  # from global memory, for all together
LOAD_CYCLES = 500  # until a slab arrives
LAUNCH_CYCLES = 4000  # between two small kernels of a graph

SLICES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
SHARED_BYTES = 48 << 10  # that a block may declare
SUM_BYTES = 256  # of registers that a thread has for its sums


class Tile(Record):
    """As in gemm.cu: the block's share of y, the depth of a slab, and a thread's share."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    def fits(self, itemsize: int) -> bool:
        slabs = 2 * self.depth * (self.rows + 4 + self.columns)
        return slabs * itemsize <= SHARED_BYTES and self.thread_rows * self.thread_columns * itemsize <= SUM_BYTES

    @property
    def slab_cycles(self) -> float:
        reads = self.threads * (self.thread_rows + self.thread_columns)
        multiplying = max(self.rows * self.columns / PRODUCTS_PER_CYCLE, reads / SHARED_WORDS_PER_CYCLE)
        return self.depth * (multiplying + (self.rows + self.columns) / FETCHED_WORDS_PER_CYCLE)


TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(128, 64, 16, 8, 4),
    Tile(64, 64, 16, 4, 4),
    Tile(128, 32, 16, 4, 4),
    Tile(128, 16, 16, 2, 4),
    Tile(32, 32, 32, 2, 4),
    Tile(8, 64, 32, 1, 4),
)


class Schedule(Record):
    cycles: float
    tile: Tile
    slice_depth: int


def best_schedule(products: int, rows: int, columns: int, depth: int, itemsize: int) -> Schedule:
    def schedule(tile: Tile, wanted_slices: int) -> Schedule:
        slabs = max(1, ceil_div(depth, tile.depth * wanted_slices))
        slices = max(1, ceil_div(depth, slabs * tile.depth))
        blocks = products * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * slices
        # Several blocks on a multiprocessor hide each other's waiting. One alone waits for every slab.
        cycles = slabs * max(ceil_div(blocks, MULTIPROCESSORS) * tile.slab_cycles, LOAD_CYCLES + tile.slab_cycles)
        if slices > 1:
            cycles += LAUNCH_CYCLES + 2 * slices * products * rows * columns * itemsize / BYTES_PER_CYCLE
        return Schedule(cycles + products * depth * columns * itemsize / BYTES_PER_CYCLE, tile, slabs * tile.depth)

    schedules = (schedule(tile, slices) for tile in TILES if tile.fits(itemsize) for slices in SLICES)
    return min(schedules, key=lambda each: (each.cycles, *vars(each.tile).values(), each.slice_depth))


class Products(Record):
    """Matrix products of one size, which step along the output's pixels (a batch) or its channels (groups)."""

    x: View
    w: View  # [*batch, depth, columns of all the groups]
    output: Output
    groups: int = 1
    window: dict[str, Any] | None = None
    packed: bool = False  # each element is four int8 channels

    def emit(self, bench: Workbench) -> None:
        x, w, output, groups = self.x, self.w, self.output, self.groups
        pixels, (*batch, depth, _) = output.y.shape[:-1], w.shape
        batches, channels, columns = math.prod(batch), x.shape[-1] // groups, output.y.shape[-1] // groups
        rows, sums = math.prod(pixels) // batches, wide(x.dtype)
        schedule = best_schedule(batches * groups, rows, columns, depth, sums.itemsize)
        tile, slice_depth = schedule.tile, schedule.slice_depth
        slices = max(1, ceil_div(depth, slice_depth))
        if slices > 1:
            output = Output.of(bench.temporary((slices * pixels[0], *output.y.shape[1:]), sums))
        tiles = {"row_tiles": ceil_div(rows, tile.rows), "column_tiles": ceil_div(columns, tile.columns)}
        fields = {
            "x": x,
            "w": five_axes(w.narrow(len(batch), 0, 1)),
            "w_depth_stride": w.strides[-2] if depth > 1 else 0,
            "output": output.fields,
            "window": self.window,
            "pixels": (*pixels, 1),
            "channels": channels,
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "row_step": rows if batches > 1 else 0,
            "column_step": columns if groups > 1 else 0,
            "channel_step": channels if groups > 1 else 0,
            "slices": slices,
            "slice_depth": slice_depth,
            "slice_step": pixels[0],
            **tiles,
        }
        arguments = (
            "Int8x4" if self.packed else x.dtype,
            sums,
            spelled("Tile", *vars(tile).values()),
            vector_width(x, dividing=channels),
            self.window is not None,
            output.type(output.vector_width(w, dividing=columns)),
        )
        launch(bench, "gemm", arguments, fields, batches * groups * slices * math.prod(tiles.values()), tile.threads)
        if slices > 1:
            y = self.output.through(lambda view: view.reshape((1, *view.shape)))
            emit_reduce(bench, output.y.reshape((slices, *y.y.shape[1:])), [0], "Add", sums.type(0), y)


def emit_convolution(
    bench: Workbench, x: View, w: View, output: Output, window: Window, groups: int, packed: bool = False
) -> None:
    """`w` is the filter as a matrix, [taps * in / groups, out]."""
    extent, outputs = x.shape[1:-1], output.y.shape[1:-1]
    fields: dict[str, Any] | None = window_fields(window, extent, outputs)
    steps = zip(outputs, window.stride, extent, strict=True)
    if (
        window.taps == 1
        and not any(before for before, _ in window.padding)
        and all((n - 1) * s < e for n, s, e in steps)
    ):
        x, fields = x[(slice(None), *(slice(0, n * s, s) for n, s in zip(outputs, window.stride, strict=True)))], None
    Products(image(x), w, output.through(image), groups, fields, packed).emit(bench)


def emit_matmul(bench: Workbench, a: View, b: View, output: Output) -> None:
    """The batches broadcast. Where all share one `b`, they are just more rows."""
    batch = output.y.shape[:-2]
    a, b = a.broadcast_to((*batch, *a.shape[-2:])), b.broadcast_to((*batch, *b.shape[-2:]))
    if len(batch) > RANK - 2:
        for index in range(batch[0]):
            part = output.with_views([entry(view, index) for view in output.views])
            emit_matmul(bench, entry(a, index), entry(b, index), part)
        return
    if not any(b.strides[:-2]):
        b = replace(b, shape=b.shape[-2:], strides=b.strides[-2:])
    Products(five_axes(a), b, output.through(five_axes)).emit(bench)
