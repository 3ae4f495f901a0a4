"""Turns a function of `minirt.ops` calls into a Model."""

import builtins
import contextlib
import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Sized

import numpy as np

from minirt.compiler.pins import Choice
from minirt.core.dtypes import CPU, TensorType, backend_of
from minirt.core.errors import DTypeError, InputError
from minirt.core.limits import Limits, machine_limits
from minirt.dispatch.backend import FULL, device_name
from minirt.graph.ir import Value
from minirt.model import Model
from minirt.model.calls import tensors_in
from minirt.model.pickling import Source, program_of
from minirt.model.shapes import checked_shapes
from minirt.operands import as_array
from minirt.recording import Recording, TracedTensor, free_where_sized
from minirt.tensor import Tensor

LEAST_FREE_SIZE = 2  # to trace with: at 0 and 1 most ops go another way
BUILT_IN_LEN = len
_open_recordings: list[Recording] = []  # those with free sizes


def trace(
    function: Callable[..., object],
    *examples: object,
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

    The keywords are those of `load`. The function may calculate with a size that `shapes` leaves free. If it branches
    on one, the model refuses the sizes that would take the other branch.
    """
    bounds = Limits.of(limits)
    names = parameter_names(function, len(examples))
    chosen = checked_shapes(shapes, names)
    recording = Recording(device_name(device), machine_limits())
    inputs = stand_ins(recording, dict(zip(names, examples, strict=True)), chosen)

    def traced_results() -> dict[str, TracedTensor]:
        results = named_results(function(*inputs.values()))
        return {name: recording.traced(result, f"the result {name!r}") for name, result in results.items()}

    with opened(recording):
        outputs = recording.record(traced_results)
    if recording.has_free_sizes and recording.obstacle:
        raise InputError(f"the sizes in shapes={chosen} cannot be free: {recording.obstacle}")
    source = as_source(recording, inputs, outputs)
    return Model(program_of(source, bounds), source, device, threads, kernels, autotune, precision, bounds)


def stand_ins(
    recording: Recording, examples: Mapping[str, object], shapes: Mapping[str, tuple[int | None, ...]]
) -> dict[str, TracedTensor]:
    types = {name: example_type(name, example) for name, example in examples.items()}
    at_hand = []
    for name, x in types.items():
        for axis, size in enumerate(shapes.get(name, ())):
            at_hand += [max([LEAST_FREE_SIZE, *x.shape[axis : axis + 1]])] * (size is None)
    free = iter(recording.inputs(at_hand))
    tensors = {}
    for name, x in types.items():
        shape = tuple(next(free) if size is None else size for size in shapes.get(name, x.shape))
        tensors[name] = TracedTensor(recording, name, Value(shape, x.dtype))
    return tensors


def free_len(thing: Sized, /) -> int:
    return thing.__len__() if isinstance(thing, TracedTensor) else BUILT_IN_LEN(thing)


@contextlib.contextmanager
def opened(recording: Recording) -> Iterator[None]:
    """Python's `len` makes a plain int of its result, which would fix the batch in `x.reshape(len(x), -1)`.

    So while a function is traced with free sizes, `len` is one that differs for traced tensors alone.
    """
    try:
        if recording.has_free_sizes:
            _open_recordings.append(recording)
            builtins.len = free_len
        yield
    finally:
        recording.is_open = False
        if recording in _open_recordings:
            _open_recordings.remove(recording)
            builtins.len = free_len if _open_recordings else BUILT_IN_LEN


def parameter_names(function: Callable[..., object], count: int) -> list[str]:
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


def example_type(name: str, example: object) -> TensorType:
    tensor = example if isinstance(example, Tensor) else as_array(example, f"the example for {name!r}")
    return TensorType(tensor.shape, tensor.dtype)


def named_results(returned: object) -> dict[str, object]:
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


def as_source(recording: Recording, inputs: Mapping[str, TracedTensor], outputs: Mapping[str, TracedTensor]) -> Source:
    """Less the calls and the constants that nothing needs."""
    taken = {*inputs, *recording.constants, *(name for *_, results in recording.calls for name in results)}
    for name, y in outputs.items():
        if name in taken and (y._name != name or recording.guards):
            raise InputError(f"the result {name!r} has the name of a parameter or of another tensor; rename one")
    guards = tuple(recording.guards)
    needed = {*(y._name for y in outputs.values()), *tensors_in(guards)}
    calls = []
    for call in reversed(recording.calls):
        _, _, settings, operands, results = call
        if needed.intersection(results):
            needed.update(operands.values(), tensors_in(tuple(settings.values())))
            calls.append(call)

    def port(name: str, x: TracedTensor) -> tuple[str, object, str | None]:
        spec = recording.unknown.get(x._name)
        dtype = spec.dtype if spec else x.dtype
        return name, spec.shape if spec else free_where_sized(x._value.shape), dtype and dtype.name

    return {
        "inputs": [port(name, x) for name, x in inputs.items()],
        "outputs": [port(name, y) for name, y in outputs.items()],
        "constants": {name: array for name, array in recording.constants.items() if name in needed},
        "calls": calls[::-1],
        "results": {name: y._name for name, y in outputs.items() if y._name != name},
        "guards": guards,
        "models": recording.models,
        "device": backend_of(recording.device),
    }
