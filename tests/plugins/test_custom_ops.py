import array

import numpy as np
import pytest
from flatbuffers import flexbuffers
from onnx import numpy_helper

import minirt
from minirt.core.errors import KernelError, MinirtError, ModelError, UnsupportedError
from minirt.dispatch.registry import kernels_of
from minirt.opdefs.base import OPS
from minirt.testing import check_kernel
from tests import tflite_models as tfl
from tests.onnx_models import Net, floats


def same_shape(x):
    return x.shape


def define_shift(name="Shift"):
    @minirt.define_op(name, shape=same_shape)
    def shift(x, extra=None, *, amount=1.0):
        return x + amount + (0 if extra is None else extra)


def one_node(*operands, op="Shift", **attributes):
    net = Net()
    return net, net.op(op, net.feed(floats(1, 2)), *operands, domain="com.example", **attributes)


def test_a_file_loads_once_its_op_is_defined_and_the_op_sees_the_files_layout():
    net = Net()
    conv = net.op("Conv", net.input(2, 3, 5, 4), net.weights(6, 3, 1, 1))
    y = net.op("Relu", net.op("Roll", conv, domain="com.example", axes=[1, 3], steps=2))
    with pytest.raises(UnsupportedError, match=r"com\.example\.Roll"):
        net.run(y)
    plain = Net()
    (expected,) = plain.expected(plain.op("Conv", plain.input(2, 3, 5, 4), plain.weights(6, 3, 1, 1)))

    minirt.define_op("Roll", shape=same_shape)(lambda x, *, axes, steps=1: np.roll(x, steps, axes))
    np.testing.assert_allclose(net.run(y)[0], np.maximum(np.roll(expected, 2, (1, 3)), 0), atol=1e-5)


def test_defaults_optional_inputs_tensor_attributes_and_folding():
    define_shift()
    net, plain = one_node()
    folded = net.op("Shift", floats(1, 1), domain="com.example", amount=numpy_helper.from_array(floats(3, 4)))
    both = net.op("Shift", plain, folded, domain="com.example", amount=0.5)
    assert [y.tolist() for y in net.run(plain, both)] == [[2, 3], [6.5, 8.5]]


def test_several_outputs_of_other_shapes_and_types():
    @minirt.define_op("Best", shape=lambda x, k: [(k,), ((k,), "int64")])
    def best(x, *, k):
        return np.sort(x)[-k:], np.argsort(x)[-k:]

    net, (values, indices) = one_node(op="Best", outputs=2, k=1)
    assert [(y.tolist(), y.dtype.name) for y in net.run(values, indices)] == [([2], "float32"), ([1], "int64")]


def test_a_domain_tells_an_op_from_one_of_minirts():
    with pytest.raises(KernelError, match="put its domain in front"):
        define_shift("Relu")
    define_shift("com.example.Relu")
    net, y = one_node(op="Relu")
    assert net.run(y)[0].tolist() == [2, 3]


def test_an_op_that_is_defined_late_can_still_run_in_a_gpu_model():
    kernels_of("Add", "cuda")
    define_shift()
    assert list(kernels_of("Shift", "cuda")) == ["reference"]


def test_defining_again_replaces_and_a_failure_changes_nothing():
    define_shift()
    minirt.define_op("Shift", shape=same_shape)(lambda x: -x)
    for name in ("Shift", "Other"):
        with pytest.raises(KernelError, match="shape rule"):
            minirt.define_op(name, shape=lambda x, y, z: x.shape)(lambda x: x)
    net, y = one_node()
    assert net.run(y)[0].tolist() == [-1, -2]
    assert "Other" not in OPS


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 0, "at least one input"),
        (lambda x, **attributes: x, "name each attribute"),
        (lambda x, *, name="": x, "cannot have an attribute called 'name'"),
        (lambda x, *, axes=[1]: x, "immutable"),
    ],
)
def test_a_bad_definition(function, message):
    with pytest.raises(KernelError, match=message):
        minirt.define_op("Shift", shape=same_shape)(function)


