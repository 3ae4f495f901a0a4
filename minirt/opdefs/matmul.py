"""Matrix multiplication."""

import numpy as np

from minirt.core.dtypes import NUMBERS, TensorType
from minirt.opdefs.base import Inputs, Op, broadcast_shape, require, require_same_dtype, require_shape


class MatMul(Op):
    """`a @ b + bias` on the last two axes. The axes before them broadcast, and `bias` has an entry for each column."""

    dtypes = NUMBERS

    def infer(self, a: TensorType, b: TensorType, bias: TensorType | None = None) -> TensorType:
        require(a.ndim >= 2 and b.ndim >= 2, f"a and b need at least two axes, got shapes {a.shape} and {b.shape}")
        require(
            a.shape[-1] == b.shape[-2],
            f"a {a.shape} has {a.shape[-1]} columns but b {b.shape} has {b.shape[-2]} rows",
        )
        require_same_dtype(a=a, b=b, bias=bias)
        require_shape("bias", bias, b.shape[-1:])
        batch = broadcast_shape(**{"the batch of a": a.shape[:-2], "the batch of b": b.shape[:-2]})
        return TensorType((*batch, a.shape[-2], b.shape[-1]), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        return a @ b if bias is None else a @ b + bias

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 2 * output.size * inputs[0].shape[-1]
