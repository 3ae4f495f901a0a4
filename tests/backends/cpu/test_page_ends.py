"""A partial vector must touch nothing past its array, which here ends where the memory does."""

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.testing.probes import fenced


def at_end_of_memory(array):
    return fenced(np.frombuffer(array.tobytes(), np.uint8), at_end=True).view(array.dtype).reshape(array.shape)


CALLS = {
    "relu": ops.relu,
    "softmax": ops.softmax,
    "max_pool": lambda x, **how: ops.max_pool(x, 2, **how),
    "depthwise": lambda x, **how: ops.depthwise_conv2d(x, np.ones((3, 3, x.shape[-1], 1), x.dtype), **how),
    "conv": lambda x, **how: ops.conv2d(x, np.ones((3, 3, x.shape[-1], 5), x.dtype), **how),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", CALLS)
def test_inputs_may_end_with_their_page(name, dtype, instruction_set):
    for channels in (1, 3, 7, 15, 17):
        x = np.random.default_rng(channels).uniform(-1, 1, (1, 3, 3, channels)).astype(dtype)
        expected = CALLS[name](x, kernel="reference").numpy()
        model = minirt.trace(lambda x: CALLS[name](x), x)  # an eager call would reuse another instruction set's plan
        np.testing.assert_allclose(model(at_end_of_memory(x)), expected, atol=0.01)
