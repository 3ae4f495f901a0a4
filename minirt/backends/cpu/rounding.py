"""precision="fast": float layers whose operands are rounded to int16. integer_gemm.pyx has the idea."""

import math

import numpy as np

from minirt.backends.cpu.gemm import gemm_shapes
from minirt.backends.cpu.integer_epilogue import IntegerEpilogue
from minirt.backends.cpu.integer_gemm import IntegerLayer, product_cycles
from minirt.backends.cpu.native import lanes
from minirt.core.dtypes import FLOAT32, INT16
from minirt.core.rounding import ceil_div
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value

# Rows of A get a length of 32,700, so that each element fits int16. Filters get what that leaves of 2^31.
FILTER_NORM = 64_000
# A sum's error is about 1e-5 sqrt(K) of its terms' length. bfloat16's is 2e-3 at any depth.
MOST_DEPTH = 16_384
TOLERANCE = 3e-3
WEIGHT_RANGE = (1e-30, 1e30)  # of a filter's largest, unless that is 0: its scale must be a normal float


def rounding_refusal(node: Node) -> str | None:
    w = node.input(1).constant
    if w is None or w.size == 0:
        return "needs constant weights"
    if w.size > MOST_DEPTH * w.shape[-1]:
        return f"sums at most {MOST_DEPTH} products"
    largest = np.maximum(w.max(tuple(range(w.ndim - 1))), -w.min(tuple(range(w.ndim - 1))))
    is_moderate = ((WEIGHT_RANGE[0] < largest) & (largest < WEIGHT_RANGE[1])) | (largest == 0)
    return None if is_moderate.all() else "needs weights that are finite, and neither huge nor tiny"


def rounded(w: np.ndarray, axes: int | tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The filters along `axes` as int16, and what 1 stands for in each."""
    largest = np.maximum(w.max(axes, keepdims=True), -w.min(axes, keepdims=True))
    largest[largest < WEIGHT_RANGE[0] / 1000] = 1
    units = w / largest
    lengths = np.sqrt(np.square(units).sum(axes, np.float64, keepdims=True))
    factors = (1 / np.maximum(lengths / FILTER_NORM, 1 / 32_767)).astype(FLOAT32)
    units *= factors
    return np.rint(units, out=units).astype(INT16), largest / factors


def rounded_layer(node: Node, bench: Workbench) -> IntegerLayer:
    w = node.input(1).constant
    assert w is not None
    units, steps = rounded(w, tuple(range(w.ndim - 1)))
    epilogue = IntegerEpilogue(Value.of(steps.reshape(-1)), node.optional_input(2), node.epilogue)
    return IntegerLayer(bench, node, Value.of(units), None, epilogue)


def rounded_gemm_cycles(m: int, n: int, k: int, runs: int = 1) -> float:
    """Each row is gathered, measured and rounded, and each sum is scaled."""
    gathering = 0 if runs == 1 else runs * (3 + k / runs / lanes())
    return product_cycles(m, n, k) + m * (18 + gathering + 1.5 * k / lanes() + 1.2 * ceil_div(n, lanes()))


def rounded_cycles(node: Node) -> float:
    count, m, n, k = gemm_shapes(node)
    lines = math.prod(node.input(1).shape[:-3])
    return count * rounded_gemm_cycles(m, n, k, lines) + node.x.size / 4
