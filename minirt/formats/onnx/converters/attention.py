"""Scaled dot-product attention, as two matrix products around a softmax."""

import math

import numpy as np

from minirt.core.dtypes import BOOL, FLOAT64
from minirt.core.errors import UnsupportedError
from minirt.core.free_sizes import per_shape
from minirt.formats.common import concat, last_two_swapped, scaled, where, widened, with_scalar
from minirt.formats.converter import Strings, Values, named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Add, Equal, Tanh
from minirt.opdefs.movement import Pad
from minirt.opdefs.reduce import ReduceMax, Softmax


def by_heads(builder: Builder, x: Value, heads: int) -> Value:
    """As [batch, head, position, feature]."""
    if x.ndim == 4:
        return x
    require(x.ndim == 3 and heads > 0, f"shape {x.shape} needs 4 axes, or 3 and a number of heads")
    return builder.transpose(builder.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


@per_shape
def causal_mask(queries: int, keys: int, past: int) -> np.ndarray:
    return np.where(np.tri(queries, keys, past, BOOL), 0, -math.inf)


def additive(builder: Builder, mask: Value, scores: Value) -> Value:
    """A mask that is too short hides the rest of the keys."""
    if mask.dtype == BOOL:
        mask = where(builder, mask, builder.constant(0, scores.dtype), builder.constant(-math.inf, scores.dtype))
    mask = builder.cast(builder.with_rank(mask, 4), scores.dtype)
    missing = scores.shape[-1] - mask.shape[-1]
    return builder.emit(Pad((*[(0, 0)] * 3, (0, missing)), value=-math.inf), mask) if missing else mask


def attention(
    builder: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    lengths: Value | None,
    *,
    outputs: Strings,
    is_causal: bool = False,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: np.dtype | None = None,
    qk_matmul_output_mode: int = 0,
) -> Values:
    if lengths or any(outputs[3:]):
        raise UnsupportedError("nonpad_kv_seqlen and qk_matmul_output are not supported")
    queries = widened(builder, by_heads(builder, q, q_num_heads))
    keys, values = (
        concat(builder, *filter(None, (past, by_heads(builder, x, kv_num_heads))), axis=2)
        for past, x in ((past_key, k), (past_value, v))
    )
    batch, heads, length, features = queries.shape
    require(keys.shape[1] > 0 and heads % keys.shape[1] == 0, f"the heads of k {k.shape} must divide those of q")

    def product(a: Value, b: Value) -> Value:
        """Neighbouring heads of `a` may share one of `b`."""
        rows = builder.reshape(a, (batch, keys.shape[1], heads // keys.shape[1] * length, a.shape[-1]))
        return builder.reshape(builder.matmul(rows, builder.cast(b, a.dtype)), (batch, heads, length, b.shape[-1]))

    scores = product(queries, last_two_swapped(builder, keys))
    scores = scaled(builder, scores, max(features, 1) ** -0.5 if scale is None else scale)
    if softcap > 0:
        scores = scaled(builder, builder.emit(Tanh(), scaled(builder, scores, 1 / softcap)), softcap)
    bias = mask and additive(builder, mask, scores)
    if is_causal:
        builder.require_table(scores.shape[2:])
        causal = builder.constant(
            causal_mask(length, keys.shape[2], past_key.shape[2] if past_key else 0), scores.dtype
        )
        bias = builder.emit(Add(), bias, causal) if bias else causal
    scores = builder.emit(Add(), scores, bias) if bias else scores
    scores = builder.cast(scores, FLOAT64) if softmax_precision == FLOAT64 else scores
    weights = builder.cast(builder.emit(Softmax(3), scores), queries.dtype)
    if mask and bias:
        sees_nothing = with_scalar(builder, Equal(), builder.reduce(ReduceMax, bias, [-1], True), -math.inf)
        weights = where(builder, sees_nothing, builder.constant(0, weights.dtype), weights)
    y = builder.cast(product(weights, values), q.dtype)
    if q.ndim == 3:
        y = builder.reshape(builder.transpose(y, (0, 2, 1, 3)), (batch, length, heads * y.shape[-1]))
    return y, keys, values


TABLE = named(attention)
