"""What every device must keep: an output depends on its own window alone, and a long sum does not drift."""

import numpy as np
import pytest

import minirt
from minirt import ops
from tests.ops.support import noise

ODD_VALUES = [np.nan, -np.inf, 30, 1e3, -9999, 9.96921e36]


def check_windows(layer, x, values, bound, kernel=None, device="cpu"):
    """`layer(x, kernel)` with a few odd pixels, in all channels and in one, against its reference."""
    model = minirt.trace(lambda x: layer(x, kernel), x, device=device)
    scale = np.abs(model(x)).max()
    for value in values:
        for channels in (slice(None), 1):
            odd, marks = x.copy(), x.copy()
            odd[:, ::7, ::9, channels], marks[:, ::7, ::9] = value, np.nan
            sees = np.isnan(layer(marks, "reference").numpy())
            got, expected = model(odd), layer(odd, "reference").numpy()
            assert sees.any() and np.abs(got[~sees] - expected[~sees]).max() < bound * scale, value
            np.testing.assert_allclose(
                got[sees], expected[sees], rtol=0, atol=bound * (scale + np.nan_to_num(abs(value), posinf=0) * 4)
            )


def convolution(channels, padding=1):
    w = noise(3, 3, channels, 12, seed=1) / np.float32(3 * channels**0.5)
    return lambda x, kernel: ops.conv2d(x, w, noise(12), padding=padding, kernel=kernel)


def transposed(x, kernel):
    return ops.conv2d_transpose(x, noise(3, 5, 8, 2) / 8, stride=2, kernel=kernel)


def ones(*shape):
    return np.ones(shape, np.float32)


# Each sums 25,000 inputs.
LONG_SUMS = {
    "channels": (lambda x: ops.conv2d(x, ones(5, 5, 1000, 8)), (1, 6, 6, 1000)),
    "3x3": (lambda x: ops.conv2d(x, ones(3, 3, 25_000, 8)) / 9, (1, 6, 6, 25_000)),
    "taps": (lambda x: ops.conv1d(x, ones(25_000, 1, 8)), (1, 25_003, 1)),
    "groups": (lambda x: ops.conv2d(x, ones(5, 5, 1000, 8), groups=2), (1, 6, 6, 2000)),
    "depthwise": (lambda x: ops.depthwise_conv2d(x, ones(100, 250, 2, 1)), (1, 101, 251, 2)),
    "transposed": (lambda x: ops.conv2d_transpose(x, ones(2, 2, 25_000, 9), stride=2), (1, 2, 2, 25_000)),
    "few outputs": (lambda x: ops.conv2d_transpose(x, ones(2, 2, 25_000, 1), stride=2), (1, 2, 2, 25_000)),
    "fused": (lambda x: ops.fused_conv2d(x, ones(5, 5, 1000, 8)), (1, 6, 6, 1000)),
    "average": (lambda x: ops.avg_pool(x, (250, 100), stride=1) * 25_000, (1, 251, 101, 2)),
}
long_sums = pytest.mark.parametrize("name", LONG_SUMS)


def check_long_sum(name, device):
    function, shape = LONG_SUMS[name]
    x = np.full(shape, 0.07, np.float32)
    np.testing.assert_allclose(minirt.trace(function, x, device=device)(x), 1750, rtol=3e-5)
