"""Tensors that are made from a few numbers: windows, the mel scale's filters, and random numbers."""

import math
from functools import partial

import numpy as np

from minirt.core.dtypes import FLOAT32, FLOAT64, INT64, is_float
from minirt.formats.converter import Array, Converter, Floats, Group, Ints, Values, named
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require

# The factors of cos(0), cos(angle) and cos(2 angle).
WINDOWS = {"Hann": (0.5, -0.5), "Hamming": (25 / 46, -21 / 46), "Blackman": (0.42, -0.5, 0.08)}


class WindowAttributes(Group):
    periodic: bool = True
    output_datatype: np.dtype = FLOAT32


def window(factors: Floats, builder: Builder, size: int, *, how: WindowAttributes) -> Value:
    require(size >= 0, f"size must not be negative, got {size}")
    builder.require_table([size])
    angles = 2 * math.pi * np.arange(size) / max(1, size if how.periodic else size - 1)
    return builder.constant(sum(factor * np.cos(n * angles) for n, factor in enumerate(factors)), how.output_datatype)


def hamming_window(
    builder: Builder, size: int, *, how: WindowAttributes, alpha: float = 0.54, beta: float = 0.46
) -> Value:
    return window((alpha, -beta), builder, size, how=how)


def mel_weight_matrix(
    builder: Builder,
    bands: int,
    length: int,
    rate: int,
    low: float,
    high: float,
    *,
    output_datatype: np.dtype = FLOAT32,
) -> Value:
    """A triangle for each band, whose corners are whole bins. As ONNX has it, the last stops a step short of `high`."""
    fits = bands >= 0 and length > 0 and 0 <= low <= high <= rate / 2 and rate > 0
    require(fits, f"cannot make {bands} bands from {low} to {high} Hz, for {length} samples at {rate} Hz")
    builder.require_table([length // 2 + 1, bands + 2])
    hertz = 700 * np.expm1(np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False))
    corners = (length + 1) * hertz // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.where(bins < centre, centre - left, right - centre)
    return builder.constant(np.maximum(0, 1 - np.abs(bins - centre) / np.maximum(widths, 1)), output_datatype)


class Seeded(Group):
    dtype: np.dtype | None = None
    seed: float = math.nan


class Normal(Seeded):
    mean: float = 0.0
    scale: float = 1.0


class Uniform(Seeded):
    low: float = 0.0
    high: float = 1.0


def request(builder: Builder, shape: Ints, usual: np.dtype, how: Normal | Uniform) -> Values:
    """The arguments of `draw`, which runs outside the plan, so that no pass takes its result for a constant."""
    _, *numbers = vars(how).values()
    dtype = usual if how.dtype is None else how.dtype
    require(is_float(dtype) and all(size >= 0 for size in shape), f"cannot draw {dtype.name} in the shape {shape}")
    builder.require_table(shape)
    return builder.constant(shape, INT64), builder.constant(numbers, FLOAT64), builder.constant(0, dtype)


def draw(is_normal: bool, shape: Array, numbers: Array, like: Array) -> list[Array]:
    """With a seed, each run gives the same numbers, since no request may change the answer to another."""
    seed, first, second = numbers
    generator = np.random.default_rng(None if math.isnan(seed) else int(np.float32(seed).view(np.uint32)))
    spread = second * generator.standard_normal(shape) if is_normal else (second - first) * generator.random(shape)
    return [np.asarray(first + spread).astype(like.dtype)]


def random_normal(builder: Builder, *, shape: Ints, how: Normal) -> Values:
    return request(builder, shape, FLOAT32, how)


def random_normal_like(builder: Builder, x: Value, *, how: Normal) -> Values:
    return request(builder, x.shape, x.dtype, how)


def random_uniform(builder: Builder, *, shape: Ints, how: Uniform) -> Values:
    return request(builder, shape, FLOAT32, how)


def random_uniform_like(builder: Builder, x: Value, *, how: Uniform) -> Values:
    return request(builder, x.shape, x.dtype, how)


TABLE = (
    *named(mel_weight_matrix),
    *(Converter(f"{name}Window", partial(window, factors)) for name, factors in WINDOWS.items()),
    Converter("HammingWindow", hamming_window, since=29),
    Converter("RandomNormal", random_normal, then=partial(draw, True), planned=3),
    Converter("RandomNormalLike", random_normal_like, then=partial(draw, True), planned=3),
    Converter("RandomUniform", random_uniform, then=partial(draw, False), planned=3),
    Converter("RandomUniformLike", random_uniform_like, then=partial(draw, False), planned=3),
)
