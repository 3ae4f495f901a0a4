"""A stand-in for LiteRT's `interpreter` module. docs/porting.md says where the two differ."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from minirt.core.device import CPU
from minirt.core.dtypes import TensorType
from minirt.core.errors import InputError, KernelError, ModelError
from minirt.core.immutable import replace
from minirt.core.limits import DEFAULT_LIMITS
from minirt.dispatch.backend import FULL
from minirt.formats.files import read_file
from minirt.formats.tflite.importer import import_subgraph
from minirt.formats.tflite.reader import Reader, SubgraphReader, decoding
from minirt.formats.tflite.schema import COMPLEX, Tensor
from minirt.formats.tflite.scope import RESOURCE_PREFIX
from minirt.model import Model
from minirt.model.feeds import fits
from minirt.model.shapes import checked_shapes, output_types

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
__version__ = "2.1.0"

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: Any, options: Any = None) -> NoReturn:
    raise InputError(f"minirt cannot load the delegate {library}; run without it")


class Subgraph:
    """A model with a buffer for each input, and its latest outputs. The interpreter's variables are shared."""

    def __init__(self, file: Reader, index: int, threads: int | None, variables: dict[str, np.ndarray]) -> None:
        self.program, self.reader = import_subgraph(file, index), file.subgraph(index)
        self.threads, self.variables = threads, variables
        self.ports, self.model = self.reader.decoded, self.new_model()
        self.inputs = {x.name: np.zeros(x.shape, x.dtype) for x in self.ports.inputs}
        self.outputs: dict[str, np.ndarray] = {}
        self.output_types: dict[str, TensorType] = {}
        self.is_resized = False
        self.state_before = self.model._state.values  # the latest run

    def new_model(self) -> Model:
        return Model(self.program, {}, CPU, self.threads, None, False, FULL, DEFAULT_LIMITS)

    def input_at(self, index: int) -> Tensor:
        tensor = tensor_at(self.reader, index)
        if tensor.name not in self.inputs:
            raise InputError(f"tensor {index}, {tensor.name!r}, is not an input, and minirt can change only those")
        return tensor

    def resize(self, tensor: Tensor, shape: tuple[int, ...]) -> None:
        """A size that has changed once is free from then on, so that the next change needs no new model."""
        if shape == self.inputs[tensor.name].shape:
            return
        specs = {spec.name: spec for spec in self.program.inputs}
        if not fits((spec := specs[tensor.name]).shape, shape):
            sizes = zip(spec.shape or (), shape, strict=False)
            free = tuple(old if old == new else None for old, new in sizes)
            specs[tensor.name] = replace(spec, shape=free if len(spec.shape or ()) == len(shape) else None)
            self.program = replace(self.program, inputs=tuple(specs.values()))
            self.model = self.new_model()
        self.inputs[tensor.name], self.outputs, self.is_resized = np.zeros(shape, tensor.dtype), {}, True

    def allocate(self) -> None:
        if self.is_resized:
            types = {name: TensorType(x.shape, x.dtype) for name, x in self.inputs.items()}
            try:
                self.output_types = output_types(self.program, types, DEFAULT_LIMITS) or {}
            except (InputError, ModelError) as error:
                raise KernelError(f"the model cannot take inputs of these shapes: {error}") from None
            self.is_resized = False

    def set(self, tensor: Tensor, value: Any) -> None:
        array, buffer = np.asarray(value), self.inputs[tensor.name]
        if (array.shape, array.dtype) != (buffer.shape, buffer.dtype):
            hint = "; call resize_tensor_input and allocate_tensors first" * (array.shape != buffer.shape)
            wanted, given = (f"{x.dtype}{list(x.shape)}" for x in (buffer, array))
            raise InputError(f"Cannot set tensor {tensor.name!r}: it is {wanted}, got {given}{hint}")
        buffer[...] = array

    def invoke(self) -> None:
        state = self.model._state
        if state.values:
            initial = self.program.variables
            self.state_before = state.values = {v.name: self.variables.get(v.name, v.initial) for v in initial}
        try:
            self.outputs = self.model.run(self.inputs)
        except InputError as error:
            raise KernelError(str(error)) from None
        self.variables.update(state.values)

    def contents(self, tensor: Tensor) -> np.ndarray:
        """An inner tensor is worked out on request, by running the model up to it."""
        name = tensor.name
        if (known := self.inputs.get(name, self.outputs.get(name, tensor.data))) is not None:
            return known
        if not self.outputs:
            return np.zeros(self.shape_of(tensor), tensor.dtype)
        return np.asarray(self.model._runner_for([name]).run({**self.inputs, **self.state_before})[name])

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        holders: tuple[Any, ...] = (self.inputs, self.outputs, self.output_types, {tensor.name: tensor})
        return next(holder[tensor.name].shape for holder in holders if tensor.name in holder)

    def details(self, tensor: Tensor) -> Details:
        index, quantization, shape = self.reader.names.index(tensor.name), tensor.quantization, self.shape_of(tensor)
        scales = np.array(quantization.scale if quantization else (), np.float32).ravel()
        zero_points = np.broadcast_to(quantization.zero_point if quantization else 0, scales.shape).astype(np.int32)
        declared = tensor.signature or ()
        signature = [-1 if size is None else size for size in declared] if None in declared else shape
        return {
            "name": self.reader.file_names[index],
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(signature, np.int32),
            "dtype": np.complex64 if tensor.kind == COMPLEX else tensor.dtype.type,
            "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": (quantization and quantization.axis) or 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


def tensor_at(reader: SubgraphReader, index: int) -> Tensor:
    if not isinstance(index, int | np.integer) or not 0 <= index < len(reader.names):
        raise InputError(f"there is no tensor {index!r}; the subgraph has {len(reader.names)}")
    with decoding(reader.file.data):
        return reader.tensors.get(int(index)) or reader.tensor(int(index))


class SignatureRunner:
    def __init__(self, interpreter: "Interpreter", signature_key: str) -> None:
        self._signature = interpreter._file.signature(signature_key)
        self._graph = interpreter._subgraph(self._signature.subgraph)

    def __call__(self, **kwargs: Any) -> dict[str, np.ndarray]:
        graph, inputs = self._graph, self._signature.inputs
        if kwargs.keys() != inputs.keys():
            raise InputError(f"the signature takes the inputs {sorted(inputs)}, got {sorted(kwargs)}")
        for name, value in kwargs.items():
            graph.resize(inputs[name], np.shape(value))
            graph.set(inputs[name], value)
        graph.invoke()
        return {name: graph.contents(tensor).copy() for name, tensor in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._graph.details(tensor) for name, tensor in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._graph.details(tensor) for name, tensor in self._signature.outputs.items()}


class Interpreter:
    def __init__(
        self,
        model_path: Any = None,
        model_content: bytes | None = None,
        experimental_delegates: Any = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: Any,
    ) -> None:
        if (model_path is None) == (model_content is None):
            raise InputError("give either model_path or model_content")
        if experimental_delegates:
            load_delegate(experimental_delegates[0])
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter() got an unexpected keyword argument {unknown[0]!r}")
        try:
            data = read_file(str(model_path), DEFAULT_LIMITS) if model_content is None else bytes(model_content)
        except OSError as error:  # LiteRT's callers expect a ValueError
            raise InputError(str(error)) from None
        self._file, self._variables = Reader(data, DEFAULT_LIMITS), dict[str, np.ndarray]()
        threads = None if num_threads in (None, -1) else num_threads or 1
        make = functools.partial(Subgraph, self._file, threads=threads, variables=self._variables)
        self._subgraph = functools.cache(make)
        self._main = self._subgraph(0)

    def allocate_tensors(self) -> None:
        if self._main.is_resized:
            self.reset_all_variables()
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        tensor = self._main.input_at(input_index)
        shape: Any = checked_shapes({tensor.name: tensor_size}, [tensor.name])[tensor.name]
        if None in shape:
            raise InputError(f"the new shape of {tensor.name!r} must have all its sizes, got {tensor_size}")
        declared = tensor.signature or ()
        if strict and not fits(declared, shape):
            raise KernelError(f"with strict=True only the free sizes of {declared} may change, got {shape}")
        self._main.resize(tensor, shape)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(self._main.input_at(tensor_index), value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        graph = self._subgraph(subgraph_index)
        return graph.contents(tensor_at(graph.reader, tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives the tensor's buffer. What is written into an input's is what the next run reads."""
        return functools.partial(self._main.contents, tensor_at(self._main.reader, tensor_index))

    def get_input_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.ports.inputs)]

    def get_output_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.ports.outputs)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        graph = self._subgraph(subgraph_index)
        return [graph.details(tensor_at(graph.reader, index)) for index in range(len(graph.reader.names))]

    def num_subgraphs(self) -> int:
        return self._file.model.SubgraphsLength()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = {key: self._file.signature(key) for key in sorted(self._file.signatures)}
        return {key: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for key, s in signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._file.signatures)
        if signature_key is None and len(keys) != 1:
            raise InputError(f"name a signature; the file has {keys or 'none'}")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    def reset_all_variables(self) -> None:
        """As in LiteRT, this clears variable tensors, such as an LSTM's state, but not resource variables."""
        for name in [name for name in self._variables if not name.startswith(RESOURCE_PREFIX)]:
            del self._variables[name]
