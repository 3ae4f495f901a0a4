"""precision="fast": float layers whose operands are rounded to int16. rounded_gemm.pyx has the idea."""

import math
from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import residual_and_epilogue
from minirt.backends.cpu.gemm import Gemm, best_nr, emit_gemm, gemm_shapes, gemm_struct, indirection_bytes, most_rows
from minirt.backends.cpu.integer_gemm import pack_words, parts_of_scratch, product_cycles
from minirt.backends.cpu.loops import bordered, dense
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.quantized import per_channel
from minirt.core.dtypes import FLOAT32, INT16
from minirt.core.free_sizes import larger
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.window import Padding

# Rows of A get a length of 32,700, so that each element fits int16. Filters get what that leaves of 2^31.
FILTER_NORM = 64_000
# A sum's error is about 1e-5 sqrt(K) of its terms' length. bfloat16's is 2e-3 at any depth.
MOST_DEPTH = 16_384
TOLERANCE = 3e-3
GATHERED_ROWS = 16  # as in packing.pxd
WEIGHT_RANGE = (1e-24, 1e30)  # of a layer's largest, unless that is 0
DEAD_FILTER = 1e-33  # as weight decay leaves them. Its scale would be no normal float, so it counts as zeros


def rounding_refusal(node: Node) -> str | None:
    w = node.input(1).constant
    if w is None or w.size == 0:
        return "needs constant weights"
    if w.size > MOST_DEPTH * w.shape[-1]:
        return f"sums at most {MOST_DEPTH} products"
    largest = np.maximum(w.max(), -w.min())
    is_moderate = WEIGHT_RANGE[0] < largest < WEIGHT_RANGE[1] or largest == 0
    return None if is_moderate else "needs weights that are finite, and neither huge nor tiny"


def rounded(w: np.ndarray, axes: int | tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The filters along `axes` as int16, and what 1 stands for in each."""
    largest = np.maximum(w.max(axes, keepdims=True), -w.min(axes, keepdims=True))
    largest[largest < DEAD_FILTER] = 1
    units = w / largest
    lengths = np.sqrt(np.square(units).sum(axes, np.float64, keepdims=True))
    factors = (1 / np.maximum(lengths / FILTER_NORM, 1 / 32_767)).astype(FLOAT32)
    units *= factors
    return np.rint(units, out=units).astype(INT16), largest / factors


class RoundedLayer:
    """It is used as an IntegerLayer is."""

    def __init__(self, node: Node[Any], bench: Workbench) -> None:
        units, steps = rounded(node.weights, tuple(range(node.weights.ndim - 1)))
        self.bench = bench
        self.bias = node.optional_input(2)
        self.node = replace(node, inputs=(node.x, Value.of(units), Value.of(steps.reshape(-1))))
        self.end = 0  # of the input, in its buffer

    def input(self, border: Padding = ()) -> View:
        x = self.bench.view(self.node.x)
        if any(map(any, border)):
            x = bordered(self.bench, x, border, 0)
        elif x.strides[-1] != 1:
            x = dense(self.bench, x)
        reach = (larger((size - 1) * stride, 0) for size, stride in zip(x.shape, x.strides, strict=True))
        self.end = x.offset + sum(reach) + 1
        return x

    def emit(self, gemm: Gemm) -> None:
        bench = self.bench
        native = family("rounded_gemm")
        m = math.prod(gemm.rows.sizes)
        n = gemm.weights.n
        depth = math.prod(gemm.depth.sizes)
        k = ceil_div(depth, 2)
        runs, run = gemm.depth.runs()
        b = pack_words(bench, gemm.weights, 1, depth, best_nr(m, n, native))
        struct = gemm_struct(bench, replace(gemm, depth=runs), b, 4 * m * k, in_words=False)
        rows = most_rows(gemm, struct)
        gathered = GATHERED_ROWS * 4 * depth if struct["offset_count"] != 1 else 0
        sizes = (indirection_bytes(gemm, struct), 4 * (rows + GATHERED_ROWS), gathered, 4 * rows * k)
        *places, scratch = parts_of_scratch(*sizes)
        params = {
            "gemm": struct,
            "run": run if depth else 0,
            "a_bytes": 4 * (self.end - gemm.a.offset),
            "places": places,
            "biases": per_channel(bench, self.bias, gemm.c.shape[-1], gemm.c.shape[-1]).ref,
            **residual_and_epilogue(self.node.epilogue, gemm.c, bench),
        }
        emit_gemm(bench, native, gemm, params, product_cycles(m, n, depth) + m * n / 4, scratch)


def rounded_gemm_cycles(m: int, n: int, k: int, runs: int = 1) -> float:
    """Each row is gathered, measured and rounded, and each sum is scaled."""
    gathering = 0 if runs == 1 else runs * (3 + k / runs / lanes())
    return product_cycles(m, n, k) + m * (18 + gathering + 1.5 * k / lanes() + 1.2 * ceil_div(n, lanes()))


def rounded_cycles(node: Node) -> float:
    count, m, n, k = gemm_shapes(node)
    lines = math.prod(node.input(1).shape[:-3])
    return count * rounded_gemm_cycles(m, n, k, lines) + node.x.size / 4
