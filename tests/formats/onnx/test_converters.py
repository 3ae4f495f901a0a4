"""Old opsets, compositions and corners that ONNX's node tests leave out."""

import itertools

import numpy as np
import pytest

from minirt.formats.onnx import parse
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from tests.closeness import assert_close
from tests.onnx_models import Net, floats, ints


def emitted(net, output):
    """The names of the ops that compute an output."""
    program, builder = parse(net.serialize(output)), Builder()
    inputs = {name: Value(x.shape, x.dtype) for name, x in net.feeds.items()}
    values = dict(inputs)
    program.expand(builder, program.instructions, values)
    return [node.op.name for node in builder.finish(inputs, {output: values[output]}).nodes]


@pytest.mark.parametrize("opset", [7, 9])
def test_attributes_that_later_became_inputs(opset):
    net = Net(opset=opset)
    x = net.input(2, 6, 1, 5)
    scales = [1.0, 1.0, 3.0, 1.5]
    operands, attributes = ([floats(*scales)], {}) if opset == 9 else ([], {"scales": scales})
    net.check(
        net.op("Clip", x, min=-0.5),
        net.op("Pad", x, pads=[0, 0, 1, 2, 0, 0, 0, -1], value=2.5),
        net.op("Slice", x, starts=[1, -4], ends=[1000, -1], axes=[1, 3]),
        net.op("Squeeze", x, axes=[2]),
        net.op("Unsqueeze", x, axes=[0, 5]),
        net.op("ReduceSum", x, axes=[1, 3], keepdims=0),
        net.op("Dropout", x, ratio=0.3),
        *net.op("Split", x, split=[1, 5], axis=1, outputs=2),
        *net.op("TopK", x, k=2, axis=1, outputs=2),
        *(net.op("Upsample", x, *operands, mode=mode, **attributes) for mode in ("nearest", "linear")),
    )


def test_resize_of_opset_10_rounds_up_to_shrink():
    net = Net(opset=10)
    x = net.input(1, 2, 7, 9)
    cases = itertools.product([(0.6, 0.6), (1.5, 2), (0.6, 1.7)], ["nearest", "linear"])
    net.check(*(net.op("Resize", x, floats(1, 1, *scales), mode=mode) for scales, mode in cases))


def test_broadcasting_before_opset_7():
    net = Net(opset=6)
    x, b = net.random(2, 3, 3), floats(1, 2, 3)
    fed = net.feed(x)
    along_axis, trailing, sloped = net.run(
        net.op("Add", fed, b, broadcast=1, axis=1), net.op("Mul", fed, b, broadcast=1), net.op("PRelu", fed, b)
    )
    assert_close(along_axis, x + b[:, None])
    assert_close(trailing, x * b)
    assert_close(sloped, np.where(x < 0, x * b[:, None], x))


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_old_softmax_takes_the_trailing_axes_as_one(op_type):
    net = Net(opset=11)
    x, one_long_axis = net.input(2, 3, 4, 5), net.input(2, 1, 5, 1)
    plain = net.op(op_type, one_long_axis)
    net.check(plain, *(net.op(op_type, x, axis=axis) for axis in (None, 0, 2, -1)))
    assert emitted(net, plain) == [op_type]


def test_batch_normalization_is_a_multiply_and_an_add():
    net = Net(opset=7)
    x = net.input(2, 3, 4)
    outputs = [
        net.op("BatchNormalization", x, *net.random(3, *shape), net.random(*shape) ** 2, spatial=spatial, epsilon=0.1)
        for spatial, shape in ((1, (3,)), (0, (3, 4)))
    ]
    net.check(*outputs)
    assert emitted(net, outputs[0]) == ["Mul", "Add"]


@pytest.mark.parametrize("constant_weights", [False, True])
def test_gemm(constant_weights):
    net = Net()
    a, b = net.input(4, 4), net.random(4, 4) if constant_weights else net.input(4, 4)
    cases = itertools.product([(), (1,), (4,), (1, 4), (4, 1), (4, 4)], [1.0, -0.5], [0, 1])
    net.check(*(net.op("Gemm", a, b, net.random(*c), alpha=k, beta=2 * k, transA=t, transB=1 - t) for c, k, t in cases))


def test_gemm_with_constants_is_one_matmul():
    net = Net()
    y = net.op("Gemm", net.input(2, 3), net.random(4, 3), net.random(1, 4), alpha=2.0, beta=3.0, transB=1)
    assert emitted(net, y) == ["MatMul"]


