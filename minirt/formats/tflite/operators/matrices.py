"""Operators that are matrix products at heart."""

import tflite

from minirt.formats.tflite.converter import Call, Converter, Weighted
from minirt.formats.tflite.operators.windows import bias_vector
from minirt.formats.tflite.schema import Operator, Options
from minirt.graph import compose
from minirt.graph.ir import Value
from minirt.opdefs.base import require


def fully_connected(call: Call) -> Value:
    """The weights are [out, in]. Whatever its shape, the input is read as rows of `in` values."""
    x, w = call.x, call.input_of_rank(1, 2)
    outputs, inputs = w.shape
    y = call.builder.matmul(
        call.builder.reshape(x, (-1, inputs)), call.builder.transpose(w, (1, 0)), bias_vector(call, 2)
    )
    if not call.options.keep_num_dims:
        return y
    require(x.shape[-1:] == (inputs,), f"with keep_num_dims, x {x.shape} and w {w.shape} must end in the same size")
    return call.builder.reshape(y, (*x.shape[:-1], outputs))


def fully_connected_refusal(operator: Operator, options: Options) -> str | None:
    is_plain = options.weights_format == tflite.FullyConnectedOptionsWeightsFormat.DEFAULT
    return None if is_plain else "with shuffled weights"


def batch_matmul(call: Call) -> Value:
    def operand(position: int, is_transposed: bool) -> Value:
        x = call.input(position)
        require(x.ndim >= 2, f"input {position} needs at least two axes, got shape {x.shape}")
        return call.builder.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if is_transposed else x

    return call.builder.matmul(operand(0, call.options.adj_x), operand(1, call.options.adj_y))


def lstm(call: Call) -> tuple[Value, ...]:
    """After the activation and the state, the file names the kernel's two scratch tensors as outputs too."""
    x, activation, weights, bias, state = call.all_inputs
    joined, gates = compose.lstm_gates(call.builder, x, activation, weights, bias)
    return *compose.lstm_update(call.builder, gates, state), joined, gates


def lstm_refusal(operator: Operator, options: Options) -> str | None:
    if options.kernel_type != tflite.LSTMKernelType.BASIC:
        return "with the full kernel"
    if options.fused_activation_function != tflite.ActivationFunctionType.TANH:
        return "with an activation other than TANH"
    if options.cell_clip or options.proj_clip:
        return "with clipping"
    return None


CONVERTERS = {
    "FULLY_CONNECTED": Converter(
        fully_connected,
        2,
        "FullyConnectedOptions",
        optional_inputs=1,
        weighted=Weighted(),
        refusal=fully_connected_refusal,
    ),
    "BATCH_MATMUL": Converter(batch_matmul, 2, "BatchMatMulOptions"),
    "LSTM": Converter(
        lstm,
        5,
        "LSTMOptions",
        outputs=4,
        weighted=Weighted(weights=2, bias=3),
        writes_back=((1, 0), (4, 1)),
        fuses_activation=False,
        refusal=lstm_refusal,
    ),
}
