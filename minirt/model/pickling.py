"""A model's source, in built-in types and arrays only. With the options, it is all that a Model pickles as.

A plan holds addresses and suits one CPU, and a class of ours may be renamed, so neither is stored. The format is
promised for good: a change needs a new number, and the old ones must go on opening.

    file:    {"file": bytes, "external": {(location, offset, size): bytes}, and if one was chosen "signature": str}
    traced:  {"inputs": ports, "outputs": ports, "constants": {name: array}, "nodes": nodes}
    port:    (name, shape, dtype's name)
    node:    (name, op's name, attributes, pinned label, input names, output names)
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
from minirt.graph.control import same_values
from minirt.graph.ir import Value
from minirt.graph.program import Instruction, Program, TensorSpec
from minirt.opdefs.base import OPS, Op

Source = dict[str, Any]
Names = tuple[str, ...]

FORMAT = 1
RENAMING = "Identity"  # a node that only gives a tensor another name


def state_of(source: Source, options: dict[str, Any]) -> dict[str, Any]:
    source = source | {"file": bytes(source["file"])} if "file" in source else source
    return {"format": FORMAT, "source": source, "options": options}


def source_and_options(state: dict[str, Any]) -> tuple[Source, dict[str, Any]]:
    if state["format"] != FORMAT:
        raise UnsupportedError(f"the pickled model has format {state['format']}, and minirt {VERSION} reads {FORMAT}")
    return state["source"], state["options"]


def program_of(source: Source, limits: Limits) -> Program:
    if "file" in source:
        return parse(source["file"], None, source["external"], limits, source.get("signature"))
    inputs, outputs = (
        tuple(TensorSpec(name, shape, as_dtype(dtype)) for name, shape, dtype in source[role])
        for role in ("inputs", "outputs")
    )
    instructions = tuple(instruction(*node) for node in source["nodes"])
    return Program(inputs, outputs, source["constants"], instructions)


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
