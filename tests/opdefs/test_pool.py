"""Pooling against onnxruntime, and its gradients against finite differences, with random geometry."""

import numpy as np
import pytest

from minirt.core.errors import InputError
from minirt.opdefs.pool import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolIndices, MaxUnpool
from tests.onnx_models import Net, ints

DIMENSIONS = pytest.mark.parametrize("dims", [1, 2, 3])
TRIALS = 25


def random_pool(net, dims):
    """An input shape and attributes. Pads stay below the window's size, as onnxruntime demands."""
    size = net.rng.integers(1, 4, dims)
    attributes = {
        "kernel_shape": size.tolist(),
        "strides": net.rng.integers(1, 4, dims).tolist(),
        "dilations": net.rng.integers(1, 3, dims).tolist(),
        "pads": net.rng.integers(np.tile(size, 2)).tolist(),
        "ceil_mode": int(net.rng.integers(2)),
    }
    return (2, 3, *net.rng.integers(5, 9, dims).tolist()), attributes


@DIMENSIONS
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_max_pool_and_its_indices(dims, dtype):
    """Small integers make ties, which the first cell wins."""
    net, outputs = Net(seed=dims), []
    for trial in range(TRIALS):
        shape, attributes = random_pool(net, dims)
        x = net.feed(net.rng.integers(-5, 2, shape).astype(dtype))
        outputs += net.op("MaxPool", x, outputs=2, storage_order=trial % 2, **attributes)
    net.check(*outputs)


@DIMENSIONS
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_average_pool(dims, count_include_pad):
    net, outputs = Net(seed=dims), []
    for _ in range(TRIALS):
        shape, attributes = random_pool(net, dims)
        if count_include_pad and attributes["ceil_mode"]:
            del attributes["dilations"]
        outputs.append(net.op("AveragePool", net.input(*shape), count_include_pad=count_include_pad, **attributes))
    net.check(*outputs)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(op_type, auto_pad):
    net = Net()
    x, window = net.input(1, 2, 8, 7), {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": auto_pad}
    net.check(net.op(op_type, x, **window), net.op(op_type, x, ceil_mode=1, **window))


def test_unpooling_puts_the_maxima_back():
    net = Net()
    x, window = net.random(2, 3, 6, 8), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = net.op("MaxPool", net.feed(x), outputs=2, **window)
    y = net.op("MaxUnpool", *pooled, **window)
    net.check(y, net.op("MaxUnpool", *pooled, ints(*x.shape), **window))

    geometry, pixels = ((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))), np.moveaxis(x, 1, -1)
    (got,) = MaxUnpool((6, 8)).evaluate([kind(*geometry).evaluate([pixels])[0] for kind in (MaxPool, MaxPoolIndices)])
    np.testing.assert_array_equal(np.moveaxis(got, -1, 1), net.expected(y)[0])


@pytest.mark.parametrize("index", [-1, 4])
def test_unpooling_checks_its_indices(index):
    with pytest.raises(InputError, match=f"indices holds {index}"):
        MaxUnpool((4,)).evaluate([np.ones((1, 1, 1)), np.full((1, 1, 1), index)])


@DIMENSIONS
@pytest.mark.parametrize("kind", ["max", "average", "average with padding"])
def test_gradients(dims, kind):
    """Along any direction, the gradient must give the slope of `sum(pool(x) * grad_output)`."""
    net = Net(seed=dims)
    for _ in range(5):
        (batch, channels, *extent), given = random_pool(net, dims)
        padding = tuple(zip(given["pads"][:dims], given["pads"][dims:], strict=True))
        size, stride, dilation = (tuple(given[name]) for name in ("kernel_shape", "strides", "dilations"))
        geometry = (size, stride, dilation, padding, bool(given["ceil_mode"]))
        x, direction = net.random(2, batch, *extent, channels, dtype=np.float64)
        pool = MaxPool(*geometry) if kind == "max" else AvgPool(*geometry, "padding" in kind)
        above, below = (pool.evaluate([x + step * direction])[0] for step in (1e-7, -1e-7))
        grad_output = net.random(*above.shape, dtype=np.float64)
        if kind == "max":
            (gradient,) = MaxPoolGrad(*geometry).evaluate([x, grad_output])
        else:
            (gradient,) = AvgPoolGrad(*geometry, "padding" in kind, x.shape).evaluate([grad_output])
        assert np.sum(gradient * direction) == pytest.approx(np.sum((above - below) * grad_output) / 2e-7, abs=1e-5)
