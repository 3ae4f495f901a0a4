"""Matrix products."""

from typing import Literal

import numpy as np

from minirt.core.dtypes import unpack_four_bits
from minirt.core.rounding import ceil_div
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import MICROSOFT, scaled, widened
from minirt.formats.onnx.converters.elementwise import named_activation
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.opdefs.elementwise import Add


def matmul(builder: Builder, a: Value, b: Value) -> Value:
    return builder.matmul(a, b)


def gemm(
    builder: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    broadcast: bool = True,  # before opset 7, permission for what is now always allowed
) -> Value:
    require(a.ndim >= 1 and b.ndim == 2, f"a needs at least one axis and b two, got shapes {a.shape} and {b.shape}")
    if transA and a.ndim > 1:
        a = builder.transpose(a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))
    if transB:
        b = builder.transpose(b, (1, 0))
    if alpha == 1 and beta in (0, 1):
        return scaled_product(builder, a, b, c, alpha, beta)
    require_same_dtype(a=a, b=b)
    # A 16-bit product may overflow before the factors bring it back.
    y = scaled_product(builder, widened(builder, a), widened(builder, b), c and widened(builder, c), alpha, beta)
    return builder.cast(y, a.dtype)


def scaled_product(builder: Builder, a: Value, b: Value, c: Value | None, alpha: float, beta: float) -> Value:
    if b.constant is not None:
        b, alpha = scaled(builder, b, alpha), 1.0
    if c is None or beta == 0:
        return scaled(builder, builder.matmul(a, b), alpha)

    shape = (*a.shape[:-1], b.shape[1])
    require(broadcast_shape(c=c.shape, product=shape) == shape, f"c {c.shape} is larger than the product {shape}")
    c = scaled(builder, c, beta)
    if alpha == 1 and all(size == 1 for size in c.shape[:-1]):
        return builder.matmul(a, b, builder.expand(builder.reshape(c, (c.size,)), shape[-1:]))
    return builder.emit(Add(), scaled(builder, builder.matmul(a, b), alpha), c)


def fused_matmul(
    builder: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    def arranged(x: Value, transposes: bool, has_rows_first: bool) -> Value:
        order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if has_rows_first and x.ndim > 2 else list(range(x.ndim))
        return builder.transpose(x, order[:-2] + order[:-3:-1] if transposes else order)

    return scaled(builder, builder.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


def fused_gemm(
    builder: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    y = gemm(builder, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return named_activation(
        builder, y, activation, {key: number for key, number in given.items() if number is not None}
    )


def matmul_n_bits(
    builder: Builder,
    a: Value,
    b: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[4, 8] = 4,
    accuracy_level: int = 0,  # permission to round `a`, which is not taken up
) -> Value:
    """Each column of the weights is cut into blocks, with a scale and a zero point for each."""
    require(min(K, N, block_size) > 0 and groups is None, "needs K, N and block_size above 0, and no g_idx")
    blocks = ceil_div(K, block_size)
    fits = b.dtype == np.uint8 and b.size * 8 == N * blocks * block_size * bits and scales.size == N * blocks
    require(fits, f"weights {b.shape} and scales {scales.shape} do not fit K, N and block_size")
    builder.require_table((N, blocks, block_size))

    def unpacked(array: np.ndarray) -> np.ndarray:
        rows = array.reshape(N, -1)
        return unpack_four_bits(rows) if bits == 4 and array.dtype == np.uint8 else rows

    zeros = 2 ** (bits - 1) if zero_points is None else unpacked(zero_points)[:, :blocks, None]
    w = (unpacked(b).reshape(N, blocks, block_size).astype(np.float32) - zeros) * scales.reshape(N, blocks, 1)
    return builder.matmul(a, builder.constant(w.reshape(N, -1)[:, :K].T, a.dtype), bias)


TABLE = (
    Converter("Gemm", gemm),
    Converter("FusedGemm", fused_gemm, domain=MICROSOFT),
    Converter("FusedMatMul", fused_matmul, domain=MICROSOFT),
    Converter("MatMulNBits", matmul_n_bits, domain=MICROSOFT),
    Converter("MatMul", matmul),
)
