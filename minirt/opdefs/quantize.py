"""Between real numbers and the integers that stand for them."""

import numpy as np

from minirt.core.dtypes import FLOATS, INTEGERS, UINT8, Quantization, TensorType, as_dtype, highest, lowest
from minirt.core.immutable import replace
from minirt.opdefs.base import Op, Order, require, require_axis, require_same_dtype, require_shape


class Conversion(Op, abstract=True):
    quantization: Quantization
    to: str

    widens = False

    def check(self, x: TensorType, integers: np.dtype) -> None:
        axis = self.quantization.axis
        zero_points = self.quantization.zero_point
        if axis is not None:
            require_axis(axis, x)
            count = len(self.quantization.scale) if isinstance(self.quantization.scale, tuple) else 1
            require(count == x.shape[axis], f"there are {count} scales for axis {axis} of shape {x.shape}")
        for zero in set(zero_points) if isinstance(zero_points, tuple) else [zero_points]:
            require(lowest(integers) <= zero <= highest(integers), f"zero point {zero} does not fit {integers.name}")

    def in_order(self, order: Order) -> Op:
        axis = self.quantization.axis
        return self if axis is None else replace(self, quantization=self.quantization.along(order.index(axis)))


class Quantize(Conversion):
    """`round(x / scale) + zero_point`, half to even, saturated to the integer dtype named `to`."""

    dtypes = FLOATS

    def infer(self, x: TensorType) -> TensorType:
        require(self.to in INTEGERS, f"cannot quantize to {self.to}")
        self.check(x, as_dtype(self.to))
        return TensorType(x.shape, as_dtype(self.to))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.quantization.quantize(x, as_dtype(self.to))


class Dequantize(Conversion):
    """`scale * (x - zero_point)`, in the float dtype named `to`."""

    dtypes = INTEGERS

    def infer(self, x: TensorType) -> TensorType:
        require(self.to in FLOATS, f"cannot dequantize to {self.to}")
        self.check(x, x.dtype)
        return TensorType(x.shape, as_dtype(self.to))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self.quantization.dequantize(x)


class DynamicQuantize(Op):
    """Quantize to uint8, by scalars that are known only at run time. The zero point is a float, whole and in range."""

    dtypes = FLOATS
    widens = False
    ordered_inputs = 1

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        require_same_dtype(x=x, scale=scale, zero_point=zero_point)
        require_shape("scale", scale, ())
        require_shape("zero_point", zero_point, ())
        return TensorType(x.shape, UINT8)

    def reference(self, x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        return np.fmin(np.fmax(np.rint(x / scale).astype(np.float64) + zero_point, 0), 255)

    def in_order(self, order: Order) -> Op:
        return self


class LookUp(Op):
    """Each byte's entry in a table of 256, of the dtype named `to`. There is one table, or one for each channel."""

    entries: bytes
    to: str

    dtypes = ("int8", "uint8")

    @classmethod
    def of(cls, tables: np.ndarray) -> "LookUp":
        return cls(tables.tobytes(), tables.dtype.name)

    @property
    def tables(self) -> np.ndarray:
        return np.frombuffer(self.entries, self.to).reshape(-1, 256)

    def infer(self, x: TensorType) -> TensorType:
        count = len(self.tables)
        require(count == 1 or x.shape[-1:] == (count,), f"there are {count} tables for shape {x.shape}")
        return TensorType(x.shape, as_dtype(self.to))

    def reference(self, x: np.ndarray) -> np.ndarray:
        count = len(self.tables)
        return self.tables[np.arange(count) if count > 1 else 0, x.view(UINT8)]
