"""Turns the operators of a file into the instructions of a Program."""

import numpy as np

from minirt.core.errors import ModelError, UnsupportedError, with_context
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.formats.tflite.conversion import Conversion
from minirt.formats.tflite.custom import custom_converter
from minirt.formats.tflite.operators import BUILTIN, CUSTOM
from minirt.formats.tflite.reader import read_model
from minirt.formats.tflite.schema import ModelFile, Operator, Tensor
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.custom import find_custom_op


def parse(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Program:
    """The program of a .tflite file. Its weights are read-only views of `data`."""
    model = read_model(data, limits)
    instructions, unsupported = [], list(model.unsupported)
    for operator in model.operators:
        try:
            instructions.append(instruction(operator))
        except UnsupportedError as error:
            unsupported.append(str(error))
        except ModelError as error:
            raise with_context(error, f"{operator.kind} node {operator.name!r}") from None
    if unsupported:
        raise UnsupportedError(f"the model needs what minirt does not support: {'; '.join(sorted(set(unsupported)))}")
    constants = find_constants(model)
    inputs, outputs = tuple(map(input_spec, model.inputs)), tuple(map(spec, model.outputs))
    return Program(inputs, outputs, constants, tuple(instructions))


def spec(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.name, tensor.signature, tensor.dtype, tensor.quantization)


def input_spec(tensor: Tensor) -> TensorSpec:
    """Older files cannot tell a scalar from an unknown rank. LiteRT takes such an input for a scalar."""
    return replace(spec(tensor), shape=tensor.signature or ())


def instruction(operator: Operator) -> Instruction:
    converter = (CUSTOM if operator.is_custom else BUILTIN).get(operator.kind)
    if converter is None and operator.is_custom and (kind := find_custom_op(operator.kind)):
        converter = custom_converter(kind, operator)
    if converter is None:
        raise UnsupportedError(f"custom operator {operator.kind!r}" if operator.is_custom else operator.kind)
    inputs = tuple(tensor.name if tensor else "" for tensor in operator.inputs)
    return Instruction(
        operator.name,
        operator.kind,
        inputs,
        tuple(tensor.name for tensor in operator.outputs),
        Conversion(converter, operator),
        needs_data=tuple(position for position, name in enumerate(inputs) if name and position in converter.needs_data),
        reads_only_shapes=converter.reads_only_shapes,
    )


def find_constants(model: ModelFile) -> dict[str, np.ndarray]:
    """Follow the operators in order, and check that each tensor has exactly one source."""
    defined: set[Tensor] = set()
    constants = {}

    def write(tensor: Tensor) -> None:
        if tensor in defined:
            raise ModelError(f"the tensor {tensor.name!r} is defined twice")
        defined.add(tensor)

    def read(tensor: Tensor) -> None:
        if tensor not in defined:
            if tensor.data is None:
                raise ModelError(f"the tensor {tensor.name!r} has no data, and is read before any operator writes it")
            constants[tensor.name] = tensor.data
            defined.add(tensor)

    for tensor in model.inputs:
        write(tensor)
    for operator in model.operators:
        for tensor in filter(None, operator.inputs):
            read(tensor)
        for tensor in operator.outputs:
            write(tensor)
    if not model.outputs:
        raise ModelError("the model has no outputs")
    for tensor in model.outputs:
        read(tensor)
    return constants
