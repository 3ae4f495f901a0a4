"""Seeded data, and oracles that share no code with minirt. They work channels last, in float64, pixel by pixel."""

import itertools
import zlib

import ml_dtypes
import numpy as np

import minirt
from tests.closeness import assert_close

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}
FLOAT_TYPES = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
SPATIAL = {3: "W", 4: "HW", 5: "DHW"}


def noise(*shape, dtype=np.float32, seed=0):
    """Standard normal floats, or bytes of the whole range. The same arguments give the same array."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    values = rng.integers(-128, 128, shape) if np.dtype(dtype).kind == "i" else rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def check(got, expected, dtype=np.float32, slack=1):
    assert type(got) is minirt.Tensor
    dtype = np.dtype(dtype)
    assert_close(got.numpy(), np.asarray(expected).astype(dtype), slack * TOLERANCES.get(dtype.name, 0))


def layout_name(ndim, channels_first):
    return f"NC{SPATIAL[ndim]}" if channels_first else f"N{SPATIAL[ndim]}C"


def laid_out(x, channels_first):
    return np.ascontiguousarray(np.moveaxis(x, -1, 1)) if channels_first else x


def filter_as(w, layout):
    own = SPATIAL[w.ndim] + "IO"
    return np.ascontiguousarray(w.transpose([own.index(letter) for letter in layout]))


def windows(extent, size, stride, padding, dilation):
    """The output's extent, and for each output pixel the (tap, input pixel) pairs that lie inside the image."""
    axes = list(zip(extent, size, stride, padding, dilation, strict=True))
    counts = [(n + sum(pads) - (k - 1) * gap - 1) // step + 1 for n, k, step, pads, gap in axes]
    pairs = {}
    for output in np.ndindex(*counts):
        along = [
            [(tap, cell) for tap in range(k) if 0 <= (cell := i * step - pads[0] + tap * gap) < n]
            for i, (n, k, step, pads, gap) in zip(output, axes, strict=True)
        ]
        pairs[output] = [tuple(zip(*picks, strict=True)) for picks in itertools.product(*along)]
    return counts, pairs


def convolve(x, w, bias=None, stride=None, padding=None, dilation=None, groups=1):
    ones = (1,) * (x.ndim - 2)
    counts, pairs = windows(
        x.shape[1:-1], w.shape[:-2], stride or ones, padding or [(0, 0)] * len(ones), dilation or ones
    )
    x = x.astype(np.float64).reshape(*x.shape[:-1], groups, w.shape[-2])
    by_group = w.astype(np.float64).reshape(*w.shape[:-1], groups, w.shape[-1] // groups)
    y = np.zeros((len(x), *counts, w.shape[-1]))
    for output, seen in pairs.items():
        for tap, cell in seen:
            y[:, *output] += np.einsum("ngi,igo->ngo", x[:, *cell], by_group[tap]).reshape(len(x), w.shape[-1])
    return y if bias is None else y + bias.astype(np.float64)


def pool(combine, x, size, stride, padding, dilation):
    counts, pairs = windows(x.shape[1:-1], size, stride, padding, dilation)
    y = np.zeros((len(x), *counts, x.shape[-1]))
    for output, seen in pairs.items():
        y[:, *output] = combine([x[:, *cell].astype(np.float64) for _, cell in seen], axis=0)
    return y
