"""Matrix products, and the LSTM that is built on them."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Literal

from minirt.core.errors import UnsupportedError
from minirt.formats.onnx.attributes import Floats, Strings
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import scaled, widened
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import broadcast_shape, require, require_same_dtype
from minirt.opdefs.elementwise import Add, Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh, Unary
from minirt.opdefs.recurrent import LSTM

ACTIVATIONS = {kind.name.lower(): kind for kind in (Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh)}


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


def named_activations(names: Strings, alphas: Floats, betas: Floats) -> tuple[Unary, ...]:
    """Each activation that has an alpha or a beta takes the next from the list, while there is one."""
    supply = {"alpha": list(alphas), "beta": list(betas)}
    activations = []
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        kind = ACTIVATIONS[name.lower()]
        activations.append(
            kind(**{field.name: supply[field.name].pop(0) for field in fields(kind) if supply[field.name]})
        )
    return tuple(activations)


def lstm(
    builder: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
) -> Sequence[Value]:
    """Layout 1 puts the batch first in the sequences and the states."""
    require(hidden_size is None or r.shape[-1:] == (hidden_size,), f"hidden_size {hidden_size} contradicts r {r.shape}")
    op = LSTM(direction, named_activations(activations, activation_alpha, activation_beta), clip, input_forget)
    if layout == 0:
        return builder.emit_all(op, x, w, r, bias, lengths, hidden, cell, peepholes)

    def swapped(value: Value) -> Value:
        return builder.transpose(value, (1, 0, 2))

    states = (None if state is None else swapped(state) for state in (hidden, cell))
    y, *last_states = builder.emit_all(op, swapped(x), w, r, bias, lengths, *states, peepholes)
    return builder.transpose(y, (2, 0, 1, 3)), *map(swapped, last_states)


TABLE = (
    Converter("Gemm", gemm),
    Converter("LSTM", lstm),
    Converter("MatMul", matmul),
)
