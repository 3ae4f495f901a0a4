"""Tensors without contents, whose ops are written down instead of run.

Such a tensor knows its recording, so there is no global state: threads may trace and run eager ops side by side.
"""

import itertools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from minirt.core.device import backend_of
from minirt.core.dtypes import FLOAT32, Shape, TensorType, is_float
from minirt.core.errors import DTypeError, InputError, UnsupportedError
from minirt.core.immutable import replace
from minirt.core.limits import Limits
from minirt.graph.builder import Builder
from minirt.graph.ir import Node, Value
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.feeds import checked_feed, require_fit, require_names
from minirt.model.pickling import SUBMODEL, Source
from minirt.model.shapes import output_types
from minirt.opdefs.quantize import Quantize
from minirt.ops.call import Call
from minirt.ops.operands import as_arrays
from minirt.tensor import Tensor, as_array


class TracedTensor(Tensor):
    """What a function gets in place of a Tensor while `minirt.trace` runs it."""

    __slots__ = ("_recording", "_value")

    def __init__(self, recording: "Recording", value: Value) -> None:
        self._recording, self._value = recording, value

    @property
    def shape(self) -> Shape:
        return self._recording.known(self._value).shape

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
        return f"Tensor(<traced>, shape={self.shape}, dtype={self.dtype.name}, device={self.device!r})"


class Recording:
    def __init__(self, device: str, limits: Limits) -> None:
        self.device, self.limits = device, limits
        self.models: list[Source] = []  # those that were called
        self.unknown: dict[Value, TensorSpec] = {}  # their results whose shapes depend on data
        self.nodes: list[Node] = []
        self.is_open = True
        self._call_numbers: dict[str, itertools.count[int]] = {}

    def value_of(self, operand: Any, role: str) -> Value:
        """Anything but a traced tensor becomes a constant. It is copied, since its owner may change it."""
        if not isinstance(operand, TracedTensor):
            return Value.of(np.array(as_array(operand, role), order="C"))
        if not operand._recording.is_open:
            raise InputError(f"{role} is a traced tensor whose trace has ended; call the traced model instead")
        if operand._recording is not self:
            raise InputError(f"{role} belongs to another trace; pass it as an argument of the traced function")
        return operand._value

    def record(self, call: Call, operands: Mapping[str, Any]) -> Tensor | tuple[Tensor, ...]:
        # An empty array stands in for each traced tensor, to lend its dtype to Python numbers.
        traced = {role: x for role, x in operands.items() if isinstance(x, TracedTensor)}
        arrays = as_arrays({**operands, **{role: np.empty(0, x.dtype) for role, x in traced.items()}})
        values = {role: self.known(self.value_of(x, role)) for role, x in (arrays | traced).items()}
        nodes, results = call.expand(values, backend_of(self.device), self.limits)
        name = self._next_name(call.name)
        self.nodes += [replace(node, name=name) for node in nodes]
        if isinstance(results, tuple):
            return tuple(TracedTensor(self, value) for value in results)
        return TracedTensor(self, results)

    def record_model(self, model: Model, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Tensor]:
        program, builder = model._program, Builder(limits=self.limits)
        if program.variables:
            raise UnsupportedError("a model that keeps state cannot be part of a trace")
        if outputs is not None and not {spec.name for spec in program.outputs}.issuperset(outputs):
            raise InputError(f"in a trace a model gives only its own outputs, got outputs={outputs!r}")
        require_names(program.inputs, feeds)
        builder.name = self._next_name("model")
        inputs = {spec.name: self._fed(builder, spec, feeds[spec.name]) for spec in program.inputs}
        types = output_types(program, {name: TensorType(x.shape, x.dtype) for name, x in inputs.items()}, self.limits)
        results = {}
        for spec in program.outputs:
            kind = types[spec.name] if types else TensorType((), spec.dtype or FLOAT32)
            results[spec.name] = Value(kind.shape, kind.dtype)
            self.unknown |= {} if types else {results[spec.name]: spec}
        op: Any = SimpleNamespace(name=SUBMODEL, attributes={"index": len(self.models)})
        ordered = tuple(results[spec.name] for spec in program.outputs)
        self.nodes += [*builder.nodes, Node(op, tuple(inputs.values()), ordered, builder.name)]
        self.models.append(model._source)
        return {name: TracedTensor(self, results[name]) for name in outputs or results}

    def _fed(self, builder: Builder, spec: TensorSpec, feed: Any) -> Value:
        """With the conversions that a run makes."""
        if not isinstance(feed, TracedTensor):
            return Value.of(checked_feed(spec, feed).copy())
        x = self.known(self.value_of(feed, repr(spec.name)))
        require_fit(spec, x.shape)
        if spec.dtype is None or x.dtype == spec.dtype or (is_float(x.dtype) and is_float(spec.dtype)):
            return builder.cast(x, spec.dtype or x.dtype)
        if is_float(x.dtype) and spec.quantization:
            return builder.emit(Quantize(spec.quantization, spec.dtype.name), x)
        raise DTypeError(f"{spec.name!r} expects dtype {spec.dtype.name}, got {x.dtype.name}; use ops.cast")

    def known(self, value: Value) -> Value:
        if value in self.unknown:
            name = self.unknown[value].name
            raise InputError(f"the shape of the model's output {name!r} depends on data, so a trace can only return it")
        return value

    def _next_name(self, kind: str) -> str:
        return f"{kind}_{next(self._call_numbers.setdefault(kind, itertools.count()))}"


def recording_of(operands: Mapping[str, Any]) -> Recording | None:
    for operand in operands.values():
        if isinstance(operand, TracedTensor):
            return operand._recording
    return None
