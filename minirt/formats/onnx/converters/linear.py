"""Matrix products. Einsum is spelt as diagonals, sums, transposes and those."""

import math
import re
from typing import Literal

import numpy as np

from minirt.core.dtypes import INT64, unpack_four_bits
from minirt.core.strides import ceil_div
from minirt.formats.common import last_two_swapped, scaled, widened
from minirt.formats.converter import Array, Group, named
from minirt.formats.onnx.converters.elementwise import named_activation
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.opdefs.elementwise import Add
from minirt.opdefs.reduce import ReduceSum

Labels = list[str]  # one for each axis. Those of an ellipsis count from its end: ".1" is the last
Term = tuple[Value, Labels]


class Product(Group):
    """`alpha * a @ b`, where either side may be transposed first."""

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False


class FusedActivation(Group):
    activation: str = ""
    activation_alpha: float | None = None
    activation_beta: float | None = None
    activation_gamma: float | None = None


def mat_mul(builder: Builder, a: Value, b: Value) -> Value:
    return builder.matmul(a, b)


def gemm(
    builder: Builder, a: Value, b: Value, c: Value | None, *, how: Product, beta: float = 1.0, broadcast: bool = True
) -> Value:
    """Before opset 7, `broadcast` was permission for what is now always allowed."""
    require(a.ndim >= 1 and b.ndim == 2, f"a needs at least one axis and b two, got shapes {a.shape} and {b.shape}")
    a = last_two_swapped(builder, a) if how.transA else a
    b = last_two_swapped(builder, b) if how.transB else b
    if how.alpha == 1 and beta in (0, 1):
        return scaled_product(builder, a, b, c, how.alpha, beta)
    require_same_dtype(a=a, b=b)
    # A 16-bit product may overflow before the factors bring it back.
    y = scaled_product(builder, widened(builder, a), widened(builder, b), c and widened(builder, c), how.alpha, beta)
    return builder.cast(y, a.dtype)


def scaled_product(builder: Builder, a: Value, b: Value, c: Value | None, alpha: float, beta: float) -> Value:
    if b.constant is not None:
        b = scaled(builder, b, alpha)
        alpha = 1.0
    if c is None or beta == 0:
        return scaled(builder, builder.matmul(a, b), alpha)

    shape = (*a.shape[:-1], b.shape[1])
    require(broadcast_shape(c=c.shape, product=shape) == shape, f"c {c.shape} is larger than the product {shape}")
    c = scaled(builder, c, beta)
    if alpha == 1 and all(size == 1 for size in c.shape[:-1]):
        return builder.matmul(a, b, builder.expand(builder.reshape(c, (c.size,)), shape[-1:]))
    return builder.emit(Add(), scaled(builder, builder.matmul(a, b), alpha), c)


def fused_mat_mul(
    builder: Builder, a: Value, b: Value, *, how: Product, transBatchA: bool = False, transBatchB: bool = False
) -> Value:
    def operand(x: Value, transposes: bool, has_rows_first: bool) -> Value:
        order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if has_rows_first and x.ndim > 2 else list(range(x.ndim))
        return builder.transpose(x, order[:-2] + order[:-3:-1] if transposes else order)

    y = builder.matmul(operand(a, how.transA, transBatchA), operand(b, how.transB, transBatchB))
    return scaled(builder, y, how.alpha)


def fused_gemm(
    builder: Builder, a: Value, b: Value, c: Value | None, *, how: Product, fused: FusedActivation, beta: float = 1.0
) -> Value:
    numbers = {key.removeprefix("activation_"): value for key, value in vars(fused).items() if isinstance(value, float)}
    return named_activation(builder, gemm(builder, a, b, c, how=how, beta=beta), fused.activation, numbers)