def test_clip_takes_bounds_that_arrive_at_run_time():
    net = Net()
    x = net.input(9)
    fixed, moving = net.op("Clip", x, None, np.float32(0.5)), net.op("Clip", x, net.feed(np.float32(-1)), np.float32(0))
    net.check(fixed, moving)
    assert (emitted(net, fixed), emitted(net, moving)) == (["Clip"], ["Maximum", "Minimum"])


def test_normalizations_of_float16_do_not_overflow():
    def build(dtype):
        net = Net()
        x = net.feed((3000 * net.random(2, 4, 5, 5)).astype(np.float16).astype(dtype))
        scale, bias = net.random(2, 4, dtype=np.float16).astype(dtype)
        return net, [
            net.op("InstanceNormalization", x, scale, bias),
            net.op("GroupNormalization", x, scale, bias, num_groups=2),
            net.op("LayerNormalization", x, np.ones(5, dtype)),
            net.op("LpNormalization", x, axis=1),
            net.op("MeanVarianceNormalization", x),
            net.op("ReduceL2", x, ints(1)),
            net.op("LRN", x, size=3),
            net.op("Mean", *[x] * 20),
        ]

    (half, outputs), (single, _) = build(np.float16), build(np.float32)
    for got, expected in zip(half.run(*outputs), single.expected(*outputs), strict=True):
        assert_close(got, expected.astype(np.float16), tolerance=2e-3)


def test_group_normalization_of_opset_18_scales_whole_groups():
    old, new = Net(opset=18), Net(opset=21)
    scale, bias = floats(2, -1), floats(0.5, 3)
    (got,) = old.run(old.op("GroupNormalization", old.input(2, 6, 3), scale, bias, num_groups=2))
    y = new.op("GroupNormalization", new.input(2, 6, 3), scale.repeat(3), bias.repeat(3), num_groups=2)
    assert_close(got, new.expected(y)[0])


def test_lrn_of_even_size_reaches_further_forward():
    net = Net()
    (got,) = net.run(net.op("LRN", net.feed(floats(1, 2, 3)[None]), size=2, alpha=2.0, beta=1.0, bias=0.0))
    assert_close(got, floats(1 / (1 + 4), 2 / (4 + 9), 3 / 9)[None])


def test_slices_clamp_as_onnx_does():
    net = Net()
    x, lowest = net.input(6), np.iinfo(np.int64).min
    cases = itertools.product([-99, -6, -1, 0, 3, 99], [lowest, -7, -2, 0, 4, 99], [-2, -1, 1, 3])
    net.check(*(net.op("Slice", x, ints(start), ints(end), ints(0), ints(step)) for start, end, step in cases))


def test_a_shape_chain_leaves_only_its_reshape():
    net = Net()
    x = net.input(3, 4, 5, dims=["batch", 4, 5])
    batch = net.op("Unsqueeze", net.op("Gather", net.op("Shape", x), np.int64(0)), ints(0))
    y = net.op("Reshape", x, net.op("Concat", batch, ints(-1), axis=0))
    net.check(y)
    assert emitted(net, y) == ["Reshape"]


def test_an_empty_batch_keeps_its_other_sizes():
    net = Net()
    x = net.input(0, 2, 3, 4)
    results = net.run(net.op("Reshape", x, ints(0, -1)), net.op("Resize", x, None, floats(1, 1, 2, 2)))
    assert [y.shape for y in results] == [(0, 24), (0, 2, 6, 8)]


def test_float16_ops_that_take_several_steps_do_not_overflow_on_the_way():
    net, half = Net(), np.float16
    norm = net.op("BatchNormalization", net.feed(half([[300], [300.25]])), *(half([n]) for n in (1, 0, 300, 0)))
    gemm = net.op("Gemm", net.feed(half([[200, 200]])), net.feed(half([[200], [200]])), alpha=0.125)
    total = net.op("Sum", *(net.feed(half([n])) for n in (6e4, 6e4, -6e4)))
    for got, wanted in zip(net.run(norm, gemm, total), ([[0], [79.06]], [[1e4]], [6e4]), strict=True):
        np.testing.assert_allclose(got, half(wanted), atol=0.1, strict=True)


def test_a_bias_after_many_small_products_is_not_copied_for_each():
    net = Net()
    net.check(net.op("Add", net.op("MatMul", net.input(60_000, 2, 3), net.input(60_000, 3, 4)), net.random(4)))
