"""The quantized forms. Operands stay within 7 bits where onnxruntime's 16-bit sums would otherwise saturate."""

import numpy as np
import pytest

import minirt
from minirt.formats.onnx import parse
from tests.onnx_models import MICROSOFT, Net

BYTE_TYPES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def quantized_input(net, *shape, dtype, scale=0.05):
    return net.input(*shape, dtype=dtype), np.float32(scale), dtype(7)


def small_weights(net, *shape):
    return net.rng.integers(-60, 60, shape).astype(np.int8)


@BYTE_TYPES
def test_ties_round_to_even_and_limits_saturate(dtype):
    net = Net()
    x = net.feed(np.append(np.arange(-9, 10) / 4, [-300, 300]).astype(np.float32))
    y = net.op("QuantizeLinear", x, np.float32(0.5), dtype(3))
    net.check(y, net.op("DequantizeLinear", y, np.float32(0.3), dtype(3)))


@BYTE_TYPES
@pytest.mark.parametrize(("scale_shape", "block_size"), [((5,), None), ((2, 3, 3), 2)])
def test_scales_for_each_channel_or_block(dtype, scale_shape, block_size):
    net = Net()
    scale, zero_point = 0.01 + net.random(*scale_shape) ** 2 / 50, net.random(*scale_shape, dtype=dtype)
    y = net.op("QuantizeLinear", net.input(2, 5, 3), scale, zero_point, axis=-2, block_size=block_size)
    net.check(y, net.op("DequantizeLinear", y, scale, zero_point, axis=1, block_size=block_size))


