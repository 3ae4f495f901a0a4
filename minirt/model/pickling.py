"""A model's source, in built-in types and arrays only. With the options, it is all that a Model pickles as.

A plan holds addresses and suits one CPU, and a class of ours may be renamed, so neither is stored. The format is
promised for good: a change needs a new number, and the old ones must go on opening.

    file:    {"file": bytes, "external": {(location, offset, size): bytes}}
             and perhaps "signature": name, "shapes": {input's name: shape}
    traced:  {"inputs": ports, "outputs": ports, "constants": {name: array}, "calls": calls, "guards": guards,
              "results": {output's name: tensor's name}, "models": sources, "device": whose kernels the calls name}
    port:    (name, shape, dtype's name)
    call:    (name, function's name, settings, {role: input's name}, output names). calls.py has the expressions in
             settings and guards. The function "Model" has the settings {"index": int}

That is format 3. In formats 1 and 2 a trace has nodes in the place of calls, results, guards and device:

    node:    (name, op's name, attributes, pinned label, input names, output names)
    batch:   (input's name, {node's position: {attribute: what each image adds to its numbers}}), if it is free
"""

import functools
from collections.abc import Sequence
from typing import Any

from minirt.core import VERSION
from minirt.core.dtypes import as_dtype
from minirt.core.errors import UnsupportedError
from minirt.core.immutable import replace
from minirt.core.limits import Limits
from minirt.formats.files import parse
from minirt.graph.builder import Builder
from minirt.graph.control import renaming, spliced, untyped
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.model.calls import call_instruction, result_instruction
from minirt.model.shapes import with_shapes
from minirt.opdefs.base import OPS, Op

Source = dict[str, Any]
Names = tuple[str, ...]
StoredCall = tuple[str, str, dict[str, object], dict[str, str], Names]

FORMAT = 3
SUBMODEL = "Model"
RENAMING = "Identity"  # a node that only gives a tensor another name


def in_memory(source: Source) -> Source:
    if "models" in source:
        return source | {"models": [*map(in_memory, source["models"])]}
    return source | {"file": bytes(source["file"])} if "file" in source else source


def require_known_format(number: int) -> None:
    if number not in range(1, FORMAT + 1):
        raise UnsupportedError(f"the pickled model has format {number}, and minirt {VERSION} reads up to {FORMAT}")


def program_of(source: Source, limits: Limits) -> Program:
    if "file" in source:
        program = parse(source["file"], None, source["external"], limits, source.get("signature"))
        return with_shapes(program, source.get("shapes", {}), limits)
    inputs, outputs = (
        tuple(TensorSpec(name, shape, dtype and as_dtype(dtype)) for name, shape, dtype in source[role])
        for role in ("inputs", "outputs")
    )
    instructions: list[Instruction] = []
    constants = dict(source["constants"])

    def splice(name: str, index: int, reads: Names, writes: Names) -> None:
        call = spliced_model(program_of(source["models"][index], limits), name, reads, writes)
        instructions.extend(call.instructions)
        constants.update(call.constants)

    for name, function, settings, operands, writes in source.get("calls", ()):
        if function == SUBMODEL:
            splice(name, settings["index"], tuple(operands.values()), writes)
        else:
            instructions.append(call_instruction(name, function, settings, operands, writes, source["device"]))
    for output, tensor in source.get("results", {}).items():
        instructions.append(result_instruction(output, tensor, source["guards"]))

    batched, growth = source.get("batch", ("", {}))
    for position, (name, op, attributes, pin, reads, writes) in enumerate(source.get("nodes", ())):
        if op == SUBMODEL:
            splice(name, attributes["index"], reads, writes)
        elif op == RENAMING:
            instructions += renaming(name, reads, writes)
        elif position in growth:
            expand = functools.partial(replay_for_batch, OPS[op], attributes, growth[position], pin)
            instructions.append(Instruction(name, op, (batched, *reads), writes, expand))
        else:
            expand = functools.partial(replay, OPS[op](**attributes), pin)
            instructions.append(Instruction(name, op, reads, writes, expand))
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


def replay(op: Op, pin: str | None, builder: Builder, inputs: Sequence[Value | None]) -> Sequence[Value]:
    first = len(builder.nodes)
    outputs = builder.emit_all(op, *inputs)
    builder.nodes[first:] = [replace(node, pin=pin) for node in builder.nodes[first:]]
    return outputs
