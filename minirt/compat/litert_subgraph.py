"""What lies behind LiteRT's Interpreter: subgraphs whose tensors are resized, allocated, written and read."""

import contextlib
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from minirt.compat.peers import chosen_precision
from minirt.core.dtypes import Shape, TensorType
from minirt.core.errors import InputError, KernelError, MinirtError, ModelError
from minirt.formats.tflite.importer import import_subgraph
from minirt.formats.tflite.operators import BUILTIN
from minirt.formats.tflite.options import read_options
from minirt.formats.tflite.reader import Reader
from minirt.formats.tflite.schema import COMPLEX, RESOURCE, VARIABLE, FileTensor
from minirt.formats.tflite.scope import RESOURCE_PREFIX, variable_key
from minirt.graph.program import TensorSpec, fits
from minirt.model import Model
from minirt.model.shapes import Sizes, Types, inferred_types, with_inputs
from minirt.model.state import State

Arrays = dict[str, np.ndarray]


class Workspace:
    """What an interpreter's subgraphs share."""

    def __init__(self, file: Reader, threads: int | None) -> None:
        self.file = file
        self.options: dict[str, Any] = {"threads": threads, "precision": chosen_precision()}
        self.subgraphs: dict[int, LiveSubgraph] = {}
        self.variables: Arrays = {}
        self.views = weakref.WeakValueDictionary[int, np.ndarray]()

    def subgraph(self, index: int) -> "LiveSubgraph":
        if index not in self.subgraphs:
            self.subgraphs[index] = LiveSubgraph(self, index)
        return self.subgraphs[index]

    def require_no_views(self) -> None:
        """The arrays behind them are about to be replaced."""
        if self.views:
            raise KernelError("an array from tensor()() still refers to internal data; keep only the function")


def widened(spec: TensorSpec, shape: Shape) -> Sizes | None:
    """A size that has changed once is free from then on, so that the next change needs no new model."""
    if spec.shape is None or len(spec.shape) != len(shape):
        return None
    return tuple(old if old == new else None for old, new in zip(spec.shape, shape, strict=True))


