"""Fourier transforms. A complex tensor has a last axis of 2, and a real one of 1."""

import math

import numpy as np

from minirt.core.free_sizes import per_shape
from minirt.formats.onnx.binding import Converter
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require
from minirt.opdefs.elementwise import Mul
from minirt.opdefs.sequences import DFT


def parts_of(builder: Builder, x: Value) -> list[Value]:
    require(x.ndim >= 2 and x.shape[-1] in (1, 2), f"a signal's last axis must have size 1 or 2, got shape {x.shape}")
    return [builder.reshape(part, x.shape[:-1]) for part in builder.split(x, [1] * x.shape[-1], -1)]


def dft(
    builder: Builder,
    x: Value,
    dft_length: int | None = None,
    axis: int = -2,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    parts, axis = parts_of(builder, x), normal_axis(axis, x.ndim)
    require(axis < x.ndim - 1, "the last axis holds the real and the imaginary part, and cannot be transformed")
    order, is_real = [*(other for other in range(x.ndim - 1) if other != axis), axis], inverse and onesided
    length = dft_length if dft_length is not None else 2 * (x.shape[axis] - 1) if is_real else x.shape[axis]
    y = builder.emit(DFT(length, inverse, onesided), *(builder.transpose(part, order) for part in parts))
    y = builder.slice(y, {0: slice(1)}) if is_real else y
    return builder.transpose(y, [*(1 + order.index(other) for other in range(x.ndim - 1)), 0])


def dft_with_axis_attribute(
    builder: Builder,
    x: Value,
    dft_length: int | None = None,
    *,
    axis: int = 1,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    return dft(builder, x, dft_length, axis, inverse=inverse, onesided=onesided)


@per_shape
def frame_blocks(frames: int, step: int, length: int) -> np.ndarray:
    return (step * np.arange(frames)[:, None] + np.arange(length)).astype(np.int64)


def stft(
    builder: Builder,
    x: Value,
    frame_step: int,
    window: Value | None = None,
    frame_length: int | None = None,
    *,
    onesided: bool = True,
) -> Value:
    x = builder.reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch writes it
    require(x.ndim == 3, f"the signal must be [batch, samples, 1 or 2], got shape {x.shape}")
    length = frame_length if frame_length is not None else window.size if window else x.shape[1]
    require(not window or window.shape == (length,), f"the window must have {length} entries, one for each sample")
    require(
        frame_step > 0 and 0 < length <= x.shape[1], f"cannot cut frames of {length} every {frame_step} from {x.shape}"
    )
    frames, block = 1 + (x.shape[1] - length) // frame_step, math.gcd(frame_step, length)
    builder.require_table((frames, length // block))
    blocks = builder.constant(frame_blocks(frames, frame_step // block, length // block))

    def framed(part: Value) -> Value:
        """The samples move in the longest blocks that frames share."""
        whole = builder.slice(part, {1: slice(x.shape[1] // block * block)})
        picked = builder.gather(builder.reshape(whole, (x.shape[0], x.shape[1] // block, block)), blocks, 1)
        rows = builder.reshape(picked, (x.shape[0], frames, length))
        return builder.emit(Mul(), rows, window) if window else rows

    y = builder.emit(DFT(length, onesided=onesided), *map(framed, parts_of(builder, x)))
    return builder.transpose(y, (1, 2, 3, 0))


TABLE = (
    Converter("DFT", dft_with_axis_attribute),
    Converter("DFT", dft, since=20),
    Converter("STFT", stft),
)
