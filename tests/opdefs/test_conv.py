"""The convolutions against onnxruntime, with random geometry in 1, 2 and 3 dimensions."""

import numpy as np
import pytest

from minirt.opdefs.conv import FusedConv
from tests.closeness import assert_close
from tests.onnx_models import Net

DIMENSIONS = pytest.mark.parametrize("dims", [1, 2, 3])
TRIALS = 25


def draw(net, low, high, count):
    return net.rng.integers(low, high + 1, count).tolist()


@DIMENSIONS
def test_conv(dims):
    """One channel in each of several groups makes a DepthwiseConv."""
    net, outputs = Net(seed=dims), []
    for _ in range(TRIALS):
        batch, groups, inputs, filters = draw(net, 1, 3, 4)
        auto_pad = net.rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]).item()
        window = {
            "strides": draw(net, 1, 3, dims),
            "dilations": None if "SAME" in auto_pad else draw(net, 1, 2, dims),
            "pads": draw(net, 0, 3, 2 * dims) if auto_pad == "NOTSET" else None,
        }
        x = net.input(batch, groups * inputs, *draw(net, 5, 8, dims))
        w = net.weights(groups * filters, inputs, *draw(net, 1, 3, dims))
        bias = net.random(groups * filters) if batch > 1 else None
        outputs.append(net.op("Conv", x, w, bias, group=groups, auto_pad=auto_pad, **window))
    net.check(*outputs)


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", [1, 2]), ("SAME_LOWER", [2, 1])])
def test_same_padding_counts_the_gaps_of_dilation(auto_pad, pads):
    """onnxruntime refuses this, so it gets the pads: 4 outputs at stride 2 and span 5 need 11 cells of the 8."""
    net = Net()
    x, w, window = net.input(1, 2, 8), net.weights(3, 2, 3), {"strides": [2], "dilations": [2]}
    (expected,) = net.expected(net.op("Conv", x, w, pads=pads, **window))
    assert_close(net.run(net.op("Conv", x, w, auto_pad=auto_pad, **window))[0], expected)


@DIMENSIONS
def test_conv_transpose(dims):
    net, outputs = Net(seed=dims), []
    for trial in range(TRIALS):
        batch, groups, inputs, filters = draw(net, 1, 3, 4)
        extent, strides, dilations = draw(net, 4, 5, dims), draw(net, 1, 3, dims), draw(net, 1, 2, dims)
        size = [step + more for step, more in zip(strides, draw(net, 0, 1, dims), strict=True)]
        full = (np.array(extent) - 1) * strides + (np.array(size) - 1) * dilations + 1
        cropping = [
            {"pads": draw(net, 0, 1, 2 * dims), "output_padding": net.rng.integers(strides).tolist()},
            {"output_shape": (full - net.rng.integers(strides)).tolist()},
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
            {"auto_pad": "VALID"},
        ][trial % 5]
        x, w = net.input(batch, groups * inputs, *extent), net.weights(groups * inputs, filters, *size)
        window = {"group": groups, "strides": strides, "dilations": dilations}
        outputs.append(net.op("ConvTranspose", x, w, net.random(groups * filters), **window, **cropping))
    net.check(*outputs)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_fused_conv(dtype):
    net = Net()
    x, w, side = (net.random(*shape, dtype=dtype) for shape in ((2, 5, 6, 3), (3, 2, 3, 4), (2, 3, 5, 4)))
    bias, scale = net.random(4), net.rng.uniform(0.001, 0.004, 4).astype(np.float32)
    op = FusedConv((2, 1), (1, 1), ((1, 1), (0, 0)), side_scale=0.25, activation="relu")
    (got,) = op.evaluate([x, w, bias, scale, side])

    x, w, side = (array.astype(np.float32) for array in (x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), side))
    y = net.op("Transpose", net.op("Conv", net.feed(x), w, strides=[2, 1], pads=[1, 0, 1, 0]), perm=[0, 2, 3, 1])
    y = net.op("Relu", net.op("Sum", net.op("Mul", y, scale), side / 4, bias))
    (expected,) = net.expected(net.op("QuantizeLinear", y, np.float32(1), np.int8(0)) if dtype == np.int8 else y)
    assert_close(got, expected)
