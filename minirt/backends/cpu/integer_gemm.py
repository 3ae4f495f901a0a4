"""Plans the GEMMs of integer_gemm.pyx: chooses the kind of words, and lays A and the weights out in them."""

import itertools
import math
from typing import Any

import numpy as np

from minirt.backends.cpu.gemm import (
    Axes,
    Gemm,
    Weights,
    best_nr,
    emit_gemm,
    gemm_struct,
    indirection_bytes,
    least_cycles,
    most_rows,
)
from minirt.backends.cpu.indirection import in_three_axes, padding_pixel
from minirt.backends.cpu.loops import dense
from minirt.backends.cpu.native import CACHES, family, lanes
from minirt.backends.cpu.packing import Arranged, Pieces, into_panels, pack
from minirt.backends.cpu.quantized import IntegerEpilogue, integer_epilogue, zero_point_of
from minirt.backends.quantized import centred_weights, quantization_of
from minirt.core.dtypes import INT8, INT16
from minirt.core.free_sizes import larger
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div, dense_strides, is_dense, round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.window import Padding

SUM_BYTES = CACHES.l1 // 4  # that wait for the epilogue
LAYOUT_CYCLES = 0.5  # for each element. Most of that is saved if the thread that reads a row also lays it out


def product_cycles(m: int, n: int, k: int, packing: int = 2) -> float:
    """`packing` elements fill 32 bits."""
    native = family("integer_gemm")
    return least_cycles(m, n, ceil_div(k, packing), native) * (native.DOT_COST if packing == 2 else 1)


def parts_of_scratch(*sizes: int) -> list[int]:
    """Where each part but the first starts, and the end. A part may be overrun by a vector."""
    return list(itertools.accumulate(round_up(size, ALIGNMENT) + ALIGNMENT for size in sizes))


def reading_of(bench: Workbench, dtype: np.dtype, kind: int, zero_point: Any) -> Params:
    wants_signed = kind == 4 and family("integer_gemm").BYTES_ARE_SIGNED
    flip = 0 if (dtype == INT8) == wants_signed else 128
    return {"kind": kind, "flip": flip, "zero_point": padding_pixel(bench, zero_point, 1, dtype).ref}


def laid_out(bench: Workbench, x: View, border: Padding, reading: Params) -> View:
    """A dense map of words."""
    extent = tuple(size + sum(pair) for size, pair in zip(x.shape[1:-1], border, strict=True))
    shape = (x.shape[0], *extent, x.shape[-1])
    memory = bench.temporary(
        (math.prod(shape) + reading["kind"],), INT8 if reading["kind"] == 4 else INT16
    )  # the last word's end
    params = {
        "x": (x if is_dense(x.shape, x.strides) else dense(bench, x)).ref,
        "y": memory.ref,
        "reading": reading,
        "x_extent": in_three_axes(x.shape[1:-1]),
        "y_extent": in_three_axes(extent),
        "before": in_three_axes(tuple(before for before, _ in border), 0),
        "channels": x.shape[-1],
    }
    bench.add_native(family("integer_gemm").lay_out, params, math.prod(shape[:-2]), memory.size * LAYOUT_CYCLES)
    return replace(memory, shape=shape, strides=dense_strides(shape))


