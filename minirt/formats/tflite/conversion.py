"""What is the same for every operator: its options, quantization, and the fused activation.

A quantized operator is its float operator between conversions:

    Dequantize each input -> the float ops -> the fused activation -> Quantize each output

so no converter knows about scales. A later pass finds this pattern and makes integer nodes of it.

Besides single options, a converter may ask for all the `options`, for the file's `operator`, and for `zero`: what
stands for 0 in its inputs, which is the zero point if they are still quantized. If it has inputs named `x`, `w` and
`bias`, it must compute `x * w + bias`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np

from minirt.core.dtypes import INT64, Quantization, is_float
from minirt.core.errors import DTypeError, InputError, ModelError, UnsupportedError
from minirt.formats.converter import Binding, Convert, Converter, Ints, emit_op
from minirt.formats.tflite.layouts import ACTIVATION_NAMES, OPTION_TABLES
from minirt.formats.tflite.options import read_flex_map, read_options
from minirt.formats.tflite.schema import COMPLEX, FileTensor, Operator, Options
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import CustomOp, Op, require
from minirt.opdefs.elementwise import Cast, Clip, Relu
from minirt.opdefs.movement import Concat
from minirt.opdefs.quantize import Dequantize, Quantize

# TANH and SIGN_BIT are left out: LiteRT's kernels skip them without a word, so what a file means by them is unclear.
ACTIVATIONS: dict[str, Op | None] = {"NONE": None, "RELU": Relu(), "RELU_N1_TO_1": Clip(-1, 1), "RELU6": Clip(0, 6)}
# The tables of options, by their names in capitals.
OWN_TABLES = {name.upper().removesuffix("OPTIONS"): name for name, _ in OPTION_TABLES.values()}
OPTIONS_UNREAD = ("ARG_MAX", "ARG_MIN", "CAST", "SHAPE")  # theirs only repeat the types of tensors
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def flattened(builder: Builder, x: Value, name: str) -> Value:
    return x if x.ndim == 1 else builder.reshape(x, (x.size,))


def with_axes(count: int, builder: Builder, x: Value, name: str) -> Value:
    require(x.ndim == count, f"{name} must have {count} axes, got shape {x.shape}")
    return x


# LiteRT takes a list, or a bias, from a tensor of any shape.
FlatInts = Annotated[Ints, flattened]
Vector = Annotated[Value, flattened]
Rank1 = Annotated[Value, functools.partial(with_axes, 1)]
Rank2 = Annotated[Value, functools.partial(with_axes, 2)]
Rank3 = Annotated[Value, functools.partial(with_axes, 3)]
Rank4 = Annotated[Value, functools.partial(with_axes, 4)]
Rank5 = Annotated[Value, functools.partial(with_axes, 5)]


def counted(name: str, numbers: Ints, count: int) -> Ints:
    require(len(numbers) == count, f"{name} must hold {count} integers, got {numbers}")
    return numbers


class LiteConverter(Converter):
    """A row of a table of TFLite operators."""

    # The schema's table, unless that has the operator's name. Or a decoder of custom options.
    options: str | Callable[[bytes], Options] = ""
    # What it is given for a quantized input: the real numbers, or the stored integers. "either" is for one that only
    # moves or selects, so that the integers will do if they mean the same on both sides.
    takes: Literal["real", "stored", "either"] = "real"
    takes_complex: bool = False
    updates: tuple[int, ...] = ()  # the inputs that are variable tensors. Their next values follow the results
    writes_back: tuple[tuple[int, int], ...] = ()  # (input, output): LiteRT also copies that output into that input
    fuses_activation: bool = True  # whether `fused_activation_function`, if it has one, applies to the first result
    refusal: Callable[[Operator, Options], str | None] | None = None  # says what is unsupported, to follow "with"

    def options_of(self, operator: Operator) -> Options:
        if callable(self.options):
            return self.options(operator.custom_options)
        wanted = self.options or OWN_TABLES.get(self.op_type.replace("_", ""))
        return read_options(operator, None if self.op_type in OPTIONS_UNREAD else wanted)


# For the operators that only move data.
mover = functools.partial(LiteConverter, takes="either", takes_complex=True)


def in_capitals(row: Callable[[str, Convert], LiteConverter], *functions: Convert) -> list[LiteConverter]:
    """Rows for the converters that have their operator's name, as `conv_2d` has that of CONV_2D."""
    return [row(function.__name__.upper(), function) for function in functions]


def activation_quantization(tensor: FileTensor | None) -> Quantization | None:
    """Integers of 32 bits and more are indices or sizes, whatever scale a converter left on them, or else a bias."""
    return tensor.quantization if tensor and tensor.dtype.itemsize <= 2 else None


def bias_quantization(x: Quantization, weights: Quantization) -> Quantization:
    """A bias is added to the integer sums, so it has their scale. Like LiteRT, we do not trust the one in the file."""
    if x.axis is not None:
        raise ModelError("its input has a scale for each channel, which only weights may have")
    return Quantization.of(np.multiply(x.scale, weights.scale), 0, axis=0)


