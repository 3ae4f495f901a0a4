"""Ops along a sequence: recurrent layers, and Fourier transforms."""

import math
from functools import partial
from typing import Literal

import numpy as np

from minirt.core.dtypes import Quantization
from minirt.core.errors import UnsupportedError
from minirt.formats.common import concat
from minirt.formats.converter import Array, Converter, Floats, Group, Strings, Values
from minirt.formats.onnx.geometry import table
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.elementwise import Elu, HardSigmoid, LeakyRelu, Mul, Relu, Sigmoid, Softplus, Tanh, Unary
from minirt.opdefs.quantize import Dequantize
from minirt.opdefs.recurrent import GRU, LSTM, RNN, Recurrent
from minirt.opdefs.sequences import DFT

ACTIVATIONS = {kind.name.lower(): kind for kind in (Elu, HardSigmoid, LeakyRelu, Relu, Sigmoid, Softplus, Tanh)}


class RecurrentLayer(Group):
    """The attributes of every recurrent layer."""

    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    activations: Strings = ()
    clip: float = math.inf
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0  # 1 puts the batch first in the sequences and the states

    def settings(self, most: int | None = None) -> tuple[str, tuple[Unary, ...], float]:
        """The op's first fields. An activation that has an alpha or a beta takes the next, while there is one."""
        supply = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        activations = []
        for name in self.activations[:most]:
            if name.lower() not in ACTIVATIONS:
                raise UnsupportedError(f"the activation {name!r} is not supported")
            kind = ACTIVATIONS[name.lower()]
            activations.append(kind(**{key: supply[key].pop(0) for key in vars(kind()) if supply[key]}))
        return self.direction, tuple(activations), self.clip


class LstmLayer(RecurrentLayer):
    input_forget: bool = False


class Start(Group):
    """The optional inputs of every recurrent layer."""

    bias: Value | None = None
    lengths: Value | None = None
    hidden: Value | None = None


class CellStart(Start):
    cell: Value | None = None
    peepholes: Value | None = None


def recur(builder: Builder, op: Recurrent, x: Value, w: Value, r: Value, start: Start, layer: RecurrentLayer) -> Values:
    fits = layer.hidden_size is None or r.shape[-1:] == (layer.hidden_size,)
    require(fits, f"hidden_size {layer.hidden_size} contradicts r {r.shape}")
    if layer.layout == 0:
        return builder.emit_all(op, x, w, r, *vars(start).values())

    def swapped(value: Value) -> Value:
        return builder.transpose(value, (1, 0, 2))

    rest = (swapped(value) if value and name in ("hidden", "cell") else value for name, value in vars(start).items())
    y, *states = builder.emit_all(op, swapped(x), w, r, *rest)
    return builder.transpose(y, (2, 0, 1, 3)), *map(swapped, states)


def rnn(builder: Builder, x: Value, w: Value, r: Value, start: Start, *, layer: RecurrentLayer) -> Values:
    most = None if layer.direction == "bidirectional" else 1  # the default has two activations in any case
    return recur(builder, RNN(*layer.settings(most)), x, w, r, start, layer)


def gru(
    builder: Builder,
    x: Value,
    w: Value,
    r: Value,
    start: Start,
    *,
    layer: RecurrentLayer,
    linear_before_reset: bool = False,
) -> Values:
    return recur(builder, GRU(*layer.settings(), linear_before_reset), x, w, r, start, layer)


def lstm(builder: Builder, x: Value, w: Value, r: Value, start: CellStart, *, layer: LstmLayer) -> Values:
    return recur(builder, LSTM(*layer.settings(), layer.input_forget), x, w, r, start, layer)


