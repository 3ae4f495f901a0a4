"""What is the same for every operator: checking its form, quantization, and the fused activation.

A quantized operator is its float operator between conversions:

    Dequantize each input -> the float ops -> the fused activation -> Quantize each output

so no converter knows about scales. A later pass finds this pattern and makes integer nodes of it.
"""

from collections.abc import Sequence

import numpy as np
import tflite

from minirt.core.dtypes import INT64, Quantization, is_float
from minirt.core.errors import DTypeError, InputError, ModelError, OutOfMemoryError, UnsupportedError
from minirt.core.immutable import replace
from minirt.formats.tflite.converter import Call, Converter, Domain
from minirt.formats.tflite.options import default_options, enum_names
from minirt.formats.tflite.schema import COMPLEX, Operator, Options, Tensor
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Cast, Clip, Relu
from minirt.opdefs.movement import Concat
from minirt.opdefs.quantize import Dequantize, Quantize

ACTIVATION_NAMES = enum_names(tflite.ActivationFunctionType)
# TANH and SIGN_BIT are left out: LiteRT's kernels skip them without a word, so what a file means by them is unclear.
ACTIVATIONS: dict[str, Op | None] = {"NONE": None, "RELU": Relu(), "RELU_N1_TO_1": Clip(-1, 1), "RELU6": Clip(0, 6)}
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def activation_quantization(tensor: Tensor | None) -> Quantization | None:
    """Integers of 32 bits and more are indices or sizes, whatever scale a converter left on them, or else a bias."""
    return tensor.quantization if tensor and tensor.dtype.itemsize <= 2 else None


def bias_quantization(x: Quantization, weights: Quantization) -> Quantization:
    """A bias is added to the integer sums, so it has their scale. Like LiteRT, we do not trust the one in the file."""
    if x.axis is not None:
        raise ModelError("its input has a scale for each channel, which only weights may have")
    return Quantization.of(np.multiply(x.scale, weights.scale), 0, axis=0)


