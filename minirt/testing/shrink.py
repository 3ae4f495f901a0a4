"""Smaller neighbours of a case.

Nothing here knows any op. It proposes changes blindly, and the op's own shape rule throws out those that make no sense.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import FLOAT32, Quantization, TensorType, is_float
from minirt.core.immutable import Record, replace
from minirt.graph.ir import Node, Value
from minirt.plugins.user_functions import has_variadic, parameters_of
from minirt.testing.case import Case, Draw
from minirt.testing.placement import dense
from minirt.testing.suite import Trial, densely_placed, placed

Axis = tuple[Value, int]

MOST_TO_COMBINE = 8  # equal sizes: with more, there are too many pairs and triples of them to try

# Simplest first.
PLAIN_DATA: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: np.ones(x.shape),
    lambda x: np.arange(x.size).reshape(x.shape) % 9 + 1,
    lambda x: np.rint(x.astype(np.float64)) if is_float(x.dtype) else x,
    lambda x: np.round(x.astype(np.float64), 2) if is_float(x.dtype) else x,
)


class Sketch(Record):
    """A node whose values only stand for the arrays in `data`, which may have other shapes."""

    node: Node
    data: Mapping[Value, np.ndarray]

    def with_node(self, **changes: Any) -> "Sketch":
        return replace(self, node=replace(self.node, **changes))

    def cut(self, axes: Sequence[Axis], length: Callable[[int], int], from_end: bool = False) -> "Sketch":
        data = dict(self.data)
        for value, axis in axes:
            kept = length(value.shape[axis])
            data[value] = data[value][(slice(None),) * axis + (slice(-kept, None) if from_end else slice(kept),)]
        return replace(self, data=data)

    def finished(self) -> Node | None:
        """The node on values of the new shapes, each holding its data, unless that is not valid."""
        node = self.node
        values = {value: Value.of(self.data[value]) for value in node.reads()}
        inputs = tuple(value and values[value] for value in node.inputs)
        stages = tuple(replace(stage, operand=stage.operand and values[stage.operand]) for stage in node.epilogue)
        scales, types = node.scales, list[TensorType | None](inputs)
        try:
            if scales:
                pairs = list(zip(inputs, scales.inputs, strict=False))
                scales = replace(scales, inputs=tuple(fitted(scale, x) if x and scale else None for x, scale in pairs))
                types = [TensorType(x.shape, FLOAT32) if x and scale else x for x, scale in pairs]
            outputs = tuple(Value(y.shape, node.y.dtype if scales else y.dtype) for y in node.op.output_types(types))
            shape = outputs[0].shape
            if np.broadcast_shapes(shape, *(stage.operand.shape for stage in stages if stage.operand)) != shape:
                return None
        except Exception:  # a shape rule need not be polite about what no importer would give it
            return None
        return Node(node.op, inputs, outputs, "", stages, scales)


def fitted(scale: Quantization, x: TensorType) -> Quantization:
    if scale.axis is None:
        return scale
    count = x.shape[scale.axis]
    return Quantization.of(np.ravel(scale.scale)[:count], np.ravel(scale.zero_point)[:count], scale.axis)


def fewer_parts(sketch: Sketch) -> Iterator[Sketch]:
    node = sketch.node
    for index in range(len(node.epilogue)):
        yield sketch.with_node(epilogue=node.epilogue[:index] + node.epilogue[index + 1 :])
    variadic = has_variadic(parameters_of(type(node.op).reference)) and not node.scales
    for index in reversed(range(0 if variadic else 1, len(node.inputs))):
        inputs = [*node.inputs[:index], *(() if variadic else (None,)), *node.inputs[index + 1 :]]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if node.inputs[index] and inputs:
            yield sketch.with_node(inputs=tuple(inputs))


def smaller_numbers(attribute: Any) -> Iterator[Any]:
    """With one integer lowered, however deep in tuples it lies."""
    if type(attribute) is int:
        yield from sorted(n for n in {0, 1, attribute // 2, attribute - 1} if 0 <= n < attribute)
    elif isinstance(attribute, tuple):
        for index, entry in enumerate(attribute):
            yield from ((*attribute[:index], lower, *attribute[index + 1 :]) for lower in smaller_numbers(entry))


def plainer_attributes(sketch: Sketch) -> Iterator[Sketch]:
    op = sketch.node.op
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, np.ndarray) or value == field.default:
            continue
        defaults = [] if field.default is dataclasses.MISSING else [field.default]
        for plainer in (*defaults, *smaller_numbers(value)):
            changed = sketch.with_node(op=replace(op, **{field.name: plainer}))
            # Fewer groups, for one, need fewer channels too.
            yield from [changed] if changed.finished() else shorter_axes(changed, most_together=1)


def long_axes(sketch: Sketch) -> list[Axis]:
    values = dict.fromkeys(sketch.node.reads())
    return [(value, axis) for value in values for axis, size in enumerate(value.shape) if size > 1]


def shorter_axes(sketch: Sketch, most_together: int = 3) -> Iterator[Sketch]:
    """Alone, and with the axes that may have to match: those of equal size, and those that broadcasting lines up."""
    axes = long_axes(sketch)
    sizes = sorted({value.shape[axis] for value, axis in axes}, reverse=True)
    groups: list[tuple[Axis, ...]] = []
    for size in sizes:
        equal = [(value, axis) for value, axis in axes if value.shape[axis] == size]
        for count in range(most_together if len(equal) <= MOST_TO_COMBINE else 1, 0, -1):
            groups += itertools.combinations(equal, count)
    if most_together > 1:
        depths = sorted({value.ndim - axis for value, axis in axes})
        groups += [tuple((value, axis) for value, axis in axes if value.ndim - axis == depth) for depth in depths]
    groups = list(dict.fromkeys(groups))
    for length in (lambda n: 1, lambda n: (n + 1) // 2, lambda n: n - 1):
        for group, from_end in itertools.product(groups, (False, True)):
            yield sketch.cut(group, length, from_end)
    for (value, axis), size in itertools.product(axes, sizes):
        if size < value.shape[axis]:
            yield sketch.cut([(value, axis)], lambda n, size=size: size)  # type: ignore[misc]


def fewer_axes(sketch: Sketch) -> Iterator[Sketch]:
    most = max(value.ndim for value in sketch.node.reads())
    tallest = {value for value in sketch.node.reads() if value.ndim == most}
    if most > 1 and not sketch.node.scales and all(value.shape[0] == 1 for value in tallest):
        yield replace(sketch, data={value: x[0] if value in tallest else x for value, x in sketch.data.items()})


def plainer_data(sketch: Sketch) -> Iterator[Sketch]:
    for value, array in sketch.data.items():
        for make in PLAIN_DATA:
            with np.errstate(all="ignore"):
                plain = np.asarray(make(array)).astype(array.dtype)
            if plain.tobytes() == array.tobytes():
                break
            yield replace(sketch, data={**sketch.data, value: plain})


def as_case(sketch: Sketch, node: Node, like: Case) -> Case:
    """`node` is the finished sketch. What was fed at run time is so again."""
    pairs = zip(sketch.node.reads(), node.reads(), strict=True)
    fed = {new: Value(new.shape, new.dtype) for old, new in pairs if old.constant is None}
    inputs = tuple(value and fed.get(value, value) for value in node.inputs)
    stages = tuple(replace(s, operand=s.operand and fed.get(s.operand, s.operand)) for s in node.epilogue)
    feeds = {bare: np.asarray(value.constant) for value, bare in fed.items()}
    return Case(replace(node, inputs=inputs, epilogue=stages), feeds, like.accuracy)


def is_dense(trial: Trial) -> bool:
    return all(place == dense(value) for value, place in trial.places.items())


def smaller_trials(trial: Trial) -> Iterator[Trial]:
    """Each is smaller in some way and larger in none, so following them comes to an end."""
    subject, seed, case = trial.subject, trial.seed, trial.case
    if not is_dense(trial):
        yield densely_placed(subject, seed, case)
    start = Sketch(case.node, {value: case.data(value) for value in case.node.reads()})
    moves = [fewer_parts, shorter_axes, plainer_attributes, fewer_axes]
    for sketch in itertools.chain(*(move(start) for move in moves), plainer_data(start) if is_dense(trial) else ()):
        if node := sketch.finished():
            smaller = as_case(sketch, node, case)
            if is_dense(trial):
                yield densely_placed(subject, seed, smaller)
            else:
                yield placed(subject, seed, smaller, Draw((seed,), node.x.dtype))
