"""Tensors without contents, whose ops are written down instead of run. model/calls.py reads what is written.

Such a tensor knows its recording, so threads may trace and run eager ops side by side.
"""

import collections
import contextlib
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from minirt.core.dtypes import CPU, FLOAT32, Shape, TensorType, as_dtype, backend_of, is_float, on_cpu
from minirt.core.errors import InputError, MinirtError, UnsupportedError
from minirt.core.free_sizes import Size, Trace, bound, same, substituted, value_of
from minirt.core.limits import Limits
from minirt.functions import Arguments, EagerFunction, function_named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.calls import OPERATORS, Expression
from minirt.model.feeds import checked_feed, dense_feed, require_fit, require_names
from minirt.model.pickling import SUBMODEL, Source, StoredCall
from minirt.model.shapes import output_types
from minirt.operands import as_array, as_arrays
from minirt.tensor import Tensor, call

OPERATOR_NAMES = {function: name for name, function in OPERATORS.items()}


class TracedTensor(Tensor):
    """What a function gets in place of a Tensor while `minirt.trace` runs it."""

    __slots__ = ("_name", "_recording", "_value")

    def __init__(self, recording: "Recording", name: str, value: Value) -> None:
        self._recording = recording
        self._name = name
        self._value = value

    @property
    def shape(self) -> Shape:
        return self._recording.shape_of(self)

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def device(self) -> str:
        return self._recording.device

    def numpy(self) -> NoReturn:
        raise InputError(
            "a traced tensor has a shape and a dtype, but no contents to read; "
            "pass it only to minirt.ops, and read the results of the traced model instead"
        )

    def __repr__(self) -> str:
        return f"Tensor(<traced>, shape={bound(self._value.shape)}, dtype={self.dtype.name}, device={self.device!r})"


