"""Ops that only this back end's passes make. They stay out of OPS, so no file and no user can name them."""

from typing import Any

import numpy as np

from minirt.core.dtypes import TensorType
from minirt.opdefs.base import Op
from minirt.opdefs.conv import Conv


class GatedConv(Conv, abstract=True):
    """A Conv of `x * gate`, where the gate has a factor for each image and channel."""

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None, gate: Any = None) -> TensorType:
        return super().infer(x, w, bias)

    def reference(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None, gate: Any = 1) -> np.ndarray:
        return super().reference(x * gate, w, bias)


GatedConv.name = Conv.name  # it takes the same kernels


class Interleave(Op, abstract=True):
    """The channels of `a` and `b` in turns. As the last stage of an epilogue, it doubles the node's channels."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType((*a.shape[:-1], 2 * a.shape[-1]), a.dtype)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.stack([a, b], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
