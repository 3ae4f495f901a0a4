"""Matches a node of either format with its converter, a function whose signature says what the op takes.

    def top_k(builder: Builder, x: Value, k: int, *, axis: int = -1, largest: bool = True) -> Values: ...

After the builder come the node's inputs, in order. `| None` or a default makes one optional.

- A `Value` is a tensor that may only be computed at run time.
- Any other type (Array, Ints, Floats, int, float) asks for the input's contents, on which the plan then depends.
  Old ONNX opsets give many of these as an attribute of the same name, which is accepted too.
- With `Annotated[kind, prepare]`, the input first goes through `prepare(builder, value, name)`.

The keyword-only parameters are the attributes, which TFLite calls options. `outputs` gets an ONNX node's outputs.
A parameter whose type is a `Group`, or whose default is an op, stands for one parameter for each of its fields.
`functools.partial` makes several converters of one function: it fills what comes before the builder, or sets defaults.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import numpy as np

from minirt.core.dtypes import is_float
from minirt.core.errors import MinirtError, ModelError, OutOfMemoryError
from minirt.core.immutable import Record
from minirt.core.limits import require_short_list
from minirt.core.strides import ceil_div
from minirt.graph.builder import Builder
from minirt.graph.control import Evaluation, controlled
from minirt.graph.ir import Value
from minirt.graph.program import Instruction
from minirt.opdefs.base import Op

Array = np.ndarray
Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]
Values = Sequence[Value]
Convert = Callable[..., Value | Values]

REQUIRED = inspect.Parameter.empty  # in place of a default
TYPE_NAMES: dict[object, str] = {
    float: "a float",
    int: "an integer",
    str: "a string",
    Array: "a tensor",
    Floats: "a list of floats",
    Ints: "a list of integers",
    Strings: "a list of strings",
}


class Converter(Record):
    """A row of an op table."""

    op_type: str
    function: Convert
    since: int = 1  # it serves from this opset on, until a later row for the same op takes over
    reads_only_shapes: bool = False
    # Where a result's shape depends on data: a function of arrays that gives the node's one result. It takes the
    # `planned` results of the converter, or the node's inputs if there are none.
    then: Callable[..., Sequence[Array]] | None = None
    planned: int = 0


def named(*functions: Convert, domain: str = "") -> list[Converter]:
    """Rows for the converters that have their op's name, as `max_pool` has that of ONNX's MaxPool."""
    return [Converter(domain + camel_case(function.__name__), function) for function in functions]


def camel_case(name: str) -> str:
    return name.title().replace("_", "")


class Group(Record):
    """Inputs, or attributes, that several converters share."""


class Slot(Record):
    """A parameter of a converter, or a field of a group."""

    name: str
    type: Any
    default: object
    prepare: Callable[[Builder, Value, str], Value] | None = None
    parts: Sequence["Slot"] | None = None

    def read(self, builder: Builder, value: Value) -> object:
        """An input, as the type that the converter asks for."""
        value = self.prepare(builder, value, self.name) if self.prepare else value
        if self.type is Value:
            return value
        array = builder.data(value)
        if self.type is Array:
            return array
        is_list = self.type in (Ints, Floats)
        right_kind = array.dtype.kind in "iu" if self.type in (int, Ints) else is_float(array.dtype)
        if not right_kind or (array.ndim > 1 if is_list else array.size != 1):
            raise ModelError(f"input {self.name!r} must be {TYPE_NAMES[self.type]}, got {value}")
        require_short_list(array.size, f"input {self.name!r}")
        return tuple(array.reshape(-1).tolist()) if is_list else array.item()


def slot_of(name: str, kind: Any, default: object) -> Slot:
    if NoneType in get_args(kind):
        return slot_of(name, get_args(kind)[0], None if default is REQUIRED else default)
    if get_origin(kind) is Annotated:
        return Slot(name, kind.__origin__, default, *kind.__metadata__)
    if isinstance(default, Op):
        parts = [Slot(field, type(value), value) for field, value in vars(default).items()]
        return Slot(name, type(default), default, parts=parts)
    groups = [base for base in getattr(kind, "__mro__", ())[::-1] if issubclass(base, Group)]
    fields = {field: hint for group in groups for field, hint in inspect.get_annotations(group).items()}
    parts = [slot_of(field, hint, getattr(kind, field, REQUIRED)) for field, hint in fields.items()]
    return Slot(name, kind, default, parts=parts or None)


def ungrouped(slots: Iterable[Slot]) -> list[Slot]:
    return [part for slot in slots for part in ([slot] if slot.parts is None else ungrouped(slot.parts))]


def regrouped(slots: Iterable[Slot], values: Iterator[object]) -> list[object]:
    """The argument for each slot, from a value for each of `ungrouped(slots)`."""
    return [next(values) if slot.parts is None else slot.type(*regrouped(slot.parts, values)) for slot in slots]


class Schema:
    """What a converter takes, for a node with `count` inputs. Only a `*others` depends on that."""

    def __init__(self, function: Convert, count: int) -> None:
        _, *declared = inspect.signature(function).parameters.values()
        self.positional: list[Slot] = []
        self.keywords: dict[str, Slot] = {}
        for each in declared:
            slot = slot_of(each.name, each.annotation, each.default)
            if each.kind is each.VAR_POSITIONAL:
                self.positional += [slot] * ceil_div(count - len(ungrouped(self.positional)), len(ungrouped([slot])))
            elif each.kind is each.KEYWORD_ONLY:
                self.keywords[slot.name] = slot
            else:
                self.positional.append(slot)
        self.inputs = ungrouped(self.positional)
        self.settings = ungrouped(self.keywords.values())
        self.required = [slot.name for slot in self.settings if slot.default is REQUIRED]
        # All that a file may give as an attribute.
        self.attributes = {slot.name: slot.type for slot in self.inputs + self.settings if slot.type is not Value}
        self.attributes.pop("outputs", None)


schema_of = functools.lru_cache(maxsize=1024)(Schema)


class Binding:
    """The `expand` of one node. Making one checks all that can be checked without shapes.

    `inputs` are names, of which an empty one is absent. Attributes that the converter does not name are ignored.
    """

    def __init__(self, converter: Converter, inputs: Sequence[str], attributes: Mapping[str, object]) -> None:
        self.converter = converter
        self.inputs = list(inputs)
        while self.inputs and not self.inputs[-1]:
            self.inputs.pop()
        schema = schema_of(converter.function, len(self.inputs))
        self.schema = schema
        if len(self.inputs) > len(schema.inputs):
            raise ModelError(f"takes at most {len(schema.inputs)} inputs, got {len(self.inputs)}")
        self.defaults = [attributes.get(slot.name, slot.default) for slot in schema.inputs]
        for position, (slot, given) in enumerate(itertools.zip_longest(schema.inputs, self.inputs)):
            if given and slot.name in attributes:
                raise ModelError(f"has {slot.name!r} both as an input and as an attribute")
            if not given and self.defaults[position] is REQUIRED:
                raise ModelError(f"input {position} ({slot.name}) is missing")
        for name in schema.required:
            if name not in attributes:
                raise ModelError(f"attribute {name!r} is missing")
        values = iter([attributes.get(slot.name, slot.default) for slot in schema.settings])
        self.keywords = dict(zip(schema.keywords, regrouped(schema.keywords.values(), values), strict=True))

    def __call__(self, builder: Builder, inputs: Sequence[Value | None]) -> Values:
        described = itertools.zip_longest(self.schema.inputs, inputs, self.defaults)
        try:
            given = [slot.read(builder, value) if value else default for slot, value, default in described]
            results = self.converter.function(builder, *regrouped(self.schema.positional, iter(given)), **self.keywords)
        except MinirtError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"not enough memory: {error}") from None
        except (ValueError, OverflowError) as error:  # how NumPy refuses absurd sizes while a constant is folded
            raise ModelError(f"cannot be computed: {error}") from error
        return (results,) if isinstance(results, Value) else results

    def instructions(self, name: str, kind: str, outputs: Sequence[str]) -> list[Instruction]:
        row = self.converter
        inputs = tuple(self.inputs)
        needs_data = tuple(at for at, given in enumerate(inputs) if given and self.schema.inputs[at].type is not Value)
        if row.then is None:
            return [Instruction(name, kind, inputs, tuple(outputs), self, needs_data, row.reads_only_shapes)]
        if any(outputs[1:]):
            raise ModelError(f"gives 1 output, but the file names {len(outputs)}")
        planned = tuple(f"{outputs[0]}/{kind}/{index}" for index in range(row.planned))
        evaluation = controlled(name, kind, planned or inputs, outputs, Evaluation(row.then))
        return [Instruction(name, kind, inputs, planned, self, needs_data), evaluation] if planned else [evaluation]


def emit_op(builder: Builder, *inputs: Value | None, op: Op) -> Values:
    """The converter of every op that a user has defined. The importer makes `op` from the node's attributes."""
    return builder.emit_all(op, *inputs)
