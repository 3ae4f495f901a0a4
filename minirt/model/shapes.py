"""Gives a model's inputs other shapes than it declares, and works out the types of its tensors before it has run."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence

from minirt.core.dtypes import BOOL, INT64, TensorType
from minirt.core.errors import DTypeError, InputError, NotKnownError
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.graph.builder import Builder
from minirt.graph.control import Branch, Loop
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program

Sizes = tuple[int | None, ...]  # None where one is free
Types = dict[str, TensorType]


def checked_shapes(shapes: object, names: Sequence[str]) -> dict[str, Sizes]:
    """-1 becomes None, since that is how TFLite and LiteRT spell a free size."""
    if not isinstance(shapes, Mapping | None):
        raise DTypeError(f"shapes must be a dict from input names to shapes, got {shapes!r}")
    checked = {}
    for name, shape in (shapes or {}).items():
        if name not in names:
            raise InputError(f"shapes: there is no input named {name!r}; the inputs are {', '.join(map(repr, names))}")
        sizes = shape.tolist() if hasattr(shape, "tolist") else shape
        if not isinstance(sizes, list | tuple) or not all(isinstance(n, numbers.Integral | None) for n in sizes):
            raise DTypeError(f"the shape of {name!r} must hold integers, and None for a free size, got {shape!r}")
        if any(size is not None and size < -1 for size in sizes):
            raise InputError(f"the shape of {name!r} has a negative size: {shape}")
        checked[name] = tuple(None if size in (None, -1) else int(size) for size in sizes)
    return checked


def with_inputs(program: Program, shapes: Mapping[str, Sizes | None]) -> Program:
    """None frees even the rank."""
    return replace(program, inputs=tuple(replace(x, shape=shapes.get(x.name, x.shape)) for x in program.inputs))


def with_shapes(program: Program, shapes: Mapping[str, Sizes], limits: Limits) -> Program:
    """The sizes that the file declares for its outputs no longer hold. They are worked out, or else become free."""
    changed = {spec.name: spec.shape for spec in program.inputs if shapes.get(spec.name, spec.shape) != spec.shape}
    if not changed:
        return program
    program = replace(
        with_inputs(program, shapes),
        outputs=tuple(replace(spec, shape=spec.shape and (None,) * len(spec.shape)) for spec in program.outputs),
        file_shapes=changed | {spec.name: spec.shape for spec in program.outputs if spec.name not in changed},
    )
    with contextlib.suppress(InputError):  # planning says it better
        if (fixed := fixed_types(program)) and (types := output_types(program, fixed, limits)):
            return replace(program, outputs=tuple(replace(y, shape=types[y.name].shape) for y in program.outputs))
    return program


def fixed_types(program: Program) -> Types | None:
    """Of the inputs, if none has a free size."""
    fixed = {spec.name: kind for spec in program.inputs if (kind := spec._fixed_type())}
    return fixed if len(fixed) == len(program.inputs) else None


def known_types(program: Program, inputs: Mapping[str, TensorType], limits: Limits) -> Types:
    """Of all the tensors that come before the first whose shape depends on data."""
    values = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
    values |= {each.name: Value(each.initial.shape, each.initial.dtype) for each in program.variables}
    with contextlib.suppress(NotKnownError):
        program.expand(Builder(limits=limits), program.instructions, values)
    constants = {name: TensorType(x.shape, x.dtype) for name, x in program.constants.items()}
    return constants | {name: TensorType(x.shape, x.dtype) for name, x in values.items()}


def output_types(program: Program, inputs: Mapping[str, TensorType], limits: Limits) -> Types | None:
    """None if they depend on data."""
    types = known_types(program, inputs, limits)
    tensors = {y.name: program.tensor_names.get(y.name, y.name) for y in program.outputs}
    return {name: types[tensor] for name, tensor in tensors.items()} if types.keys() >= {*tensors.values()} else None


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
