"""Matrix products, and the recurrent layers that are made of them."""

from __future__ import annotations

import numpy as np

from minirt.core.dtypes import FLOAT32, is_half
from minirt.core.errors import DTypeError
from minirt.functions.arguments import Operand
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_floats, require_same_dtype, require_shape
from minirt.opdefs.elementwise import Mul
from minirt.opdefs.recurrent import LSTM


def matmul(builder: Builder, a: Operand, b: Operand, *, kernel: str | None = None) -> Value:
    """`a @ b` as in NumPy: the axes before the last two broadcast, and either side may be a vector."""
    return builder.matmul(a, b)


def fully_connected(
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    scale: Operand | None = None,
    kernel: str | None = None,
) -> Value:
    """`x @ w.T + bias`, for `x` [..., inputs] and `w` [outputs, inputs].

    With a `scale`, which is a scalar or has an entry for each output, `w` is int8 and stands for `scale * w`.
    """
    require_floats("x", x)
    require(w.ndim == 2, f"w must have 2 axes (outputs, inputs), got {w.ndim}: shape {w.shape}")
    require(x.shape[-1:] == w.shape[1:], f"w {w.shape} expects {w.shape[1]} inputs on the last axis of x {x.shape}")
    if (w.dtype == np.int8) != (scale is not None):
        raise DTypeError(f"an int8 w needs a scale, and no other takes one; got {w.dtype.name} and scale {scale}")
    if scale is not None:
        if scale.dtype != FLOAT32:  # as files hold it, whatever the type of x
            require_same_dtype(x=x, scale=scale)
        if scale.shape != ():
            require_shape("scale, unless it is a scalar,", scale, w.shape[:1])
        wide = FLOAT32 if is_half(x.dtype) else x.dtype
        column = builder.reshape(builder.cast(scale, wide), (scale.size, 1))
        w = builder.cast(builder.emit(Mul(), builder.cast(w, wide), column), x.dtype)
    require_same_dtype(x=x, w=w, bias=bias)
    return builder.matmul(x, builder.transpose(w, (1, 0)), bias)


def lstm(
    builder: Builder,
    x: Operand,
    w: Operand,
    r: Operand,
    bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    cell: Operand | None = None,
    lengths: Operand | None = None,
    direction: str = "forward",
    kernel: str | None = None,
) -> tuple[Value, ...]:
    """ONNX's LSTM over a sequence. Gives every step's hidden state, the last hidden state and the last cell state.

    The direction is "forward", "reverse" or "bidirectional". With D passes (2 if bidirectional, else 1), H units,
    and the gates in the order input, output, forget, candidate:

        x [steps, batch, inputs]    w [D, 4H, inputs]    r [D, 4H, H]    bias [D, 8H], w's and then r's
        hidden, cell [D, batch, H], by default zeros    lengths [batch]    the first result [steps, D, batch, H]
    """
    return builder.emit_all(LSTM(direction), x, w, r, bias, lengths, hidden, cell)


def lstm_cell(
    builder: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    cell: Operand | None = None,
    kernel: str | None = None,
) -> tuple[Value, ...]:
    """One step of TFLite's basic LSTM cell. Gives the next hidden state and the next cell state.

    With H units, and the gates in the order input, candidate, forget, output, which is not that of `lstm`:

        x [..., inputs]    w [4H, inputs + H]    bias [4H]    hidden, cell [..., H], by default zeros
    """
    require_floats("x", x)
    require_same_dtype(x=x, w=w, bias=bias, hidden=hidden, cell=cell)
    require(x.ndim >= 1, f"x must have at least 1 axis, got shape {x.shape}")
    require(w.ndim == 2 and w.shape[0] % 4 == 0, f"w must have shape (4 * units, inputs + units), got {w.shape}")
    units = w.shape[0] // 4
    state_shape = (*x.shape[:-1], units)
    require_shape("w", w, (4 * units, x.shape[-1] + units))
    require_shape("hidden", hidden, state_shape)
    require_shape("cell", cell, state_shape)
    zeros = builder.expand(builder.constant(0, x.dtype), state_shape)
    _, gates = compose.lstm_gates(builder, x, hidden or zeros, w, bias)
    return compose.lstm_update(builder, gates, cell or zeros)
