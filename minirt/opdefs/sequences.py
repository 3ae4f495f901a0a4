"""Ops that run along one axis: running sums, and the Fourier transform."""

import math

import numpy as np

from minirt.core.dtypes import FLOATS, NUMBERS, TensorType
from minirt.opdefs.base import AxisOp, Inputs, Op, require, require_axis, require_same_dtype, require_shape


class CumSum(AxisOp):
    """Each element plus all before it along `axis`."""

    dtypes = NUMBERS

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        return TensorType(x.shape, x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumsum(x, self.axis, x.dtype)


class DFT(Op):
    """The discrete Fourier transform along the last axis, as [2, ...]: the real parts, and then the imaginary ones.

    The input is cut, or padded with zeros, to `length`. With `onesided`, a forward transform takes real numbers and
    gives `length // 2 + 1` frequencies, and an inverse one does the opposite, with imaginary parts of zero.
    """

    length: int
    inverse: bool = False
    onesided: bool = False

    dtypes = FLOATS
    widens = False  # NumPy's transform in float32 is good to 1e-7, and twice as fast

    def infer(self, real: TensorType, imaginary: TensorType | None = None) -> TensorType:
        require(real.ndim >= 1 and real.shape[-1] > 0, f"the last axis of shape {real.shape} must not be empty")
        require(self.length > 0, f"length must be above 0, got {self.length}")
        require(not (self.onesided and imaginary) or self.inverse, "a one-sided transform takes only real numbers")
        require_shape("imaginary", imaginary, real.shape)
        require_same_dtype(real=real, imaginary=imaginary)
        count = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        return TensorType((2, *real.shape[:-1], count), real.dtype)

    def reference(self, real: np.ndarray, imaginary: np.ndarray | None = None) -> np.ndarray:
        x = real.astype(np.float32) if real.itemsize < 4 else real
        if imaginary is not None:
            x = x.astype(np.result_type(x, np.complex64))
            x.imag = imaginary
        transforms = (np.fft.rfft, np.fft.irfft) if self.onesided else (np.fft.fft, np.fft.ifft)
        y = transforms[self.inverse](x, self.length)
        return np.stack([y.real, y.imag])

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 5 * output.size // 2 * math.ceil(math.log2(self.length))
