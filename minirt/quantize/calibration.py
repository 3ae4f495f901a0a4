"""What the float model's tensors hold, over the samples."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minirt.quantize.network import Layer

MOST_WINDOWS = 256  # of each sample, for a layer's moments
MOST_DEPTH = 1300  # inputs of a sum, for a covariance. It takes their square in memory


class Ranges:
    """Of each channel of a map, with zero within. A tensor that is no map of channels counts as one channel.

    `reach` has how far a channel goes below zero and above. `second_reach` leaves out the sample that went furthest,
    so the gap between the two tells how far a new sample may go beyond.
    """

    def __init__(self) -> None:
        self.reach = self.second_reach = np.zeros((2, 1), np.float32)
        self.ndim = 0
        self.pixels = 0  # of a sample
        self.samples = 0

    @property
    def channels(self) -> int:
        return self.reach.shape[1]

    def add(self, x: np.ndarray, has_channels: bool) -> None:
        others = tuple(axis for axis in range(x.ndim) if axis != 1 or not has_channels)
        reach = np.reshape([-x.min(others, initial=0), x.max(others, initial=0)], (2, -1))
        self.second_reach = np.maximum(self.second_reach, np.minimum(self.reach, reach))
        self.reach = np.maximum(self.reach, reach)
        self.ndim = x.ndim
        self.pixels = max(self.pixels, x.size // self.channels)
        self.samples += 1


def windows_of(layer: Layer, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Some of the rows that the layer multiplies, as [groups, rows, inputs * taps]."""
    groups, _, inputs, taps = layer.w.shape
    if not layer.is_convolution:
        return random.permutation(x.reshape(-1, inputs))[None, :MOST_WINDOWS]
    axes = x.ndim - 2
    dilations = layer.attributes.get("dilations", [1] * axes)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(layer.filter_shape[2:], dilations, strict=True)]
    is_same = layer.attributes.get("auto_pad", b"").startswith(b"SAME")
    pads = [span // 2 for span in spans] * 2 if is_same else layer.attributes.get("pads", [0] * 2 * axes)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)]) if any(pads) else x
    steps = (slice(None, None, step) for step in (*layer.attributes.get("strides", [1] * axes), *dilations))
    windows = np.moveaxis(sliding_window_view(padded, spans, tuple(range(2, x.ndim)))[:, :, *steps], 1, axes + 1)
    places = windows.shape[: axes + 1]
    chosen = random.choice(math.prod(places), min(math.prod(places), MOST_WINDOWS), replace=False)
    return windows[np.unravel_index(chosen, places)].reshape(-1, groups, inputs * taps).swapaxes(0, 1)


class Moments:
    """The mean and the covariance of what a layer multiplies, for each group. With no samples they are zero."""

    def __init__(self, layer: Layer) -> None:
        groups, _, inputs, taps = layer.w.shape
        self.layer = layer
        self.random = np.random.default_rng(0)
        self.count = 0
        self.rows = 0  # that it multiplies in a run
        self.sums = np.zeros((groups, inputs * taps))
        self.squares = np.zeros_like(self.sums)
        is_small = inputs * taps <= MOST_DEPTH
        self.products = np.zeros((groups, inputs * taps, inputs * taps), np.float32) if is_small else None

    def add(self, x: np.ndarray) -> None:
        strides = self.layer.attributes.get("strides", ()) if self.layer.node.op_type == "Conv" else ()
        self.rows = x.size // (self.layer.w.shape[0] * self.layer.w.shape[2] * math.prod(strides))
        if self.layer.node.op_type == "ConvTranspose" or not x.size:  # whose rows differ from pixel to pixel
            return
        rows = windows_of(self.layer, x, self.random)
        self.count += rows.shape[1]
        self.sums += rows.sum(1, np.float64)
        self.squares += np.square(rows).sum(1, np.float64)
        if self.products is not None:
            self.products += rows.swapaxes(1, 2) @ rows

    @property
    def mean(self) -> np.ndarray:
        return self.sums / max(self.count, 1)

    @property
    def variances(self) -> np.ndarray:
        return np.maximum(self.squares / max(self.count, 1) - self.mean**2, 0)

    def covariance(self) -> np.ndarray | None:
        if self.products is None or not self.count:
            return None
        return self.products / self.count - self.mean[:, :, None] * self.mean[:, None]
