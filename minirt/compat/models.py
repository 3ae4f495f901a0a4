"""What both stand-ins need of a program: a model of it, and its tensors' types before it has run."""

import contextlib
from collections.abc import Mapping, Sequence

from minirt.core.dtypes import BOOL, INT64, TensorType
from minirt.core.errors import NotKnownError
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.dispatch.backend import FULL
from minirt.graph.builder import Builder
from minirt.graph.control import Branch, Loop
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program
from minirt.model import Model

Types = dict[str, TensorType]
Sizes = tuple[int | None, ...] | None


def model_of(program: Program, device: str, threads: int | None) -> Model:
    return Model(program, {}, device, threads, None, False, FULL, DEFAULT_LIMITS)


def with_inputs(program: Program, shapes: Mapping[str, Sizes]) -> Program:
    """Unlike with `load`'s `shapes`, even a rank may become free."""
    inputs = (replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in program.inputs)
    return replace(program, inputs=tuple(inputs))


def known_types(program: Program, inputs: Types, limits: Limits = DEFAULT_LIMITS) -> Types:
    """Of all the tensors that come before the first whose shape depends on data."""
    values = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
    with contextlib.suppress(NotKnownError):
        program.expand(Builder(limits=limits), program.instructions, values)
    values |= {name: Value.of(array) for name, array in program.constants.items()}
    types = {name: TensorType(x.shape, x.dtype) for name, x in values.items()}
    stuck = next((step for step in program.instructions if any(y and y not in types for y in step.outputs)), None)
    if stuck and (results := control_types(stuck, types, limits)):
        others = tuple(step for step in program.instructions if step is not stuck)
        return known_types(replace(program, instructions=others), inputs | results, limits)
    return types


def control_types(step: Instruction, types: Types, limits: Limits) -> Types | None:
    """Data decides no shape if both branches give the same ones, or if a loop's body keeps those that it gets."""

    def results(body: Program, arguments: Sequence[TensorType]) -> list[TensorType | None]:
        inner = known_types(body, {spec.name: x for spec, x in zip(body.inputs, arguments, strict=True)}, limits)
        return [inner.get(spec.name) for spec in body.outputs]

    if isinstance(control := step.control, Branch):
        arguments = [types[name] for name in step.inputs[1:]]
        pairs = zip(results(control.then, arguments), results(control.otherwise, arguments), strict=False)
    elif isinstance(control, Loop):
        arguments = [types[name] for name in step.inputs[2:]]
        counter = TensorType(control.counter_shape, INT64)
        after = results(control.body, [counter, TensorType(control.condition_shape, BOOL), *arguments])
        pairs = zip(arguments[: control.carried], after[1:], strict=False)
    else:
        return None
    agreed = [one for one, other in pairs if one and one == other]
    return dict(zip(step.outputs, agreed, strict=True)) if len(agreed) == len(step.outputs) else None
