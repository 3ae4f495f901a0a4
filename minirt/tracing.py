"""Turns a function of `minirt.ops` calls into a Model."""

import inspect
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from minirt.core.device import CPU
from minirt.core.dtypes import Shape
from minirt.core.errors import DTypeError, InputError
from minirt.core.limits import Limits
from minirt.dispatch.backend import FULL, device_name
from minirt.graph.ir import Graph, Value
from minirt.model import Model
from minirt.model.pickling import RENAMING, Source, program_of
from minirt.ops.recording import Recording, TracedTensor
from minirt.tensor import Tensor, as_array


def trace(
    function: Callable[..., Any],
    *examples: Any,
    device: str = CPU,
    threads: int | None = None,
    kernels: str | Mapping[str, str] | None = None,
    autotune: bool = False,
    precision: str = FULL,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Call `function` once, on tensors with the examples' shapes and dtypes, and make a Model of the ops that it uses.

    The model gets the same passes as a file. Its inputs are named after the parameters, and arrays that the function
    captures are copied. The function returns a tensor (named "output"), a tuple or a list of them ("output_0", ...),
    or a dict by name. It may look at shapes and dtypes, but not at contents. The keywords are those of `load`.
    """
    bounds = Limits.of(limits)
    recording = Recording(device_name(device))
    names = parameter_names(function, len(examples))
    inputs = {name: example_value(name, example) for name, example in zip(names, examples, strict=True)}
    try:
        results = named_results(function(*(TracedTensor(recording, value) for value in inputs.values())))
        outputs = {name: recording.value_of(result, f"the result {name!r}") for name, result in results.items()}
    finally:
        recording.is_open = False
    source = as_source(Graph(inputs, outputs, ()).with_nodes(recording.nodes))
    return Model(program_of(source, bounds), source, device, threads, kernels, autotune, precision, bounds)


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` positional arguments. Those that `*images` takes are images_0, images_1 and so on."""
    if not callable(function):
        raise DTypeError(f"trace needs a function, got {type(function).__name__}")
    try:
        signature = inspect.signature(function)
        arguments = signature.bind(*range(count)).arguments
    except ValueError:  # a built-in, which has no signature
        return [f"input_{index}" for index in range(count)]
    except TypeError as error:
        raise InputError(f"the function cannot take {count} example(s): {error}") from None
    names: list[str] = []
    for name, bound in arguments.items():
        names += [unused_name(f"{name}_{i}", names) for i in range(len(bound))] if isinstance(bound, tuple) else [name]
    return names


def example_value(name: str, example: Any) -> Value:
    tensor = example if isinstance(example, Tensor) else as_array(example, f"the example for {name!r}")
    return Value(tensor.shape, tensor.dtype)


def named_results(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        results = dict(returned)
    elif isinstance(returned, tuple | list):
        results = {f"output_{index}": result for index, result in enumerate(returned)}
    else:
        results = {"output": returned}
    expected = "the function must return a tensor, or a tuple, a list or a dict by name of tensors"
    if not results:
        raise InputError(f"{expected}, got an empty {type(returned).__name__}")
    for name, result in results.items():
        if not isinstance(name, str) or not name:
            raise DTypeError(f"{expected}, got the key {name!r}")
        if not isinstance(result, Tensor | np.ndarray):
            raise DTypeError(f"{expected}, got {type(result).__name__} for {name!r}")
    return results


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def as_source(graph: Graph) -> Source:
    """The nodes, and one more for each output to give it its name."""
    names = {value: name for name, value in graph.inputs.items()}
    for name, value in graph.outputs.items():
        if graph.inputs.get(name, value) is not value:
            raise InputError(f"the result {name!r} has the name of a parameter; rename one of them")
    taken = {*graph.inputs, *graph.outputs}

    def name_of(value: Value | None) -> str:
        if value is not None and value not in names:
            names[value] = unused_name(f"tensor_{len(names)}", taken)
        return "" if value is None else names[value]

    nodes = []
    for node in graph.nodes:
        inputs, outputs = tuple(map(name_of, node.inputs)), tuple(map(name_of, node.outputs))
        nodes.append((node.name, node.op.name, node.op.attributes, node.pin, inputs, outputs))
    for name, value in graph.outputs.items():
        if name not in graph.inputs:
            nodes.append((name, RENAMING, {}, None, (name_of(value),), (name,)))
    constants = {name: value.constant for value, name in names.items() if value.constant is not None}
    return {"inputs": ports(graph.inputs), "outputs": ports(graph.outputs), "constants": constants, "nodes": nodes}


def ports(values: Mapping[str, Value]) -> list[tuple[str, Shape, str]]:
    return [(name, value.shape, value.dtype.name) for name, value in values.items()]