@BYTE_TYPES
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_qlinear_conv_with_a_scale_for_each_filter(dtype, groups):
    net = Net()
    x = quantized_input(net, 1, 4, 6, 5, dtype=dtype)
    w = (
        small_weights(net, 8, 4 // groups, 3, 2),
        net.rng.uniform(0.01, 0.02, 8).astype(np.float32),
        np.zeros(8, np.int8),
    )
    bias = net.rng.integers(-5000, 5000, 8).astype(np.int32)
    y = net.op(
        "QLinearConv", *x, *w, np.float32(0.3), dtype(100), bias, group=groups, pads=[1, 0, 2, 1], strides=[2, 1]
    )
    net.check(y, steps=1)


@BYTE_TYPES
@pytest.mark.parametrize("transposed", [0, 1])
def test_matrix_products_with_a_scale_for_each_column(dtype, transposed):
    net = Net()
    a, result = quantized_input(net, 3, 5, dtype=dtype), (np.float32(0.2), dtype(90))
    b, columns = small_weights(net, 5, 4), (net.rng.uniform(0.01, 0.02, 4).astype(np.float32), np.zeros(4, np.int8))
    operands = (*a, b.T if transposed else b, *columns, net.rng.integers(-5000, 5000, 4).astype(np.int32))
    net.check(
        net.op("QLinearMatMul", *a, b, *columns, *result),
        net.op("QGemm", *operands, *result, transB=transposed, domain=MICROSOFT),
        net.op("QGemm", *operands, transB=transposed, alpha=0.5, domain=MICROSOFT),
        steps=1,
    )


@BYTE_TYPES
def test_the_ops_of_onnxruntimes_quantizer(dtype):
    net = Net()
    x, other = quantized_input(net, 2, 3, 6, 6, dtype=dtype), quantized_input(net, 2, 3, 6, 6, dtype=dtype, scale=0.02)
    result, unit_range = (np.float32(0.07), dtype(20)), (np.float32(1 / 256), dtype(np.iinfo(dtype).min))

    def op(op_type, *operands, **attributes):
        return net.op(op_type, *operands, domain=MICROSOFT, **attributes)

    net.check(
        op("QLinearAdd", *x, *other, *result),
        op("QLinearMul", *x, *other, *result),
        op("QLinearSigmoid", *x, *unit_range),
        op("QLinearLeakyRelu", *x[:2], None, *result, alpha=0.2),
        op("QLinearSoftmax", *x, *unit_range, axis=1, opset=13),
        op("QLinearSoftmax", *x, *unit_range, axis=2, opset=11),
        op("QLinearGlobalAveragePool", *x, *result, channels_last=0),
        op("QLinearAveragePool", *x, *result, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        op("QLinearConcat", *result, *x, *other, axis=1),
        op("QuantizeLinear", op("DequantizeLinear", *x), *result),
        steps=1,
    )


def test_qlinear_concat_depends_on_its_scales_but_not_its_tensors():
    net = Net()
    x = quantized_input(net, 2, dtype=np.uint8)
    (step,) = parse(net.serialize(net.op("QLinearConcat", *x[1:], *x, *x, axis=0, domain=MICROSOFT))).instructions
    assert step.needs_data == (0, 1, 3, 4, 6, 7)


def test_dynamic_quantization_needs_no_new_plan():
    net = Net()
    x, scale, zero_point = net.op("DynamicQuantizeLinear", net.input(1, 3, 5, 4), outputs=3)
    outputs = (
        x,
        scale,
        net.op("ConvInteger", x, net.random(2, 3, 3, 3, dtype=np.uint8), zero_point, np.uint8(9), pads=[1, 1, 1, 1]),
        net.op("MatMulInteger", x, small_weights(net, 4, 3), zero_point, np.array([1, -2, 3], np.int8)),
    )
    net.check(*outputs)
    assert not any(step.needs_data for step in parse(net.serialize(*outputs)).instructions)


def test_integer_sums_are_exact_beyond_float32():
    net = Net()
    a, b = np.full((1, 4097), 255, np.uint8), np.full((4097, 1), 127, np.int8)
    assert net.run(net.op("MatMulInteger", net.feed(a), b))[0].item() == 4097 * 255 * 127


@pytest.mark.parametrize("op", ["Ceil", "Floor", "Round"])
@pytest.mark.parametrize("scale", [0.1, 0.01])
def test_rounding_sees_the_float32_that_dequantize_gives(op, scale):
    net, grid = Net(), (np.float32(scale), np.uint8(0))
    reals = net.op("DequantizeLinear", net.feed(np.arange(256, dtype=np.uint8)), *grid)
    net.check(net.op("QuantizeLinear", net.op(op, reals), *grid))


def dynamic_layer(net, x, op, w, **attributes):
    """As onnxruntime's quantize_dynamic writes it."""
    x, scale, zero_point = net.op("DynamicQuantizeLinear", x, outputs=3)
    sums = net.op("Cast", net.op(op, x, w, zero_point, np.uint8(121), **attributes), to=1)
    return net.op("Relu", net.op("Mul", sums, net.op("Mul", scale, np.float32(0.01))))


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "attributes"),
    [
        ("ConvInteger", (1, 3, 9, 9), (8, 3, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        ("ConvInteger", (2, 32, 12, 12), (32, 32, 3, 3), {"pads": [1] * 4}),
        ("ConvInteger", (1, 16, 1, 1), (8, 16, 1, 1), {}),
        ("ConvInteger", (1, 16, 9, 9), (16, 1, 3, 3), {"pads": [1] * 4, "group": 16}),
        ("MatMulInteger", (2, 5, 33), (33, 7), {}),
    ],
)
def test_a_dynamic_layer_is_one_integer_node(op, x_shape, w_shape, attributes):
    net = Net()
    y = dynamic_layer(net, net.input(*x_shape), op, net.random(*w_shape, dtype=np.uint8), **attributes)
    net.check(y)
    nodes = minirt.load(net.serialize(y)).explain().to_dict()["nodes"]
    (layer,) = (node for node in nodes if node["op"] in ("Conv", "DepthwiseConv", "MatMul"))
    assert layer["kernel"].startswith("integer") and layer["fused"] == ["Mul", "Relu"]
    assert not any(node["kernel"] == "reference" for node in nodes)


def test_explicit_zeros_are_not_a_zero_point_that_comes_at_run_time():
    net = Net()
    x = net.op("Pad", net.input(1, 4, 5, 5, dtype=np.uint8), np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    net.check(net.op("ConvInteger", x, net.random(8, 4, 3, 3, dtype=np.uint8), net.feed(np.uint8(77))))


def test_a_layer_whose_result_stays_float_multiplies_integers():
    net = Net()
    x = net.op("DequantizeLinear", net.input(1, 8, 6, 6, dtype=np.uint8), np.float32(0.1), np.uint8(3))
    w = net.op("DequantizeLinear", net.random(8, 8, 1, 1, dtype=np.int8), np.float32(0.01))
    y = net.op("Sigmoid", net.op("Mul", net.op("Conv", x, w, net.weights(8)), net.weights(8, 1, 1)))
    net.check(y)
    assert "integer" in [node["kernel"] for node in minirt.load(net.serialize(y)).explain().to_dict()["nodes"]]