class LiveSubgraph:
    """A subgraph that a caller runs. A run keeps its inputs, outputs and variables, and the rest follows on request."""

    def __init__(self, workspace: Workspace, index: int) -> None:
        program = import_subgraph(workspace.file, index)
        self.workspace: Workspace = weakref.proxy(workspace)  # with no cycle, a dropped interpreter is freed at once
        self.index = index
        self.variables = program.variables
        self.program = State(program).program  # the variables are fed from the workspace, since subgraphs share them
        self.model = Model(self.program, {}, **workspace.options)
        self.reader = workspace.file.subgraph(index)
        self.graph = self.reader.decoded
        operators = self.graph.operators
        self.computed = {y.name for operator in operators for y in operator.outputs if y.kind != RESOURCE}
        self.initializers = [
            read_options(each, "CallOnceOptions").init_subgraph_index for each in operators if each.kind == "CALL_ONCE"
        ]
        self.written_back = [
            (x, operator.outputs[output])
            for operator in operators
            if operator.kind in BUILTIN
            for position, output in BUILTIN[operator.kind].writes_back
            if (x := operator.inputs[position]) and x in self.graph.inputs
        ]
        self.input_types = {x.name: TensorType(x.shape, x.dtype) for x in self.graph.inputs}
        self.is_allocated = False
        self.allocated_types: Types = {}  # of the inputs and variables
        self.inferred: Types | None = {}  # from those. None until it is asked for, which a signature's call never does
        self.earlier_shapes: dict[str, Shape] = {}  # what LiteRT shows of a dynamic tensor until the next run
        self.arrays: Arrays = {}
        self.latest_feeds: Arrays | None = None

    def resize(self, tensor: FileTensor, shape: Shape) -> None:
        self.workspace.require_no_views()
        if shape != self.input_types[tensor.name].shape:
            self.input_types[tensor.name] = TensorType(shape, tensor.dtype)
            self.arrays.pop(tensor.name, None)
            self.is_allocated = False

    def allocate(self, checks_shapes: bool = False) -> None:
        """As in LiteRT, a new allocation clears the variable tensors."""
        self.workspace.require_no_views()
        if self.is_allocated:
            return
        types = self.input_types | {v.name: TensorType(v.initial.shape, v.initial.dtype) for v in self.variables}
        try:
            self.inferred = inferred_types(self.program, types) if checks_shapes else None
        except (InputError, ModelError) as error:
            raise KernelError(f"the model cannot take inputs of these shapes: {error}") from None
        self.allocated_types = types
        self.earlier_shapes |= {name: array.shape for name, array in self.arrays.items()}
        self.arrays = {name: self.arrays.get(name, np.zeros(x.shape, x.dtype)) for name, x in self.input_types.items()}
        self.latest_feeds = None
        self.is_allocated = True
        self.reset()

    def reset(self) -> None:
        """Resource variables are left alone."""
        for each in self.variables:
            if not each.name.startswith(RESOURCE_PREFIX):
                self.workspace.variables.setdefault(each.name, each.initial.copy())[...] = each.initial

    def set(self, tensor: FileTensor, value: ArrayLike) -> None:
        if tensor.name not in self.input_types and tensor.kind != VARIABLE:
            raise InputError(f"{tensor.name!r} is not an input or a variable, and minirt can change only those")
        array = np.asarray(value)
        buffer = self.contents(tensor)
        if (array.shape, array.dtype) != (buffer.shape, buffer.dtype):
            hint = "; call resize_tensor_input and allocate_tensors first" * (array.shape != buffer.shape)
            wanted = f"{buffer.dtype}{list(buffer.shape)}"
            raise InputError(
                f"Cannot set tensor {tensor.name!r}: it is {wanted}, got {array.dtype}{list(array.shape)}{hint}"
            )
        buffer[...] = array

    def invoke(self) -> None:
        self.workspace.require_no_views()
        if not self.is_allocated:
            raise KernelError("the model is not ready; call allocate_tensors() first")
        for initializer in map(self.workspace.subgraph, self.initializers):
            if initializer.latest_feeds is None:
                initializer.allocate()
                initializer.invoke()
        state = self.workspace.variables
        feeds = {x.name: self.contents(x).copy() for x in self.graph.inputs}  # the caller may write into the originals
        feeds |= {each.name: state.get(each.name, each.initial) for each in self.variables}
        try:
            if not all(fits(spec.shape, feeds[spec.name].shape) for spec in self.model.inputs):
                shapes = {spec.name: widened(spec, feeds[spec.name].shape) for spec in self.model.inputs}
                self.model = Model(with_inputs(self.program, shapes), {}, **self.workspace.options)
            results = self.model.run(feeds)
        except InputError as error:
            raise KernelError(str(error)) from None
        self.latest_feeds = feeds
        self.arrays = results | {name: self.arrays[name] for name in self.input_types}
        state |= {each.name: results[each.updated] for each in self.variables}
        for x, y in self.written_back:
            self.set(x, self.contents(y))

    def fetch(self, names: list[str]) -> None:
        if self.latest_feeds is not None and (missing := [name for name in names if name not in self.arrays]):
            self.arrays |= self.model.run(self.latest_feeds, outputs=missing)

    def expected_types(self) -> Types:
        if self.inferred is None:
            self.inferred = {}
            with contextlib.suppress(MinirtError):  # a run will say why
                self.inferred = inferred_types(self.program, self.allocated_types)
        return self.inferred

    def contents(self, tensor: FileTensor) -> np.ndarray:
        name = tensor.name
        array = tensor.data
        if tensor.kind == VARIABLE:
            array = self.workspace.variables.get(variable_key(self.index, name))
        elif name in self.input_types:
            array = self.arrays.get(name)
        elif name in self.computed:
            self.fetch([name])
            if name not in self.arrays and (kind := self.expected_types().get(name)):
                self.arrays[name] = np.zeros(kind.shape, kind.dtype)
            array = self.arrays.get(name)
        if array is None:
            hint = "no run has given it any" if self.is_allocated else "call allocate_tensors() first"
            raise InputError(f"the tensor {name!r} has no data; {hint}")
        if tensor.kind == COMPLEX:
            return np.stack(list(array), axis=-1).view(np.complex64)[..., 0]
        return array

    def shape_of(self, name: str) -> Shape | None:
        """None where the file's shape holds."""
        if name in self.input_types:
            return self.input_types[name].shape
        if name not in self.computed:
            return None
        if name not in self.arrays:
            inferred = self.expected_types()
            if name in inferred:
                return inferred[name].shape
            self.fetch(sorted(self.computed - inferred.keys()))  # one plan for all that a listing will ask for
        return self.arrays[name].shape if name in self.arrays else self.earlier_shapes.get(name)
