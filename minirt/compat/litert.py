"""A stand-in for LiteRT's `interpreter` module. docs/porting.md says where the two differ."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import NoReturn, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from minirt.compat.litert_details import Details, details
from minirt.compat.litert_subgraph import LiveSubgraph, Workspace
from minirt.compat.peers import LITERT_PACKAGES, folders_of, peer_for
from minirt.core.dtypes import Shape
from minirt.core.errors import InputError, KernelError, UnsupportedError
from minirt.core.limits import DEFAULT_LIMITS
from minirt.formats.files import read_file
from minirt.formats.tflite.importer import import_subgraph
from minirt.formats.tflite.reader import Reader, SubgraphReader
from minirt.formats.tflite.schema import FileTensor
from minirt.graph.program import fits
from minirt.model.shapes import checked_shapes

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
__version__ = "2.1.0"


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: object, options: object = None) -> NoReturn:
    raise InputError(f"minirt cannot load the delegate {library}; run without it")


def tensor_at(reader: SubgraphReader, index: int) -> FileTensor:
    if not isinstance(index, int | np.integer) or not 0 <= index < len(reader.names):
        raise InputError(f"there is no tensor {index!r}; the subgraph has {len(reader.names)}")
    return reader.tensor(int(index))


def port_details(subgraph: LiveSubgraph, tensor: FileTensor) -> Details:
    return details(subgraph.reader, subgraph.reader.names.index(tensor.name), subgraph.shape_of(tensor.name))


class SignatureRunner:
    def __init__(self, interpreter: "Interpreter", signature_key: str) -> None:
        signature = interpreter._file.signature(signature_key)
        self._workspace = interpreter._workspace  # a runner may outlive its interpreter
        self._subgraph = self._workspace.subgraph(signature.subgraph)
        self._inputs = dict(sorted(signature.inputs.items()))  # LiteRT's order, in which callers unpack the values
        self._outputs = dict(sorted(signature.outputs.items()))

    def __call__(self, /, **kwargs: ArrayLike) -> dict[str, np.ndarray]:
        subgraph = self._subgraph
        if kwargs.keys() != self._inputs.keys():
            raise InputError(f"the signature takes the inputs {list(self._inputs)}, got {sorted(kwargs)}")
        for name, value in kwargs.items():
            subgraph.resize(self._inputs[name], np.shape(value))
        subgraph.allocate()
        for name, value in kwargs.items():
            subgraph.set(self._inputs[name], value)
        subgraph.invoke()
        return {name: subgraph.contents(tensor).copy()[()] for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: port_details(self._subgraph, tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: port_details(self._subgraph, tensor) for name, tensor in self._outputs.items()}


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: object,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise InputError("give either model_path or model_content")
        if experimental_delegates:
            load_delegate(experimental_delegates[0])
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter() got an unexpected keyword argument {unknown[0]!r}")
        if experimental.get("experimental_compress_quantization_zero_points"):
            raise UnsupportedError("minirt gives a zero point for each scale, and cannot compress them")
        try:
            data = bytes(model_content) if model_content else read_file(str(model_path), DEFAULT_LIMITS)
        except OSError as error:  # LiteRT's callers expect a ValueError
            raise InputError(str(error)) from None
        try:
            self._file = Reader(data, DEFAULT_LIMITS)
            self._workspace = Workspace(self._file, None if num_threads in (None, -1) else num_threads or 1)
            self._main = self._workspace.subgraph(0)
            if len(self._file.signatures) > 1 and any(map(folders_of, LITERT_PACKAGES)):
                for key in self._file.signatures:  # a refusal must come now, while the peer can still take over
                    import_subgraph(self._file, self._file.signature(key).subgraph)
        except UnsupportedError as refusal:
            peer = peer_for(refusal, *(f"{package}.interpreter" for package in LITERT_PACKAGES)).Interpreter(
                model_content=bytes(data),
                num_threads=num_threads,
                experimental_preserve_all_tensors=experimental_preserve_all_tensors,
            )
            vars(self).update({name: getattr(peer, name) for name in dir(peer) if not name.startswith("_")})

    def allocate_tensors(self) -> None:
        # The file's own shapes have 1 for a free size, which may not suit. Callers go on to resize them.
        is_resized = any(self._main.shape_of(x.name) != x.shape for x in self._main.graph.inputs)
        self._main.allocate(checks_shapes=is_resized)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        tensor = tensor_at(self._main.reader, input_index)
        if tensor not in self._main.graph.inputs:
            raise InputError(f"{tensor.name!r} is not an input, and minirt can resize only those")
        shape = cast(Shape, checked_shapes({tensor.name: tensor_size}, [tensor.name])[tensor.name])
        if None in shape:
            raise InputError(f"the new shape of {tensor.name!r} must have all its sizes, got {tensor_size!r}")
        declared = tensor.signature if None in (tensor.signature or ()) else self._main.shape_of(tensor.name)
        if strict and not fits(declared, shape):
            raise KernelError(f"with strict=True only the free sizes of {declared} may change, got {shape}")
        self._main.resize(tensor, shape)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_at(self._main.reader, tensor_index), value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A tensor with no axes comes as a NumPy scalar."""
        tensor = tensor_at(self._file.subgraph(subgraph_index), tensor_index)
        subgraph = self._workspace.subgraphs.get(subgraph_index)
        array = subgraph.contents(tensor) if subgraph else tensor.data
        if array is None:
            raise InputError(f"the tensor {tensor.name!r} has no data; its subgraph is a body, or has not run")
        return array.copy()[()]

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives the tensor's buffer. What is written into an input's is what the next run reads."""
        tensor = tensor_at(self._main.reader, tensor_index)

        def view() -> np.ndarray:
            array = as_strided(self._main.contents(tensor))  # unlike a plain view, it lives as long as any slice of it
            self._workspace.views[id(array)] = array
            return array[()]

        return view

    def get_input_details(self) -> list[Details]:
        return [port_details(self._main, tensor) for tensor in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [port_details(self._main, tensor) for tensor in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        reader = self._file.subgraph(subgraph_index)
        subgraph = self._workspace.subgraphs.get(subgraph_index)
        shapes = (subgraph.shape_of(name) if subgraph else None for name in reader.names)
        return [details(reader, index, shape) for index, shape in enumerate(shapes)]

    def num_subgraphs(self) -> int:
        return len(self._file.model.subgraphs)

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
        for subgraph in self._workspace.subgraphs.values():
            subgraph.reset()
