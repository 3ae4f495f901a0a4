import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.cli import digits
from minirt.core.errors import DeviceError, KernelError

RELU = minirt.kernel("Relu").label("mine")
CONV = minirt.kernel("Conv").label("mine")
IMAGE, FILTER = np.ones((1, 4, 4, 1), np.float32), np.ones((3, 3, 1, 1), np.float32)


def test_a_kernel_gets_channels_last_and_explicit_attributes_whatever_the_file_used():
    seen = []

    @CONV.register
    def conv(x, w, bias, **attributes):
        seen.append((x.shape, w.shape[:3], x.flags.c_contiguous and not x.flags.writeable, attributes))
        return ops.conv2d(x, w, bias, padding=attributes["padding"])

    image = digits.held_out_samples()[0][:1]
    result = minirt.load(digits.MODEL, kernels={"Conv": "mine"})(image)
    np.testing.assert_allclose(result, minirt.load(digits.MODEL)(image), atol=1e-5)
    attributes = {"stride": (1, 1), "dilation": (1, 1), "padding": ((1, 1), (1, 1)), "groups": 1}
    assert seen[0] == ((1, 8, 8, 1), (3, 3, 1), True, attributes)


def test_what_a_kernel_does_not_take_is_refused_unless_it_changes_nothing():
    CONV.register(lambda x, w: np.zeros((1, 2, 2, 1), np.float32))
    assert ops.conv2d(IMAGE, FILTER, kernel="mine").shape == (1, 2, 2, 1)
    with pytest.raises(KernelError, match=r"no parameter for stride=\(2, 2\)"):
        ops.conv2d(IMAGE, FILTER, stride=2, padding=1, kernel="mine")
    with pytest.raises(KernelError, match="no parameter for the input bias"):
        ops.conv2d(IMAGE, FILTER, np.ones(1, np.float32), kernel="mine")


def test_a_misspelt_parameter_is_found_at_once():
    with pytest.raises(KernelError, match=r"'strides' .* attributes dilation, groups, padding, stride"):
        CONV.register(lambda x, w, bias, *, strides: x)


def test_registering_again_replaces_and_a_ufunc_will_do():
    for function in (np.negative, np.positive):
        assert RELU.register(function) is function
        np.testing.assert_array_equal(ops.relu(IMAGE, kernel="mine"), function(IMAGE))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0], r"returned float32\[4, 4, 1\] instead of float32\[1, 4, 4, 1\]"),
        (lambda x: x.astype(float), "returned float64"),
        (lambda x: None, "returned None"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_result(function, message):
    RELU.register(function)
    with pytest.raises(KernelError, match=message):
        ops.relu(IMAGE, kernel="mine")


@pytest.mark.parametrize(
    ("declare", "kind", "message"),
    [
        (lambda: minirt.kernel("Relu").register(abs), KernelError, "needs a label"),
        (lambda: RELU.label("simd").register(abs), KernelError, "built-in kernel labelled 'simd'"),
        (lambda: RELU.register(3), KernelError, "must be a function"),
        (lambda: RELU.tolerance("tight"), KernelError, "tolerance"),
        (lambda: RELU.device("cuda").register(abs), KernelError, "runs on the CPU"),
        (lambda: RELU.device("tpu").register(abs), DeviceError, "unknown device"),
    ],
)
def test_a_bad_declaration(declare, kind, message):
    with pytest.raises(kind, match=message):
        declare()