class IntegerLayer:
    """A convolution or a matmul. Describe its GEMMs in terms of `node` and `input`, then `emit` each.

    `w` is the weights as int8 or int16, with no zero point.
    """

    def __init__(
        self, bench: Workbench, node: Node[Any], w: Value, zero_point: int | View, epilogue: IntegerEpilogue
    ) -> None:
        self.bench = bench
        self.epilogue = epilogue
        self.node = replace(node, inputs=(node.x, w))
        self.kind = 4 // w.dtype.itemsize
        self.reading = reading_of(bench, node.x.dtype, self.kind, zero_point)
        self.has_words = False  # `input` gave them

    def input(self, border: Padding = (), in_words: bool = False) -> View:
        """`x` within a border, with its channels side by side."""
        bench = self.bench
        x = bench.view(self.node.x)
        has_border = any(map(any, border))
        are_words = self.kind == 4 and not self.reading["flip"] and self.node.input(1).shape[-2] % 4 == 0
        self.has_words = are_words or has_border or in_words or math.prod(self.node.input(1).shape[: len(border)]) > 1
        if not self.has_words or (are_words and not has_border):
            return x if x.strides[-1] == 1 else dense(bench, x)
        return laid_out(bench, x, border, self.reading)

    def panels_and_depth(self, gemm: Gemm, nr: int) -> tuple[View, Axes]:
        """The packed weights, and where a row of A has its words, or else its runs."""
        runs, run = gemm.depth.runs()
        depth = Axes((*runs.sizes, ceil_div(run, self.kind)), (*runs.strides, self.kind)) if self.has_words else runs
        return pack_words(self.bench, gemm.weights, math.prod(runs.sizes), run, nr), depth

    def emit(self, gemm: Gemm) -> None:
        bench = self.bench
        native = family("integer_gemm")
        m = math.prod(gemm.rows.sizes)
        n = gemm.weights.n
        nr = best_nr(m, n, native)
        b, depth = self.panels_and_depth(gemm, nr)
        k = b.shape[2] - 1
        struct = gemm_struct(bench, replace(gemm, depth=depth), b, gemm.a.size * 4 // self.kind)
        mr = native.MR_BY_VECTORS[nr // lanes()]
        sum_rows = larger(SUM_BYTES // (4 * struct["nc"] * mr), 1) * mr
        block_bytes = 0 if self.has_words else 4 * most_rows(gemm, struct) * k
        *places, scratch = parts_of_scratch(indirection_bytes(gemm, struct), block_bytes, 4 * sum_rows * struct["nc"])
        params = {
            "gemm": struct,
            "reading": self.reading,
            "run": 0 if self.has_words else gemm.depth.runs()[1],
            "is_bounded": self.epilogue.is_bounded,
            "sum_rows": sum_rows,
            "places": places,
            "epilogue": self.epilogue.struct(bench, gemm.c),
        }
        emit_gemm(bench, native, gemm, params, product_cycles(m, n, k * self.kind, self.kind) + m * n / 4, scratch)


def quantized_layer(node: Node, bench: Workbench) -> IntegerLayer:
    w = integer_weights(bench, node.input(1), quantization_of(node, 1).zero_point)
    return IntegerLayer(bench, node, w, zero_point_of(node, bench), integer_epilogue(node))


def fits_bytes(units: np.ndarray) -> bool:
    """Whether centred weights can go in fours on this CPU."""
    return family("integer_gemm").TAKES_BYTES and units.min(initial=0) >= -128 and units.max(initial=0) <= 127


def integer_weights(bench: Workbench, w: Value, zero_point: int | tuple[int, ...]) -> Value:
    """`w - zero_point`, as int8 if that will do and else as int16. A constant may have a zero point for each output."""
    if w.constant is not None:
        units = centred_weights(w.constant, zero_point)
        return Value.of(units.astype(INT8) if fits_bytes(units) else units)
    x = bench.view(w)
    x = x if is_dense(x.shape, x.strides) else dense(bench, x)
    pairs = laid_out(bench, x.reshape((1, 1, x.size)), ((0, 0),), reading_of(bench, w.dtype, 2, zero_point))
    return bench.value_in(pairs.reshape(w.shape))


def pack_words(bench: Workbench, weights: Weights, runs: int, run: int, nr: int) -> View:
    """Each run of K fills whole words. Rounded weights have scales in the place of a bias."""
    kind = 4 // weights.w.dtype.itemsize
    words = ceil_div(run, kind)
    by_runs = (weights.count, runs, run, weights.n)

    def arrange(target: Any, w: Arranged, scales: Arranged | None) -> Pieces:
        matrices = weights.matrices(w)
        if isinstance(matrices, View) and not matrices.try_reshape(by_runs):
            matrices = dense(bench, matrices)
        matrices = matrices.reshape(by_runs)
        rows = target[:, :, 1:].reshape((*target.shape[:2], runs, words, nr, kind))
        for place in range(min(run, kind) if runs else 0):
            taken = matrices[:, :, place::kind]
            places = rows[:, :, :, : taken.shape[2], :, place : place + 1]
            yield from into_panels(places.reshape(places.shape[:-1]), taken)
        if scales is not None:
            yield from into_panels(target.view(np.float32)[:, :, :1, :, 0], weights.first_rows(scales))
        if isinstance(matrices, np.ndarray) and kind == 4:  # only constant weights go as bytes
            yield from into_panels(target.view(np.int32)[:, :, :1, :, 0], matrices.sum((1, 2), np.int32)[:, None])

    shape = (weights.count, ceil_div(weights.n, nr), 1 + runs * words, nr, kind)
    return pack(bench, ("words", weights.packing, runs), [weights.w, weights.bias], shape, arrange, weights.w.dtype)
