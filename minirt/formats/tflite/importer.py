"""Turns a file into a Program: its entry point, its ports and its state."""

from collections.abc import Iterable

from minirt.core.errors import ModelError, UnsupportedError
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.formats.tflite.reader import Reader
from minirt.formats.tflite.schema import FileSignature, FileTensor
from minirt.formats.tflite.scope import Importer, Scope
from minirt.graph.control import renaming
from minirt.graph.program import Program, TensorSpec, Variable


def parse(data: bytes, limits: Limits = DEFAULT_LIMITS, signature: str | None = None) -> Program:
    """The program of a .tflite file. Its weights are read-only views of `data`."""
    file = Reader(data, limits)
    entry = None if signature is None else file.signature(signature)
    program = import_subgraph(file, entry.subgraph if entry else 0)
    if not (program.outputs or entry):
        raise ModelError("the model has no outputs")
    return with_signature_names(program, entry) if entry else program


def import_subgraph(file: Reader, index: int) -> Program:
    importer = Importer(file)
    main = Scope(importer, index)
    if unsupported := sorted({*importer.file.unsupported, *importer.unsupported}):
        listing = "; ".join(unsupported)
        hint = ". minirt.define_op can add a custom operator in NumPy" if "custom op" in listing else ""
        raise UnsupportedError(f"the model needs what minirt does not support: {listing}{hint}")
    if odd := [tensor for tensor in (*main.graph.inputs, *main.graph.outputs) if tensor.kind]:
        raise UnsupportedError(f"the model's {odd[0].name!r} is {odd[0].kind}, which no input or output may be")
    updated = [f"{key} (updated)" for key in main.current]
    instructions = (*main.instructions, *renaming("", main.current.values(), updated))
    variables = tuple(map(Variable, main.current, updated, map(importer.initial_value, main.current)))
    inputs = tuple(map(input_spec, main.graph.inputs))
    outputs = tuple(map(spec, main.graph.outputs))
    return Program(inputs, outputs, main.constants, instructions, variables, tuple(file.signatures))


def spec(tensor: FileTensor) -> TensorSpec:
    return TensorSpec(tensor.name, tensor.signature, tensor.dtype, tensor.quantization)


def input_spec(tensor: FileTensor) -> TensorSpec:
    """Older files cannot tell a scalar from an unknown rank. LiteRT takes such an input for a scalar."""
    return replace(spec(tensor), shape=tensor.signature or ())


def with_signature_names(program: Program, entry: FileSignature) -> Program:
    """An input takes its new name outright. An output may share an input's name, so it only stands for a tensor."""
    inputs = {tensor.name: name for name, tensor in entry.inputs.items()}
    if inputs.keys() != {each.name for each in program.inputs} or len(inputs) < len(entry.inputs):
        raise ModelError("the signature does not match the inputs and outputs of its subgraph")
    taken = {*program.constants, *(name for each in program.instructions for name in each.outputs)}
    new = {name: f"{name} (inner)" for name in entry.inputs if name in taken} | inputs

    def renamed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(new.get(name, name) for name in names)

    # Each output gets a tensor of its own, since two may stand for the same one.
    tensor_names = {name: f"{name} (output)" for name in entry.outputs}
    instructions = [replace(op, inputs=renamed(op.inputs), outputs=renamed(op.outputs)) for op in program.instructions]
    instructions += renaming("", renamed(tensor.name for tensor in entry.outputs.values()), tensor_names.values())
    return replace(
        program,
        inputs=tuple(replace(input_spec(tensor), name=name) for name, tensor in entry.inputs.items()),
        outputs=tuple(replace(spec(tensor), name=name) for name, tensor in entry.outputs.items()),
        constants=dict(zip(renamed(program.constants), program.constants.values(), strict=True)),
        instructions=tuple(instructions),
        tensor_names=tensor_names,
    )
