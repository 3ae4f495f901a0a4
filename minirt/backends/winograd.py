"""What Winograd convolution F(m x m, 3 x 3) is on any device. _kernels/winograd/ explains it."""

import math

import numpy as np

from minirt.backends.convolution import DEEPEST_SUM
from minirt.core.dtypes import FLOAT32
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

TOLERANCES = {2: 1e-5, 4: 5e-5}  # by m: the larger transform has larger factors, which cancel
# A pixel that is this many times as long as its neighbours, over the root of the depth, moves the outputs of F(4) that
# do not see it by up to 6e-4 of their spread. In ResNet-18 and U-Net, under one patch of a photo in 1,000 has one.
FLOAT_OUTLIER = 300


def winograd_refusal(node: Node[Conv]) -> str | None:
    op = node.op
    w = node.input(1)
    bias = node.optional_input(2)
    if w.ndim < 4 or w.shape[-4:-2] != (3, 3):
        return "needs a 3x3 window"
    if set(op.stride + op.dilation) != {1}:
        return "needs stride 1 and dilation 1"
    if op.groups != 1:
        return "needs a single group"
    if w.constant is None or (bias and bias.constant is None):
        return "needs constant weights"
    if max(op.padding[-2] + op.padding[-1]) > 2:
        return "needs a pixel in each window"
    if depth_of(node) > DEEPEST_SUM:
        return f"takes up to {DEEPEST_SUM:,} input channels"
    return "needs a tensor that is not empty" if 0 in node.x.shape + node.y.shape else None


def depth_of(node: Node) -> int:
    """Of the GEMM at each point."""
    return math.prod(node.input(1).shape[:-1]) // 9


def filter_rows(m: int, a: float = 1) -> np.ndarray:
    """G: the filter as a polynomial, at the points 0, +-a, +-2a and infinity, with the interpolation's divisors."""
    if m == 2:
        return np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
    points = (0, a, -a, 2 * a, -2 * a)
    rows = [np.array([1, t, t * t]) / math.prod(t - other for other in points if other != t) for t in points]
    return np.array([*rows, (0, 0, 1)])


def most_energy_ratio(node: Node, outlier: float) -> float:
    """Of a patch of F(4) to a pixel at its centre: 36 pixels like that one, and an outlier."""
    return 36 + outlier**2 / depth_of(node)


def channel_gains(w: np.ndarray) -> np.ndarray:
    """The energy of the weights that each input channel meets, up to 1. An error in a weak channel matters less."""
    with np.errstate(all="ignore"):
        energies = np.einsum("...hwio,...hwio->...i", w, w).reshape(-1)
        return np.asarray(energies / (energies.max() or 1), FLOAT32)
