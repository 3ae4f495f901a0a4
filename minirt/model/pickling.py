"""A model's source, in built-in types and arrays only. With the options, it is all that a Model pickles as.

A plan holds addresses and suits one CPU, and a class of ours may be renamed, so neither is stored. The format is
promised for good: a change needs a new number, and the old ones must go on opening.

    file:    {"file": bytes, "external": {(location, offset, size): bytes}}
    traced:  {"inputs": ports, "outputs": ports, "constants": {name: array}, "nodes": nodes}
    port:    (name, shape, dtype's name)
    node:    (name, op's name, attributes, pinned label, input names, output names)

Format 2 adds keys that may be absent, so format 1 is read as it is:

    file:    "signature": name, "shapes": {input's name: shape}
    traced:  "models": sources, each called by a "Model" node with the attributes {"index": int}
             "batch": (input's name, {node's position: {attribute: what each image adds to its numbers}})
"""

import functools
from collections.abc import Sequence
from typing import Any

from minirt.core.dtypes import as_dtype
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import replace
from minirt.core.limits import Limits
from minirt.core.version import VERSION
from minirt.formats.files import parse
from minirt.graph.builder import Builder
from minirt.graph.control import renaming, same_values, spliced, untyped
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.model.shapes import with_shapes
from minirt.opdefs.base import OPS, Op

Source = dict[str, Any]
Names = tuple[str, ...]

FORMAT = 2
SUBMODEL = "Model"
RENAMING = "Identity"  # a node that only gives a tensor another name


def state_of(source: Source, options: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "source": in_memory(source), "options": options}


def in_memory(source: Source) -> Source:
    if "models" in source:
        return source | {"models": [*map(in_memory, source["models"])]}
    return source | {"file": bytes(source["file"])} if "file" in source else source


def source_and_options(state: dict[str, Any]) -> tuple[Source, dict[str, Any]]:
    if state["format"] not in range(1, FORMAT + 1):
        raise UnsupportedError(
            f"the pickled model has format {state['format']}, and minirt {VERSION} reads up to {FORMAT}"
        )
    return state["source"], state["options"]


def program_of(source: Source, limits: Limits) -> Program:
    if "file" in source:
        program = parse(source["file"], None, source["external"], limits, source.get("signature"))
        return with_shapes(program, source.get("shapes", {}), limits)
    inputs, outputs = (
        tuple(TensorSpec(name, shape, dtype and as_dtype(dtype)) for name, shape, dtype in source[role])
        for role in ("inputs", "outputs")
    )
    instructions, constants = list[Instruction](), dict(source["constants"])
    batched, growth = source.get("batch", ("", {}))
    for position, (name, op, attributes, pin, reads, writes) in enumerate(source["nodes"]):
        if op == SUBMODEL:
            call = spliced_model(program_of(source["models"][attributes["index"]], limits), name, reads, writes)
            instructions += call.instructions
            constants |= call.constants
        elif position in growth:
            expand = functools.partial(replay_for_batch, OPS[op], attributes, growth[position], pin)
            instructions.append(Instruction(name, op, (batched, *reads), writes, expand))
        else:
            instructions.append(instruction(name, op, attributes, pin, reads, writes))
    return Program(inputs, outputs, constants, tuple(instructions))


def spliced_model(program: Program, name: str, inputs: Names, outputs: Names) -> Program:
    results = untyped(program.tensor_names.get(spec.name, spec.name) for spec in program.outputs)
    call = spliced(replace(program, outputs=results), f"{name}/", inputs)
    return replace(call, instructions=(*call.instructions, *renaming(name, (y.name for y in call.outputs), outputs)))


def grown(base: Any, step: Any, batch: int) -> Any:
    if isinstance(base, tuple):
        return tuple(grown(*pair, batch) for pair in zip(base, step, strict=True))
    return base + step * batch if step else base


def replay_for_batch(
    kind: type[Op], base: dict[str, Any], growth: dict[str, Any], pin: str | None, builder: Builder, inputs: Any
) -> Sequence[Value]:
    """The first input is only there to tell the batch."""
    attributes = base | {key: grown(base[key], step, inputs[0].shape[0]) for key, step in growth.items()}
    return replay(kind(**attributes), pin, builder, inputs[1:])


def instruction(
    name: str, op: str, attributes: dict[str, Any], pin: str | None, inputs: Names, outputs: Names
) -> Instruction:
    if op == RENAMING:
        return Instruction(name, op, inputs, outputs, same_values)
    return Instruction(name, op, inputs, outputs, functools.partial(replay, OPS[op](**attributes), pin))


def replay(op: Op, pin: str | None, builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value]:
    first = len(builder.nodes)
    outputs = builder.emit_all(op, *inputs)
    builder.nodes[first:] = [replace(node, pin=pin) for node in builder.nodes[first:]]
    return outputs
