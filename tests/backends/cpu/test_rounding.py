"""precision="fast": what it promises about accuracy, odd numbers, and when its kernels run."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.backends.cpu import native
from minirt.backends.cpu.kernels.winograd import MOST_ROUNDED_DEPTH
from minirt.backends.cpu.rounding import MOST_DEPTH

DEEPEST = {
    "int16": MOST_DEPTH // 9,
    "int16_winograd": MOST_ROUNDED_DEPTH[4],
    "int16_winograd_2x2": MOST_ROUNDED_DEPTH[2],
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def conv(x, w, label):
    return minirt.trace(lambda x: ops.conv2d(x, w), x, kernels={"Conv": label})(x)


def layer(**options):
    w = normal(1, 1, 256, 256)
    return minirt.trace(lambda x: ops.relu(ops.conv2d(x, w)), normal(1, 14, 14, 256), **options)


def only_node(model):
    (node,) = model.explain().to_dict()["nodes"]
    return node


@pytest.mark.parametrize(("label", "channels"), DEEPEST.items())
def test_the_deepest_layer_is_closer_than_bfloat16(label, channels, instruction_set):
    x, w = normal(1, 10, 10, channels), normal(3, 3, channels, 16)
    exact = conv(x, w, "reference")
    in_bfloat16 = conv(*(each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (x, w)), "reference")
    ours, theirs = conv(x, w, label) - exact, in_bfloat16 - exact
    assert 0 < np.abs(ours).max() < np.abs(theirs).max() and ours.std() < 0.7 * theirs.std()
    with pytest.raises(minirt.MinirtError, match=r"at most|up to"):
        conv(normal(1, 3, 3, channels + 1), normal(3, 3, channels + 1, 1), label)


@pytest.mark.parametrize("channels", [1, 2, 9, 64, 4096])
def test_a_pixel_that_points_along_its_filter_does_not_overflow(channels, instruction_set):
    w = np.sign(normal(1, 1, channels, 5))
    x = w.transpose(0, 1, 3, 2) * np.float32([[1], [-1], [3], [1e-3], [1e5]])
    np.testing.assert_allclose(np.diag(conv(x, w, "int16")[0, 0]), np.diag(conv(x, w, "reference")[0, 0]), rtol=2e-3)


@pytest.mark.parametrize("label", DEEPEST)
@pytest.mark.parametrize("scale", [0, 1e-25, 1e-17, 1e17, 1e30])
def test_huge_and_tiny_inputs_keep_their_digits(label, scale, instruction_set):
    x, w = normal(1, 6, 6, 19) * np.float32(scale), normal(3, 3, 19, 8)
    exact = conv(x, w, "reference")
    np.testing.assert_allclose(conv(x, w, label), exact, atol=1e-3 * np.abs(exact).max())


@pytest.mark.parametrize("label", DEEPEST)
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_an_odd_number_never_gives_a_finite_wrong_one(label, odd, instruction_set):
    x, w = normal(1, 14, 14, 19), normal(3, 3, 19, 8)
    x[0, 2, 2, -2:] = odd
    exact, got = conv(x, w, "reference"), conv(x, w, label)
    assert not np.isfinite(got[~np.isfinite(exact)]).any()
    finite = np.isfinite(got)
    np.testing.assert_allclose(got[finite], exact[finite], atol=2e-3 * np.abs(exact[np.isfinite(exact)]).max())
    np.testing.assert_allclose(got[0, 4:], exact[0, 4:], atol=0.05)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e35])
def test_odd_weights_stay_in_float32(odd):
    w = normal(256, 256)
    w[3, 5] = odd
    node = only_node(minirt.trace(lambda x: ops.matmul(x, w), normal(64, 256), precision="fast"))
    assert node["kernel"] == "gemm" and "finite" in node["rejected"]["int16"]


def test_only_the_fast_precision_rounds(instruction_set, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert only_node(layer())["rejected"]["int16"] == "needs precision='fast'"
    assert only_node(layer(autotune=True))["kernel"] == "direct"
    quickest = "int16" if native.family("integer_gemm").DOT_COST < 2 else "direct"
    assert only_node(pickle.loads(pickle.dumps(layer(precision="fast"))))["kernel"] == quickest


def test_an_image_does_not_depend_on_its_batch():
    x, w = normal(3, 8, 8, 32) * np.float32([1, 1e6, 1e-6]).reshape(3, 1, 1, 1), normal(3, 3, 32, 16)
    for label in DEEPEST:
        np.testing.assert_array_equal(conv(x, w, label)[2:], conv(x[2:], w, label))


def test_a_dead_filter_does_not_keep_its_layer_in_float32(instruction_set):
    x, w = normal(1, 4, 4, 64), normal(1, 1, 64, 32)
    w[..., 3] *= np.float32(1e-36)
    np.testing.assert_allclose(conv(x, w, "int16"), conv(x, w, "reference"), atol=0.02)
