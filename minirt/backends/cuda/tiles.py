"""Chooses gemm.cu's tile and its split of the depth.

Only the number of multiprocessors is the card's own. The other estimates follow from counts of operations and typical
latencies, and have not been fitted to measurements.
"""

from typing import NamedTuple

import numpy as np

from minirt.backends.convolution import DEEPEST_SUM
from minirt.backends.cuda.launch import WARP
from minirt.backends.cuda.views import wide
from minirt.core.dtypes import FLOAT32
from minirt.core.immutable import Record
from minirt.core.strides import ceil_div

TYPICAL_MULTIPROCESSORS = 100  # for a node that was not planned for any card
PRODUCTS_PER_CYCLE = 128  # of each
TENSOR_BYTES_PER_CYCLE = 2048  # of x that its tensor cores multiply
SHARED_WORDS_PER_CYCLE = 64  # that each can read, counting a broadcast to several threads as several
FETCHED_WORDS_PER_CYCLE = 16  # that each can bring into a slab
BYTES_PER_CYCLE = 1000  # from global memory, for all together
LOAD_CYCLES = 500  # until a slab arrives
LAUNCH_CYCLES = 4000  # between two small kernels of a graph

SLICES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MOST_SLICES = 512  # that a deep sum of float32 is given, so that it does not drift
SHARED_BYTES = 48 << 10  # that a block may declare
SUM_BYTES = 256  # of registers that a thread has for its sums
WORD = 4


class Tile(NamedTuple):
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

    def slab_cycles(self, itemsize: int, tensor_cores: bool) -> float:
        products, fetched = self.rows * self.columns, (self.rows + self.columns) / FETCHED_WORDS_PER_CYCLE
        if tensor_cores:  # a warp reads its rows and columns once, a word for each lane in a cycle
            reads = self.threads / WARP * (8 * self.thread_rows + 4 * self.thread_columns) / WARP
            return self.depth * itemsize * max(products / TENSOR_BYTES_PER_CYCLE, (reads + fetched) / WORD)
        reads = self.threads * (self.thread_rows + self.thread_columns) / SHARED_WORDS_PER_CYCLE
        return self.depth * (max(products / PRODUCTS_PER_CYCLE, reads) + fetched)


TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(128, 64, 16, 8, 4),
    Tile(64, 64, 16, 4, 4),
    Tile(128, 32, 16, 4, 4),
    Tile(128, 16, 16, 2, 4),
    Tile(32, 32, 32, 2, 4),
    Tile(8, 64, 32, 1, 4),
)
# The depths are for float16. TF32 takes twice the room.
TENSOR_TILES = (
    Tile(128, 128, 32, 8, 8),
    Tile(128, 64, 32, 4, 8),
    Tile(64, 64, 32, 4, 8),
    Tile(128, 32, 32, 2, 8),
    Tile(32, 32, 64, 2, 4),
)


class Schedule(NamedTuple):
    """The least is the quickest, and the other fields settle a tie."""

    cycles: float
    tile: Tile
    slice_depth: int
    slices: int


class Cores(Record):
    """What multiplies."""

    multiprocessors: int | None
    tensor_cores: bool = False

    def tiles(self, dtype: np.dtype) -> list[Tile]:
        if self.tensor_cores:
            return [tile._replace(depth=tile.depth * 2 // dtype.itemsize) for tile in TENSOR_TILES]
        return [tile for tile in TILES if tile.fits(wide(dtype).itemsize)]

    def best_schedule(self, products: int, rows: int, columns: int, depth: int, dtype: np.dtype) -> Schedule:
        def schedule(tile: Tile, wanted_slices: int) -> Schedule:
            slabs = max(1, ceil_div(depth, tile.depth * wanted_slices))
            slices = max(1, ceil_div(depth, slabs * tile.depth))
            blocks = products * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * slices
            turns = ceil_div(blocks, self.multiprocessors or TYPICAL_MULTIPROCESSORS)
            slab = tile.slab_cycles(dtype.itemsize, self.tensor_cores)
            # Several blocks on a multiprocessor hide each other's waiting. One alone waits for every slab.
            cycles = slabs * max(turns * slab, LOAD_CYCLES + slab)
            if slices > 1:  # the partial sums go out, the count goes there and back, and one block reads them all
                cycles += 3 * LOAD_CYCLES + (turns + slices) * tile.rows * tile.columns / FETCHED_WORDS_PER_CYCLE
            weights = products * depth * columns * dtype.itemsize / BYTES_PER_CYCLE
            return Schedule(cycles + weights, tile, slabs * tile.depth, slices)

        fewest = ceil_div(depth, DEEPEST_SUM) if dtype == FLOAT32 and not self.tensor_cores else 1
        counts = {max(slices, min(fewest, MOST_SLICES)) for slices in SLICES}
        return min(schedule(tile, slices) for tile in self.tiles(dtype) for slices in counts)
