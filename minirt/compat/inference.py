"""The types of a program's tensors before it has run, which both stand-ins have to tell."""

from collections.abc import Sequence

from minirt.core.dtypes import BOOL, INT64, TensorType
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.graph.control import Branch, Loop
from minirt.graph.program import Instruction, Program
from minirt.model.shapes import Types, known_types


def inferred_types(program: Program, inputs: Types, limits: Limits = DEFAULT_LIMITS) -> Types:
    """Those that are known, and those behind the branches and loops whose results keep their shapes."""
    types = known_types(program, inputs, limits)
    stuck = next((step for step in program.instructions if any(y and y not in types for y in step.outputs)), None)
    if stuck and (results := control_types(stuck, types, limits)):
        others = tuple(step for step in program.instructions if step is not stuck)
        return inferred_types(replace(program, instructions=others), inputs | results, limits)
    return types


def control_types(step: Instruction, types: Types, limits: Limits) -> Types | None:
    """Data decides no shape if both branches give the same ones, or if a loop's body keeps those that it gets."""

    def results(body: Program, arguments: Sequence[TensorType]) -> list[TensorType | None]:
        inner = inferred_types(body, {spec.name: x for spec, x in zip(body.inputs, arguments, strict=True)}, limits)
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
