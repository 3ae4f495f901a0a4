"""Ops whose results follow from shapes and a few numbers, and so become constants."""

import numpy as np

from minirt.core.dtypes import INT64
from minirt.formats.onnx.attributes import Ints
from minirt.formats.onnx.binding import Converter
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require


def shape_of(builder: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return builder.constant(x.shape[start:end], INT64)


def size_of(builder: Builder, x: Value) -> Value:
    return builder.constant(x.size, INT64)


def constant_of_shape(builder: Builder, shape: Ints, *, value: np.ndarray | None = None) -> Value:
    value = np.zeros((), np.float32) if value is None else value
    require(value.size == 1, f"value must have one element, got shape {value.shape}")
    return builder.expand(builder.constant(value.reshape(())), shape)


def arange(
    builder: Builder, start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: np.dtype | None = None
) -> Value:
    """Floats are worked out in float64, which is at least what `stash_type` can ask for."""
    return compose.counting(builder, start, limit, delta)


TABLE = (
    Converter("ConstantOfShape", constant_of_shape),
    Converter("Range", arange),
    Converter("Shape", shape_of, reads_only_shapes=True),
    Converter("Size", size_of, reads_only_shapes=True),
)