def mat_mul_n_bits(
    builder: Builder,
    a: Value,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    groups: Array | None = None,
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

    def unpacked(array: Array) -> Array:
        rows = array.reshape(N, -1)
        return unpack_four_bits(rows) if bits == 4 and array.dtype == np.uint8 else rows

    zeros = 2 ** (bits - 1) if zero_points is None else unpacked(zero_points)[:, :blocks, None]
    w = (unpacked(b).reshape(N, blocks, block_size).astype(np.float32) - zeros) * scales.reshape(N, blocks, 1)
    return builder.matmul(a, builder.constant(w.reshape(N, -1)[:, :K].T, a.dtype), bias)


def labels_of(term: str, ellipsis_axes: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *(f".{index}" for index in range(ellipsis_axes, 0, -1) if dots), *after]


def arranged(builder: Builder, x: Value, labels: Labels, *groups: Labels) -> Value:
    """With an axis for each group of labels."""
    moved = builder.transpose(x, [labels.index(label) for group in groups for label in group])
    return builder.reshape(moved, [math.prod(x.shape[labels.index(label)] for label in group) for group in groups])


def reduced(builder: Builder, x: Value, labels: Labels, needed: set[str]) -> Term:
    """With each label once, and only those that are needed."""
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest = [axis for axis in range(x.ndim) if axis not in pair]
        size = x.shape[pair[0]]
        require(size == x.shape[pair[1]], f"the axes labelled {twice!r} of shape {x.shape} must be as long")
        squares = builder.reshape(builder.transpose(x, rest + pair), [*(x.shape[axis] for axis in rest), size * size])
        x = builder.gather(squares, builder.constant(np.arange(size) * (size + 1), INT64), -1)
        labels = [*(labels[axis] for axis in rest), twice]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return builder.reduce(ReduceSum, x, summed, keep_axes=False), [label for label in labels if label in needed]


def product(builder: Builder, left: Term, right: Term, needed: set[str]) -> Term:
    a, a_labels = left
    b, b_labels = right
    sizes = dict(zip(a_labels, a.shape, strict=True))
    sizes |= {label: size for label, size in zip(b_labels, b.shape, strict=True) if sizes.get(label, 1) == 1}
    a, b = (builder.expand(x, [sizes[label] for label in labels]) for x, labels in (left, right))
    shared = [label for label in a_labels if label in b_labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([label for label in labels if label not in shared] for labels in (a_labels, b_labels))
    a = arranged(builder, a, a_labels, batch, rows, inner)
    y = builder.matmul(a, arranged(builder, b, b_labels, batch, inner, columns))
    return builder.reshape(y, [sizes[label] for label in batch + rows + columns]), batch + rows + columns


def einsum(builder: Builder, first: Value, *others: Value, equation: str) -> Value:
    inputs = first, *others
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    is_valid = all(re.fullmatch(r"[A-Za-z]*(\.{3})?[A-Za-z]*", term) for term in (*terms, right))
    require(is_valid and len(terms) == len(inputs), f"the equation {equation!r} does not describe {len(inputs)} inputs")
    hidden = [x.ndim - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    each_labels = [*map(labels_of, terms, hidden)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    wanted = labels_of(right, max(hidden))
    fits = all(len(labels) == x.ndim for labels, x in zip(each_labels, inputs, strict=True))
    fits = fits and len(set(wanted)) == len(wanted) and set(wanted) <= set().union(*each_labels)
    require(fits, f"the equation {equation!r} does not fit the shapes {[x.shape for x in inputs]}")

    term = reduced(builder, first, each_labels[0], set(wanted).union(*each_labels[1:]))
    for position, x in enumerate(others, 1):
        later = set(wanted).union(*each_labels[position + 1 :])
        term = product(builder, term, reduced(builder, x, each_labels[position], later | set(term[1])), later)
    return arranged(builder, *term, *([label] for label in wanted))


TABLE = (*named(einsum, gemm, mat_mul), *named(fused_gemm, fused_mat_mul, mat_mul_n_bits, domain="com.microsoft."))
