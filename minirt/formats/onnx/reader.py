"""From a decoded file to a Program: inputs, outputs, constants, and instructions in an order that can run."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from minirt.core.errors import MinirtError, ModelError, UnsupportedError, with_context
from minirt.core.immutable import Record, replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.formats import Pieces
from minirt.formats.onnx.binding import bind, bind_custom, read_constant
from minirt.formats.onnx.control import CONTROL_FLOW, Body, ControlNode
from minirt.formats.onnx.converters import find_converter
from minirt.formats.onnx.schema import Message, changed, decode_model
from minirt.formats.onnx.tensors import FOUR_BIT, Origin, element_type, read_initializer, read_sparse_tensor
from minirt.graph.control import MOST_NESTING, renaming, spliced, untyped
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.base import find_custom_op

Constants = list[tuple[str, np.ndarray]]
Specs = tuple[TensorSpec, ...]
NCHWC = "com.microsoft.nchwc."


def parse(
    data: bytes, folder: str | None = None, pieces: Pieces | None = None, limits: Limits = DEFAULT_LIMITS
) -> Program:
    """`folder` is where the model's external data lies. See `Origin`."""
    origin = Origin(len(data), folder, {} if pieces is None else pieces, limits)
    model = decode_model(data)
    if "graph" not in vars(model):
        raise ModelError("the file is truncated, or is not an ONNX model: it holds no graph")
    opsets = {domain_of(entry): entry.version for entry in model.opset_import}
    if min(opsets.values(), default=0) < 1:
        raise ModelError("the file is truncated or damaged: it names no valid opset")
    if not model.graph.output:
        raise ModelError("the graph has no outputs")
    reader = GraphReader(model.functions, origin)
    program = reader.graph(model.graph, NodeSite(opsets))
    if reader.unsupported:
        raise UnsupportedError(unsupported_message(reader.unsupported))
    return program


def unsupported_message(unsupported: set[str]) -> str:
    if any(name.startswith(NCHWC) for name in unsupported):
        return (
            "onnxruntime saved this file in its nchwc layout, which suits only the CPU that it was optimised on: "
            "load the original model"
        )
    listing = "; ".join(sorted(unsupported))
    return f"the model has ops that minirt does not support: {listing}. minirt.define_op can add an op in NumPy"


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


def fed_inputs(graph: Message) -> list[Message]:
    """Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
    return [info for info in graph.input if info.name not in weights]


def without_sequences(nodes: list[Message]) -> Iterator[Message]:
    """A SplitToSequence that only SequenceAt reads is merged into each of those. Any other use stays unsupported."""
    splits = {y: node for node in nodes if node.op_type == "SplitToSequence" and node.input for y in node.output}
    others = {name for node in nodes if node.op_type != "SequenceAt" for name in node.input} if splits else set()
    for node in nodes:
        if node.op_type == "SequenceAt" and len(node.input) == 2 and (split := splits.get(node.input[0])):
            yield changed(node, input=[split.input[0], node.input[1], *split.input[1:]], attribute=split.attribute)
        elif node.op_type == "SequenceAt":
            yield changed(node, op_type="SequenceAt of any sequence but a SplitToSequence's")
        elif node.op_type != "SplitToSequence" or others.intersection(node.output):
            yield node


class NodeSite(Record):
    """Where a node stands."""

    opsets: dict[str, int]
    depth: int = 0
    calls: tuple[Message, ...] = ()  # the functions that it is in
    attributes: Mapping[str, Message] = {}  # those of the innermost
    absent: frozenset[str] = frozenset()  # and the inputs that its caller left out

    def inner(self, **changes: object) -> "NodeSite":
        if self.depth == MOST_NESTING:
            raise ModelError(f"bodies and functions may be nested at most {MOST_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)

    def resolved(self, node: Message) -> Message:
        """A function's node, with what the call has given."""
        if not self.calls:
            return node
        attributes = []
        for attribute in node.attribute:
            if source := self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                attributes.append(changed(source, name=attribute.name))
        return changed(node, attribute=attributes, input=["" if name in self.absent else name for name in node.input])


