"""onnxruntime's OrtValue and IOBinding. A value is a Tensor, and binding one only names it for the next runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from minirt.compat.onnxruntime_ports import type_string
from minirt.core.errors import DTypeError, InputError, KernelError, UnsupportedError
from minirt.formats.onnx import tensors
from minirt.operands import dense_array
from minirt.tensor import Tensor

ElementType = DTypeLike | int  # NumPy's, or ONNX's code


def dtype_of(element_type: ElementType) -> np.dtype:
    is_code = isinstance(element_type, int | np.integer)
    return tensors.element_type(cast(int, element_type)) if is_code else np.dtype(cast(DTypeLike, element_type))


def device_of(device_type: str, device_id: int) -> str:
    return device_type if device_type == "cpu" else f"{device_type}:{device_id}"


class OrtValue:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """As in onnxruntime, it shares the array's memory only if that is in C order."""
        if not isinstance(numpy_obj, np.ndarray):
            raise DTypeError(f"a value is made from a NumPy array, got {type(numpy_obj).__name__}")
        return cls(Tensor(dense_array(numpy_obj.view()), device=device_of(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type, device_id)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, onnx_element_type: int) -> "OrtValue":
        return cls.ortvalue_from_numpy(data.view(dtype_of(onnx_element_type)))

    def data_ptr(self) -> int:
        array = self._tensor._contents()
        return array.ctypes.data if isinstance(array, np.ndarray) else array.address

    def element_type(self) -> int:
        return next(code for code in tensors.ELEMENT_TYPES if dtype_of(code) == self._tensor.dtype)

    def numpy(self) -> np.ndarray:
        return self._tensor.numpy().view()  # so that a new `shape` on it leaves the value's alone

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self._tensor.__array__(dtype, copy).view()

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_string(self._tensor.dtype)

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: "np.ndarray | OrtValue") -> None:
        own = self._tensor
        array = np.asarray(np_arr)
        if (array.shape, array.dtype) != (own.shape, own.dtype):
            raise InputError(f"a value of {own.dtype}{list(own.shape)} cannot hold {array.dtype}{list(array.shape)}")
        if own.device == "cpu":
            own.numpy()[...] = array
        else:
            self._tensor = Tensor(array, device=own.device)


def checked_value(value: object) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise DTypeError(f"expected an OrtValue, got {type(value).__name__}; OrtValue.ortvalue_from_numpy makes one")
    return value


def value_at(device_type: str, element_type: ElementType | None, shape: Sequence[int] | None, address: int) -> OrtValue:
    if element_type is None or shape is None:
        raise InputError("to bind an address, give its element_type and its shape")
    dtype = dtype_of(element_type)
    nbytes = math.prod(shape) * dtype.itemsize
    if device_type != "cpu" or (nbytes and not address):
        raise UnsupportedError("minirt binds only addresses of the CPU's memory; pass a GPU's tensor itself to run()")
    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return OrtValue(Tensor(np.frombuffer(memory, dtype).reshape(shape)))


class IOBinding:
    def __init__(self, session: object) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # A device stands here until a run has made a value on it. As in onnxruntime, later runs write into that.
        self._outputs: dict[str, OrtValue | str] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = checked_value(ortvalue)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = checked_value(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = value_at(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = device_of(device_type, device_id)
        else:
            self._outputs[name] = value_at(device_type, element_type, shape, buffer_ptr)

    def get_outputs(self) -> list[OrtValue]:
        if empty := [name for name, place in self._outputs.items() if isinstance(place, str)]:
            raise KernelError(f"the output {empty[0]!r} has no value until run_with_iobinding gives it one")
        return [*map(checked_value, self._outputs.values())]

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns."""

    synchronize_outputs = synchronize_inputs

    def _deliver(self, results: Sequence[np.ndarray]) -> None:
        for (name, place), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(place, str):
                self._outputs[name] = OrtValue(Tensor(result, device=place))
                continue
            try:
                place.update_inplace(result)
            except InputError as error:
                raise KernelError(f"the output {name!r} must be bound again: {error}") from None
