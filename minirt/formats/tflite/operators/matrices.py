"""Operators that are matrix products at heart: dense layers, and recurrent ones."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from minirt.core.errors import ModelError
from minirt.formats.common import last_two_swapped, squeeze
from minirt.formats.converter import Values
from minirt.formats.tflite import conversion
from minirt.formats.tflite.conversion import LiteConverter, Rank2, Rank3, Vector, bias_quantization
from minirt.formats.tflite.layouts import ACTIVATION_NAMES
from minirt.formats.tflite.schema import Operator, Options
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.elementwise import Clip, Neg, Relu, Sigmoid, Tanh, Unary
from minirt.opdefs.movement import Concat
from minirt.opdefs.quantize import Dequantize
from minirt.opdefs.recurrent import RNN, ClippedLSTM, Recurrent

ACTIVATIONS: dict[str, Unary] = {"NONE": Clip(), "RELU": Relu(), "RELU6": Clip(0, 6), "TANH": Tanh()}
BASIC_KERNEL = 1  # of LSTM

# Where the sequence LSTM's inputs start. Its gates are input, forget, cell, output. The cell has no peephole.
WEIGHTS, RECURRENT_WEIGHTS, PEEPHOLES, BIASES, PROJECTION, HIDDEN, CELL, LAYER_NORMS = 1, 5, 9, 12, 16, 18, 19, 20


def fully_connected(builder: Builder, x: Value, w: Rank2, bias: Vector | None, *, keep_num_dims: bool) -> Value:
    """The weights are [out, in]. Whatever its shape, the input is read as rows of `in` values."""
    outputs, inputs = w.shape
    y = builder.matmul(builder.reshape(x, (-1, inputs)), builder.transpose(w, (1, 0)), bias)
    if not keep_num_dims:
        return y
    require(x.shape[-1:] == (inputs,), f"with keep_num_dims, x {x.shape} and w {w.shape} must end in the same size")
    return builder.reshape(y, (*x.shape[:-1], outputs))


def fully_connected_refusal(operator: Operator, options: Options) -> str | None:
    return "shuffled weights" if options.weights_format else None


def batch_matmul(builder: Builder, a: Value, b: Value, *, adj_x: bool, adj_y: bool) -> Value:
    require(a.ndim >= 2 and b.ndim >= 2, f"each input needs at least two axes, got shapes {a.shape} and {b.shape}")
    return builder.matmul(last_two_swapped(builder, a) if adj_x else a, last_two_swapped(builder, b) if adj_y else b)


def lstm(builder: Builder, x: Value, activation: Value, w: Value, bias: Value, state: Value) -> Values:
    """After the activation and the state, the file names the kernel's two scratch tensors as outputs too."""
    joined, gates = compose.lstm_gates(builder, x, activation, w, bias)
    return *compose.lstm_update(builder, gates, state), joined, gates


def lstm_refusal(operator: Operator, options: Options) -> str | None:
    if options.kernel_type != BASIC_KERNEL:
        return "the full kernel"
    if ACTIVATION_NAMES.get(options.fused_activation_function) != "TANH":
        return "an activation other than TANH"
    return "clipping" if options.cell_clip or options.proj_clip else None


def rnn_refusal(operator: Operator, options: Options) -> str | None:
    name = ACTIVATION_NAMES.get(options.fused_activation_function, "unknown")
    return None if name in ACTIVATIONS else f"the activation {name}"


def sequence_lstm_refusal(operator: Operator, options: Options) -> str | None:
    if any(operator.inputs[PROJECTION:HIDDEN] + operator.inputs[LAYER_NORMS:]) or options.diagonal_recurrent_tensors:
        return "a projection, layer normalization or diagonal weights"
    return rnn_refusal(operator, options)


def one_pass(builder: Builder, op: Recurrent, x: Value, tensors: Sequence[Value | None], time_major: bool) -> Values:
    """`tensors` are w, r, one bias, the states and the peepholes, each without the axis of the passes."""
    order = (0, 1, 2) if time_major else (1, 0, 2)
    w, r, bias, *rest = tensors
    if bias:
        no_second_bias = builder.constant(np.zeros(bias.size), bias.dtype)
        bias = builder.emit(Concat(0), builder.reshape(bias, (bias.size,)), no_second_bias)
    w, r, bias, *rest = (each and builder.with_rank(each, each.ndim + 1) for each in (w, r, bias, *rest))
    y, *states = builder.emit_all(op, builder.transpose(x, order), w, r, bias, None, *rest)
    steps = builder.transpose(squeeze(builder, y, (1,)), order)
    return [steps, *(squeeze(builder, state, (0,)) for state in states)]


def sequence_lstm(builder: Builder, x: Rank3, *others: Value | None, operator: Operator, options: Options) -> Values:
    """The states are variable tensors. A quantized layer computes in float32."""
    inputs = x, *others
    is_coupled = inputs[WEIGHTS] is None

    def real_bias(gate: int) -> Value | None:
        bias = inputs[BIASES + gate]
        if bias is None or bias.dtype.kind == "f":
            return bias
        x_scale, w_scale = (conversion.activation_quantization(operator.inputs[at]) for at in (0, WEIGHTS + gate))
        if not (x_scale and w_scale):
            raise ModelError("an integer bias needs a quantized input and quantized weights")
        return builder.emit(Dequantize(bias_quantization(x_scale, w_scale), "float32"), bias)

    def joined(into: Value | None, forget: Value | None, *rest: Value | None) -> Value:
        """In the op's order. A coupled input gate is one less the forget gate, the sigmoid of minus its sum."""
        gates = [builder.emit(Neg(), forget) if is_coupled and forget else into, rest[-1], forget, *rest[:-1]]
        require(all(gates), "a gate lacks some of its tensors")
        return builder.emit(Concat(0), *gates)

    w = joined(*inputs[WEIGHTS:RECURRENT_WEIGHTS])
    r = joined(*inputs[RECURRENT_WEIGHTS:PEEPHOLES])
    bias = joined(*map(real_bias, range(4)))
    peepholes = inputs[PEEPHOLES + 1] and joined(*inputs[PEEPHOLES:BIASES])
    activation = ACTIVATIONS[ACTIVATION_NAMES[options.fused_activation_function]]
    clip = options.cell_clip if options.cell_clip > 0 else math.inf
    op = ClippedLSTM(activations=(Sigmoid(), activation, activation), couple_gates=is_coupled, cell_clip=clip)
    return one_pass(builder, op, x, (w, r, bias, inputs[HIDDEN], inputs[CELL], peepholes), options.time_major)


def rnn(builder: Builder, x: Rank3, w: Value, r: Value, b: Value, state: Value, *, options: Options) -> Values:
    op = RNN(activations=(ACTIVATIONS[ACTIVATION_NAMES[options.fused_activation_function]],))
    return one_pass(builder, op, x, (w, r, b, state), options.time_major)


recurrent = partial(LiteConverter, fuses_activation=False)
TABLE = (
    LiteConverter("FULLY_CONNECTED", fully_connected, refusal=fully_connected_refusal),
    LiteConverter("BATCH_MATMUL", batch_matmul),
    recurrent("LSTM", lstm, writes_back=((1, 0), (4, 1)), refusal=lstm_refusal),
    recurrent("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm, updates=(HIDDEN, CELL), refusal=sequence_lstm_refusal),
    recurrent("UNIDIRECTIONAL_SEQUENCE_RNN", rnn, options="SequenceRNNOptions", updates=(4,), refusal=rnn_refusal),
)