class Conversion:
    """The `expand` of one instruction. Making one checks all that can be checked without shapes."""

    def __init__(self, converter: Converter, operator: Operator) -> None:
        self.converter, self.operator = converter, operator
        self.options = self.read_options()
        if converter.refusal and (reason := converter.refusal(operator, self.options)):
            raise UnsupportedError(f"{operator.kind} {reason}")
        self.activation = self.read_activation()
        self.check_counts()

    def read_options(self) -> Options:
        wanted, found = self.converter.options, self.operator.options_table
        if callable(wanted):
            return wanted(self.operator.custom_options)
        if wanted is None:
            return Options()
        if found not in (None, wanted):
            raise ModelError(f"its options should be {wanted}, got {found}")
        return self.operator.options if found else default_options(wanted)

    def read_activation(self) -> Op | None:
        number = getattr(self.options, "fused_activation_function", 0) if self.converter.fuses_activation else 0
        name = ACTIVATION_NAMES.get(number, str(number))
        if name not in ACTIVATIONS:
            raise UnsupportedError(f"{self.operator.kind} with the fused activation {name}")
        return ACTIVATIONS[name]

    def check_counts(self) -> None:
        inputs, outputs = self.operator.inputs, self.operator.outputs
        least = max(1, len(inputs)) if self.converter.inputs is None else self.converter.inputs
        most = least + self.converter.optional_inputs
        if not least <= len(inputs) <= most:
            raise ModelError(f"takes {least}{f' to {most}' if most > least else ''} inputs, got {len(inputs)}")
        if None in inputs[:least]:
            raise ModelError(f"input {inputs.index(None)} is missing, and is not optional")
        if len(inputs) <= max(self.converter.updates, default=-1):
            raise ModelError(f"input {max(self.converter.updates)} is missing, and is not optional")
        if not outputs or self.converter.outputs not in (None, len(outputs)):
            raise ModelError(f"gives {self.converter.outputs or 'some'} outputs, but the file names {len(outputs)}")

    def __call__(self, builder: Builder, inputs: Sequence[Value | None]) -> list[Value]:
        try:
            return self.expand(builder, inputs)
        except (InputError, DTypeError) as error:
            pairs = zip(inputs, self.operator.inputs, strict=True)
            if all(value.shape == tensor.shape for value, tensor in pairs if value and tensor):
                raise ModelError(str(error)) from None  # these are the file's own shapes, so the caller is not at fault
            raise
        except MemoryError as error:
            raise OutOfMemoryError(str(error)) from None

    def expand(self, builder: Builder, inputs: Sequence[Value | None]) -> list[Value]:
        zero = 0
        if self.keeps_integers():
            zero = next((int(np.ravel(scale.zero_point)[0]) for scale in self.quantizations()), 0)
        else:
            inputs = [value and self.real_input(builder, value, position) for position, value in enumerate(inputs)]
        call = Call(builder, self.operator, self.options, inputs, zero)
        moves_complex = self.converter.domain is Domain.EITHER and self.operator.outputs[0].kind == COMPLEX
        results = self.by_parts(call) if moves_complex else self.converted(call)
        tensors = [*self.operator.outputs, *filter(None, (self.operator.inputs[at] for at in self.converter.updates))]
        if len(results) != len(tensors):
            raise ModelError(f"gives {len(results)} outputs, but the file names {len(self.operator.outputs)}")
        if self.activation:
            results[0] = builder.emit(self.activation, results[0])
        return [stored_output(builder, y, tensor) for y, tensor in zip(results, tensors, strict=True)]

    def converted(self, call: Call) -> list[Value]:
        converted = self.converter.convert(call)
        return [converted] if isinstance(converted, Value) else list(converted)

    def by_parts(self, call: Call) -> list[Value]:
        """Complex numbers move as their real parts do, and then as their imaginary ones."""
        builder, pairs = call.builder, list(zip(call.inputs, self.operator.inputs, strict=True))

        def moved(part: int) -> list[Value]:
            index = builder.constant(part, INT64)
            inputs = [
                builder.gather(x, index, 0) if x and tensor and tensor.kind == COMPLEX else x for x, tensor in pairs
            ]
            return self.converted(replace(call, inputs=inputs))

        reals = moved(0)
        if self.operator.kind in RESHAPES:
            return [builder.reshape(call.x, (2, *reals[0].shape))]
        results = zip(reals, moved(1), strict=True)
        return [builder.emit(Concat(0), *(builder.with_rank(y, y.ndim + 1) for y in parts)) for parts in results]

    def quantizations(self) -> set[Quantization]:
        return set(filter(None, map(activation_quantization, (*self.operator.inputs, *self.operator.outputs))))

    def keeps_integers(self) -> bool:
        if self.converter.domain is not Domain.EITHER:
            return self.converter.domain is Domain.STORED
        scales = self.quantizations()
        one_meaning = len(scales) <= 1 and all(scale.axis is None for scale in scales)
        return one_meaning and not self.activation and not is_float(self.operator.outputs[0].dtype)

    def real_input(self, builder: Builder, value: Value, position: int) -> Value:
        tensors, roles = self.operator.inputs, self.converter.weighted
        quantization = activation_quantization(tensors[position])
        if roles and value.dtype.kind in "iu":
            x, weights = activation_quantization(tensors[roles.x]), activation_quantization(tensors[roles.weights])
            if position == roles.bias and x and weights:
                quantization = bias_quantization(x, weights)
            elif position == roles.weights and not x and weights and not np.any(weights.zero_point):
                # The first float models with 8-bit weights came before the int8 type, and call signed bytes uint8.
                value = builder.emit(Cast("int8"), value) if value.dtype == np.uint8 else value
        return builder.emit(Dequantize(quantization, "float32"), value) if quantization else value


def stored_output(builder: Builder, y: Value, tensor: Tensor) -> Value:
    if is_float(y.dtype) and tensor.quantization:
        return builder.emit(Quantize(tensor.quantization, tensor.dtype.name), y)
    if y.dtype != tensor.dtype:
        raise ModelError(f"gives {y.dtype.name}, but the file declares {tensor.name!r} as {tensor.dtype.name}")
    return y
