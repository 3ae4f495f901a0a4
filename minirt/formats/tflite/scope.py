"""Follows a subgraph's operators. Here a variable becomes a chain of plain tensors, one for each of its values."""

from collections.abc import Iterable, Sequence

import numpy as np

from minirt.core.errors import ModelError, UnsupportedError, with_context
from minirt.core.immutable import replace
from minirt.formats.converter import Ints
from minirt.formats.tflite.conversion import LiteBinding, custom_converter
from minirt.formats.tflite.lists import with_list_updates
from minirt.formats.tflite.operators import BUILTIN, CUSTOM
from minirt.formats.tflite.options import read_options
from minirt.formats.tflite.reader import Reader
from minirt.formats.tflite.schema import COMPLEX, RESOURCE, VARIABLE, FileTensor, Operator
from minirt.graph.builder import Builder
from minirt.graph.control import MOST_NESTING, Branch, Loop, controlled, renaming, spliced, untyped
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program
from minirt.opdefs.base import find_custom_op

RESOURCE_PREFIX = "resource variable "


def variable_key(subgraph: int, tensor_name: str) -> str:
    return f"variable {subgraph}/{tensor_name}"


class Importer:
    """What all the subgraphs share. A variable's key is also the name of its value at the start of any of them."""

    def __init__(self, file: Reader) -> None:
        self.file = file
        self.operator_count = 0
        self.unsupported: list[str] = []
        self.examples: dict[str, FileTensor] = {}  # a tensor of each variable's type
        self.initial: dict[str, np.ndarray] = {}

    def initial_value(self, key: str) -> np.ndarray:
        """Unless a subgraph has set it, what stands for zero."""
        if key not in self.initial:
            like = self.examples[key]
            self.file.charge(np.prod(like.shape, dtype=object) * like.dtype.itemsize)
            zero = np.ravel(like.quantization.zero_point)[0] if like.quantization else 0
            self.initial[key] = np.full(like.shape, zero).astype(like.dtype) if like.data is None else like.data
        return np.array(self.initial[key], order="C")

    def initialize(self, scope: "Scope") -> None:
        builder = Builder(fold_weights=True, limits=self.file.budget.limits)
        program = scope.program(list(scope.current))
        values = {key: Value.of(self.initial_value(key)) for key in scope.current}
        if program.expand(builder, program.instructions, values) < len(program.instructions):
            raise UnsupportedError("a long loop")
        self.initial |= {key: builder.data(program.look_up(name, values)) for key, name in scope.current.items()}