@pytest.mark.parametrize(
    ("rule", "function", "operands", "attributes", "message"),
    [
        (same_shape, lambda x: x, (), {"amount": 1.0}, "Shift with attribute 'amount'"),
        (same_shape, lambda x, *, amount: x, (), {}, "attribute 'amount' is missing"),
        (same_shape, lambda x, y: x, (), {}, r"input 1 \(y\) of Shift is missing"),
        (same_shape, lambda x: x, (floats(1),), {}, "at most 1 input"),
        (same_shape, lambda x: x[:1], (), {}, r"returned float32\[1\] instead of float32\[2\]"),
        (same_shape, lambda x: x.fill(0), (), {}, "read-only"),
        (lambda x: (-1,), lambda x: x, (), {}, "must return a shape"),
        (lambda x: (1.5,), lambda x: x, (), {}, "must return a shape"),
        (lambda x: x.shape[5], lambda x: x, (), {}, "shape rule of Shift raised IndexError"),
    ],
)
def test_a_file_and_a_definition_that_do_not_fit(rule, function, operands, attributes, message):
    minirt.define_op("Shift", shape=rule)(function)
    net, y = one_node(*operands, **attributes)
    with pytest.raises(MinirtError, match=message):
        net.run(y)


def test_a_tflite_operator_with_flexbuffer_options():
    seen = {}

    @minirt.define_op("Scale", shape=same_shape)
    def scale(x, *, factor, mode, axes, mixed, flag):
        seen.update(mode=mode, axes=axes, mixed=mixed, flag=flag)
        return x * factor

    options = {"factor": 2.5, "mode": "fast", "axes": array.array("i", [1, 2]), "mixed": [1, "a"], "flag": True}
    y = tfl.operator("Scale", tfl.fed(floats(2, 4)), custom_options=bytes(flexbuffers.Dumps(options)))
    assert minirt.load(tfl.build(y))(floats(2, 4)).tolist() == [5, 10]
    assert seen == {"mode": "fast", "axes": (1, 2), "mixed": (1, "a"), "flag": True}


def test_a_quantized_tflite_operator_gets_real_numbers():
    define_shift()
    x = np.array([0, 4], np.int8)
    y = tfl.operator("Shift", tfl.fed(x, 0.5, 2), custom_options=b"")
    assert minirt.load(tfl.build(y))(x).tolist() == [2, 6]


def test_damaged_tflite_options_are_errors():
    define_shift()
    good = bytes(flexbuffers.Dumps({"amount": [1.0, 2.0]}))
    damaged = [good[:i] + bytes([byte]) + good[i + 1 :] for i in range(len(good)) for byte in (0, 1, 40, 255)]
    refused = 0
    for options in damaged:
        try:
            minirt.load(tfl.build(tfl.operator("Shift", tfl.fed(floats(1, 2)), custom_options=options)))
        except (ModelError, UnsupportedError):
            refused += 1
    assert refused > len(good)


def test_a_second_kernel_is_checked_against_the_definition(native):
    minirt.define_op("Ramp", shape=same_shape)(lambda x, *, slope=1.0: np.maximum(x * x.dtype.type(slope), 0))
    minirt.kernel("Ramp").dtype("float32").label("fast").register_native(native.relu)
    minirt.kernel("Ramp").dtype("float32").label("wrong").register(lambda x: abs(x))
    check_kernel("Ramp", label="fast", cases=15)
    with pytest.raises(AssertionError, match=r"results are wrong"):
        check_kernel("Ramp", label="wrong")

    net, y = one_node(op="Ramp")
    assert minirt.load(net.serialize(y), kernels={"Ramp": "fast"})(floats(-1, 2)).tolist() == [0, 2]
    net, y = one_node(op="Ramp", slope=2.0)
    with pytest.raises(KernelError, match=r"no parameter for slope=2\.0"):
        minirt.load(net.serialize(y), kernels={"Ramp": "fast"})
