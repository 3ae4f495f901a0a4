"""If, Loop and Scan, in the terms of graph/control.py. What a body reads from outside becomes one more input."""

import functools
from collections.abc import Callable, Sequence

from minirt.core.dtypes import INT64
from minirt.core.errors import ModelError, UnsupportedError
from minirt.core.immutable import Record, replace
from minirt.formats.converter import Ints
from minirt.graph.builder import Builder
from minirt.graph.control import Branch, Loop, controlled, untyped
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program
from minirt.opdefs.base import normal_axis, require

BACKWARDS = slice(None, None, -1)


class Body(Record):
    program: Program
    own_inputs: int

    @property
    def captured(self) -> list[str]:
        return [spec.name for spec in self.program.inputs[self.own_inputs :]]


class ControlNode(Record):
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    bodies: dict[str, Body]
    lists: dict[str, Ints]  # the other attributes
    opset: int

    def body(self, key: str, inputs: int, outputs: int) -> Body:
        if key not in self.bodies:
            raise ModelError(f"attribute {key!r} is missing")
        body = self.bodies[key]
        found = body.own_inputs, len(body.program.outputs)
        if found != (inputs, outputs) or len(body.program.inputs) < inputs:
            raise ModelError(f"{key} must have {inputs} inputs and {outputs} outputs, got {found[0]} and {found[1]}")
        return body

    def entries(self, key: str, count: int) -> Ints:
        entries = self.lists.get(key, (0,) * count)
        if len(entries) != count:
            raise ModelError(f"{key} needs {count} entries, got {len(entries)}")
        return entries


def branch(node: ControlNode) -> list[Instruction]:
    if len(node.inputs) != 1 or not node.inputs[0]:
        raise ModelError("needs one input, the condition")
    bodies = [node.body(key, 0, len(node.outputs)) for key in ("then_branch", "else_branch")]
    captured = list(dict.fromkeys(name for body in bodies for name in body.captured))

    def taking_all(body: Body) -> Program:
        """What only the other branch reads could be the name of one of this branch's own tensors."""
        wanted = set(body.captured)
        names = (name if name in wanted else f"{name} (unused)" for name in captured)
        return replace(body.program, inputs=untyped(names))

    return [controlled(node.name, "If", [*node.inputs, *captured], node.outputs, Branch(*map(taking_all, bodies)))]


def loop(node: ControlNode) -> list[Instruction]:
    inputs = [*node.inputs, "", ""][: max(2, len(node.inputs))]
    carried = len(inputs) - 2
    if not all(inputs[2:]) or len(node.outputs) < carried:
        raise ModelError("needs an input and an output for each value that it carries")
    body = node.body("body", 2 + carried, 1 + len(node.outputs))
    shapes = ((1,) if spec.shape else () for spec in body.program.inputs[:2])
    looped = replace(body.program, inputs=untyped(spec.name for spec in body.program.inputs))
    return [controlled(node.name, "Loop", [*inputs, *body.captured], node.outputs, Loop(looped, carried, *shapes))]


def scan_length(axes: Ints, builder: Builder, sequences: Sequence[Value]) -> list[Value]:
    first, *others = (x.shape[normal_axis(axis, x.ndim)] for x, axis in zip(sequences, axes, strict=True))
    require(all(length == first for length in others), "the scanned inputs must all be as long")
    return [builder.reshape(builder.constant((first,), INT64), ())]


def scanned_entry(axis: int, backwards: int, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
    sequence, iteration = inputs
    return [builder.gather(builder.slice(sequence, {axis: BACKWARDS}) if backwards else sequence, iteration, axis)]


def placed_stack(axis: int, backwards: int, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
    (stack,) = inputs
    order = list(range(1, stack.ndim))
    order.insert(normal_axis(axis, stack.ndim), 0)
    return [builder.transpose(builder.slice(stack, {0: BACKWARDS}) if backwards else stack, order)]


def scan(node: ControlNode) -> list[Instruction]:
    """A loop whose body first takes its entry of each sequence."""
    if node.opset < 9:
        raise UnsupportedError("opset 8, where it has a batch axis")
    (count,) = node.entries("num_scan_inputs", 1)
    carried = len(node.inputs) - count
    if count < 1 or not 0 <= carried <= len(node.outputs) or not all(node.inputs):
        raise ModelError(f"num_scan_inputs {count} does not fit its inputs and outputs")
    body = node.body("body", len(node.inputs), len(node.outputs))
    stacked = len(node.outputs) - carried
    own = [spec.name for spec in body.program.inputs]
    prefix = f"{next(filter(None, node.outputs), node.name)}/scan/"
    iteration, condition, length = (prefix + name for name in ("iteration", "condition", "length"))
    sequences, stacks = ([f"{prefix}{role}{i}" for i in range(n)] for role, n in (("in", count), ("out", stacked)))

    def step(function: Callable[..., list[Value]], inputs: Sequence[str], output: str, *options: object) -> Instruction:
        return Instruction(node.name, "Scan", tuple(inputs), (output,), functools.partial(function, *options))

    axes = node.entries("scan_input_axes", count)
    described = zip(sequences, own[carried:], axes, node.entries("scan_input_directions", count), strict=False)
    entries = [step(scanned_entry, (sequence, iteration), entry, *how) for sequence, entry, *how in described]
    looped = replace(
        body.program,
        inputs=untyped([iteration, condition, *own[:carried], *sequences, *body.captured]),
        outputs=(*untyped([condition]), *body.program.outputs),
        instructions=(*entries, *body.program.instructions),
    )
    placings = (node.entries(f"scan_output_{key}", stacked) for key in ("axes", "directions"))
    placed = zip(stacks, node.outputs[carried:], *placings, strict=True)
    inputs = [length, "", *node.inputs, *body.captured]
    return [
        replace(step(scan_length, node.inputs[carried:], length, axes), reads_only_shapes=True),
        controlled(node.name, "Scan", inputs, [*node.outputs[:carried], *stacks], Loop(looped, carried)),
        *(step(placed_stack, [x], y, *how) for x, y, *how in placed),
    ]


CONTROL_FLOW = {"If": branch, "Loop": loop, "Scan": scan}