class Recording(Trace):
    """Of the arithmetic on free sizes it keeps only the function's own: an op does its part again for each shape."""

    def __init__(self, device: str, limits: Limits) -> None:
        super().__init__()
        self.device = device
        self.limits = limits
        self.is_open = True
        self.calls: list[StoredCall] = []
        self.constants: dict[str, np.ndarray] = {}
        self.models: list[Source] = []  # those that were called
        self.unknown: dict[str, TensorSpec] = {}  # their results whose shapes depend on data
        self.guards: list[Expression] = []
        self.obstacle: str | None = None  # why the sizes cannot be free
        self._is_in_op = False
        self._expressions: dict[int, Expression] = {}  # of the sizes that the function has, by their indices
        self._measured: dict[int, Size] = {}  # for those that it got from a shape, what the ops know them as
        self._shapes: dict[str, Shape] = {}  # those that it has asked for
        self._counts = collections.Counter[str]()

    def entry(self, function: Callable[..., Any], *operands: object, is_guard: bool = False) -> Any:
        result = super().entry(function, *operands, is_guard=is_guard)
        if self._is_in_op:
            return result
        if function is same:  # the function needs a plain number
            function = operator.eq
            if self._is_input_size(operands[0]):
                self.obstacle = "the function needs a plain number for one, as int(), range(), a dict key and NumPy do"
        if function not in OPERATOR_NAMES:
            self.obstacle = f"the function gives one to {function.__name__}"
        elif is_guard:
            self.guards.append({"is": ({OPERATOR_NAMES[function]: self._stored(operands)}, result)})
        else:
            self._expressions[result.index] = {OPERATOR_NAMES[function]: self._stored(operands)}
        return result

    def _is_input_size(self, size: Any) -> bool:
        return self._measured.get(size.index, size).index in self._input_indices

    def inputs(self, values: Sequence[Any]) -> list[Any]:
        sizes = super().inputs(values)
        self._input_indices = {size.index for size in sizes}
        return sizes

    def shape_of(self, x: TracedTensor) -> Shape:
        """Each free size is a new one, of which nothing is known but where it comes from."""
        if x._name not in self._shapes:
            shape = self._known_value(x).shape
            self._require_shape(x, free_where_sized(shape))
            self._shapes[x._name] = tuple(self._measure(x._name, axis, size) for axis, size in enumerate(shape))
        return self._shapes[x._name] if self.is_open else bound(self._shapes[x._name])

    def _measure(self, tensor: str, axis: int, size: int) -> Any:
        if type(size) is not Size:
            return size
        self._expressions[len(self.values)] = {"shape": (tensor, axis)}
        self._measured[len(self.values)] = size
        self.values.append(value_of(size))
        return Size(self, len(self.values) - 1)

    def _require_shape(self, x: TracedTensor, shape: tuple[int | None, ...] | None) -> None:
        if self.has_free_sizes and shape is not None:
            self.guards.append({"fits": (x._name, shape)})

    def _stored(self, setting: Any) -> Any:
        """A setting that has been found right, in built-in types that nobody can change."""
        if type(setting) is Size:
            return self._expressions[setting.index]
        if isinstance(setting, np.ndarray | np.generic):
            return self._stored(setting.tolist())
        if isinstance(setting, list | tuple):
            return tuple(map(self._stored, setting))
        if isinstance(setting, slice):
            return slice(*self._stored((setting.start, setting.stop, setting.step)))
        if setting is None or setting is ... or isinstance(setting, bool | str):
            return str.__str__(setting) if isinstance(setting, str) else setting
        if hasattr(type(setting), "__index__"):
            return operator.index(setting)
        return float(setting) if isinstance(setting, numbers.Real) else as_dtype(setting).name

    @contextlib.contextmanager
    def _in_op(self) -> Iterator[None]:
        self._is_in_op = True
        try:
            yield
        except MinirtError:
            self.obstacle = "the function goes on after an op has failed, which it may not for other sizes"
            raise
        finally:
            self._is_in_op = False

    def traced(self, operand: object, role: str) -> TracedTensor:
        """Anything but a traced tensor becomes a constant. It is copied, since its owner may change it."""
        if not isinstance(operand, TracedTensor):
            name = self._next_name("constant:")
            self.constants[name] = np.array(as_array(operand, role), order="C")
            return TracedTensor(self, name, Value.of(self.constants[name]))
        if not operand._recording.is_open:
            raise InputError(f"{role} is a traced tensor whose trace has ended; call the traced model instead")
        if operand._recording is not self:
            raise InputError(f"{role} belongs to another trace; pass it as an argument of the traced function")
        return operand

    def record_call(self, function: EagerFunction, operands: Arguments, settings: Arguments) -> Any:
        # An empty array stands in for each traced tensor, to lend its dtype to Python numbers.
        given = {role: self.traced(x, role) for role, x in operands.items() if isinstance(x, TracedTensor)}
        sizes = {role: x for role, x in operands.items() if type(x) is Size}
        stand_ins = {role: np.empty(0, x.dtype) for role, x in given.items()}
        tensors = {}
        for role, array in as_arrays(operands | stand_ins | bound(sizes)).items():
            if role in sizes:
                given[role] = self.record_call(function_named("number"), {}, {"x": sizes[role], "dtype": array.dtype})
            tensors[role] = given[role] if role in given else self.traced(array, role)
        values = dict.fromkeys(operands) | {role: self._known_value(x) for role, x in tensors.items()}
        as_ops_know = substituted(settings, lambda size: self._measured.get(size.index, size))
        with self._in_op():
            results = function.expand(Builder(limits=self.limits), values, as_ops_know, backend_of(self.device))
        stored = {key: self._stored(setting) for key, setting in settings.items()}
        outputs = self._add(function.name, stored, tensors, results)
        return outputs if function.gives_tuple else outputs[0]

    def _add(
        self, function: str, settings: Arguments, operands: Mapping[str, TracedTensor], results: Sequence[TensorType]
    ) -> tuple[TracedTensor, ...]:
        name = self._next_name(f"{function.lower()}_")
        outputs = tuple(TracedTensor(self, f"{name}:{i}", Value(y.shape, y.dtype)) for i, y in enumerate(results))
        reads = {role: x._name for role, x in operands.items()}
        self.calls.append((name, function, settings, reads, tuple(y._name for y in outputs)))
        return outputs

    def record_model(
        self, model: Model, feeds: Mapping[str, object], outputs: Sequence[str] | None
    ) -> dict[str, Tensor]:
        program = model._program
        if program.variables:
            raise UnsupportedError("a model that keeps state cannot be part of a trace")
        if outputs is not None and not {spec.name for spec in program.outputs}.issuperset(outputs):
            raise InputError(f"in a trace a model gives only its own outputs, got outputs={outputs!r}")
        require_names(program.inputs, feeds)
        inputs = {spec.name: self._fed(spec, feeds[spec.name]) for spec in program.inputs}
        with self._in_op():
            types = output_types(program, {name: x._value for name, x in inputs.items()}, self.limits)
        kinds = [types[spec.name] if types else TensorType((), spec.dtype or FLOAT32) for spec in program.outputs]
        results = self._add(SUBMODEL, {"index": len(self.models)}, inputs, kinds)
        self.models.append(model._source)
        if not types:
            self.unknown |= {y._name: spec for y, spec in zip(results, program.outputs, strict=True)}
        named = {spec.name: y for y, spec in zip(results, program.outputs, strict=True)}
        return {name: named[name] for name in outputs or named}

    def _fed(self, spec: TensorSpec, feed: object) -> TracedTensor:
        """With the checks and the conversions that a run makes."""
        if not isinstance(feed, TracedTensor):
            return self.traced(on_cpu(dense_feed(spec, checked_feed(spec, feed, CPU), self.limits)), repr(spec.name))
        value = self._known_value(self.traced(feed, repr(spec.name)))
        with self._in_op():
            require_fit(spec, value.shape, value.dtype)
        self._require_shape(feed, spec.shape)
        if spec.dtype is None or value.dtype == spec.dtype:
            return feed
        if is_float(spec.dtype) or not spec.quantization:
            return self.traced(call("cast", feed, spec.dtype), "")
        return self.traced(call("quantize", feed, *vars(spec.quantization).values(), spec.dtype), "")

    def _known_value(self, x: TracedTensor) -> Value:
        if x._name in self.unknown:
            name = self.unknown[x._name].name
            raise InputError(f"the shape of the model's output {name!r} depends on data, so a trace can only return it")
        return x._value

    def _next_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1}"


def free_where_sized(shape: Shape) -> tuple[int | None, ...]:
    return tuple(None if type(size) is Size else size for size in shape)
