"""Integer sums stay exact up to each kernel's limit, and a layer past it goes to another kernel."""

import numpy as np
import pytest

import minirt
from tests.onnx_models import Net


def extreme_layer(w, group=1):
    """One image meets every weight with 255, and the other with noise. Gives the kernel's label."""
    net = Net()
    x = net.random(2, w.shape[1] * group, w.shape[2] + 21, w.shape[3] + 21, dtype=np.uint8)
    x[0] = 255
    y = net.op("ConvInteger", net.feed(x), w, group=group)
    net.check(y)
    nodes = minirt.load(net.serialize(y)).explain().to_dict()["nodes"]
    return next(node for node in nodes if "Conv" in node["op"])


@pytest.mark.parametrize(("channels", "fits"), [(114, True), (115, False)])
def test_winograd_up_to_its_largest_sum(channels, fits, instruction_set):
    node = extreme_layer(np.full((64, channels, 3, 3), -128, np.int8))
    assert ("cannot reach" in node["rejected"].get("integer_winograd", "")) != fits
    assert node["kernel"].startswith("integer_winograd") or instruction_set in ("avx512", "avxvnni", "neondot")


def test_winograd_refuses_weights_whose_transforms_overflow(instruction_set):
    node = extreme_layer(np.full((32, 32, 3, 3), 255, np.uint8))
    assert "fit int16" in node["rejected"]["integer_winograd"]


@pytest.mark.parametrize("size", [15, 17])
def test_depthwise_sums_on_both_sides_of_what_float32_holds(size, instruction_set):
    assert extreme_layer(np.full((9, 1, size, size), 255, np.uint8), group=9)["kernel"] == "integer"
