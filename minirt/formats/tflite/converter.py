"""What the operator tables are made of: a Converter describes an operator, and its function is handed a Call."""

import enum
import functools
from collections.abc import Callable, Sequence

from minirt.core.dtypes import Shape
from minirt.core.errors import ModelError
from minirt.core.immutable import Record
from minirt.core.limits import require_short_list
from minirt.formats.tflite.schema import Operator, Options, Tensor
from minirt.graph.builder import Builder
from minirt.graph.control import Evaluation
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, require


class Call(Record):
    """One operator being expanded. Its inputs are already dequantized, where that is called for."""

    builder: Builder
    operator: Operator
    options: Options
    inputs: Sequence[Value | None]
    zero: int = 0  # what stands for 0 in the inputs: the zero point, if they are still quantized

    @property
    def x(self) -> Value:
        return self.input(0)

    @property
    def output(self) -> Tensor:
        """What the file declares about the first output."""
        return self.operator.outputs[0]

    @property
    def all_inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.inputs))]

    def input(self, position: int) -> Value:
        value = self.optional_input(position)
        if value is None:
            raise ModelError(f"input {position} is missing")
        return value

    def optional_input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input_of_rank(self, position: int, ndim: int) -> Value:
        value = self.input(position)
        require(value.ndim == ndim, f"input {position} must have {ndim} axes, got shape {value.shape}")
        return value

    def integers(self, position: int, count: int | None = None) -> Shape:
        """The contents of an input that is listed in `needs_data`, flattened."""
        value = self.input(position)
        require(value.dtype.kind in "iu", f"input {position} must hold integers, got {value}")
        require(count in (None, value.size), f"input {position} must hold {count} integers, got {value}")
        require_short_list(value.size, f"input {position}")
        return tuple(self.builder.data(value).ravel().tolist())

    def integer(self, position: int) -> int:
        return self.integers(position, 1)[0]

    def pairs(self, position: int, count: int) -> tuple[tuple[int, int], ...]:
        """A (before, after) pair for each of `count` axes."""
        flat = self.integers(position, 2 * count)
        require(min(flat, default=0) >= 0, f"input {position} must not be negative, got {flat}")
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    def emit(self, op: Op, *inputs: Value | None) -> Value:
        return self.builder.emit(op, *inputs)


class Domain(enum.Enum):
    """What an operator is given for a quantized input."""

    REAL = enum.auto()  # the real numbers
    EITHER = enum.auto()  # it only moves or selects, so the integers will do if they mean the same on both sides
    STORED = enum.auto()  # the integers


class Weighted(Record):
    """Where an operator that computes `x * weights + bias` has those inputs."""

    x: int = 0
    weights: int = 1
    bias: int = 2


class Converter(Record):
    convert: Callable[[Call], Value | Sequence[Value]]
    inputs: int | None = 1  # how many it needs; None for any number
    options: str | Callable[[bytes], Options] | None = None  # the schema's table, or a decoder of custom options
    optional_inputs: int = 0
    outputs: int | None = 1  # None where the options decide
    domain: Domain = Domain.REAL
    weighted: Weighted | None = None
    needs_data: tuple[int, ...] = ()
    reads_only_shapes: bool = False
    updates: tuple[int, ...] = ()  # the inputs that are variable tensors. Their next values follow the results
    writes_back: tuple[tuple[int, int], ...] = ()  # (input, output): LiteRT also copies that output into that input
    takes_complex: bool = False
    then: Evaluation | None = None  # takes the place of `convert` where a shape depends on data
    fuses_activation: bool = True  # whether `fused_activation_function`, if it has one, applies to the first result
    refusal: Callable[[Operator, Options], str | None] | None = None  # says what is unsupported, as "with ..."


# For the operators that only move data.
mover = functools.partial(Converter, domain=Domain.EITHER, takes_complex=True)
