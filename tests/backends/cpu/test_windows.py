import numpy as np
import pytest

import minirt
from minirt import ops
from tests.ops.support import noise
from tests.windows import ODD_VALUES, check_long_sum, check_windows, convolution, long_sums, transposed


@pytest.mark.parametrize("channels", [3, 20, 256])
@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("kernel", ["winograd", "winograd_2x2", "int16_winograd", "int16_winograd_2x2"])
def test_an_odd_pixel_stays_in_its_windows(kernel, padding, channels):
    bound = 2**-8 if kernel.startswith("int16") else 1e-3
    check_windows(convolution(channels, padding), noise(1, 29, 30, channels), ODD_VALUES, bound, kernel)


def test_also_in_a_transposed_convolution():
    check_windows(transposed, noise(1, 16, 12, 8), ODD_VALUES, 1e-5)


def test_a_large_channel_with_small_weights_hides_no_outlier_in_another():
    units, w = np.float32([1e6, 1, 1, 1]), noise(3, 3, 4, 12) / 6

    def layer(x, kernel):
        return ops.conv2d(x, w / units[:, None], padding=1, kernel=kernel)

    model = minirt.trace(lambda x: layer(x, "winograd"), x := noise(1, 12, 12, 4) * units)
    x[0, 4, 4, 1] = 1e7
    np.testing.assert_allclose(model(x)[0, 6:], layer(x, "reference").numpy()[0, 6:], atol=1e-3)


@long_sums
def test_a_long_sum_does_not_drift(name):
    check_long_sum(name, "cpu")