class GraphReader:
    """What is unsupported is gathered, so that one error tells the user all of it."""

    def __init__(self, functions: Sequence[Message], origin: Origin) -> None:
        self.functions = {(domain_of(each), each.name, each.overload): each for each in functions}
        self.origin = origin
        self.node_count = 0
        self.unsupported: set[str] = set()
        self.four_bit: set[str] = set()  # the constants that were widened to bytes

    def graph(self, graph: Message, site: NodeSite) -> Program:
        """A body's inputs are its own, and then what it reads from the graphs around it."""
        self.four_bit.update(tensor.name for tensor in graph.initializer if tensor.data_type in FOUR_BIT)
        instructions, constants = self.nodes(graph.node, site)
        if self.unsupported:
            return Program((), (), {}, ())
        initializers = [(tensor.name, read_initializer(tensor, self.origin)) for tensor in graph.initializer]
        initializers += [(each.values.name, read_sparse_tensor(each, self.origin)) for each in graph.sparse_initializer]
        role = "body's input" if site.depth else "input"
        inputs = tuple(read_spec(info, role) for info in fed_inputs(graph))
        outputs = tuple(read_spec(info, "output") for info in graph.output)
        if self.four_bit.intersection(spec.name for spec in outputs):
            raise UnsupportedError("an output of 4 bits is not supported")
        constants += initializers
        if site.depth:
            own = [spec.name for spec in inputs]
            defined = {"", *own, *dict(constants), *(name for each in instructions for name in each.outputs)}
            read = [*(name for each in instructions for name in each.inputs), *(spec.name for spec in outputs)]
            inputs += untyped(dict.fromkeys(name for name in read if name not in defined))
        return checked_program(inputs, outputs, constants, instructions)

    def nodes(self, nodes: Sequence[Message], site: NodeSite) -> tuple[list[Instruction], Constants]:
        self.node_count += len(nodes)
        self.origin.budget.limits.check("nodes", self.node_count, "the model has")
        instructions: list[Instruction] = []
        constants: Constants = []
        for node in without_sequences([*map(site.resolved, nodes)]):
            domain = domain_of(node)
            name = node.name or next(filter(None, node.output), "")
            full_type = f"{domain}.{node.op_type}" if domain else node.op_type
            try:
                if not node.op_type or not node.output:
                    raise ModelError("needs an op type and an output")
                if self.four_bit and node.op_type != "DequantizeLinear" and self.four_bit.intersection(node.input):
                    raise UnsupportedError("a 4-bit input")
                if full_type == "Constant":
                    constants.append((node.output[0], read_constant(node, self.origin)))
                elif domain not in site.opsets and find_converter(full_type, 1):
                    raise ModelError(f"the file is truncated or damaged: it names no opset for {domain or 'ai.onnx'}")
                elif converter := find_converter(full_type, site.opsets.get(domain, 1)):
                    instructions += bind(converter, node, self.origin).instructions(name, node.op_type, node.output)
                elif kind := find_custom_op(full_type, node.op_type):
                    instructions += bind_custom(kind, node, self.origin).instructions(name, node.op_type, node.output)
                elif full_type in CONTROL_FLOW:
                    instructions += self.control_flow(node, name, site)
                elif function := self.functions.get((domain, node.op_type, node.overload)):
                    call = self.call(function, node, site)
                    instructions += [*call.instructions, *renaming(name, (y.name for y in call.outputs), node.output)]
                    constants += call.constants.items()
                else:
                    self.unsupported.add(full_type)
            except UnsupportedError as error:
                self.unsupported.add(f"{full_type} with {error}")
            except MinirtError as error:
                raise with_context(error, f"{node.op_type} node {name!r}") from None
        return instructions, constants

    def control_flow(self, node: Message, name: str, site: NodeSite) -> list[Instruction]:
        graphs = {each.name: each.g for each in node.attribute if "g" in vars(each)}
        bodies = {key: Body(self.graph(graph, site.inner()), len(fed_inputs(graph))) for key, graph in graphs.items()}
        if self.unsupported:
            return []
        lists = {each.name: tuple(each.ints) or (each.i,) for each in node.attribute if each.name not in graphs}
        control = ControlNode(name, node.input, node.output, bodies, lists, site.opsets.get("", 1))
        return CONTROL_FLOW[node.op_type](control)

    def call(self, function: Message, node: Message, site: NodeSite) -> Program:
        if any(function is caller for caller in site.calls):
            raise ModelError("the function calls itself")
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError(f"the function has {len(function.input)} inputs and {len(function.output)} outputs")
        given = [*node.input, *[""] * len(function.input)]
        inner = site.inner(
            opsets=site.opsets | {domain_of(entry): entry.version for entry in function.opset_import},
            calls=(*site.calls, function),
            attributes={each.name: each for each in (*function.attribute_proto, *node.attribute)},
            absent=frozenset(own for own, name in zip(function.input, given, strict=False) if not name),
        )
        self.node_count += 1
        instructions, constants = self.nodes(function.node, inner)
        if self.unsupported:
            return Program((), (), {}, ())
        body = checked_program(untyped(function.input), untyped(function.output), constants, instructions)
        return spliced(body, f"{next(filter(None, node.output), node.name)}/{function.name}/", given)


def checked_program(inputs: Specs, outputs: Specs, constants: Constants, instructions: list[Instruction]) -> Program:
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
    return Program(inputs, outputs, dict(constants), in_running_order(instructions))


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
