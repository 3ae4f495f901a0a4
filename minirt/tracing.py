"""Turns a function of `minirt.ops` calls into a Model."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from minirt.compiler.pins import Choice
from minirt.core.device import CPU
from minirt.core.errors import DTypeError, InputError, MinirtError, with_context
from minirt.core.limits import UNLIMITED, Limits, machine_limits
from minirt.dispatch.backend import FULL, device_name
from minirt.graph.ir import Graph, Value
from minirt.model import Model
from minirt.model.pickling import RENAMING, Source, grown, program_of
from minirt.model.shapes import checked_shapes
from minirt.ops.recording import Recording, TracedTensor
from minirt.tensor import Tensor, as_array

TRIAL_BATCHES = (2, 3, 4099)  # the last is large and prime, so that a slice or a division of the batch shows


def trace(
    function: Callable[..., Any],
    *examples: Any,
    device: str = CPU,
    threads: int | None = None,
    kernels: Choice = None,
    autotune: bool = False,
    precision: str = FULL,
    limits: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> Model:
    """Call `function` once, on tensors with the examples' shapes and dtypes, and make a Model of the ops that it uses.

    The model gets the same passes as a file. Its inputs are named after the parameters, and arrays that the function
    captures are copied. The function returns a tensor (named "output"), a tuple or a list of them ("output_0", ...),
    or a dict by name. It may look at shapes and dtypes, but not at contents. It may call a Model.

    The keywords are those of `load`. In `shapes` only the batch, which is the first axis, may be free. The function is
    then called three times, with different batches, and must do the same each time.
    """
    bounds, names = Limits.of(limits), parameter_names(function, len(examples))
    given = {name: example_value(name, example) for name, example in zip(names, examples, strict=True)}
    sizes = {name: x.shape for name, x in given.items()} | checked_shapes(shapes, names)
    if any(None in shape[1:] for shape in sizes.values()):
        raise InputError(f"a trace can leave only the first axis free, got shapes={shapes}")
    batched = [name for name, shape in sizes.items() if None in shape]

    def record(batch: int) -> Source:
        recording = Recording(device_name(device), UNLIMITED if batched else machine_limits())
        filled = {name: tuple(batch if size is None else size for size in shape) for name, shape in sizes.items()}
        inputs = {name: Value(filled[name], x.dtype) for name, x in given.items()}
        try:
            results = named_results(function(*(TracedTensor(recording, value) for value in inputs.values())))
            outputs = {name: recording.value_of(result, f"the result {name!r}") for name, result in results.items()}
        finally:
            recording.is_open = False
        return as_source(Graph(inputs, outputs, ()).with_nodes(recording.nodes), recording)

    source = with_free_batch(record, batched[0]) if batched else record(0)
    return Model(program_of(source, bounds), source, device, threads, kernels, autotune, precision, bounds)


def with_free_batch(record: Callable[[int], Source], batched: str) -> Source:
    """The first two recordings show what each image adds to the nodes' sizes, and the third whether that holds."""
    try:
        first, second = map(record, TRIAL_BATCHES[:2])
        require_alike(first, second)
        require_alike(first, last := record(TRIAL_BATCHES[2]))
        nodes, growth = [], dict[int, Any]()
        for position, (node, other, checked) in enumerate(
            zip(*(s["nodes"] for s in (first, second, last)), strict=True)
        ):
            steps = {key: difference(other[2][key], value) for key, value in node[2].items() if other[2][key] != value}
            base = node[2] | {key: grown(node[2][key], step, -TRIAL_BATCHES[0]) for key, step in steps.items()}
            if base | {key: grown(base[key], step, TRIAL_BATCHES[2]) for key, step in steps.items()} != checked[2]:
                raise InputError(f"the sizes of {node[0]} do not grow in step with it")
            nodes.append((*node[:2], base, *node[3:]))
            growth |= {position: steps} if steps else {}
    except MinirtError as error:
        raise with_context(error, "the batch cannot be free") from None
    ports = {role: [*map(free_port, first[role], last[role])] for role in ("inputs", "outputs")}
    return first | ports | {"nodes": nodes, "batch": (batched, growth)}


def require_alike(first: Source, other: Source) -> None:
    def outline(source: Source) -> Any:
        constants = [(name, x.shape, x.tobytes()) for name, x in source["constants"].items()]
        return constants, [node[:2] + node[3:] for node in source["nodes"]], [port[0] for port in source["outputs"]]

    if outline(first) != outline(other):
        raise InputError("the function uses other ops or other constants for another batch")


def difference(larger: Any, smaller: Any) -> Any:
    if isinstance(smaller, tuple) and len(larger) == len(smaller):
        return tuple(map(difference, larger, smaller))
    if larger != smaller and type(smaller) is not int:
        raise InputError(f"a setting of an op is {smaller} for one batch and {larger} for another")
    return larger - smaller if larger != smaller else 0


def free_port(port: tuple[str, Any, Any], other: tuple[str, Any, Any]) -> tuple[str, Any, Any]:
    name, shape, dtype = port
    return name, shape and tuple(a if a == b else None for a, b in zip(shape, other[1], strict=False)), dtype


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


def as_source(graph: Graph, recording: Recording) -> Source:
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

    def ports(values: Mapping[str, Value]) -> list[tuple[str, Any, Any]]:
        kinds: dict[str, Any] = {name: recording.unknown.get(value, value) for name, value in values.items()}
        return [(name, kind.shape, kind.dtype and kind.dtype.name) for name, kind in kinds.items()]

    source = {"inputs": ports(graph.inputs), "outputs": ports(graph.outputs), "constants": constants, "nodes": nodes}
    return source | ({"models": recording.models} if recording.models else {})
