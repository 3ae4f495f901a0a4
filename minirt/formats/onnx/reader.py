"""From a decoded file to a Program: inputs, outputs, constants, and instructions in an order that can run."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from minirt.core.errors import MinirtError, ModelError, OutOfMemoryError, UnsupportedError, with_context
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.formats.onnx.attributes import read_constant
from minirt.formats.onnx.binding import bind
from minirt.formats.onnx.converters import find_converter
from minirt.formats.onnx.custom import bind_custom
from minirt.formats.onnx.origin import Origin, Pieces
from minirt.formats.onnx.schema import Message, decode_model
from minirt.formats.onnx.tensors import element_type, read_sparse_tensor, read_tensor
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.custom import find_custom_op

Constants = list[tuple[str, np.ndarray]]


def parse(
    data: bytes, folder: str | None = None, pieces: Pieces | None = None, limits: Limits = DEFAULT_LIMITS
) -> Program:
    """`folder` is where the model's external data lies. See `Origin`."""
    origin = Origin(len(data), folder, {} if pieces is None else pieces, limits)
    try:
        return read_model(decode_model(data), origin)
    except MemoryError:
        raise OutOfMemoryError("the model's tensors do not fit in memory") from None


def read_model(model: Message, origin: Origin) -> Program:
    if "graph" not in vars(model):
        raise ModelError("the file is truncated, or is not an ONNX model: it holds no graph")
    opsets = {domain_of(entry): entry.version for entry in model.opset_import}
    if min(opsets.values(), default=0) < 1:
        raise ModelError("the file is truncated or damaged: it names no valid opset")
    graph = model.graph
    if not graph.output:
        raise ModelError("the graph has no outputs")
    origin.budget.limits.check("nodes", len(graph.node), "the model has")

    instructions, constants = read_nodes(graph.node, opsets, origin)
    initializers = [(tensor.name, read_tensor(tensor, origin)) for tensor in graph.initializer]
    initializers += [(sparse.values.name, read_sparse_tensor(sparse, origin)) for sparse in graph.sparse_initializer]
    constants += initializers
    initialized = {name for name, _ in initializers}  # old files list their weights as inputs too
    inputs = tuple(read_spec(info, "input") for info in graph.input if info.name not in initialized)
    outputs = tuple(read_spec(info, "output") for info in graph.output)
    check_names(inputs, outputs, constants, instructions)
    return Program(inputs, outputs, dict(constants), in_running_order(instructions))


def domain_of(message: Message) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def read_spec(info: Message, role: str) -> TensorSpec:
    """An output may leave its type open, but an input may not."""
    kind = info.type.tensor_type
    try:
        if not info.name:
            raise ModelError("the name is missing")
        if vars(info.type) and "tensor_type" not in vars(info.type):
            raise UnsupportedError("only tensors are supported, not sequences, maps or optionals")
        dtype = element_type(kind.elem_type) if kind.elem_type or role == "input" else None
    except MinirtError as error:
        raise with_context(error, f"{role} {info.name!r}") from None
    sizes = (vars(dim).get("dim_value", -1) for dim in kind.shape.dim)
    shape = tuple(size if size >= 0 else None for size in sizes)
    return TensorSpec(info.name, shape if "shape" in vars(kind) else None, dtype)


def read_nodes(nodes: Sequence[Message], opsets: dict[str, int], origin: Origin) -> tuple[list[Instruction], Constants]:
    """What is unsupported is gathered, so that one error tells the user all of it."""
    instructions, constants, unsupported = [], [], set()
    for node in nodes:
        domain, name = domain_of(node), node.name or next(filter(None, node.output), "")
        full_type = f"{domain}.{node.op_type}" if domain else node.op_type
        try:
            if not node.op_type or not node.output:
                raise ModelError("needs an op type and an output")
            if full_type == "Constant":
                value = read_constant(node, origin)
                constants.append((node.output[0], value))
            elif domain not in opsets and find_converter(domain, node.op_type, 1):
                raise ModelError(f"the file is truncated or damaged: it names no opset for {domain or 'ai.onnx'}")
            elif converter := find_converter(domain, node.op_type, opsets.get(domain, 1)):
                instructions.append(bind(converter, node, name, origin))
            elif kind := find_custom_op(full_type, node.op_type):
                instructions.append(bind_custom(kind, node, name, origin))
            else:
                unsupported.add(full_type)
        except UnsupportedError as error:
            unsupported.add(f"{full_type} with {error}")
        except MinirtError as error:
            raise with_context(error, f"{node.op_type} node {name!r}") from None
    if unsupported:
        raise UnsupportedError(f"the model has ops that minirt does not support: {'; '.join(sorted(unsupported))}")
    return instructions, constants


def check_names(
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    constants: Constants,
    instructions: Sequence[Instruction],
) -> None:
    """Every tensor that is read must be defined, and only once."""
    definitions = Counter(name for instruction in instructions for name in instruction.outputs)
    definitions.update([spec.name for spec in inputs] + [name for name, _ in constants])
    for name, count in definitions.items():
        if name and count > 1:
            raise ModelError(f"the tensor {name!r} is defined {count} times")
    for instruction in instructions:
        for name in instruction.inputs:
            if name and name not in definitions:
                raise ModelError(f"{instruction} reads the tensor {name!r}, which nothing defines")
    for spec in outputs:
        if spec.name not in definitions:
            raise ModelError(f"nothing defines the output {spec.name!r}")


def in_running_order(instructions: Sequence[Instruction]) -> tuple[Instruction, ...]:
    """Kahn's algorithm. Taking the earliest instruction that is ready keeps a sorted file as it is."""
    producers = {name: index for index, step in enumerate(instructions) for name in step.outputs if name}
    awaited = [{producers[name] for name in step.inputs if name in producers} for step in instructions]
    followers = defaultdict(list)
    for index, sources in enumerate(awaited):
        for source in sources:
            followers[source].append(index)
    ready = [index for index, sources in enumerate(awaited) if not sources]
    ordered = []
    while ready:
        done = heapq.heappop(ready)
        ordered.append(instructions[done])
        for index in followers[done]:
            awaited[index].remove(done)
            if not awaited[index]:
                heapq.heappush(ready, index)
    for step, sources in zip(instructions, awaited, strict=True):
        if sources:
            raise ModelError(f"the graph has a cycle, so {step} can never run")
    return tuple(ordered)
