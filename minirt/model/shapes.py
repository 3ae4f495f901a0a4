"""Gives a model's inputs other shapes than it declares, and works out those of its outputs."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from minirt.core.dtypes import TensorType
from minirt.core.errors import DTypeError, InputError, NotKnownError
from minirt.core.immutable import replace
from minirt.core.limits import Limits
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import Program

Shapes = dict[str, tuple[int | None, ...]]


def checked_shapes(shapes: Any, names: Sequence[str]) -> Shapes:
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


def with_shapes(program: Program, shapes: Shapes, limits: Limits) -> Program:
    """The sizes that the file declares for its outputs no longer hold. They are worked out, or else become free."""
    changed = {spec.name: spec.shape for spec in program.inputs if shapes.get(spec.name, spec.shape) != spec.shape}
    if not changed:
        return program
    program = replace(
        program,
        inputs=tuple(replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in program.inputs),
        outputs=tuple(replace(spec, shape=spec.shape and (None,) * len(spec.shape)) for spec in program.outputs),
        file_shapes=changed | {spec.name: spec.shape for spec in program.outputs if spec.name not in changed},
    )
    fixed = {spec.name: kind for spec in program.inputs if (kind := spec._fixed_type())}
    with contextlib.suppress(InputError):  # planning says it better
        if len(fixed) == len(program.inputs) and (types := output_types(program, fixed, limits)):
            return replace(program, outputs=tuple(replace(y, shape=types[y.name].shape) for y in program.outputs))
    return program


def output_types(program: Program, inputs: Mapping[str, TensorType], limits: Limits) -> dict[str, TensorType] | None:
    """None if they depend on data."""
    values = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
    values |= {each.name: Value(each.initial.shape, each.initial.dtype) for each in program.variables}
    try:
        if program.expand(Builder(limits=limits), program.instructions, values) < len(program.instructions):
            return None
    except NotKnownError:
        return None
    results = {y.name: program.look_up(program.tensor_names.get(y.name, y.name), values) for y in program.outputs}
    return {name: TensorType(y.shape, y.dtype) for name, y in results.items()}
