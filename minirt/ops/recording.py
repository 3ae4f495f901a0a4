"""Tensors without contents, whose ops are written down instead of run.

Such a tensor knows its recording, so there is no global state: threads may trace and run eager ops side by side.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from minirt.core.device import backend_of
from minirt.core.dtypes import Shape
from minirt.core.errors import InputError
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Value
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
        return self._value.shape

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
    def __init__(self, device: str) -> None:
        self.device = device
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
        values = {role: self.value_of(x, role) for role, x in (arrays | traced).items()}
        nodes, results = call.expand(values, backend_of(self.device))
        name = f"{call.name}_{next(self._call_numbers.setdefault(call.name, itertools.count()))}"
        self.nodes += [replace(node, name=name) for node in nodes]
        if isinstance(results, tuple):
            return tuple(TracedTensor(self, value) for value in results)
        return TracedTensor(self, results)


def recording_of(operands: Mapping[str, Any]) -> Recording | None:
    for operand in operands.values():
        if isinstance(operand, TracedTensor):
            return operand._recording
    return None
