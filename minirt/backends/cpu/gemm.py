"""Plans the GEMMs of _kernels/gemm: the tile's shape, the blocks, and the axes of the implicit matrix A."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, cast

import numpy as np

from minirt.backends.convolution import DEEPEST_SUM
from minirt.backends.cpu.epilogue import MAX_STAGES, residual_and_epilogue, stages_struct
from minirt.backends.cpu.native import CACHES, LEAST_ITEMS, family, lanes
from minirt.backends.cpu.packing import Arranged, Pieces, broadcast, into_panels, pack
from minirt.core.dtypes import FLOAT32, INT8, Shape
from minirt.core.free_sizes import Size, fixed, larger, memoized, smaller
from minirt.core.immutable import Record, replace
from minirt.core.strides import Strides, ceil_div, even_block, merge_axes, pixel_stride
from minirt.core.system import POINTER_BYTES
from minirt.dispatch.workbench import BAND, Params, Rows, View, Workbench
from minirt.graph.ir import Node, Stage, Value
from minirt.opdefs.conv import ConvTranspose, MatMul
from minirt.opdefs.elementwise import Add

PANEL_BYTES = CACHES.l1 // 2  # of a block's weights, which stay in that cache while its rows go by
ROW_BYTES = CACHES.l2 * 3 // 8  # of a block's rows of A, which stay in that cache while all the weights go by
OUTPUT_BYTES = 2 * CACHES.l1  # of a block's results, for its epilogue. Smaller blocks cost more than they save
LATENCY_CYCLES = 4  # of a multiply-add, of which a core starts two in each cycle
FEW_ROWS = 4
MANY = 1680  # whole tiles of any shape
MOST_PARTS = 512  # of a deep sum
AXES = 4  # as in macrokernel.pxi
ONE_GROUP = np.zeros((1, 4), np.intp)

Cuts = tuple[tuple[int, int], ...]  # a start and an end on each axis of the depth


def tile_cycles(mr: int, vectors: int) -> float:
    """For each k: bound by the multiply-adds, by their latency, or by the loads."""
    return larger(larger(mr * vectors, mr + vectors) / 2, LATENCY_CYCLES)


def gemm_cycles(m: int, n: int, k: int, nr: int) -> float:
    vectors = nr // lanes()
    strips = ceil_div(m, family("gemm").MR_BY_VECTORS[vectors])
    mr = ceil_div(m, strips)
    whole, rest = divmod(n, nr)
    tail = tile_cycles(mr, ceil_div(rest, lanes())) * smaller(rest, 1)
    return strips * (whole * tile_cycles(mr, vectors) + tail) * (k + 3)  # a tile's start and end cost about 3


def tile_widths(m: int, n: int, native: ModuleType) -> list[int]:
    if m == 1 and n > lanes():
        return [2 * lanes()]  # as `gemv` wants
    # The first wins a tie: the tile with the most sums, which has the fewest loads and branches for each product.
    by_sums = sorted(native.MR_BY_VECTORS.items(), key=lambda tile: -math.prod(tile))
    return [vectors * lanes() for vectors, _ in by_sums]


@memoized
def least_cycles(m: int, n: int, k: int, native: ModuleType) -> float:
    return functools.reduce(smaller, (gemm_cycles(m, n, k, nr) for nr in tile_widths(m, n, native)))


@memoized
def best_nr(m: int, n: int, native: ModuleType) -> int:
    """The tile width that wastes least. Few sizes of M tell widths apart, so one packing serves a free M."""
    rows = m if not isinstance(m, Size) and m < FEW_ROWS else MANY
    columns = MANY if isinstance(n, Size) else n
    return min(tile_widths(m, n, native), key=lambda nr: gemm_cycles(rows, columns, 1, nr))


def gemm_shapes(layer: Node) -> tuple[int, int, int, int]:
    """Roughly how many GEMMs a convolution, a transposed one or a matmul is, and their M, N and K."""
    op, w, groups = layer.op, layer.input(1), getattr(layer.op, "groups", 1)
    depth = w.shape[-2] if isinstance(op, MatMul) else math.prod(w.shape[:-1])
    phases = math.prod(op.stride) if isinstance(op, ConvTranspose) else 1
    return groups, math.prod(layer.y.shape[:-1]) or 1, layer.y.shape[-1] // groups or 1, ceil_div(depth, phases)


def block_sizes(m: int, n: int, k: int, nr: int, a_bytes: int, groups: int) -> tuple[int, int]:
    """MC and NC. `a_bytes` is the memory behind A, which overlapping windows make less than M x K."""
    if m == 1:
        return 1, family("gemm").GEMV_PANELS * nr
    nc = even_block(n, PANEL_BYTES // (4 * k + 4) // nr * nr, nr)
    most_rows = smaller(ROW_BYTES // larger(smaller(4 * k * groups, a_bytes // m), 1), OUTPUT_BYTES // (4 * nc))
    row_blocks_wanted = ceil_div(LEAST_ITEMS, groups * ceil_div(n, nc))
    mr = family("gemm").MR_BY_VECTORS[nr // lanes()]
    return even_block(m, smaller(most_rows, ceil_div(m, row_blocks_wanted)), mr), nc


class Weights(Record):
    """The matrices B of a GEMM's groups."""

    w: Value
    bias: Value | None
    # From `w` as an array or a view, to [matrix, *the axes of K, N].
    matrices: Callable[[Any], Any]
    packing: Hashable  # tells `matrices` from any other
    count: int
    n: int

    def first_rows(self, bias: Arranged) -> Arranged:
        rows = bias.reshape((bias.size // self.n, 1, self.n))  # for each matrix, or for all
        return broadcast(rows, (self.count, 1, self.n)) if rows.shape[0] == 1 else rows

    def part(self, cuts: Cuts) -> "Weights":
        def matrices(w: Arranged) -> Arranged:
            return self.matrices(w)[slice(None), *itertools.starmap(slice, cuts)]

        bias = None if any(first for first, _ in cuts) else self.bias
        if self.w.constant is None:
            return replace(self, bias=bias, matrices=matrices)
        part = Value.of(np.asarray(matrices(self.w.constant)))  # or each part would digest all the weights
        return replace(self, w=part, bias=bias, matrices=lambda w: w, packing="matrices")

    def pack(self, bench: Workbench, k: int, nr: int) -> View:
        def arrange(target: Arranged, w: Arranged, bias: Arranged | None) -> Pieces:
            if k:
                yield from into_panels(target[:, :, 1:], self.matrices(w))
            if bias is not None:
                yield from into_panels(target[:, :, :1], self.first_rows(bias))

        shape = (self.count, ceil_div(self.n, nr), k + 1, nr)
        return pack(bench, ("panels", self.packing), (self.w, self.bias), shape, arrange)

    def pack_bytes(self, bench: Workbench) -> View | None:
        """The panels of byte_weights.pxi, if the weights were bytes with a step for each column, and are many."""
        w = self.w
        if w.steps is None or w.nbytes < CACHES.l1 or (self.bias and self.bias.constant is None):
            return None
        steps = self.matrices(w.steps).reshape(self.count, -1, self.n)
        units = np.rint(self.matrices(w.constant).reshape(steps.shape) / np.where(steps[:, :1], steps[:, :1], 1))
        if not ((steps == steps[:, :1]).all() and -128 <= units.min() <= units.max() <= 127):
            return None
        nr = family("gemm").BYTE_PANEL
        first_rows = [self.first_rows(np.asarray(self.bias.constant))] if self.bias else [np.zeros_like(steps[:, :1])]
        floats = np.concatenate([*first_rows, steps[:, :1]], axis=1)

        def fill(target: np.ndarray) -> None:
            header = target[:, :, :8].reshape(*target.shape[:2], 2, 4 * nr).view(FLOAT32)
            for piece, place in (*into_panels(header, floats), *into_panels(target[:, :, 8:], units)):
                np.copyto(cast(np.ndarray, place), cast(np.ndarray, piece), "unsafe")

        shape = (self.count, ceil_div(self.n, nr), 8 + units.shape[1], nr)
        return bench.packed(("bytes", self.packing), [np.asarray(w.constant), floats], shape, INT8, fill)


class Axes(Record):
    """Some axes of a view, counted through as one."""

    sizes: Shape
    strides: Strides

    def merged(self) -> "Axes":
        sizes, (strides,) = merge_axes(self.sizes, self.strides)
        return Axes(sizes, strides)

    def runs(self) -> tuple["Axes", int]:
        """The axes of the runs of neighbouring elements, and the length of one."""
        axes = self.merged()
        return (Axes(axes.sizes[:-1], axes.strides[:-1]), axes.sizes[-1]) if axes.strides[-1:] == (1,) else (axes, 1)

    def struct(self, dtype: np.dtype) -> Params:
        missing = AXES - len(self.sizes)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return {"sizes": (1,) * missing + self.sizes, "strides": [0] * missing + strides}


class Gemm(Record):
    """`C[m, n] = sum over k of A[m, k] * B[k, n]`, once for each group.

    A lies in `a`, with `rows` as its M axis and `depth` as its K axis. The rows of C are the pixels of `c`.
    `groups` has a row for each: where it starts in `a`, the index of its B, and its first row and column in C.
    """

    a: View
    rows: Axes
    depth: Axes
    weights: Weights
    c: View
    groups: np.ndarray

    def part(self, cuts: Cuts) -> "Gemm":
        """Of the depth. The first has the bias."""
        start = sum(first * stride for (first, _), stride in zip(cuts, self.depth.strides, strict=True))
        depth = Axes(tuple(end - first for first, end in cuts), self.depth.strides)
        return replace(
            self, a=replace(self.a, offset=self.a.offset + start), depth=depth, weights=self.weights.part(cuts)
        )


def gemm_struct(bench: Workbench, gemm: Gemm, b: View, a_bytes: int, in_words: bool = True) -> Params:
    """The `Gemm` of macrokernel.pxi. `b` holds the panels. The depth counts words of 32 bits, or else whole runs."""
    a = gemm.a
    c = gemm.c
    rows = gemm.rows.merged()
    depth = gemm.depth.merged()
    groups = gemm.groups.shape[0]
    m = math.prod(rows.sizes)
    n = gemm.weights.n
    k = b.shape[2] - 1
    nr = b.shape[3]
    offsets = math.prod(depth.sizes)
    are_adjacent = offsets <= 1 or (in_words and depth.strides == (4 // a.dtype.itemsize,))
    c_stride = pixel_stride(c.shape, c.strides)
    scatters = c_stride is None
    targets = Axes(c.shape[:-1], c.strides[:-1]).merged() if c_stride is None else Axes((m,), (c_stride,))
    mc, nc = block_sizes(m, n, k, nr, a_bytes, groups)
    mc = bench.band_pixels if a.slot == BAND else mc
    bytes_per_entry = (a.dtype.itemsize, 4 * math.prod(b.shape[1:4]), 1, 1)
    return {
        "a": a.ref,
        "b": b.ref,
        "c": c.ref,
        "groups": bench.table(np.multiply, gemm.groups, bytes_per_entry).ref,
        "group_count": groups,
        "m": m,
        "n": n,
        "k": k,
        "nr": nr,
        "mc": mc,
        "nc": nc,
        "element_size": c.dtype.itemsize,
        "offset_count": offsets,
        "origins": rows.struct(a.dtype),
        "offsets": depth.struct(a.dtype) if offsets else Axes((), ()).struct(a.dtype),
        "targets": targets.struct(c.dtype),
        "indirect": scatters or len(rows.sizes) > 1 or not are_adjacent,
        "scatters": scatters,
        "prefetches": m > 1 and larger(n - nc, 0),
    }


def most_rows(gemm: Gemm, struct: Params) -> int:
    """Of a block. In a pipeline it is a row of the map."""
    return larger(struct["mc"], gemm.c.shape[-2]) if len(gemm.c.shape) == 4 else struct["mc"]


def indirection_bytes(gemm: Gemm, struct: Params) -> int:
    return POINTER_BYTES * (struct["offset_count"] + 2 * most_rows(gemm, struct)) if struct["indirect"] else 0


def emit_gemm(bench: Workbench, native: ModuleType, gemm: Gemm, params: Params, cycles: float, scratch: int) -> None:
    a, c, struct, by_rows = gemm.a, gemm.c, params["gemm"], None
    column_blocks, groups = ceil_div(struct["n"], struct["nc"]), struct["group_count"]
    if groups == 1 and not struct["scatters"] and len(c.shape) == 4:
        reads_own_pixel = a.shape[:-1] == c.shape[:-1] and math.prod(gemm.depth.sizes) == a.shape[-1]
        is_pointwise = reads_own_pixel and not struct["indirect"] and gemm.rows.merged().strides == (a.shape[-1],)
        bind = functools.partial(bind_by_rows, native, params, c.shape[-2])
        by_rows = Rows.of(a if is_pointwise else None, c, bind, column_blocks, 4 * struct["k"] * struct["n"])
    items = groups * ceil_div(struct["m"], struct["mc"]) * column_blocks
    bench.add_native(native.gemm, params, items, groups * cycles, scratch, rows=by_rows)


def bind_by_rows(native: ModuleType, params: Params, width: int, is_fed: bool) -> bytes:
    return native.gemm(params | {"gemm": params["gemm"] | {"mc": width}})[1]


def is_one_plain_row(gemm: Gemm, epilogue: Sequence[Stage]) -> bool:
    depth = gemm.depth.merged()
    is_one_run = depth.strides == (1,) and depth.sizes[0] <= DEEPEST_SUM
    return is_one_run and gemm.c.size == gemm.weights.n and len(epilogue) <= MAX_STAGES


def emit_float_gemm(bench: Workbench, gemm: Gemm, epilogue: Sequence[Stage]) -> None:
    """A deep product goes in parts, which each add to the sum so far. They fit the cache, and their sums drift less."""
    sizes = gemm.depth.sizes
    if gemm.weights.w.steps is not None and is_one_plain_row(gemm, epilogue) and (b := gemm.weights.pack_bytes(bench)):
        params = {"a": gemm.a.ref, "b": b.ref, "c": gemm.c.ref, "n": gemm.weights.n, "k": math.prod(sizes)}
        params["epilogue"] = stages_struct(epilogue, bench)
        bench.add_native(family("gemm").byte_product, params, b.shape[1], b.size / lanes())
        return
    if math.prod(sizes) <= DEEPEST_SUM or not gemm.c.size:
        emit_one_part(bench, gemm, epilogue)
        return
    total = bench.temporary(gemm.c.shape, gemm.c.dtype)
    so_far: list[Stage] = []
    *parts, last = parts_of_depth(fixed(sizes))
    for cuts in parts:
        emit_one_part(bench, replace(gemm.part(cuts), c=total), so_far)
        so_far = [Stage(Add(), bench.value_in(total))]
    emit_one_part(bench, gemm.part(last), (*so_far, *epilogue))


def parts_of_depth(sizes: Shape) -> list[Cuts]:
    """The channels are cut last, so that a part reads whole pixels where it can."""
    most = max(DEEPEST_SUM // 2, math.prod(sizes) // MOST_PARTS)
    by_axis = []
    for axis, size in enumerate(sizes):
        length = even_block(size, most // math.prod(sizes[axis + 1 :]))
        by_axis.append([(start, min(start + length, size)) for start in range(0, size, length)])
    return list(itertools.product(*by_axis))


def emit_one_part(bench: Workbench, gemm: Gemm, epilogue: Sequence[Stage]) -> None:
    native = family("gemm")
    m = math.prod(gemm.rows.sizes)
    n = gemm.weights.n
    k = math.prod(gemm.depth.sizes)
    nr = best_nr(m, n, native)
    struct = gemm_struct(bench, gemm, gemm.weights.pack(bench, k, nr), 4 * gemm.a.size)
    params = {"gemm": struct, **residual_and_epilogue(epilogue, gemm.c, bench)}
    emit_gemm(bench, native, gemm, params, gemm_cycles(m, n, k, nr), indirection_bytes(gemm, struct))
