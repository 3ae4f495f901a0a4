"""LSTM, GRU and RNN."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Literal

import numpy as np

from minirt.core.errors import UnsupportedError
from minirt.formats.onnx.attributes import Floats, Strings
from minirt.formats.onnx.binding import Converter
from minirt.formats.onnx.converters.common import MICROSOFT
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh, Unary
from minirt.opdefs.recurrent import GRU, LSTM, RNN, Recurrent

ACTIVATIONS = {kind.name.lower(): kind for kind in (Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh)}
STATES = (5, 6)  # the positions of the hidden state and of the cell

Direction = Literal["forward", "reverse", "bidirectional"]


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


def emit(
    builder: Builder, op: Recurrent, inputs: Sequence[Value | None], size: int | None, layout: int
) -> Sequence[Value]:
    """Layout 1 puts the batch first in the sequences and the states."""
    r = inputs[2]
    require(r is None or size is None or r.shape[-1:] == (size,), f"hidden_size {size} contradicts r {r and r.shape}")
    if layout == 0:
        return builder.emit_all(op, *inputs)

    def swapped(value: Value) -> Value:
        return builder.transpose(value, (1, 0, 2))

    y, *states = builder.emit_all(op, *(swapped(x) if x and i in (0, *STATES) else x for i, x in enumerate(inputs)))
    return builder.transpose(y, (2, 0, 1, 3)), *map(swapped, states)


def rnn(
    builder: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> Sequence[Value]:
    names = activations if direction == "bidirectional" else activations[:1]  # the default has two in any case
    op = RNN(direction, named_activations(names, activation_alpha, activation_beta), clip)
    return emit(builder, op, (x, w, r, bias, lengths, hidden), hidden_size, layout)


def gru(
    builder: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
) -> Sequence[Value]:
    op = GRU(direction, named_activations(activations, activation_alpha, activation_beta), clip, linear_before_reset)
    return emit(builder, op, (x, w, r, bias, lengths, hidden), hidden_size, layout)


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
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
) -> Sequence[Value]:
    op = LSTM(direction, named_activations(activations, activation_alpha, activation_beta), clip, input_forget)
    return emit(builder, op, (x, w, r, bias, lengths, hidden, cell, peepholes), hidden_size, layout)


def real_weights(builder: Builder, w: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> Value:
    """From [pass, in, out], with a scale for each pass or for each of its outputs."""
    require(w.ndim == 3 and scale.shape in (w.shape[:1], w.shape[::2]), f"scales {scale.shape} do not fit {w.shape}")
    builder.require_table(w.shape)
    scale, zero_point = (each.reshape(len(w), -1, 1).astype(np.float32) for each in (scale, zero_point))
    return builder.constant((w.transpose(0, 2, 1) - zero_point) * scale)


def dynamic_quantize_lstm(
    builder: Builder,
    x: Value,
    w: np.ndarray,
    r: np.ndarray,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Value | None,
    w_scale: np.ndarray,
    w_zero_point: np.ndarray,
    r_scale: np.ndarray,
    r_zero_point: np.ndarray,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
) -> Sequence[Value]:
    """In float32. onnxruntime also rounds the inputs and the state to 8 bits, which is less exact."""
    op = LSTM(direction, named_activations(activations, activation_alpha, activation_beta), clip, input_forget)
    weights = real_weights(builder, w, w_scale, w_zero_point), real_weights(builder, r, r_scale, r_zero_point)
    return emit(builder, op, (x, *weights, bias, lengths, hidden, cell, peepholes), hidden_size, 0)


TABLE = (
    Converter("DynamicQuantizeLSTM", dynamic_quantize_lstm, domain=MICROSOFT),
    Converter("GRU", gru),
    Converter("LSTM", lstm),
    Converter("RNN", rnn),
)
