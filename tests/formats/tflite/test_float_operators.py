"""The operators that compute, on floats and plain integers, against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.tflite_models import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    Tensor,
    check,
    constant,
    fed,
    noise,
    operator,
)

paddings = pytest.mark.parametrize("padding", [SAME, VALID])
activations = pytest.mark.parametrize("activation", [NONE, RELU, RELU_N1_TO_1, RELU6])


def window(padding, stride=(1, 1), dilation=None):
    options = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
    return options | ({"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]} if dilation else {})


@paddings
@pytest.mark.parametrize("stride, dilation", [((1, 1), (1, 1)), ((2, 3), (1, 1)), ((1, 2), (2, 3))])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_conv(padding, stride, dilation, groups):
    x, w = fed(noise(2, 9, 10, 4)), noise(8, 3, 2, 4 // groups)
    check(operator("CONV_2D", x, w, noise(8), **window(padding, stride, dilation)))


@activations
def test_conv_with_weights_at_run_time(activation):
    x, w, bias = fed(5 * noise(1, 5, 5, 3)), fed(noise(4, 3, 3, 3)), fed(noise(4))
    check(operator("CONV_2D", x, w, bias, fusedActivationFunction=activation, **window(SAME)))


@paddings
@pytest.mark.parametrize("channels, multiplier", [(3, 1), (3, 2), (1, 8)])
@pytest.mark.parametrize("stride, dilation", [((2, 1), (1, 1)), ((1, 1), (2, 3))])
def test_depthwise_conv(padding, channels, multiplier, stride, dilation):
    x, w = fed(noise(2, 10, 9, channels)), noise(1, 4, 3, channels * multiplier)
    options = window(padding, stride, dilation)
    check(operator("DEPTHWISE_CONV_2D", x, w, noise(w.shape[-1]), depthMultiplier=multiplier, **options))


@paddings
def test_conv_3d(padding):
    options = window(padding, (1, 3), (2, 1)) | {"strideD": 2, "dilationDFactor": 1}
    check(operator("CONV_3D", fed(noise(2, 5, 6, 7, 2)), noise(2, 3, 2, 2, 4), noise(4), **options))


@pytest.mark.parametrize(
    "padding, size, stride, extent",
    [
        (SAME, (3, 3), (2, 2), (8, 10)),
        (SAME, (4, 3), (2, 2), (7, 9)),
        (SAME, (1, 2), (2, 3), (8, 15)),
        (SAME, (5, 4), (1, 1), (4, 5)),
        (VALID, (3, 2), (2, 1), (9, 6)),
        (VALID, (3, 2), (2, 3), (10, 16)),
    ],
)
@pytest.mark.parametrize("bias", [[], [noise(2)]])
def test_transpose_conv(padding, size, stride, extent, bias):
    inputs = [2, *extent, 2], noise(2, *size, 3), fed(noise(2, 4, 5, 3)), *bias
    check(operator("TRANSPOSE_CONV", *inputs, output=Tensor(), fusedActivationFunction=RELU, **window(padding, stride)))


@paddings
@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
@pytest.mark.parametrize("height, width, stride", [(2, 2, (2, 2)), (3, 4, (2, 1)), (7, 1, (1, 3))])
def test_pools(padding, kind, height, width, stride):
    options = window(padding, stride) | {"filterHeight": height, "filterWidth": width}
    check(operator(kind, fed(2 * noise(2, 7, 8, 3)), fusedActivationFunction=RELU_N1_TO_1, **options))


@pytest.mark.parametrize("shape, keep", [((3, 6), False), ((2, 2, 3), False), ((2, 3, 6), True), ((6,), False)])
@pytest.mark.parametrize("bias", [None, noise(4)])
def test_fully_connected(shape, keep, bias):
    check(operator("FULLY_CONNECTED", fed(noise(*shape)), noise(4, 6), bias, keepNumDims=keep))


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_batch_matmul(flip_a, flip_b):
    a, b = noise(2, 1, *((4, 3) if flip_a else (3, 4))), noise(3, *((5, 4) if flip_b else (4, 5)))
    check(operator("BATCH_MATMUL", fed(a), fed(b), adjX=flip_a, adjY=flip_b))


def test_basic_lstm():
    inputs = fed(noise(2, 3)), fed(noise(2, 5)), noise(20, 8), noise(20), fed(noise(2, 5, seed=1))
    outputs = [Tensor() for _ in range(4)]
    check(*operator("LSTM", *inputs, output=outputs, kernelType=1, fusedActivationFunction=TANH))


ANY_SIGN = ["ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "ROUND", "SIGN", "SIN"]
RELUS = ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"]


@pytest.mark.parametrize("kind", [*ANY_SIGN, *RELUS, "SQUARE", "TANH", "LOG_SOFTMAX", "L2_NORMALIZATION"])
def test_unary(kind):
    check(operator(kind, fed(np.stack([8 * noise(33), np.arange(-8, 8.5, 0.5, "float32"), np.zeros(33, "float32")]))))


@pytest.mark.parametrize("kind", ["LOG", "SQRT", "RSQRT"])
def test_unary_on_positive_numbers(kind):
    check(operator(kind, fed(noise(3, 7, low=0.1, high=9))))


@pytest.mark.parametrize(
    "kind, options",
    [
        ("LEAKY_RELU", {"alpha": 0.3}),
        ("LEAKY_RELU", {"alpha": 1.5}),
        ("GELU", {"approximate": False}),
        ("GELU", {"approximate": True}),
        ("SOFTMAX", {"beta": 1.0}),
        ("SOFTMAX", {"beta": 0.3}),
        ("FAKE_QUANT", {"min": -1.3, "max": 2.1, "numBits": 8}),
        ("FAKE_QUANT", {"min": 0.5, "max": 2.0, "numBits": 4}),
        ("FAKE_QUANT", {"min": -2.0, "max": 2.0, "numBits": 3}),
    ],
)
def test_unary_with_options(kind, options):
    check(operator(kind, fed(4 * noise(2, 3, 17)), **options))


ARITHMETIC = ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]


@pytest.mark.parametrize("kind", [*ARITHMETIC, "PRELU"])
@pytest.mark.parametrize("other", [fed(noise(2, 3, 4, seed=1)), constant(noise(3, 1)), constant(np.float32(0.3))])
def test_binary(kind, other):
    check(operator(kind, fed(noise(2, 3, 4)), other))


@pytest.mark.parametrize("kind", ARITHMETIC)
def test_binary_on_integers(kind):
    check(operator(kind, fed(noise(9, 4, dtype="int32", low=-20, high=20)), [3, -3, 1, -7]))


@activations
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "DIV"])
def test_binary_with_activation(kind, activation):
    check(operator(kind, fed(9 * noise(5, 4)), fed(noise(4)), fusedActivationFunction=activation))


def test_floor_div_does_not_round_up_first():
    check(operator("FLOOR_DIV", fed(np.float32([1, 2, -1])), np.float32([0.1])))


def test_pow():
    check(operator("POW", fed(noise(3, 4, low=0.1, high=3)), 2 * noise(4)))


def test_add_n():
    check(operator("ADD_N", *(fed(noise(2, 3, seed=seed)) for seed in range(4))))


@pytest.mark.parametrize("kind", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def test_comparisons(kind):
    check(operator(kind, fed(np.float32([[0], [1], [np.nan]])), fed(np.float32([0, 1, 2])), output=Tensor("bool")))


def test_logical_operators():
    a, b = fed(np.array([[False], [True]])), fed(np.array([False, True]))
    check(operator("LOGICAL_AND", a, b), operator("LOGICAL_OR", a, b), operator("LOGICAL_NOT", a))


@pytest.mark.parametrize("kind, shape", [("SELECT", (3, 3)), ("SELECT", (3,)), ("SELECT_V2", (3,))])
def test_select(kind, shape):
    condition = fed(np.resize([True, False], shape))
    check(operator(kind, condition, fed(noise(3, 3)), noise(3, 3, seed=1), output=Tensor()))


@pytest.mark.parametrize("source, target", [("float32", "int32"), ("uint8", "float32"), ("int64", "bool")])
def test_cast(source, target):
    check(operator("CAST", fed(noise(20, dtype=source, low=-9 * (source != "uint8"), high=9)), output=Tensor(target)))


@pytest.mark.parametrize("kind", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
@pytest.mark.parametrize("axes", [[1, 2], -1, [0, -4, 3], []])
@pytest.mark.parametrize("keep", [False, True])
def test_reductions(kind, axes, keep):
    check(operator(kind, fed(noise(2, 3, 4, 5)), axes, keepDims=keep))


@pytest.mark.parametrize("kind", ["REDUCE_ANY", "REDUCE_ALL"])
def test_logical_reductions(kind):
    check(operator(kind, fed(noise(12, 2, dtype="bool")), [1], keepDims=False))


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize("axis, dtype, code", [(1, "int32", 2), (-1, "int64", 4)])
def test_arg_extremes_take_the_first_of_a_tie(kind, axis, dtype, code):
    check(operator(kind, fed(np.round(2 * noise(3, 6, 7))), axis, output=Tensor(dtype), outputType=code))


def test_top_k():
    check(*operator("TOPK_V2", fed(np.round(3 * noise(3, 9))), 4, output=[Tensor(), Tensor("int32")]))


def test_atan2_in_all_quadrants_and_on_the_axes():
    y, x = np.float32(np.meshgrid([-2, -0.0, 0, 1], [-3, -0.0, 0, 0.5]))
    check(operator("ATAN2", fed(y), fed(x)))
