"""Plans the GEMMs of integer_gemm.pyx: chooses how A is packed, and lays the weights out to match."""

import itertools
import math
from typing import Any

import numpy as np

from minirt.backends.cpu.gemm import (
    Gemm,
    Weights,
    best_nr,
    emit_gemm,
    gemm_struct,
    indirection_bytes,
    least_cycles,
    most_rows,
)
from minirt.backends.cpu.indirection import padding_pixel
from minirt.backends.cpu.integer_epilogue import IntegerEpilogue
from minirt.backends.cpu.loops import bordered, dense, emit_loop
from minirt.backends.cpu.native import CACHES, family, lanes, operation, ref
from minirt.backends.cpu.packing import Arranged, Pieces, into_panels, pack
from minirt.backends.cpu.quantized import unsigned_reading, zero_point_of
from minirt.backends.quantized import centred_weights, quantization_of
from minirt.core.dtypes import INT8, INT16
from minirt.core.free_sizes import larger
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div, round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.window import Padding

SUM_BYTES = CACHES.l1 // 4  # that wait for the epilogue
GATHERED_ROWS = 16  # as in packing.pxd


def product_cycles(m: int, n: int, k: int, packing: int = 2) -> float:
    """`packing` elements fill 32 bits."""
    native = family("integer_gemm")
    return least_cycles(m, n, ceil_div(k, packing), native) * (native.DOT_COST if packing == 2 else 1)


class IntegerLayer:
    """A convolution or a matmul. Describe its GEMMs in terms of `node` and `input`, then `emit` each.

    `w` is the weights as int8 or int16, with no zero point. `zero_point` is that of x, or None if x is floats.
    """

    def __init__(
        self, bench: Workbench, node: Node[Any], w: Value, zero_point: int | View | None, epilogue: IntegerEpilogue
    ) -> None:
        self.bench, self.zero_point, self.epilogue = bench, zero_point, epilogue
        self.node = replace(node, inputs=(node.x, w, epilogue.scales if zero_point is None else None))
        self.packing = "rounded" if zero_point is None else "bytes" if w.dtype == INT8 else "centred"
        self.end = 0  # of the input, in its buffer

    @classmethod
    def of(cls, node: Node, bench: Workbench) -> "IntegerLayer":
        w = integer_weights(bench, node.input(1), quantization_of(node, 1).zero_point)
        return cls(bench, node, w, zero_point_of(node, bench), IntegerEpilogue.of(node))

    def input(self, border: Padding = ()) -> View:
        """`x` within a border, with its channels side by side."""
        bench, x = self.bench, self.bench.view(self.node.x)
        if any(map(any, border)):
            x = bordered(bench, x, border, self.zero_point or 0)
        elif x.strides[-1] != 1:
            x = dense(bench, x)
        reach = (larger((size - 1) * stride, 0) for size, stride in zip(x.shape, x.strides, strict=True))
        self.end = x.offset + sum(reach) + 1
        return x

    def emit(self, gemm: Gemm) -> None:
        bench, native, packing = self.bench, family("integer_gemm"), 4 // gemm.weights.w.dtype.itemsize
        m, n, depth = math.prod(gemm.rows.sizes), gemm.weights.n, math.prod(gemm.depth.sizes)
        k, nr = ceil_div(depth, packing), best_nr(m, n, native)
        struct = gemm_struct(bench, gemm, pack_words(bench, gemm.weights, depth, nr), True, 4 * m * k)
        rows, runs, mr = most_rows(gemm, struct), struct["offset_count"], native.MR_BY_VECTORS[nr // lanes()]
        sum_rows = larger(SUM_BYTES // (4 * struct["nc"] * mr), 1) * mr
        gathered = GATHERED_ROWS * 4 * depth if self.packing == "rounded" and runs != 1 else 0
        parts = (
            indirection_bytes(gemm, struct),
            4 * (rows + GATHERED_ROWS),
            gathered,
            4 * rows * k,
            4 * sum_rows * struct["nc"],
        )
        *places, scratch = itertools.accumulate(round_up(part, ALIGNMENT) + ALIGNMENT for part in parts)
        params = {
            "gemm": struct,
            "packing": native.PACKINGS[self.packing],
            "run": depth // runs if depth else 0,
            "a_bytes": (self.end - gemm.a.offset) * gemm.a.dtype.itemsize,
            "is_signed": gemm.a.dtype.kind == "i",
            "zero_point": ref(
                None if self.zero_point is None else padding_pixel(bench, self.zero_point, 1, gemm.a.dtype)
            ),
            "sum_rows": sum_rows,
            "places": places,
            "epilogue": self.epilogue.struct(bench, gemm.c),
        }
        emit_gemm(bench, native, gemm, params, product_cycles(m, n, depth, packing) + m * n / 4, scratch)


def fits_bytes(units: np.ndarray) -> bool:
    """Whether centred weights can go in fours on this CPU."""
    return family("integer_gemm").TAKES_BYTES and units.min(initial=0) >= -128 and units.max(initial=0) <= 127


def integer_weights(bench: Workbench, w: Value, zero_point: Any) -> Value:
    """`w - zero_point`, as int8 if that will do and else as int16. A constant may have a zero point for each output."""
    if w.constant is not None:
        units = centred_weights(w.constant, zero_point)
        return Value.of(units.astype(INT8) if fits_bytes(units) else units)
    target = bench.temporary(w.shape, INT16)
    centre = operation("integer_elementwise", "CENTRE", *unsigned_reading(w.dtype, zero_point))
    emit_loop(bench, centre, target, [bench.view(w)], 0.1)
    return bench.value_in(target)


def pack_words(bench: Workbench, weights: Weights, depth: int, nr: int) -> View:
    """Each 32 bits get the weights of some neighbours along K. Rounded weights have scales in place of a bias."""
    packing = 4 // weights.w.dtype.itemsize

    def arrange(target: Any, w: Arranged, scales: Arranged | None) -> Pieces:
        matrices = weights.matrices(w)
        if isinstance(matrices, View) and not matrices.try_reshape((weights.count, depth, weights.n)):
            matrices = dense(bench, matrices)
        matrices = matrices.reshape((weights.count, depth, weights.n))
        for place in range(min(depth, packing)):
            taken = matrices[:, place::packing]
            places = target[:, :, 1 : 1 + taken.shape[1], :, place : place + 1]
            yield from into_panels(places.reshape(places.shape[:-1]), taken)
        if scales is not None:
            yield from into_panels(target.view(np.float32)[:, :, :1, :, 0], weights.first_rows(scales))
        if packing == 4:  # only constant weights go as bytes
            yield from into_panels(target.view(np.int32)[:, :, :1, :, 0], matrices.sum(1, np.int32, keepdims=True))

    shape = (weights.count, ceil_div(weights.n, nr), 1 + ceil_div(depth, packing), nr, packing)
    return pack(
        bench,
        ("words", weights.packing),
        [weights.w, weights.bias],
        shape,
        arrange if depth else lambda *_: (),
        weights.w.dtype,
    )