def fused_activation(options: Options) -> Op | None:
    number = getattr(options, "fused_activation_function", 0)
    name = ACTIVATION_NAMES.get(number, str(number))
    if name not in ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {name}")
    return ACTIVATIONS[name]


def complex_part(builder: Builder, x: Value, part: int) -> Value:
    """The real parts are 0, and the imaginary ones 1."""
    return builder.gather(x, builder.constant(part, INT64), 0)


class LiteBinding(Binding):
    def __init__(self, converter: LiteConverter, operator: Operator, inputs: Sequence[str]) -> None:
        options = converter.options_of(operator)
        if converter.refusal and (reason := converter.refusal(operator, options)):
            raise UnsupportedError(reason)
        self.activation = fused_activation(options) if converter.fuses_activation else None
        if not operator.outputs:
            raise ModelError("the file names no outputs")
        self.operator = operator
        self.moves_complex = converter.takes == "either" and operator.outputs[0].kind == COMPLEX
        self.keeps_integers = converter.takes == "stored"
        zero = 0
        if converter.takes == "either" and not self.activation and not is_float(operator.outputs[0].dtype):
            scales = set(filter(None, map(activation_quantization, (*operator.inputs, *operator.outputs))))
            self.keeps_integers = len(scales) <= 1 and all(scale.axis is None for scale in scales)
            zero = next((int(np.ravel(scale.zero_point)[0]) for scale in scales if self.keeps_integers), 0)
        super().__init__(converter, inputs, vars(options) | {"options": options, "operator": operator, "zero": zero})
        if len(self.inputs) <= max(converter.updates, default=-1):
            raise ModelError(f"input {max(converter.updates)} is missing")
        self.written = [*operator.outputs, *filter(None, (operator.inputs[position] for position in converter.updates))]

    def __call__(self, builder: Builder, inputs: Sequence[Value | None]) -> list[Value]:
        try:
            given = inputs if self.keeps_integers else self.real_inputs(builder, inputs)
            results = list(self.by_parts(builder, given) if self.moves_complex else super().__call__(builder, given))
            if len(results) != len(self.written):
                raise ModelError(f"gives {len(results)} outputs, but the file names {len(self.written)}")
            if self.activation:
                results[0] = builder.emit(self.activation, results[0])
            return [stored_output(builder, y, tensor) for y, tensor in zip(results, self.written, strict=True)]
        except (InputError, DTypeError) as error:
            pairs = zip(inputs, self.operator.inputs, strict=False)
            if all(value.shape == tensor.shape for value, tensor in pairs if value and tensor):
                raise ModelError(str(error)) from None  # these are the file's own shapes, so the caller is not at fault
            raise

    def by_parts(self, builder: Builder, inputs: Sequence[Value | None]) -> list[Value]:
        """Complex numbers move as their real parts do, and then as their imaginary ones."""
        pairs = list(zip(inputs, self.operator.inputs, strict=False))

        def moved(part: int) -> Sequence[Value]:
            parts = [complex_part(builder, x, part) if x and own and own.kind == COMPLEX else x for x, own in pairs]
            return Binding.__call__(self, builder, parts)

        reals = moved(0)
        if self.operator.kind in RESHAPES and inputs[0]:
            return [builder.reshape(inputs[0], (2, *reals[0].shape))]
        results = zip(reals, moved(1), strict=True)
        return [builder.emit(Concat(0), *(builder.with_rank(y, y.ndim + 1) for y in parts)) for parts in results]

    def real_inputs(self, builder: Builder, inputs: Sequence[Value | None]) -> list[Value | None]:
        names = [slot.name for slot in self.schema.inputs]
        scales = [activation_quantization(tensor) for tensor in self.operator.inputs]
        x, w = (scales[names.index(name)] if "bias" in names else None for name in ("x", "w"))
        reals = []
        for value, name, scale in zip(inputs, names, scales, strict=False):
            if value and name == "bias" and x and w and value.dtype.kind in "iu":
                scale = bias_quantization(x, w)
            elif value and name == "w" and not x and w and value.dtype == np.uint8 and not np.any(w.zero_point):
                # The first float models with 8-bit weights came before the int8 type, and call signed bytes uint8.
                value = builder.emit(Cast("int8"), value)
            reals.append(builder.emit(Dequantize(scale, "float32"), value) if value and scale else value)
        return reals


def stored_output(builder: Builder, y: Value, tensor: FileTensor) -> Value:
    if is_float(y.dtype) and tensor.quantization:
        return builder.emit(Quantize(tensor.quantization, tensor.dtype.name), y)
    if y.dtype != tensor.dtype:
        raise ModelError(f"gives {y.dtype.name}, but the file declares {tensor.name!r} as {tensor.dtype.name}")
    return y


def custom_converter(kind: type[CustomOp]) -> LiteConverter:
    """For an op that the user has defined. Its attributes are a FlexBuffer map, as converters write them."""
    return LiteConverter(kind.name, emit_op, options=lambda data: Options(op=kind.with_attributes(read_flex_map(data))))
