"""onnxruntime's OrtValue and IOBinding. A value is a Tensor, and binding one only names it for the next runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.errors import InputError, UnsupportedError
from minirt.tensor import Tensor

TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_string(dtype: np.dtype | None) -> str:
    return f"tensor({'undefined' if dtype is None else TYPE_NAMES.get(dtype.name, dtype.name)})"


def device_of(device_type: str, device_id: int) -> str:
    return device_type if device_type == "cpu" else f"{device_type}:{device_id}"


class OrtValue:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        return cls(Tensor(numpy_obj, device=device_of(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    def numpy(self) -> np.ndarray:
        return self._tensor.numpy()

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_string(self._tensor.dtype)

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: np.ndarray) -> None:
        own = self._tensor
        if (np_arr.shape, np_arr.dtype) != (own.shape, own.dtype):
            raise InputError(f"a value of {own.dtype}{list(own.shape)} cannot hold {np_arr.dtype}{list(np_arr.shape)}")
        if own.device == "cpu":
            own.numpy()[...] = np_arr
        else:
            self._tensor = Tensor(np_arr, device=own.device)


def value_at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if device_type != "cpu" or not address:
        raise UnsupportedError("minirt binds only addresses of the CPU's memory; pass a GPU's tensor itself to run()")
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(element_type).itemsize)).from_address(address)
    return OrtValue(Tensor(np.frombuffer(memory, element_type).reshape(shape)))


class IOBinding:
    def __init__(self, session: Any = None) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # where each is to go: into a value, or onto a device
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = value_at(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        place = value_at(device_type, element_type, shape, buffer_ptr) if buffer_ptr else None
        self._outputs[name] = place or device_of(device_type, device_id)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns."""

    synchronize_outputs = synchronize_inputs

    def _deliver(self, results: Sequence[np.ndarray]) -> None:
        self._results = []
        for place, result in zip(self._outputs.values(), results, strict=False):
            if isinstance(place, OrtValue):
                place.update_inplace(result)
            self._results.append(place if isinstance(place, OrtValue) else OrtValue(Tensor(result, device=place)))
