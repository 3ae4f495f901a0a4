"""A model before its input shapes are known.

A file's ops become instructions. Once the shapes are there, each instruction expands into graph nodes whose
attributes are plain numbers, so that shape chains, automatic padding and a format's quirks never reach the graph.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import Quantization, Shape, TensorType
from minirt.core.errors import MinirtError, ModelError, with_context
from minirt.core.immutable import Record
from minirt.core.limits import Limits
from minirt.graph.builder import Builder
from minirt.graph.ir import Value


class TensorSpec(Record):
    """An input or an output of a model. A size is None where it is free, and the shape where even the rank is."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: np.dtype | None
    quantization: Quantization | None = None

    def _fixed_type(self) -> TensorType | None:
        if self.shape is None or self.dtype is None or None in self.shape:
            return None
        return TensorType(tuple(size or 0 for size in self.shape), self.dtype)


def fits(pattern: tuple[int | None, ...] | None, shape: Shape) -> bool:
    if pattern is None:
        return True
    return len(shape) == len(pattern) and all(
        want is None or want == got for want, got in zip(pattern, shape, strict=True)
    )


class Instruction(Record):
    """One op of a file. An empty name stands for an absent input or an unwanted output."""

    name: str
    kind: str  # what the file calls the op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    expand: Callable[[Builder, Sequence[Value | None]], Sequence[Value] | None]  # None if that takes a run
    # The positions of the inputs whose contents `expand` asks the builder for.
    needs_data: tuple[int, ...] = ()
    # The results follow from the inputs' shapes alone.
    reads_only_shapes: bool = False
    # The results' shapes depend on the inputs' contents, so no plan can hold the instruction.
    data_dependent: bool = False
    control: Any = None  # a Control of control.py, which then runs in the place of that expansion

    def __str__(self) -> str:
        return f"{self.kind} node {self.name!r}"


class Variable(Record):
    """State that lasts from run to run. A run reads the tensor `name`, and leaves `updated` for the next."""

    name: str
    updated: str
    initial: np.ndarray


class Program(Record):
    """The instructions are in an order in which they can run."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    constants: Mapping[str, np.ndarray]
    instructions: tuple[Instruction, ...]
    variables: tuple[Variable, ...] = ()
    signatures: tuple[str, ...] = ()  # all that the file has
    tensor_names: Mapping[str, str] = {}  # of the outputs whose own names stand for something else
    # Where a user has changed an input's shape: what the file declares for those inputs, and for the outputs.
    file_shapes: Mapping[str, tuple[int | None, ...] | None] = {}

    def check(self, limits: Limits) -> None:
        """What can be told before the shapes are known."""
        limits.check("nodes", len(self.instructions), "the model has")
        shapes = {spec.name: spec.shape for spec in self.inputs} | {name: x.shape for name, x in self.constants.items()}
        for name, shape in shapes.items():
            limits.check("rank", len(shape or ()), f"the tensor {name!r} has")

    def needed_for(self, outputs: Iterable[str]) -> tuple[Instruction, ...]:
        needed = set(outputs)
        kept = []
        for instruction in reversed(self.instructions):
            if needed.intersection(instruction.outputs):
                needed.update(filter(None, instruction.inputs))
                kept.append(instruction)
        return tuple(reversed(kept))

    def expand(self, builder: Builder, instructions: Sequence[Instruction], values: dict[str, Value]) -> int:
        """Add the instructions' results to `values`, up to one that only a run can settle. Gives how many did."""
        for done, instruction in enumerate(instructions):
            builder.name = instruction.name
            try:
                inputs = [self.look_up(name, values) if name else None for name in instruction.inputs]
                results = instruction.expand(builder, inputs)
                if results is None:
                    return done
                if any(instruction.outputs[len(results) :]):
                    raise ModelError(f"has {len(results)} results, but the file names {len(instruction.outputs)}")
                for result in results:
                    builder.limits.check("rank", result.ndim, "its result has")
            except MinirtError as error:
                if not instruction.name:
                    raise
                raise with_context(error, str(instruction)) from error.__cause__
            values.update((name, value) for name, value in zip(instruction.outputs, results, strict=False) if name)
        return len(instructions)

    def look_up(self, name: str, values: dict[str, Value]) -> Value:
        if name not in values:
            if name not in self.constants:
                raise ModelError(f"nothing defines the tensor {name!r}")
            values[name] = Value.of(self.constants[name])
        return values[name]
