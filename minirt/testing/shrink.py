"""Smaller neighbours of a case.

Nothing here knows any op. It proposes changes blindly, and the op's own shape rule throws out those that make no sense.
A proposal is a *sketch*: a case whose values only stand for their arrays, which may have other shapes by now.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from minirt.core.dtypes import FLOAT32, Quantization, TensorType, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Value
from minirt.plugins.user_functions import has_variadic, parameters_of
from minirt.testing.case import Case, Draw
from minirt.testing.suite import Trial, densely_placed, placed

Axis = tuple[Value, int]

MOST_TO_COMBINE = 8  # equal sizes: with more, there are too many pairs and triples of them to try
MOST_IN_PROPORTION = 5  # axes, the last ones first

# Simplest first.
PLAIN_DATA: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: np.ones(x.shape),
    lambda x: np.arange(x.size).reshape(x.shape) % 9 + 1,
    lambda x: np.rint(x.astype(np.float64)) if is_float(x.dtype) else x,
    lambda x: np.round(x.astype(np.float64), 2) if is_float(x.dtype) else x,
)


def with_node(case: Case, **changes: object) -> Case:
    return replace(case, node=replace(case.node, **changes))


def with_data(case: Case, arrays: Mapping[Value, np.ndarray]) -> Case:
    return replace(case, feeds={**case.feeds, **arrays})


def cut(case: Case, axes: Sequence[Axis], length: Callable[[int], int], from_end: bool = False) -> Case:
    for value, axis in axes:
        kept = length(value.shape[axis])
        index = (slice(None),) * axis + (slice(-kept, None) if from_end else slice(kept),)
        case = with_data(case, {value: case.data(value)[index]})
    return case


def finished(sketch: Case) -> Case | None:
    """The case on values that match its arrays, unless that is not valid. What was a constant is so again."""
    node = sketch.node
    data = {old: sketch.data(old) for old in node.reads()}
    values = {old: Value(x.shape, x.dtype, None if old.constant is None else x) for old, x in data.items()}
    inputs = tuple(value and values[value] for value in node.inputs)
    stages = tuple(replace(stage, operand=stage.operand and values[stage.operand]) for stage in node.epilogue)
    scales = node.scales
    types: Sequence[TensorType | None] = inputs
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
    feeds = {values[old]: x for old, x in data.items() if old.constant is None}
    return Case(Node(node.op, inputs, outputs, "", stages, scales), feeds, sketch.accuracy)


def fitted(scale: Quantization, x: TensorType) -> Quantization:
    if scale.axis is None:
        return scale
    count = x.shape[scale.axis]
    return Quantization.of(np.ravel(scale.scale)[:count], np.ravel(scale.zero_point)[:count], scale.axis)


def fewer_parts(case: Case) -> Iterator[Case]:
    node = case.node
    for index in range(len(node.epilogue)):
        yield with_node(case, epilogue=node.epilogue[:index] + node.epilogue[index + 1 :])
    variadic = has_variadic(parameters_of(type(node.op).reference)) and not node.scales
    for index in reversed(range(0 if variadic else 1, len(node.inputs))):
        inputs = [*node.inputs[:index], *(() if variadic else (None,)), *node.inputs[index + 1 :]]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if node.inputs[index] and inputs:
            yield with_node(case, inputs=tuple(inputs))


def smaller_numbers(attribute: object) -> Iterator[object]:
    """With one integer lowered, however deep in tuples it lies."""
    if type(attribute) is int:
        yield from sorted(n for n in {0, 1, attribute // 2, attribute - 1} if 0 <= n < attribute)
    elif isinstance(attribute, tuple):
        for index, entry in enumerate(attribute):
            yield from ((*attribute[:index], lower, *attribute[index + 1 :]) for lower in smaller_numbers(entry))


def plainer_attributes(case: Case) -> Iterator[Case]:
    op = case.node.op
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, np.ndarray) or value == field.default:
            continue
        defaults = [] if field.default is dataclasses.MISSING else [field.default]
        for plainer in (*defaults, *smaller_numbers(value)):
            changed = with_node(case, op=replace(op, **{field.name: plainer}))
            # Fewer groups, for one, need fewer channels too.
            yield from [changed] if finished(changed) else shorter_axes(changed, most_together=1)


def shorter_axes(case: Case, most_together: int = 3) -> Iterator[Case]:
    """Alone, and with the axes that may have to match: those of equal size, and those that broadcasting lines up."""
    values = dict.fromkeys(case.node.reads())
    axes = [(value, axis) for value in values for axis, size in enumerate(value.shape) if size > 1]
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
            yield cut(case, group, length, from_end)
    for (value, axis), size in itertools.product(axes, sizes):
        if size < value.shape[axis]:
            yield cut(case, [(value, axis)], functools.partial(min, size))


def in_proportion(case: Case) -> Iterator[Case]:
    """Channels that come in groups shrink only together: to fewer groups, or to fewer channels in each."""
    op = case.node.op
    axes = [(value, axis) for value in dict.fromkeys(case.node.reads()) for axis in range(value.ndim)]
    axes.sort(key=lambda pair: pair[0].ndim - pair[1])

    def cuts(sketch: Case, lengths: Mapping[int, int]) -> Iterator[Case]:
        chosen = [(value, axis) for value, axis in axes if value.shape[axis] in lengths][:MOST_IN_PROPORTION]
        for count in range(len(chosen), 0, -1):
            yield from (cut(sketch, group, lengths.__getitem__) for group in itertools.combinations(chosen, count))

    sizes = {value.shape[axis] for value, axis in axes} - {0}
    numbers = {name: n for name, n in op.attributes.items() if type(n) is int and n > 1}
    for name, groups in [*numbers.items(), *((None, size) for size in sorted(sizes - {1}))]:
        shares = sorted(size // groups for size in sizes if size % groups == 0)
        for fewer in filter(None, smaller_numbers(groups) if name or len(shares) > 1 else ()):
            sketch = with_node(case, op=replace(op, **{name: fewer})) if name else case
            yield from cuts(sketch, {share * groups: share * cast(int, fewer) for share in shares})
        for share in shares:
            for fewer in filter(None, smaller_numbers(share)):
                yield from cuts(case, {share: cast(int, fewer), share * groups: cast(int, fewer) * groups})


def fewer_axes(case: Case) -> Iterator[Case]:
    most = max(value.ndim for value in case.node.reads())
    tallest = {value for value in case.node.reads() if value.ndim == most}
    if most > 1 and not case.node.scales and all(value.shape[0] == 1 for value in tallest):
        yield with_data(case, {value: case.data(value)[0] for value in tallest})


def plainer_data(case: Case) -> Iterator[Case]:
    for value in dict.fromkeys(case.node.reads()):
        array = case.data(value)
        for make in PLAIN_DATA:
            with np.errstate(all="ignore"):
                plain = np.asarray(make(array)).astype(array.dtype)
            if plain.tobytes() == array.tobytes():
                break
            yield with_data(case, {value: plain})


def smaller_trials(trial: Trial) -> Iterator[Trial]:
    """Each is smaller in some way and larger in none, so following them comes to an end."""
    moves = [fewer_parts, shorter_axes, plainer_attributes, in_proportion, fewer_axes]
    if trial.is_dense:
        moves.append(plainer_data)
    else:
        yield densely_placed(trial.subject, trial.seed, trial.case)
    for move in moves:
        for case in filter(None, map(finished, move(trial.case))):
            if trial.is_dense:
                yield densely_placed(trial.subject, trial.seed, case)
            else:
                yield placed(trial.subject, trial.seed, case, Draw((trial.seed,), case.node.x.dtype))