class Scope:
    """One use of a subgraph. It follows the operators in order, and checks that each tensor has exactly one source.

    A handle of a variable is no tensor of the program: `handles` has the key for each input that is one.
    """

    def __init__(self, importer: Importer, index: int, handles: Sequence[str | None] = (), callers: Ints = ()) -> None:
        if index in callers:
            raise ModelError(f"subgraph {index} calls itself")
        if len(callers) > MOST_NESTING:
            raise ModelError(f"subgraphs may be nested at most {MOST_NESTING} deep")
        self.importer = importer
        self.path = (*callers, index)
        self.graph = importer.file.subgraph(index).decoded
        if callers and len(handles) != len(self.graph.inputs):
            raise ModelError(f"subgraph {index} takes {len(self.graph.inputs)} inputs, got {len(handles)}")
        importer.operator_count += len(self.graph.operators)
        importer.file.budget.limits.check("nodes", importer.operator_count, "the model has")
        self.instructions: list[Instruction] = []
        self.constants: dict[str, np.ndarray] = {}
        self.handles = {tensor: key for tensor, key in zip(self.graph.inputs, handles, strict=False) if key}
        self.current: dict[str, str] = {}  # for each variable that it touches, the name of its latest value
        self.defined: set[FileTensor] = set()
        self.fault: ModelError | None = None  # what is unsupported may be its cause, and so is told first
        self.write(self.graph.inputs)
        for operator in with_list_updates(self.graph.operators):
            is_users = operator.is_custom and operator.kind not in CUSTOM
            label = f"custom operator {operator.kind!r}" if is_users else operator.kind
            try:
                self.add(operator)
            except UnsupportedError as error:
                importer.unsupported.append(f"{label} with {error}" if error.args else label)
            except ModelError as error:
                raise with_context(error, f"{operator.kind} node {operator.name!r}") from None
        self.results = self.read(self.graph.outputs)
        if self.fault and not (importer.unsupported or importer.file.unsupported):
            raise self.fault

    def program(self, keys: Sequence[str], *first_inputs: str) -> Program:
        """It takes and gives these variables, after its own tensors."""
        inputs = [*first_inputs, *(tensor.name for tensor in self.graph.inputs if tensor.kind != RESOURCE), *keys]
        outputs = [*self.results, *(self.current.get(key, key) for key in keys)]
        return Program(untyped(inputs), untyped(outputs), self.constants, tuple(self.instructions))

    def write(self, tensors: Iterable[FileTensor]) -> list[str]:
        names = []
        for tensor in tensors:
            if tensor in self.defined:
                self.fault = self.fault or ModelError(f"the tensor {tensor.name!r} is defined twice")
            self.defined.add(tensor)
            names += [tensor.name] * (tensor.kind != RESOURCE)
        return names

    def read(self, tensors: Iterable[FileTensor | None]) -> list[str]:
        names = []
        for tensor in tensors:
            if tensor and tensor.kind == VARIABLE:
                names.append(self.value_of(self.key_of(tensor), tensor))
                continue
            if tensor and tensor not in self.defined:
                if tensor.data is None:
                    unwritten = f"the tensor {tensor.name!r} has no data, and is read before any operator writes it"
                    self.fault = self.fault or ModelError(unwritten)
                else:
                    self.constants[tensor.name] = tensor.data
                self.defined.add(tensor)
            names += [""] if tensor is None else [tensor.name] * (tensor.kind != RESOURCE)
        return names

    def key_of(self, tensor: FileTensor | None) -> str:
        if tensor and tensor.kind == VARIABLE:
            return variable_key(self.path[-1], tensor.name)
        if tensor not in self.handles:
            raise ModelError(f"{tensor and tensor.name!r} is not a variable, nor a handle that leads to one")
        return self.handles[tensor]

    def value_of(self, key: str, like: FileTensor | None = None) -> str:
        if like:
            self.importer.examples.setdefault(key, like)
        return self.current.setdefault(key, key)

    def next_value(self, key: str) -> str:
        self.current[key] = f"{key} (value {len(self.instructions)})"
        return self.current[key]

    def add(self, operator: Operator) -> None:
        if not operator.is_custom and operator.kind in OWN_OPERATORS:
            counts, function = OWN_OPERATORS[operator.kind]
            found = len(operator.inputs), len(operator.outputs)
            if None in operator.inputs or counts not in (None, found):
                raise ModelError(f"has the wrong number of inputs or outputs: {found[0]} and {found[1]}")
            function(self, operator)
            return
        inputs = self.read(operator.inputs)
        outputs = self.write(operator.outputs)
        converter = (CUSTOM if operator.is_custom else BUILTIN).get(operator.kind)
        if converter is None and operator.is_custom and (kind := find_custom_op(operator.kind)):
            converter = custom_converter(kind)
        if converter is None:
            raise UnsupportedError
        if len(inputs) < len(operator.inputs) or len(outputs) < len(operator.outputs):
            raise UnsupportedError("a handle of a variable")
        if any(tensor and tensor.kind == COMPLEX for tensor in operator.inputs) and not converter.takes_complex:
            raise UnsupportedError("complex numbers")
        binding = LiteBinding(converter, operator, inputs)
        outputs += [self.next_value(self.key_of(operator.inputs[position])) for position in converter.updates]
        self.instructions += binding.instructions(operator.name, operator.kind, outputs)
        for position, output in converter.writes_back:
            if (state := operator.inputs[position]) and state.kind == VARIABLE:
                self.instructions += renaming(operator.name, [outputs[output]], [self.next_value(self.key_of(state))])

    def inner(self, index: int, arguments: Sequence[FileTensor | None]) -> "Scope":
        handles = [self.key_of(tensor) if tensor and tensor.kind == RESOURCE else None for tensor in arguments]
        scope = Scope(self.importer, index, handles, self.path)
        if [tensor.kind == RESOURCE for tensor in scope.graph.inputs] != [*map(bool, handles)]:
            raise ModelError("its subgraph takes handles of variables where it gives none, or the other way round")
        return scope

    def ports(self, operator: Operator, arguments: Sequence[FileTensor | None], *bodies: "Scope") -> list[list[str]]:
        """The variables that the bodies touch, and the operator's inputs and outputs with those."""
        keys = list(dict.fromkeys(key for body in bodies for key in body.current))
        kinds = [tensor.kind == RESOURCE for tensor in operator.outputs]
        if kinds != [tensor.kind == RESOURCE for tensor in bodies[0].graph.outputs]:
            raise ModelError(f"its subgraph does not give its {len(operator.outputs)} outputs")
        pairs = zip(operator.outputs, bodies[0].graph.outputs, strict=True)
        self.handles |= {own: bodies[0].key_of(theirs) for own, theirs in pairs if own.kind == RESOURCE}
        inputs = [*self.read(arguments), *map(self.value_of, keys)]
        return [keys, inputs, [*self.write(operator.outputs), *map(self.next_value, keys)]]

    def splice(self, body: Program, inputs: Sequence[str]) -> list[str]:
        call = spliced(body, f"call {len(self.instructions)}.{len(self.constants)}/", inputs)
        self.instructions += call.instructions
        self.constants |= call.constants
        return [each.name for each in call.outputs]

    def var_handle(self, operator: Operator) -> None:
        options = read_options(operator, "VarHandleOptions")
        self.write(operator.outputs)
        self.handles[operator.outputs[0]] = f"{RESOURCE_PREFIX}{options.container!r}/{options.shared_name!r}"

    def read_variable(self, operator: Operator) -> None:
        value = self.value_of(self.key_of(operator.inputs[0]), operator.outputs[0])
        self.instructions += renaming(operator.name, [value], self.write(operator.outputs))

    def assign_variable(self, operator: Operator) -> None:
        key = self.key_of(operator.inputs[0])
        value = self.read(operator.inputs[1:])
        self.value_of(key, operator.inputs[1])
        self.instructions += renaming(operator.name, value, [self.next_value(key)])

    def call_once(self, operator: Operator) -> None:
        scope = self.inner(read_options(operator, "CallOnceOptions").init_subgraph_index, ())
        if not (self.importer.unsupported or self.importer.file.unsupported):
            self.importer.initialize(scope)

    def composite(self, operator: Operator) -> None:
        options = read_options(operator, "StableHLOCompositeOptions")
        body = self.inner(options.decomposition_subgraph_index, operator.inputs)
        keys, inputs, outputs = self.ports(operator, operator.inputs, body)
        self.instructions += renaming(operator.name, self.splice(body.program(keys), inputs), outputs)

    def branch(self, operator: Operator) -> None:
        options = read_options(operator, "IfOptions")
        bodies = [self.inner(index, operator.inputs[1:]) for index in vars(options).values()]
        keys, inputs, outputs = self.ports(operator, operator.inputs, *bodies)
        then, otherwise = (body.program(keys) for body in bodies)
        if len(inputs) != 1 + len(then.inputs) or len(then.outputs) != len(otherwise.outputs):
            raise ModelError("needs a condition, and two branches with as many outputs")
        self.instructions.append(controlled(operator.name, "IF", inputs, outputs, Branch(then, otherwise)))

    def loop(self, operator: Operator) -> None:
        """The condition runs once before the loop, and then at the end of the body."""
        options = read_options(operator, "WhileOptions")
        body = self.inner(options.body_subgraph_index, operator.inputs)
        test = self.inner(options.cond_subgraph_index, operator.inputs)
        if any(key != name for key, name in test.current.items()):
            raise UnsupportedError("a condition that assigns a variable")
        keys, inputs, outputs = self.ports(operator, operator.inputs, body, test)
        if len(inputs) != len(outputs) or len(test.results) != 1:
            raise ModelError("needs as many outputs as inputs, and one result of its condition")
        condition = test.program(keys)
        carried = body.program(keys).outputs
        again = body.splice(condition, [each.name for each in carried])[0]
        looped = replace(body.program(keys, "(iteration)", "(condition)"), outputs=(*untyped([again]), *carried))
        first = self.splice(condition, inputs)[0]
        control = Loop(looped, len(inputs))
        self.instructions.append(controlled(operator.name, "WHILE", ["", first, *inputs], outputs, control))


# Those that no converter can spell: (how many inputs and outputs they have, the function).
OWN_OPERATORS = {
    "VAR_HANDLE": ((0, 1), Scope.var_handle),
    "READ_VARIABLE": ((1, 1), Scope.read_variable),
    "ASSIGN_VARIABLE": ((2, 0), Scope.assign_variable),
    "CALL_ONCE": ((0, 0), Scope.call_once),
    "STABLEHLO_COMPOSITE": (None, Scope.composite),
    "IF": (None, Scope.branch),
    "WHILE": (None, Scope.loop),
}
