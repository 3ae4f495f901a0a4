"""The ops that are spelt in others, and that ONNX's node tests leave out or cover thinly."""

import numpy as np
import pytest

import minirt
from tests.onnx_models import MICROSOFT, Net, floats, ints


@pytest.mark.parametrize(
    ("split", "position", "keepdims"),
    [(None, 2, 1), (None, -1, 0), (np.int64(3), 2, 1), (np.int64(3), -3, 1), (ints(2, 0, 5), -1, 1)],
)
def test_a_part_of_a_split_sequence(split, position, keepdims):
    net = Net()
    parts = net.op("SplitToSequence", net.input(2, 7, 3), split, axis=-2, keepdims=keepdims)
    net.check(net.op("SequenceAt", parts, np.int64(position)))


def test_any_other_use_of_a_sequence_is_refused():
    net = Net()
    parts = net.op("SplitToSequence", net.input(2, 7))
    with pytest.raises(NotImplementedError, match="SequenceLength; SplitToSequence"):
        net.run(net.op("SequenceLength", parts))
    net = Net()
    with pytest.raises(ValueError, match="position 2 is out of range for 2 parts"):
        net.run(net.op("SequenceAt", net.op("SplitToSequence", net.input(2, 7)), np.int64(2)))


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (6, 2)])
def test_deformable_convolution(group, offset_group):
    net = Net(opset=22)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    offsets, mask = net.input(2, offset_group * 12, 5, 6), net.input(2, offset_group * 6, 5, 6)
    inputs = net.input(2, 6, 9, 7), net.weights(12, 6 // group, 3, 2), offsets, net.random(12), mask
    net.check(net.op("DeformConv", *inputs, group=group, offset_group=offset_group, **window))


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows_of_opset_17(op):
    net = Net(opset=17)
    net.check(net.op(op, np.int64(400)), net.op(op, np.int64(9), periodic=0))


def test_a_speech_models_mel_filters():
    net = Net(opset=17)
    net.check(net.op("MelWeightMatrix", *ints(40, 512, 16000), *floats(20, 7600)))


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [("RandomNormal", {"mean": 3.0, "scale": 2.0}, 3, 2), ("RandomUniform", {"low": -1.0, "high": 5.0}, 2, 3**0.5)],
)
@pytest.mark.parametrize("seed", [None, 7.0])
def test_random_numbers_are_new_in_each_run_unless_they_have_a_seed(op, attributes, mean, deviation, seed):
    net = Net()
    own = net.op(op, shape=[100, 200], seed=seed, **attributes)
    alike = net.op(f"{op}Like", net.input(100, 200, dtype=np.float64), seed=seed, **attributes)
    model = minirt.load(net.serialize(own, alike))
    first, second = (model.run(net.feeds) for _ in range(2))
    for name, dtype in ((own, "float32"), (alike, "float64")):
        assert (first[name].shape, first[name].dtype) == ((100, 200), dtype)
        assert (first[name].mean(), first[name].std()) == pytest.approx((mean, deviation), abs=0.1)
        assert np.array_equal(first[name], second[name]) == (seed is not None)


@pytest.mark.parametrize("columns", [1, 5])
def test_onnxruntimes_fused_integer_products(columns):
    net = Net()
    w, scales, zeros = net.random(16, 5, dtype=np.uint8), floats(1, 2, 3, 4, 5)[:columns], np.uint8([120] * columns)
    a, bias = net.input(2, 3, 16, dtype=np.uint8), net.random(5)
    net.check(
        net.op("DynamicQuantizeMatMul", net.input(2, 3, 16), w, scales, zeros, bias, domain=MICROSOFT),
        net.op("MatMulIntegerToFloat", a, w, floats(0.1), scales, np.uint8([9]), zeros, bias, domain=MICROSOFT),
    )


def test_a_quantized_where():
    net = Net()
    a, b = ((net.input(4, 9, dtype=np.uint8), np.float32(scale), np.uint8(100)) for scale in (0.031, 0.017))
    condition = net.input(4, 9, dtype=bool)
    net.check(net.op("QLinearWhere", condition, *a, *b, np.float32(0.023), np.uint8(90), domain=MICROSOFT), steps=1)


def test_batch_normalization_that_is_not_spatial_may_have_a_vector_for_the_channels():
    net = Net(opset=7)
    inputs = net.input(2, 3, 4, 5), net.random(3), net.random(3), net.random(3), floats(1, 2, 3)
    loose, usual = net.run(net.op("BatchNormalization", *inputs, spatial=0), net.op("BatchNormalization", *inputs))
    np.testing.assert_array_equal(loose, usual)
