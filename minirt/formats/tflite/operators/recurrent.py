"""Recurrent layers over a sequence, whose states are variable tensors. Quantized ones compute in float32."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.core.errors import ModelError
from minirt.formats.tflite.conversion import ACTIVATION_NAMES, activation_quantization, bias_quantization
from minirt.formats.tflite.converter import Call, Converter
from minirt.formats.tflite.schema import Operator, Options
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Clip, Neg, Relu, Sigmoid, Tanh, Unary
from minirt.opdefs.movement import Concat
from minirt.opdefs.quantize import Dequantize
from minirt.opdefs.recurrent import RNN, ClippedLSTM, Recurrent

ACTIVATIONS: dict[str, Unary] = {"NONE": Clip(), "RELU": Relu(), "RELU6": Clip(0, 6), "TANH": Tanh()}

# Where the LSTM's inputs start. Its gates are input, forget, cell, output, and its peepholes input, forget, output.
WEIGHTS, RECURRENT_WEIGHTS, PEEPHOLES, BIASES, PROJECTION, HIDDEN, CELL, LAYER_NORMS = 1, 5, 9, 12, 16, 18, 19, 20


def activation_refusal(operator: Operator, options: Options) -> str | None:
    name = ACTIVATION_NAMES.get(options.fused_activation_function, "unknown")
    return None if name in ACTIVATIONS else f"with the activation {name}"


def lstm_refusal(operator: Operator, options: Options) -> str | None:
    if any(operator.inputs[PROJECTION:HIDDEN] + operator.inputs[LAYER_NORMS:]) or options.diagonal_recurrent_tensors:
        return "with a projection, layer normalization or diagonal weights"
    return activation_refusal(operator, options)


def activation_of(call: Call) -> Unary:
    return ACTIVATIONS[ACTIVATION_NAMES[call.options.fused_activation_function]]


def emit(
    call: Call, op: Recurrent, w: Value, r: Value, bias: Value, states: Sequence[Value], *rest: Value | None
) -> list[Value]:
    """One pass, with one bias. The states have the shape [batch, units]."""
    builder, order = call.builder, (0, 1, 2) if call.options.time_major else (1, 0, 2)
    biases = call.emit(
        Concat(0), builder.reshape(bias, (bias.size,)), builder.constant(np.zeros(bias.size), bias.dtype)
    )
    w, r, biases, *given = (builder.with_rank(x, x.ndim + 1) for x in (w, r, biases, *states))
    y, *last = builder.emit_all(
        op, builder.transpose(call.input_of_rank(0, 3), order), w, r, biases, None, *given, *rest
    )
    steps = builder.transpose(builder.reshape(y, y.shape[:1] + y.shape[2:]), order)
    return [steps, *(builder.reshape(state, state.shape[1:]) for state in last)]


def real_bias(call: Call, gate: int) -> Value | None:
    bias = call.optional_input(BIASES + gate)
    if bias is None or bias.dtype.kind == "f":
        return bias
    x, w = (activation_quantization(call.operator.inputs[position]) for position in (0, WEIGHTS + gate))
    if not (x and w):
        raise ModelError("an integer bias needs a quantized input and quantized weights")
    return call.emit(Dequantize(bias_quantization(x, w), "float32"), bias)


def sequence_lstm(call: Call) -> list[Value]:
    is_coupled = call.optional_input(WEIGHTS) is None

    def joined(into: Value | None, forget: Value | None, *others: Value | None) -> Value:
        """In the op's order. A coupled input gate is one less the forget gate, the sigmoid of minus its sum."""
        gates = [call.emit(Neg(), forget) if is_coupled and forget else into, others[-1], forget, *others[:-1]]
        require(all(gates), "a gate lacks some of its tensors")
        return call.emit(Concat(0), *gates)

    w, r = (joined(*map(call.optional_input, range(first, first + 4))) for first in (WEIGHTS, RECURRENT_WEIGHTS))
    bias, peepholes = joined(*(real_bias(call, gate) for gate in range(4))), None
    if call.optional_input(PEEPHOLES + 1):
        peepholes = call.builder.with_rank(joined(*map(call.optional_input, range(PEEPHOLES, PEEPHOLES + 3))), 2)
    activations, clip = (Sigmoid(), activation_of(call), activation_of(call)), call.options.cell_clip
    op = ClippedLSTM(activations=activations, couple_gates=is_coupled, cell_clip=clip if clip > 0 else math.inf)
    return emit(call, op, w, r, bias, (call.input(HIDDEN), call.input(CELL)), peepholes)


def sequence_rnn(call: Call) -> list[Value]:
    _, w, r, bias, hidden = call.all_inputs
    return emit(call, RNN(activations=(activation_of(call),)), w, r, bias, (hidden,))


CONVERTERS = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Converter(
        sequence_lstm,
        1,
        "UnidirectionalSequenceLSTMOptions",
        optional_inputs=23,
        updates=(HIDDEN, CELL),
        fuses_activation=False,
        refusal=lstm_refusal,
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Converter(
        sequence_rnn, 5, "SequenceRNNOptions", updates=(4,), fuses_activation=False, refusal=activation_refusal
    ),
}