class Factors(Group):
    scale: Array
    zero_point: Array

    def real(self, builder: Builder, w: Array) -> Value:
        """From [pass, in, out], with a scale for each pass or for each of its outputs."""
        shape = self.scale.shape
        fits = w.ndim == 3 and shape in (w.shape[:1], w.shape[::2]) and self.zero_point.size == self.scale.size > 0
        require(fits, f"scales {shape} do not fit {w.shape}")
        builder.require_table(w.shape)
        passes = []
        for matrix, scale, zero_point in zip(w, self.scale, self.zero_point.reshape(shape), strict=True):
            op = Dequantize(Quantization.of(scale, zero_point, 1), "float32")
            passes.append(builder.emit(op, builder.constant(matrix.T[None])))
        return concat(builder, *passes, axis=0)


def dynamic_quantize_lstm(
    builder: Builder, x: Value, w: Array, r: Array, start: CellStart, of_w: Factors, of_r: Factors, *, layer: LstmLayer
) -> Values:
    """In float32. onnxruntime also rounds the inputs and the state to 8 bits, which is less exact."""
    return lstm(builder, x, of_w.real(builder, w), of_r.real(builder, r), start, layer=layer)


def parts_of(builder: Builder, x: Value) -> Values:
    """A complex signal has a last axis of 2, and a real one of 1."""
    require(x.ndim >= 2 and x.shape[-1] in (1, 2), f"a signal's last axis must have size 1 or 2, got shape {x.shape}")
    return [builder.reshape(part, x.shape[:-1]) for part in builder.split(x, [1] * x.shape[-1], -1)]


def dft(
    builder: Builder, x: Value, dft_length: int | None, axis: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Value:
    parts = parts_of(builder, x)
    axis = normal_axis(axis, x.ndim)
    require(axis < x.ndim - 1, "the last axis holds the real and the imaginary part, and cannot be transformed")
    order = [*(other for other in range(x.ndim - 1) if other != axis), axis]
    is_real = inverse and onesided
    length = dft_length if dft_length is not None else 2 * (x.shape[axis] - 1) if is_real else x.shape[axis]
    y = builder.emit(DFT(length, inverse, onesided), *(builder.transpose(part, order) for part in parts))
    y = builder.slice(y, {0: slice(1)}) if is_real else y
    return builder.transpose(y, [*(1 + order.index(other) for other in range(x.ndim - 1)), 0])


def frame_blocks(frames: int, length: int, step: int) -> Array:
    return (step * np.arange(frames)[:, None] + np.arange(length)).astype(np.int64)


def stft(
    builder: Builder, x: Value, step: int, window: Value | None, length: int | None, *, onesided: bool = True
) -> Value:
    x = builder.reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch writes it
    require(x.ndim == 3, f"the signal must be [batch, samples, 1 or 2], got shape {x.shape}")
    length = length if length is not None else window.size if window else x.shape[1]
    require(not window or window.shape == (length,), f"the window must have {length} entries, one for each sample")
    fits = step > 0 and 0 < length <= x.shape[1]
    require(fits, f"cannot cut frames of {length} every {step} from {x.shape}")
    frames = 1 + (x.shape[1] - length) // step
    block = math.gcd(step, length)
    blocks = table(builder, (frames, length // block), frame_blocks, step // block)

    def framed(part: Value) -> Value:
        """The samples move in the longest blocks that frames share."""
        whole = builder.slice(part, {1: slice(x.shape[1] // block * block)})
        picked = builder.gather(builder.reshape(whole, (x.shape[0], x.shape[1] // block, block)), blocks, 1)
        rows = builder.reshape(picked, (x.shape[0], frames, length))
        return builder.emit(Mul(), rows, window) if window else rows

    y = builder.emit(DFT(length, onesided=onesided), *map(framed, parts_of(builder, x)))
    return builder.transpose(y, (1, 2, 3, 0))


TABLE = (
    Converter("com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm),
    Converter("GRU", gru),
    Converter("LSTM", lstm),
    Converter("RNN", rnn),
    Converter("DFT", partial(dft, axis=1)),  # an attribute at first, and an input later
    Converter("DFT", dft, since=20),
    Converter("STFT", stft),
)
